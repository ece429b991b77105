// This file owns the client's machine for HTTP/1.1: requests out, responses in. A program
// drives it as ClientCodec, and so does Client.

package http1

import (
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// maxInterim is how many interim responses may precede a final one.
const maxInterim = 16

// ClientCodec returns a handler, for one channel, that takes each request as a
// [*RequestHead], bytes or [core.FileRegion], and an [*End]. It passes each response
// on as a [*ResponseHead], pieces of body as [*core.Buffer], and an [*End]; an interim
// response is a head alone.
//
// Requests may be pipelined, except behind one with "Connection: close", or behind an
// unanswered upgrade or CONNECT. Those fail with [ErrInvalidMessage].
//
// A response that is bad, is cut short or was not asked for fails the channel with a
// [*ProtocolError]. A server that closes between responses causes only an EOF, even if
// requests are unanswered. The codec has no timeouts, and a shutdown does not wait for
// a response unless a handler has taken a [core.Channel.Hold].
//
// A 101, or a 2xx to CONNECT, is a head alone too, and is passed on only after the
// request's End has been written. Add the next protocol's handlers in the callback that
// reads it. The codec then removes itself, and gives them the bytes behind the head.
func ClientCodec(options ...Option) core.Handler {
	limits, err := settings.New(settings.ClientCodec, options)
	if err != nil {
		return err
	}
	return &clientCodec{limits: limits}
}

type clientCodec struct {
	c      *core.Context
	limits *settings.Settings
	in     input
	parser parser
	framer framer
	head   []byte // the memory of the latest request's head

	asked     []terms       // of each request that awaits its final response, oldest first
	interim   int           // how many interim responses the oldest request has had
	end       *End          // ends the response that is being read
	switching *ResponseHead // a response that leaves HTTP, until its request has ended

	last     bool // a request or a response has said that the connection closes
	surplus  bool // bytes had come behind the latest End when it was passed on
	stopped  bool // the input was bad, so the rest of it is dropped
	switched bool // the output is no longer HTTP
}

// reusable reports, while an End is being passed on, whether another request may follow.
func (s *clientCodec) reusable() bool { return !s.last && !s.surplus && !s.in.ended }

func (s *clientCodec) OnAdded(c *core.Context) {
	if s.c == nil {
		s.c = c
		return
	}
	c.FireError(errReused) // to have it logged
	c.Channel().Abort(errReused)
}

func (s *clientCodec) OnRemoved(c *core.Context) {
	if s.c == c {
		s.in.leave(c)
	}
}

func (s *clientCodec) OnRead(c *core.Context, msg any) {
	if read, ok := msg.(*core.Buffer); ok {
		s.in.run(c, read.Bytes(), s)
	} else {
		c.FireRead(msg)
	}
}

func (s *clientCodec) OnEvent(c *core.Context, event any) { s.in.event(c, event) }

func (s *clientCodec) OnResume(*core.Context) { s.advance() }

func (s *clientCodec) OnEOF(*core.Context) {
	s.in.ended = true
	s.advance()
}

// advance goes on with the held input.
func (s *clientCodec) advance() {
	if !s.in.removed {
		s.in.run(s.c, nil, s)
	}
}

// consume passes on one message at a time, until the channel pauses.
func (s *clientCodec) consume(p []byte) (n int) {
	for ch := s.c.Channel(); !s.in.removed && !ch.Paused(); {
		var used int
		switch {
		case s.stopped:
			return len(p)
		case s.end != nil && !s.parser.inBody():
			end := s.end
			s.end, s.surplus = nil, n < len(p)
			s.c.FireRead(end)
			continue
		case s.switching != nil && !s.framer.open:
			s.switched = true
			s.c.FireRead(s.switching)
			s.c.Remove()
		case s.switching != nil || n == len(p):
		case s.end != nil:
			used = s.readBody(p[n:])
		default:
			used = s.readHead(p[n:])
		}
		if used == 0 && !s.stopped {
			break
		}
		n += used
	}
	return n
}

func errTooManyInterim() *ProtocolError {
	return overLimit(400, "the number of interim responses", maxInterim, "responses")
}

// response is the memory of a usual response, apart from its text.
type response struct {
	ResponseHead
	end    End
	fields [8]field
}

func (s *clientCodec) readHead(p []byte) int {
	if len(s.asked) == 0 {
		s.fail(malformed("the server sent bytes that nobody asked for"))
		return 0
	}
	asked, r := s.asked[0], &response{}
	h := head{header: Header{fields: r.fields[:0]}}
	n, done, err := s.parser.readResponse(p, &h, asked, s.limits)
	if err != nil {
		s.fail(err)
	}
	if !done {
		return n
	}
	r.ResponseHead = h.responseHead()
	switch {
	case h.switches(asked):
		s.switching = &r.ResponseHead
		return n
	case h.status >= 200:
		s.interim, s.end, s.last = 0, &r.end, s.last || h.close
		s.dropAsked(h.close)
	case s.interim == maxInterim:
		s.fail(errTooManyInterim())
		return n
	default:
		s.interim++
	}
	s.c.FireRead(&r.ResponseHead)
	return n
}

// dropAsked forgets the oldest request, or all if the server answers no more (RFC 9112, section 9.6).
func (s *clientCodec) dropAsked(all bool) {
	if all || len(s.asked) == 1 {
		s.asked = s.asked[:0]
	} else {
		s.asked = s.asked[1:]
	}
}

func (s *clientCodec) readBody(p []byte) int {
	n, piece, err := s.parser.readBody(p, &s.end.Trailer, s.limits)
	if err != nil {
		s.fail(err)
	} else if len(piece) > 0 {
		s.c.FireBytes(piece)
	}
	return n
}

func (s *clientCodec) settle() {
	s.c.SetPaused(s.switching != nil && s.framer.open && s.in.held.Len() >= maxReadAhead)
	switch untilClose := s.parser.body == inBodyUntilClose; {
	case !s.in.ended || s.stopped || s.switching != nil || s.c.Channel().Paused():
	case untilClose && s.in.cut: // anyone on the path could have sent that FIN (RFC 9112, section 9.8)
		s.fail(handler.ErrTLSTruncated)
	case untilClose:
		s.parser.body = noBody
		s.advance()
	case s.parser.inBody() || s.in.held.Len() > 0:
		s.fail(truncated())
	default:
		s.in.ended = false
		s.c.FireEOF()
	}
}

func (s *clientCodec) fail(err error) {
	s.stopped = true
	s.c.Fail(err)
}

func (s *clientCodec) OnWrite(c *core.Context, msg any) error {
	h, isHead := msg.(*RequestHead)
	switch {
	case s.switched:
		c.Write(msg)
		return nil
	case !isHead:
		ended, err := s.framer.writeMessage(c, msg)
		if ended && s.switching != nil {
			core.Post(c.Loop(), s.advance) // so that no handler is given a message in the middle of its write
		}
		return err
	case s.framer.open:
		return invalid("a head was written before the End of the last message")
	case s.last:
		return invalid(`a request was written behind a message with "Connection: close"`)
	case len(s.asked) > 0 && s.asked[len(s.asked)-1].maySwitch():
		return invalid("a request was written before the answer to an upgrade or CONNECT")
	}
	encoded, framer, asked, err := appendRequest(s.head[:0], h)
	if err != nil {
		return err
	}
	s.asked, s.last = append(s.asked, asked), asked.close
	s.framer = framer
	s.framer.open = true
	if cap(encoded) <= maxKeptHead {
		s.head = encoded
	}
	c.WriteBytes(encoded)
	return nil
}

// maxKeptHead is the most memory that a connection keeps for the head of its next request.
const maxKeptHead = 2 << 10

// appendRequest appends a request's head, or says why it cannot be sent.
func appendRequest(b []byte, r *RequestHead) (_ []byte, f framer, asked terms, err error) {
	asked = terms{headOnly: r.Method == "HEAD", connect: r.Method == "CONNECT", http10: r.Version == "HTTP/1.0"}
	switch {
	case !isToken(r.Method):
		return b, f, asked, invalid("%q is not a method", r.Method)
	case r.Target == "" || targetLength(r.Target) < len(r.Target):
		return b, f, asked, invalid("the target %q is empty, or has a space or control character", r.Target)
	case r.Version != "" && r.Version != "HTTP/1.1" && !asked.http10:
		return b, f, asked, invalid("the version %q is not supported", r.Version)
	case asked.http10 && r.ContentLength < 0:
		return b, f, asked, invalid("an HTTP/1.0 request must declare its length")
	case asked.connect && r.ContentLength != 0:
		return b, f, asked, invalid("a CONNECT request cannot have a body")
	}
	b = append(append(append(b, r.Method...), ' '), r.Target...)
	if asked.http10 {
		b = append(b, " HTTP/1.0\r\n"...)
	} else {
		b = append(b, " HTTP/1.1\r\n"...)
	}
	b, seen, err := appendFields(b, &r.Header)
	if err == nil && !seen.host && !asked.http10 {
		err = invalid("an HTTP/1.1 request needs a Host field")
	}
	asked.close, asked.upgrade = seen.close, seen.upgrade && seen.upgradeListed
	if r.ContentLength != 0 || r.Method == "POST" || r.Method == "PUT" || r.Method == "PATCH" {
		b, f = appendFraming(b, r.ContentLength)
	}
	return append(b, crlf...), f, asked, err
}
