// This file owns the client's codec: requests out, responses in.

package http1

import (
	"github.com/gyre/gyre/codec/http1/internal/settings"
	"github.com/gyre/gyre/core"
)

// maxInterim is how many interim responses may precede a final one.
const maxInterim = 16

// ClientCodec returns a handler, for one channel, that takes each request as a
// [*RequestHead], bytes or [core.FileRegion], and an [*End]. Requests may be
// pipelined. It passes each response on as a [*ResponseHead], pieces of body as
// [*core.Buffer], and an [*End]; an interim response is a head alone. Timing the
// server is left to later handlers.
//
// A bad response, or one that nobody asked for, fails the channel with a
// [*ProtocolError].
//
// A 101, or a 2xx to CONNECT, is a head alone too. When the handler that reads it
// returns, the codec removes itself and passes on the bytes behind the head, so add
// the next protocol's handlers there.
func ClientCodec(options ...Option) core.Handler {
	limits, err := settings.New(settings.ClientCodec, options)
	if err != nil {
		return err
	}
	return &clientCodec{codecBase: codecBase{limits: limits}}
}

type clientCodec struct {
	codecBase
	interim int
}

func (s *clientCodec) OnRead(c *core.Context, msg any) { s.read(c, msg, s) }

func (s *clientCodec) OnResume(c *core.Context) { s.in.run(c, nil, s) }

func (s *clientCodec) OnEOF(c *core.Context) {
	s.in.ended = true
	s.in.run(c, nil, s)
}

func (s *clientCodec) consume(p []byte) int { return s.consumeWith(p, s.readHead, s.fail) }

func errUnsolicited() *ProtocolError { return malformed("the server sent bytes that nobody asked for") }

func errTooManyInterim() *ProtocolError {
	return overLimit(400, "the number of interim responses", maxInterim, "responses")
}

func (s *clientCodec) readHead(p []byte) (n int, more bool) {
	if len(p) == 0 {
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
		s.switched = true
		s.c.FireRead(&response)
		s.c.Remove()
	case h.status >= 200:
		s.asked, s.interim = s.asked[1:], 0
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
	switch {
	case !s.in.ended || s.stopped || s.c.Channel().Paused():
	case s.parser.body == inBodyUntilClose:
		s.parser.body, s.endOwed = noBody, &End{}
		s.in.run(s.c, nil, s)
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
		_, err := s.writeBody(c, msg)
		return err
	case s.writing:
		return errHeadTooSoon
	}
	encoded, framer, asked, err := appendRequest(nil, h, "")
	if err == nil {
		s.asked, s.framer, s.writing = append(s.asked, asked), framer, true
		c.WriteBytes(encoded)
	}
	return err
}
