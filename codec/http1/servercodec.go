// This file owns the server's codec: requests in, responses out.

package http1

import (
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// ServerCodec returns a handler, for one channel, that passes each request on as a
// [*RequestHead], pieces of body as [*core.Buffer], and an [*End]. It takes the
// responses, in the order of the requests, as a [*ResponseHead], bytes or
// [core.FileRegion], and an [*End]; an interim response is a head alone. It adds
// Date and the framing, holds the channel while a response is owed, and closes it
// after the last one. Sending a 100 and timing the client are left to later handlers.
//
// A bad request is refused with its status once the earlier ones have been answered,
// and then fails the channel with a [*ProtocolError].
//
// Decoding stops after a request for an upgrade or a tunnel, until it is answered.
// A 101, or a 2xx to CONNECT, is a head alone: the codec then removes itself and
// passes on the bytes behind the request. Add the next protocol's handlers in the
// same call on the loop that writes it.
func ServerCodec(options ...Option) core.Handler {
	limits, err := settings.New(settings.ServerCodec, options)
	if err != nil {
		return err
	}
	s := &serverCodec{}
	s.limits, s.whole = limits, s
	return s
}

type serverCodec struct {
	codecBase
	last bool // the latest request ends the connection, so later input is dropped
	// failure is what was wrong with the input. Its status is sent once every good
	// request has been answered.
	failure *ProtocolError
	// unanswerable is 1 if the fault was in a body, whose head is then the last entry
	// of asked, and otherwise 0.
	unanswerable int
}

func (s *serverCodec) consume(p []byte) int { return s.consumeWith(p, s.readHead, s.fail) }

func (s *serverCodec) readHead(p []byte) (n int, more bool) {
	switch {
	case s.switched:
		s.c.Remove()
		return 0, false
	case s.undecided() || len(p) == 0:
		return 0, false
	case s.last:
		return len(p), false
	}
	var h head
	n, done, err := s.parser.readRequest(p, &h, s.limits)
	if done && len(s.asked) > s.limits.MaxPipelined {
		err, s.parser = tooManyPipelined(s.limits.MaxPipelined), parser{}
	}
	if err != nil {
		s.fail(err)
		return n, true
	}
	if done {
		s.asked, s.last = append(s.asked, h.terms), h.close
		s.c.SetHeld(true)
		s.passHead(&RequestHead{
			Method: h.methodName(), Target: string(h.bytes(h.target)), Version: h.version(),
			Header: h.header.Clone(), ContentLength: h.length,
		})
	}
	return n, done
}

func (s *serverCodec) settle() {
	waiting := s.undecided() && !s.parser.inBody()
	s.c.SetPaused(waiting && s.in.held.Len() >= maxReadAhead)
	switch {
	case !s.in.ended || s.failure != nil || s.c.Channel().Paused() || waiting:
	case s.parser.inBody() || s.in.held.Len() > 0:
		s.fail(truncated())
	default:
		s.in.ended = false
		s.c.FireEOF()
	}
}

func (s *serverCodec) fail(err *ProtocolError) {
	if s.failure, s.stopped = err, true; s.parser.inBody() {
		s.unanswerable = 1
	}
	s.refuseInTurn()
}

// refuseInTurn fails the channel for bad input, unless a good request still awaits its
// response. It sends no status if the program has begun to answer the bad request.
func (s *serverCodec) refuseInTurn() {
	if s.failure == nil || len(s.asked) > s.unanswerable {
		return
	}
	if len(s.asked) == s.unanswerable && !s.writing {
		asked := append(s.asked, terms{})[0]
		s.c.WriteBytes(appendRefusal(nil, s.failure.Status, s.failure.Reason, asked, dateLine(s.c.Loop().Now())))
	}
	s.c.Fail(s.failure)
}

func (s *serverCodec) OnWrite(c *core.Context, msg any) error {
	if s.switched {
		c.Write(msg)
		return nil
	}
	if h, ok := msg.(*ResponseHead); ok {
		return s.writeHead(c, h)
	}
	ended, err := s.writeBody(c, msg)
	if ended {
		s.answered(c)
	}
	return err
}

func (s *serverCodec) writeHead(c *core.Context, h *ResponseHead) error {
	switch {
	case s.writing:
		return errHeadTooSoon
	case len(s.asked) == 0:
		return invalid("a response was written, but no request awaits one")
	}
	asked, line := &s.asked[0], responseLine{h.Status, h.Reason, h.ContentLength}
	encoded, framer, err := appendResponse(nil, line, &h.Header, asked, dateLine(c.Loop().Now()))
	switch {
	case err != nil:
		return err
	case asked.switchedBy(h.Status):
		s.switched, s.asked = true, nil
		s.advanceLater()
	case h.Status >= 200:
		s.framer, s.writing = framer, true
	case asked.http10:
		return nil
	}
	c.WriteBytes(encoded)
	return nil
}

func (s *serverCodec) answered(c *core.Context) {
	asked := s.asked[0]
	if s.asked = s.asked[1:]; len(s.asked) == 0 {
		s.asked = nil
		c.SetHeld(false)
	}
	if asked.close {
		c.Close()
		return
	}
	if s.refuseInTurn(); asked.maySwitch() {
		s.advanceLater()
	}
}
