// This file owns the client's codec: requests out, responses in.

package http1

import (
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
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
	s := &clientCodec{}
	s.limits, s.whole = limits, s
	return s
}

type clientCodec struct {
	codecBase
	interim   int           // how many interim responses the oldest request has had
	sentLast  bool          // a request has said "Connection: close"
	switching *ResponseHead // a response that leaves HTTP, until its request has ended
}

func (s *clientCodec) consume(p []byte) int { return s.consumeWith(p, s.readHead, s.fail) }

func errUnsolicited() *ProtocolError { return malformed("the server sent bytes that nobody asked for") }

func errTooManyInterim() *ProtocolError {
	return overLimit(400, "the number of interim responses", maxInterim, "responses")
}

func (s *clientCodec) readHead(p []byte) (n int, more bool) {
	if s.switching != nil && !s.writing {
		s.switched = true
		s.c.FireRead(s.switching)
		s.c.Remove()
	}
	if s.switching != nil || len(p) == 0 {
		return 0, false
	}
	if len(s.asked) == 0 {
		s.fail(errUnsolicited())
		return 0, true
	}
	n, h, err := s.parser.readResponse(p, s.asked[0], s.limits)
	if err != nil {
		s.fail(err)
	}
	if h == nil {
		return n, err != nil
	}
	switch response := h.responseHead(); {
	case h.switches(s.asked[0]):
		s.switching = &response
	case h.status >= 200:
		if s.asked, s.interim = s.asked[1:], 0; h.close {
			s.asked = nil // the server answers no more requests (RFC 9112, section 9.6)
		}
		s.passHead(&response)
	case s.interim == maxInterim:
		s.fail(errTooManyInterim())
	default:
		s.interim++
		s.c.FireRead(&response)
	}
	return n, true
}

func (s *clientCodec) settle() {
	s.c.SetPaused(s.switching != nil && s.writing && s.in.held.Len() >= maxReadAhead)
	switch {
	case !s.in.ended || s.stopped || s.switching != nil || s.c.Channel().Paused():
	case s.parser.body == inBodyUntilClose:
		s.parser.body, s.endOwed = noBody, &End{}
		s.advance()
	case s.parser.inBody() || s.in.held.Len() > 0:
		s.fail(truncated())
	default:
		s.in.ended = false
		s.c.FireEOF()
	}
}

func (s *clientCodec) fail(err *ProtocolError) {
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
		ended, err := s.writeBody(c, msg)
		if ended && s.switching != nil {
			s.advanceLater()
		}
		return err
	case s.writing:
		return errHeadTooSoon
	case s.sentLast:
		return invalid(`a request was written behind one with "Connection: close"`)
	case s.undecided():
		return invalid("a request was written before the answer to an upgrade or CONNECT")
	}
	encoded, framer, asked, err := appendRequest(nil, h, "")
	if err == nil {
		s.asked, s.framer, s.writing = append(s.asked, asked), framer, true
		s.sentLast = asked.close
		c.WriteBytes(encoded)
	}
	return err
}
