// This file owns the carrier, which connects a call to the channel that it is sent on.

package http1

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

const (
	// The rest of a body that the program has closed is read within these limits, to keep its
	// connection. Often only the last chunk is missing.
	maxLeftover  = 256 << 10
	leftoverWait = 250 * time.Millisecond
	// A body that holds its connection up is given that many body timeouts to be taken.
	takerPatience = 10
)

var (
	errNoResponse    = fmt.Errorf("the server closed the connection without a response: %w", io.ErrUnexpectedEOF)
	errForgotten     = errors.New("the response's body was neither taken nor closed in time")
	errResponseEnded = errors.New("http1: the response ended before the request did")
)

// A carrier is the handler behind a client's codec. On a connection of HTTP/1.1 it carries one
// call after another, and on a stream of HTTP/2 only one. It belongs to the loop.
type carrier struct {
	line    *line
	codec   *clientCodec // nil on a stream
	c       *core.Context
	call    *call
	timeout *core.Timeout
	timer   *core.Timer // bounds the wait for a first call, for an upgrade, or for a body to be taken

	interims int
	leftover int // how much more of a closed body will be read; zero if none is being read
	over     bool
}

func (s *carrier) isStream() bool { return s.codec == nil }

// Fill implements multiplex.Call.
func (*carrier) Fill(header any, fields wire.Fields) {
	h, count, size := header.(*Header), fields.Len(), 0
	for i := range count {
		name, value := fields.Field(i)
		size += len(name) + len(": ") + len(value)
	}
	h.text, h.fields, h.owner = make([]byte, 0, size), make([]field, 0, count), h
	h.addAll(fields)
}

func (s *carrier) OnActive(c *core.Context) {
	s.c, s.timeout = c, c.NewAnswerTimeout(s.expired)
	if !s.isStream() {
		// Some devices answer before they are asked. That answer waits for the first call.
		c.SetPaused(true)
		s.schedule(time.Second, func() { c.SetPaused(false) })
	}
}

func (s *carrier) OnRead(_ *core.Context, msg any) {
	c := s.call
	switch m := msg.(type) {
	case *ResponseHead:
		switch {
		case c == nil:
		case m.Status >= 200 || m.Status == 101:
			s.line.staleAfter = keepAliveLimit(&m.Header)
			c.answered(m, !s.isStream() && s.codec.atHand)
			s.awaitServer()
		case s.interims == maxInterim:
			s.fail(errTooManyInterim())
		default:
			s.interims++
			c.informed(m)
		}
	case *core.Buffer:
		if c != nil {
			s.awaitServer()
			c.receive(m.Bytes())
			return
		}
		s.leftover -= m.Len()
		if s.leftover <= 0 {
			s.fail(ErrBodyClosed)
		}
	case *End:
		s.responseEnded(m)
	}
}

func (s *carrier) OnWritability(_ *core.Context, writable bool) {
	if writable && s.call != nil {
		s.call.wakeSource()
	}
}

func (s *carrier) OnEOF(*core.Context) {
	if s.call != nil {
		s.lose(errNoResponse)
	} else {
		s.close()
	}
}

// OnError gives the error to the call, so it needs no logging.
func (s *carrier) OnError(_ *core.Context, err error) { s.lose(err) }

func (s *carrier) OnInactive(c *core.Context) { s.lose(cmp.Or(c.Channel().Err(), errNoResponse)) }

// carry sends a call.
func (s *carrier) carry(c *call) {
	s.call, s.interims = c, 0
	s.stopTimer()
	s.c.SetPaused(false)
	s.c.SetHeld(true)
	if stall := c.limits.StallTimeout; stall != c.client.limits.StallTimeout {
		s.setStallTimeout(stall)
	}
	c.send(s)
}

func (s *carrier) setStallTimeout(timeout time.Duration) {
	restoreStalls(s.c.Channel())
	limitStalls(s.c.Channel(), timeout)
}

// awaitServer times the wait for more of the response. While the request is still going out, a
// silent server may be waiting for us.
func (s *carrier) awaitServer() {
	c := s.call
	if c == nil || c.upload.flowing || c.stage == callReceiving && !s.isStream() && s.codec.atHand {
		return
	}
	var limit time.Duration
	switch {
	case c.stage == callAsking:
		limit = c.limits.HeadTimeout
	case c.gateway == nil || c.left || c.length >= 0:
		// A gateway's client decides for itself how long a stream may be quiet.
		limit = c.limits.BodyTimeout
	}
	if limit > 0 {
		s.timeout.Reset(limit)
	} else {
		s.timeout.Stop()
	}
}

// expired ignores a timeout that has run on from an earlier call, which is cheaper than to stop
// it after each.
func (s *carrier) expired() {
	switch c := s.call; {
	case s.leftover > 0:
		s.fail(ErrBodyClosed)
	case c == nil || c.upload.flowing || c.upload.expecting != nil:
	case c.stage == callAsking:
		s.fail(timedOut(504, "the response's head"))
	case c.stage == callReceiving:
		s.fail(timedOut(504, "the response's body"))
	}
}

func (s *carrier) schedule(delay time.Duration, task func()) {
	s.timer, _ = s.c.Channel().Schedule(delay, task) // only a channel that is closing refuses
}

func (s *carrier) stopTimer() {
	if s.timer != nil {
		s.timer.Cancel()
		s.timer = nil
	}
}

// detach separates the carrier from its call, and returns that call or nil.
func (s *carrier) detach() *call {
	c := s.call
	if c != nil {
		c.stopExpecting(false)
		s.call, c.carrier, c.upload.flowing = nil, nil, false
	}
	return c
}

// requestArrived reports whether the server has the whole request. Otherwise it may have stopped
// reading, and a next request would wait behind this one for ever.
func (s *carrier) requestArrived() bool {
	c := s.call
	if !c.finishUpload() || s.over {
		return false
	}
	if c.upload.written <= smallBody {
		return true
	}
	written, _ := s.c.Progress()
	return s.c.Channel().Backlog() == 0 && (s.isStream() || s.c.Delivered() >= written)
}

// responseEnded frees the channel before it ends the call, whose program may send the next at once.
func (s *carrier) responseEnded(end *End) {
	c := s.call
	whole := c == nil || s.requestArrived()
	if s.over {
		return
	}
	s.part()
	s.line.noteUse()
	switch {
	case !whole:
		s.fail(errResponseEnded)
	case s.isStream() || !s.codec.reusable() || !s.line.to.keepsConnections():
		s.close()
	default:
		s.leftover = 0
		s.line.keep()
	}
	if c != nil {
		c.finish(io.EOF, end)
	}
}

// part is detach for a call whose response has begun, and whose connection may be used again.
func (s *carrier) part() {
	c := s.detach()
	if c == nil || s.isStream() {
		return
	}
	s.stopTimer()
	s.c.SetPaused(false)
	if stall := c.client.limits.StallTimeout; stall != c.limits.StallTimeout {
		s.setStallTimeout(stall)
	}
}

// keepAliveLimit returns how long a connection may be idle by a response's "Keep-Alive:
// timeout=5", or zero. It leaves a margin, so that no request crosses the server's close.
func keepAliveLimit(h *Header) time.Duration {
	for list := h.first("Keep-Alive"); len(list) > 0; {
		var element []byte
		element, list = nextElement(list)
		name, value, _ := strings.Cut(string(element), "=")
		if seconds, err := strconv.ParseInt(trimBlanks(value), 10, 32); err == nil && equalFold(trimBlanks(name), "timeout") {
			limit := time.Duration(seconds) * time.Second
			return max(limit/2, limit-time.Second, 1)
		}
	}
	return 0
}

// abandon parts with a call whose body has been closed, with that much of it to come if known.
func (s *carrier) abandon(remaining int64) {
	worthKeeping := !s.isStream() && !s.codec.last && remaining <= maxLeftover && s.requestArrived()
	s.part()
	if !worthKeeping {
		s.fail(ErrBodyClosed)
		return
	}
	s.leftover = maxLeftover + 1
	s.timeout.Reset(leftoverWait)
}

func (s *carrier) close() {
	if !s.over {
		s.over = true
		s.c.SetHeld(false)
		s.c.Close()
		s.leaveLine()
	}
}

// end aborts the channel, and returns the call that it carried, or nil.
func (s *carrier) end(cause error) *call {
	if s.over {
		return nil
	}
	c := s.detach()
	s.over = true
	if _, panicked := cause.(*core.PanicError); panicked {
		s.c.Fail(cause) // Unlike Abort, this logs it.
	}
	s.c.Channel().Abort(cause)
	s.leaveLine()
	return c
}

func (s *carrier) leaveLine() {
	if pool := s.line.to.pool; s.isStream() {
		pool.Release(s.line.ch)
	} else {
		pool.Remove(s.line.ch)
	}
}

// fail ends the channel and its call, for a cause of our own.
func (s *carrier) fail(cause error) {
	if c := s.end(cause); c != nil {
		c.finish(cause, nil)
	}
}

// lose ends a channel that has failed. Its call may be able to go on elsewhere.
func (s *carrier) lose(cause error) {
	_, fault := errors.AsType[*ProtocolError](cause)
	died := !s.isStream() && s.codec.in.held.Len() == 0 || s.isStream() && s.line.dead()
	var staleAt uint64
	if died && !fault && s.interims == 0 && !errors.Is(cause, core.ErrStalled) {
		staleAt = s.line.idleAt
	}
	if c := s.end(cause); c != nil {
		c.lost(cause, staleAt)
	}
}

// awaitTaker frees a connection whose response the program seems to have forgotten. The channel is
// paused meanwhile, so it would not even notice its server leave.
func (s *carrier) awaitTaker(awaited bool) {
	c := s.call
	if limit := c.limits.BodyTimeout * takerPatience; awaited && s.timer == nil && limit > 0 {
		s.schedule(limit, func() {
			if !c.response.Body.state().taken {
				s.fail(errForgotten)
			}
		})
	} else if !awaited {
		s.stopTimer()
	}
}

// awaitUpgrade holds back the bytes of the next protocol until that has its handlers.
func (s *carrier) awaitUpgrade() {
	s.c.SetPaused(true)
	if limit := s.call.limits.BodyTimeout; limit > 0 {
		s.schedule(limit, func() { s.fail(timedOut(500, "Response.Upgrade")) })
	}
}

func (s *carrier) handOver(initialize core.Initializer) (*core.Channel, error) {
	ch := s.c.Channel()
	s.stopTimer()
	restoreStalls(ch)
	if err := runInitializer(initialize, ch); err != nil {
		s.fail(err)
		return nil, err
	}
	c := s.detach()
	if c == nil {
		return ch, nil // initialize has closed the channel
	}
	s.over = true
	s.timeout.Stop()
	s.c.Remove()
	if s.isStream() {
		ch.Closed().OnComplete(func(struct{}, error) { s.leaveLine() })
	} else {
		s.leaveLine()
	}
	c.finish(io.EOF, bareEnd)
	return ch, nil
}
