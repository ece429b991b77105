package handler

import (
	"fmt"
	"time"

	"github.com/gyre/gyre/core"
)

// IdleKind says which traffic an [Idle] handler watches.
type IdleKind uint8

const (
	// ReadIdle is a time in which no message reached the handler.
	ReadIdle IdleKind = 1 << iota
	// WriteIdle is a time in which nothing was written, and the peer took none
	// of the backlog.
	WriteIdle
	// AllIdle is a time that was idle in both directions.
	AllIdle = ReadIdle | WriteIdle
)

// String names the kind.
func (k IdleKind) String() string {
	switch k {
	case ReadIdle:
		return "read idle"
	case WriteIdle:
		return "write idle"
	case AllIdle:
		return "all idle"
	}
	return fmt.Sprintf("IdleKind(%d)", uint8(k))
}

// IdleEvent is the user event that [Idle] fires.
type IdleEvent struct {
	// Kind is what was idle.
	Kind IdleKind
	// Count is how many periods in a row have been idle. It starts again from 1
	// after traffic.
	Count int
}

// minPeriod keeps a tiny period from having the loop spin.
const minPeriod = time.Millisecond

// Idle returns a handler, for one channel, that gives an [IdleEvent] to the
// handlers behind it after each period without traffic of a kind. It closes
// nothing. Add one for each kind to watch. A period of zero or less never ends,
// and the shortest is 1 ms.
//
// Behind a decoder only whole messages count as reads. A paused channel reads
// nothing, and so is idle. A backlog is looked at once a period, so the event
// that follows a slow write can come up to a period late.
func Idle(kind IdleKind, period time.Duration) core.Handler {
	switch kind {
	case ReadIdle:
		return &idle{kind: kind, period: period}
	case WriteIdle, AllIdle:
		return &outputIdle{idle{kind: kind, period: period}}
	}
	return fmt.Errorf("gyre: Idle: %v is not ReadIdle, WriteIdle or AllIdle", kind)
}

// idle reads the clock once a batch. Traffic does not touch its timer, which on
// expiry is set again for what is left of the period.
type idle struct {
	owner
	kind    IdleKind
	fatal   bool // it serves ReadTimeout
	heard   bool // a message, in this batch
	count   int
	period  time.Duration
	since   time.Time
	written int64 // as of the last look at the output
	sent    int64
	timer   *core.Timer
}

func (h *idle) OnAdded(c *core.Context) { h.claim(c, "Idle or ReadTimeout") }

func (h *idle) OnActive(c *core.Context) {
	if h.period > 0 {
		h.period = max(h.period, minPeriod)
		h.written, h.sent = c.Progress()
		h.restart(c)
		h.checkAfter(c, h.period)
	}
}

func (h *idle) OnRead(c *core.Context, msg any) {
	h.heard = h.kind&ReadIdle != 0
	c.FireRead(msg)
}

func (h *idle) OnReadComplete(c *core.Context) {
	if h.heard {
		h.restart(c)
	}
}

func (h *idle) OnRemoved(c *core.Context) {
	if h.owns(c) {
		cancel(&h.timer)
	}
}

func (h *idle) restart(c *core.Context) { h.since, h.count, h.heard = c.Loop().Now(), 0, false }

func (h *idle) checkAfter(c *core.Context, delay time.Duration) {
	// Scheduling fails only when the channel is closed or being aborted.
	h.timer, _ = c.Channel().Schedule(delay, func() { h.check(c) })
}

func (h *idle) check(c *core.Context) {
	if draining := h.kind&WriteIdle != 0 && h.draining(c); draining || h.heard || h.fatal && c.Channel().Paused() {
		h.restart(c)
	}
	if left := h.period - c.Loop().Now().Sub(h.since); left > 0 {
		h.checkAfter(c, left)
		return
	}
	if h.fatal {
		c.Fail(fmt.Errorf("%w: nothing arrived for %v", ErrReadTimeout, h.period))
		return
	}
	h.count++
	h.checkAfter(c, h.period)
	c.FireEvent(IdleEvent{Kind: h.kind, Count: h.count})
}

// draining reports whether output has moved since the last look, other than by
// writes that were sent whole.
func (h *idle) draining(c *core.Context) bool {
	written, sent := c.Progress()
	moved := sent > h.sent && (sent < written || h.sent < h.written)
	h.written, h.sent = written, sent
	return moved
}

// outputIdle also hears of writes, from any handler, since each is followed by
// a flush.
type outputIdle struct{ idle }

func (h *outputIdle) OnFlush(c *core.Context) { h.restart(c) }

func cancel(timer **core.Timer) {
	if *timer != nil {
		(*timer).Cancel()
		*timer = nil
	}
}
