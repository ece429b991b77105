// Package shape limits the rate at which channels read and write. It works by
// pausing, so nothing is dropped and memory stays bounded: a peer that sends too
// fast is held back by TCP, and a writer that is too fast finds its channel
// unwritable.
//
// A limit is a [rate.Limiter] whose tokens are bytes. Give each channel its own,
// or let any number share one, across loops and groups; they then take turns. For
// both kinds of limit, add two handlers. A limiter's rate may be changed at any
// time, and a rate of zero stops the traffic.
//
// The handlers cut a stream's bytes into pieces, so they belong at the head of
// the pipeline, before TLS and codecs, and behind only a PROXY protocol handler. A
// datagram is never cut: it passes whole, and the next one waits for as long as
// the rate requires.
package shape

import (
	"math"

	"golang.org/x/time/rate"

	"github.com/gyre/gyre/core"
)

// PerSecond returns a limiter of that many bytes a second, with a burst of a tenth of
// that, which follows later changes of the rate. A much smaller burst would lose rate to
// late timers.
func PerSecond(bytes int) *rate.Limiter {
	limit := rate.Limit(max(bytes, 0))
	return rate.NewLimiter(limit, burstFor(limit))
}

func burstFor(limit rate.Limit) int {
	if limit <= 0 {
		return 0
	}
	return int(min(max(limit/10, 1), math.MaxInt32))
}

// An allowance gets tokens from a limiter's line for one handler, and waits for them on
// the channel's loop.
type allowance struct {
	limiter *rate.Limiter
	line    *line // nil unless the handler is in a pipeline
	ticket  ticket
	wake    func()      // called when a wait is over
	timer   *core.Timer // set during a wait
	// granted bytes may pass.
	granted int
	// debt counts bytes that had to pass before their tokens were taken.
	debt int
}

// start is for OnAdded.
func (a *allowance) start(c *core.Context, wake func()) {
	a.line, a.wake = lineOf(a.limiter), wake
	// Scheduling fails only for a channel that is ending, which is about to leave the line.
	a.ticket.nudge = func() { _, _ = c.Channel().Schedule(0, func() { a.askAgain(c) }) }
}

// stop is for OnRemoved.
func (a *allowance) stop(c *core.Context) {
	a.stopTimer()
	a.line.leave(&a.ticket, c.Loop().Now())
	a.line = nil
}

// take returns how many of the wanted bytes may pass now. If that is none, wake
// will be called.
func (a *allowance) take(c *core.Context, wanted int) int {
	if !a.settle(c) {
		return 0
	}
	return a.draw(c, wanted)
}

// settle reports whether the debt is paid. If not, wake will be called.
func (a *allowance) settle(c *core.Context) bool {
	for a.debt > 0 {
		paid := a.draw(c, a.debt)
		if paid == 0 {
			return false
		}
		a.debt -= paid
	}
	return true
}

// draw is take without regard to the debt.
func (a *allowance) draw(c *core.Context, wanted int) int {
	if !a.waiting() && a.granted == 0 {
		a.ask(c, wanted)
	}
	n := min(wanted, a.granted)
	a.granted -= n
	return n
}

func (a *allowance) waiting() bool { return a.timer != nil }

func (a *allowance) ask(c *core.Context, wanted int) {
	granted, wait := a.line.ask(&a.ticket, wanted, c.Loop().Now())
	a.granted = granted
	if granted == 0 {
		a.timer, _ = c.Channel().Schedule(wait, func() { a.askAgain(c) }) // The bytes of a channel that is ending go nowhere.
	}
}

// askAgain is for a handler that stands in line, where its ticket says what it wants.
func (a *allowance) askAgain(c *core.Context) {
	if !a.waiting() {
		return
	}
	a.stopTimer()
	a.ask(c, 0)
	if a.granted > 0 {
		a.wake()
	}
}

func (a *allowance) stopTimer() {
	if a.timer != nil {
		a.timer.Cancel()
		a.timer = nil
	}
}
