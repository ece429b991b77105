// This file owns idle events, and what counts as traffic for them.

package handler

import (
	"fmt"
	"time"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/corehook"
)

// IdleKind says which traffic an [Idle] handler watches.
type IdleKind uint8

const (
	// ReadIdle is a time in which no message reached the handler.
	ReadIdle IdleKind = 1 << iota
	// WriteIdle is a time in which nothing was written, and the peer took none
	// of what had been, whether that waited in the backlog or in the kernel.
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

// Idle returns a handler, for one channel, that gives an [IdleEvent] to the
// handlers behind it after each period without traffic of a kind. It closes
// nothing. Add one for each kind to watch. A period of zero or less never ends,
// and the shortest is 1 ms.
//
// Behind a decoder only whole messages count as reads. A channel that the
// program has paused reads nothing, and so is idle. A live peer is not called idle
// because its loop was blocked, or because the read limit kept it from being
// heard. The event that follows a slow write can come an eighth of a period late.
func Idle(kind IdleKind, period time.Duration) core.Handler {
	switch kind {
	case ReadIdle:
		return &idle{kind: kind, period: period}
	case WriteIdle, AllIdle:
		return &outputIdle{idle: idle{kind: kind, period: period}}
	}
	return fmt.Errorf("gyre: Idle: %v is not ReadIdle, WriteIdle or AllIdle", kind)
}

// idle restarts its timer once for each batch of reads.
type idle struct {
	owner  codec.Owner
	timer  *core.Timeout // nil if the period never ends, or the handler has left
	period time.Duration
	count  int32
	kind   IdleKind
	heard  bool // a message has come in this batch
}

func (h *idle) OnAdded(c *core.Context) { h.owner.Claim(c, "an Idle handler") }

func (h *idle) OnActive(c *core.Context) { h.start(c, h.expired) }

func (h *idle) start(c *core.Context, expired func()) {
	if h.period <= 0 {
		return
	}
	if h.kind == WriteIdle {
		h.timer = c.NewOutputTimeout(expired)
	} else {
		h.timer = c.NewInputTimeout(expired)
		corehook.IgnorePauses(h.timer)
	}
	h.period = max(h.period, minPeriod)
	h.restart()
}

func (h *idle) OnRead(c *core.Context, msg any) {
	h.heard = h.kind&ReadIdle != 0
	c.FireRead(msg)
}

func (h *idle) OnReadComplete(*core.Context) {
	if h.heard {
		h.heard = false
		h.restart()
	}
}

func (h *idle) OnRemoved(c *core.Context) {
	if h.owner.Context() == c {
		discard(&h.timer)
	}
}

func (h *idle) restart() {
	h.count = 0
	if h.timer != nil {
		h.timer.Reset(h.period)
	}
}

func (h *idle) expired() {
	h.count++
	h.timer.Reset(h.period)
	h.owner.Context().FireEvent(IdleEvent{Kind: h.kind, Count: int(h.count)})
}

// outputIdle watches flushes, since one follows each write by any handler.
type outputIdle struct {
	idle
	poll outputPoll
}

func (h *outputIdle) OnActive(c *core.Context) {
	h.start(c, h.expiredUnlessMoving)
	if h.timer == nil {
		return
	}
	h.poll.setUp(c, h.period, nil)
	if hasOutput(c) {
		h.poll.soon()
	}
}

func (h *outputIdle) expiredUnlessMoving() {
	if _, still := h.owner.Context().WaitingFor(); still < h.period {
		h.count = 0
		h.timer.Reset(h.period - still)
	} else {
		h.expired()
	}
}

func (h *outputIdle) OnFlush(*core.Context) {
	h.restart()
	h.poll.soon()
}

func (h *outputIdle) OnRemoved(c *core.Context) {
	h.idle.OnRemoved(c)
	if h.owner.Context() == c {
		h.poll.end()
	}
}
