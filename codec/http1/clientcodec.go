// This file owns the client's machine for HTTP/1.1: requests out, responses in. A program
// drives it as ClientCodec, and so does Client.

package http1

import (
	"cmp"
	"sync"

	"github.com/gyre/gyre/codec"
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
	owner  codec.Owner
	limits *settings.Settings
	in     input
	parser parser
	framer framer

	asked     []terms       // of each request that awaits its final response, oldest first
	interim   int           // how many interim responses the oldest request has had
	end       *End          // ends the response that is being read
	switching *ResponseHead // a response that leaves HTTP, until its request has ended

	last     bool // a request or a response has said that the connection closes
	surplus  bool // bytes had come behind the latest End when it was passed on
	atHand   bool // the body of the latest head had all come when that was passed on
	stopped  bool // the input was bad, so the rest of it is dropped
	switched bool // the output is no longer HTTP
}

// reusable reports, while an End is being passed on, whether another request may follow.
func (s *clientCodec) reusable() bool { return !s.last && !s.surplus && !s.in.ended }

func (s *clientCodec) c() *core.Context { return s.owner.Context() }

func (s *clientCodec) OnAdded(c *core.Context) { s.owner.Claim(c, "an HTTP codec") }

func (s *clientCodec) OnRemoved(c *core.Context) {
	if s.c() == c {
		s.in.leave(c)
	}
}

func (s *clientCodec) OnRead(c *core.Context, msg any) { s.in.read(c, msg, s) }

func (s *clientCodec) OnEvent(c *core.Context, event any) { s.in.event(c, event) }

func (s *clientCodec) OnResume(*core.Context) { s.advance() }

func (s *clientCodec) OnEOF(*core.Context) {
	s.in.ended = true
	s.advance()
}

// advance goes on with the held input.
func (s *clientCodec) advance() {
	if !s.in.removed {
		s.in.run(s.c(), nil, s)
	}
}

// consume passes on one message at a time, until the channel pauses.
func (s *clientCodec) consume(p []byte) (n int) {
	for ch := s.c().Channel(); !s.in.removed && !ch.Paused(); {
		var used int
		switch {
		case s.stopped:
			return len(p)
		case s.end != nil && !s.parser.inBody():
			end := s.end
			s.end, s.surplus = nil, n < len(p)
			s.c().FireRead(end)
			continue
		case s.switching != nil && !s.framer.open:
			s.switched = true
			s.c().FireRead(s.switching)
			s.c().Remove()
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
	r.ResponseHead = ResponseHead{Status: h.status, Reason: "OK", Version: h.version(), Header: h.header, ContentLength: h.length}
	if reason := h.bytes(h.reason); string(reason) != r.Reason {
		r.Reason = string(reason)
	}
	switch {
	case h.switches(asked):
		s.switching = &r.ResponseHead
		return n
	case h.status >= 200:
		s.interim, s.end, s.last = 0, &r.end, s.last || h.close
		s.atHand = h.length >= 0 && h.length <= int64(len(p)-n)
		if h.close || len(s.asked) == 1 { // after a close no more are answered (RFC 9112, section 9.6)
			s.asked = s.asked[:0]
		} else {
			s.asked = s.asked[1:]
		}
	case s.interim == maxInterim:
		s.fail(errTooManyInterim())
		return n
	default:
		s.interim++
	}
	s.c().FireRead(&r.ResponseHead)
	return n
}

func (s *clientCodec) readBody(p []byte) int {
	n, piece, err := s.parser.readBody(p, &s.end.Trailer, s.limits)
	if err != nil {
		s.fail(err)
	} else if len(piece) > 0 {
		s.c().FireBytes(piece)
	}
	return n
}

func (s *clientCodec) settle() {
	s.c().SetPaused(s.switching != nil && s.framer.open && s.in.held.Len() >= maxReadAhead)
	switch untilClose := s.parser.body == inBodyUntilClose; {
	case !s.in.ended || s.stopped || s.switching != nil || s.c().Channel().Paused():
	case untilClose && s.in.cut: // anyone on the path could have sent that FIN (RFC 9112, section 9.8)
		s.fail(handler.ErrTLSTruncated)
	case untilClose:
		s.parser.body = noBody
		s.advance()
	case s.parser.inBody() || s.in.held.Len() > 0:
		s.fail(truncated())
	default:
		s.in.ended = false
		s.c().FireEOF()
	}
}

func (s *clientCodec) fail(err error) {
	s.stopped = true
	s.c().Fail(err)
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
	asked, err := checkRequest(h)
	if err != nil {
		return err
	}
	scratch := headScratch.Get().(*[]byte)
	defer headScratch.Put(scratch)
	*scratch, s.framer = appendRequest((*scratch)[:0], h)
	s.asked, s.last = append(s.asked, asked), asked.close
	c.WriteBytes(*scratch)
	return nil
}

var headScratch = sync.Pool{New: func() any { return new([]byte) }}

// checkRequest returns the terms of a request, or why it cannot be sent.
func checkRequest(r *RequestHead) (asked terms, err error) {
	h := &r.Header
	asked = terms{headOnly: r.Method == "HEAD", connect: r.Method == "CONNECT", http10: r.Version == "HTTP/1.0"}
	if h.hasKind(fieldConnection) {
		asked.close, asked.upgrade = h.HasToken("Connection", "close"), h.HasToken("Connection", "upgrade") && h.hasKind(fieldUpgrade)
	}
	switch {
	case !isToken(r.Method):
		return asked, invalid("%q is not a method", r.Method)
	case r.Target == "" || targetLength(r.Target) < len(r.Target):
		return asked, invalid("the target %q is empty, or has a space or control character", r.Target)
	case r.Version != "" && r.Version != "HTTP/1.1" && !asked.http10:
		return asked, invalid("the version %q is not supported", r.Version)
	case asked.http10 && r.ContentLength < 0:
		return asked, invalid("an HTTP/1.0 request must declare its length")
	case asked.connect && r.ContentLength != 0:
		return asked, invalid("a CONNECT request cannot have a body")
	case !asked.http10 && !h.hasKind(fieldHost):
		return asked, invalid("an HTTP/1.1 request needs a Host field")
	}
	return asked, h.check()
}

// appendRequest appends the head of a request that has been checked.
func appendRequest(b []byte, r *RequestHead) (_ []byte, f framer) {
	b = append(append(append(b, r.Method...), ' '), r.Target...)
	b = append(append(append(b, ' '), cmp.Or(r.Version, "HTTP/1.1")...), crlf...)
	b, _, _ = appendFields(b, &r.Header)
	if r.ContentLength != 0 || r.Method == "POST" || r.Method == "PUT" || r.Method == "PATCH" {
		b, f = appendFraming(b, r.ContentLength)
	}
	f.open = true
	return append(b, crlf...), f
}
