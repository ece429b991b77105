// This file owns one connection of a client, from call to call. Only its loop touches it.

package http1

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gyre/gyre/core"
)

type clientConn struct {
	pool    *pool
	c       *core.Context
	call    *call
	timeout *core.Timeout
	in      input
	parser  parser

	switched *core.Timer // set by a response that leaves HTTP; bounds the wait for Response.Upgrade
	awaiting awaited
	interim  int
	reused   bool // the connection has carried a whole exchange before
	heard    bool // some of this call's response has come
	last     bool // the server has said that it will close
	closed   bool
}

var errNoResponse = fmt.Errorf("the server closed the connection without a response: %w", io.ErrUnexpectedEOF)

func (s *clientConn) OnActive(c *core.Context) {
	s.c, s.timeout = c, c.NewInputTimeout(s.expired)
	limitStalls(c.Channel(), s.pool.client.limits.StallTimeout)
	s.pool.dialing--
	s.pool.offer(s)
	s.settle()
}

func (s *clientConn) OnRead(c *core.Context, msg any) {
	if read, ok := msg.(*core.Buffer); ok {
		s.heard = true
		s.in.run(c, read.Bytes(), s)
	}
}

func (s *clientConn) OnEOF(*core.Context) {
	s.in.ended = true
	s.advance()
}

func (s *clientConn) OnResume(*core.Context) { s.advance() }

func (s *clientConn) OnWritability(_ *core.Context, writable bool) {
	if writable && s.call != nil {
		s.call.becameWritable()
	}
}

// OnError gives the error to the call, so it needs no logging.
func (s *clientConn) OnError(_ *core.Context, err error) { s.lose(err) }

func (s *clientConn) OnRemoved(c *core.Context) {
	if s.c != nil {
		s.lose(cmp.Or(c.Channel().Err(), errNoResponse))
	}
	s.in.leave(c)
}

func (s *clientConn) advance() {
	if !s.closed {
		s.in.run(s.c, nil, s)
	}
}

func (s *clientConn) send(c *call) {
	s.call, c.conn = c, s
	s.heard, s.interim, s.awaiting = false, 0, awaitingNothing
	s.c.SetHeld(true)
	s.c.WriteBytes(c.wire)
	c.startStream(s)
	s.await()
}

func (s *clientConn) consume(p []byte) (n int) {
	for !s.closed && s.switched == nil {
		c := s.call
		if c != nil && c.body != nil {
			state := c.body.state()
			if s.c.SetPaused(state.full); state.closed {
				s.fail(ErrBodyClosed)
				break
			}
		}
		if n == len(p) || s.c.Channel().Paused() {
			return n
		}
		var used int
		switch {
		case c == nil:
			s.fail(errUnsolicited())
		case c.body == nil:
			used = s.readHead(p[n:])
		default:
			used = s.readBody(p[n:])
		}
		if n += used; used == 0 {
			break
		}
	}
	if s.closed && !s.in.removed {
		return len(p)
	}
	return n
}

func (s *clientConn) readHead(p []byte) int {
	c, limits := s.call, s.pool.client.limits
	n, h, err := s.parser.readResponse(p, c.asked, limits)
	if h != nil && h.status < 200 && !h.switches(c.asked) {
		if h, s.interim = nil, s.interim+1; s.interim > maxInterim {
			err = errTooManyInterim()
		}
	}
	if err != nil {
		s.fail(err)
	}
	if h == nil {
		return n
	}
	ch := s.c.Channel()
	s.last = h.close || c.asked.close
	if s.parser.inBody() {
		c.body = newBody(ch.Loop(), ch, c, h.length)
	} else {
		c.body = emptyBody(ch.Loop(), ch, h.length)
	}
	response := &Response{ResponseHead: h.responseHead(), Body: c.body, call: c}
	if h.switches(c.asked) {
		wait := cmp.Or(limits.BodyTimeout, time.Duration(1<<62))
		var refused error
		if s.switched, refused = ch.Schedule(wait, func() { s.fail(timedOut(500, "Response.Upgrade")) }); refused != nil {
			s.fail(refused)
		}
	} else if !s.parser.inBody() {
		s.endCall(Header{}, n < len(p))
	}
	c.deliver(response, nil)
	return n
}

func (s *clientConn) readBody(p []byte) int {
	var trailer Header
	n, piece, err := s.parser.readBody(p, &trailer, s.pool.client.limits)
	if err != nil {
		s.fail(err)
		return n
	}
	if len(piece) > 0 {
		s.awaiting = awaitingNothing
		s.call.body.push(piece)
	}
	if !s.parser.inBody() && !s.closed {
		s.endCall(trailer, n < len(p))
	}
	return n
}

// endCall finishes a call whose response is whole, and returns the connection to the pool
// if it can be reused. surplus says that bytes came behind the response.
func (s *clientConn) endCall(trailer Header, surplus bool) {
	c := s.detach()
	switch {
	case c.sendStage() != messageSent:
		s.fail(errResponseEnded)
	case s.last || surplus || s.in.ended:
		s.close()
	default:
		s.reused = true
		s.pool.offer(s)
	}
	c.finish(io.EOF, trailer)
}

// detach separates the connection from its call, and returns that call or nil.
func (s *clientConn) detach() *call {
	c := s.call
	if c != nil {
		s.call, c.conn, s.awaiting = nil, nil, awaitingNothing
		s.c.SetHeld(false)
		s.c.SetPaused(false)
	}
	return c
}

// retire takes the connection out of its pool.
func (s *clientConn) retire() {
	s.closed = true
	s.timeout.Stop()
	s.pool.forget(s)
}

func (s *clientConn) close() {
	s.retire()
	s.c.Close()
}

// fail ends the connection and its call.
func (s *clientConn) fail(cause error) {
	if s.closed {
		return
	}
	c := s.detach()
	s.retire()
	if _, panicked := cause.(*core.PanicError); panicked {
		s.c.Fail(cause) // Unlike Abort, this logs it.
	}
	s.c.Channel().Abort(cause)
	if c != nil {
		c.finish(cause, Header{})
	}
}

// lose ends a connection that has died. A server may close an idle connection just as a
// request is sent, so lose sends the request again if that is safe.
func (s *clientConn) lose(cause error) {
	c := s.call
	if c == nil || !s.reused || s.heard || !c.repeatable || errors.Is(cause, core.ErrStalled) {
		s.fail(cause)
		return
	}
	s.detach()
	s.fail(cause)
	c.repeatable, c.wantsFresh = false, true
	c.client.poolFor(c.loop, c.origin).dispatch(c)
}

func (s *clientConn) settle() {
	switch {
	case s.closed:
	case s.switched != nil:
		s.timeout.Stop()
		s.c.SetPaused(s.in.held.Len() >= maxReadAhead)
	case !s.in.ended || s.c.Channel().Paused():
		s.await()
	case s.call == nil:
		s.close()
	case s.parser.body == inBodyUntilClose:
		s.endCall(Header{}, false)
	case s.heard:
		s.fail(truncated())
	default:
		s.lose(errNoResponse)
	}
}

// await starts the timeout if what the connection waits for has changed.
func (s *clientConn) await() {
	limits := s.pool.client.limits
	var want awaited
	var timeout time.Duration
	switch c := s.call; {
	case s.closed:
	case c == nil:
		want, timeout = awaitingRequest, limits.IdleTimeout
	case c.body != nil:
		want, timeout = awaitingBody, limits.BodyTimeout
	case c.sendStage() >= messageSent:
		want, timeout = awaitingHead, limits.HeadTimeout
	}
	s.awaiting.change(want, s.timeout, timeout)
}

func (s *clientConn) expired() {
	was := s.awaiting
	s.awaiting = awaitingNothing
	switch written, sent := s.c.Progress(); {
	case was == awaitingNothing || s.closed:
	case was == awaitingRequest:
		s.close()
	case was == awaitingBody:
		s.fail(timedOut(504, "the response's body"))
	case written > sent && s.pool.client.limits.StallTimeout > 0: // the request is still being sent
		s.await()
	default:
		s.fail(timedOut(504, "the response's head"))
	}
}

func (s *clientConn) handOver(initialize core.Initializer) (*core.Channel, error) {
	ch := s.c.Channel()
	s.switched.Cancel()
	restoreStalls(ch)
	if err := runInitializer(initialize, ch); err != nil {
		s.fail(err)
		return nil, err
	}
	s.detach().finish(io.EOF, Header{})
	s.retire()
	s.c.Remove()
	return ch, nil
}
