// This file owns the server's codec: requests in, responses out.

package http1

import (
	"github.com/gyre/gyre/codec"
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
	return &serverCodec{serverMachine: serverMachine{limits: limits}}
}

type serverCodec struct {
	serverMachine
	owner   codec.Owner
	endOwed *End // the End to pass on next, which waits while the channel is paused
}

func (s *serverCodec) OnAdded(c *core.Context) {
	if s.owner.Claim(c, "an HTTP codec") {
		s.c = c
	}
}

func (s *serverCodec) OnRemoved(c *core.Context) {
	if s.owner.Context() == c {
		s.in.leave(c)
	}
}

func (s *serverCodec) OnRead(c *core.Context, msg any) { s.in.read(c, msg, s) }
func (s *serverCodec) OnEOF(c *core.Context)           { s.in.end(c, s) }
func (s *serverCodec) OnResume(c *core.Context)        { s.in.run(c, nil, s) }
func (s *serverCodec) OnShutdown(*core.Context)        { s.draining = true }

// consume passes on one message at a time, until the channel pauses.
func (s *serverCodec) consume(p []byte) (n int) {
	for more := true; more && !s.in.removed && !s.c.Channel().Paused(); {
		var used int
		switch end := s.endOwed; {
		case end != nil:
			s.endOwed = nil
			s.c.FireRead(end)
		case s.parser.inBody():
			used = s.passBody(p[n:])
			more = used > 0 || s.fault != nil
		case s.stage == connSwitched:
			s.c.Remove()
		default:
			used, more = s.passHead(p[n:])
		}
		n += used
	}
	return n
}

func (s *serverCodec) passHead(p []byte) (n int, done bool) {
	var h head
	n, done = s.readHead(p, &h, len(s.asked))
	if !done {
		return n, false
	}
	if !s.parser.inBody() {
		s.endOwed = &End{}
	}
	s.c.SetHeld(true)
	s.c.FireRead(&RequestHead{
		Method: h.methodName(), Target: string(h.bytes(h.target)), Version: h.version(),
		Header: h.header.Clone(), ContentLength: h.length,
	})
	return n, true
}

func (s *serverCodec) passBody(p []byte) int {
	var trailer Header
	n, piece, err := s.parser.readBody(p, &trailer, s.limits)
	if err != nil {
		s.refuse(err)
		return n
	}
	if !s.parser.inBody() {
		s.endOwed = &End{Trailer: trailer}
	}
	if len(piece) > 0 {
		s.c.FireBytes(piece)
	}
	return n
}

func (s *serverCodec) settle() {
	waiting := s.undecided() && !s.parser.inBody()
	s.c.SetPaused(waiting && s.in.held.Len() >= maxReadAhead)
	switch {
	case !s.in.ended || s.fault != nil || s.c.Channel().Paused() || waiting:
	case s.parser.inBody():
		s.refuse(truncated())
	case s.in.held.Len() > 0:
		s.refuseHead(s.in.held.Bytes(), truncated())
	default:
		s.in.ended = false
		s.c.FireEOF()
	}
}

func (s *serverCodec) OnWrite(c *core.Context, msg any) (err error) {
	undecided := s.undecided()
	switch h, isHead := msg.(*ResponseHead); {
	case s.stage == connSwitched:
		c.Write(msg)
	case isHead:
		var encoded []byte
		encoded, err = s.appendHead(nil, responseLine{h.Status, h.Reason, h.ContentLength, dateValue(c.Loop().Now())}, &h.Header, false)
		if len(encoded) > 0 {
			c.WriteBytes(encoded)
		}
	default:
		var ended bool
		ended, err = s.framer.writeMessage(c, msg)
		if ended {
			s.answered()
			c.SetHeld(len(s.asked) > 0)
		}
	}
	if s.stage == connSpent {
		s.close()
	} else if undecided && !s.undecided() {
		// A task goes on with the input, so that no handler is given a message in its own write.
		core.Post(c.Loop(), func() { s.in.run(c, nil, s) })
	}
	return err
}
