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
	"time"

	"golang.org/x/time/rate"

	"github.com/gyre/gyre/core"
)

const (
	// turn is the most bytes that a channel reserves when it has to wait, so that the
	// other channels on its limiter do not wait behind a large message.
	turn = 16 << 10
	// stoppedCheck is how often a limiter that allows nothing is asked again.
	stoppedCheck = 100 * time.Millisecond
)

// PerSecond returns a limiter of that many bytes a second, with a burst of a
// tenth of that. A much smaller burst would lose rate to late timers.
func PerSecond(bytes int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(max(bytes, 0)), max(bytes/10, min(bytes, 1), 0))
}

// An allowance takes tokens from a limiter for one handler, and waits for them on
// the channel's loop.
type allowance struct {
	limiter *rate.Limiter
	wake    func()      // called when a wait is over
	timer   *core.Timer // set during a wait
	// reserved bytes may pass once the wait is over.
	reserved    int
	reservation rate.Reservation
	// debt counts bytes that had to pass before their tokens were taken.
	debt int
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
	if a.timer == nil && a.reserved == 0 {
		a.reserve(c, wanted)
	}
	if a.timer != nil {
		return 0
	}
	n := min(wanted, a.reserved)
	a.reserved -= n
	return n
}

func (a *allowance) reserve(c *core.Context, wanted int) {
	limit := a.limiter.Limit()
	if limit == rate.Inf {
		a.reserved = wanted
		return
	}
	now, wait := c.Loop().Now(), stoppedCheck
	if n := min(wanted, a.limiter.Burst()); n > 0 && limit > 0 {
		if a.limiter.TokensAt(now) < float64(n) {
			n = min(n, turn)
		}
		// This fails only if the burst has just been lowered.
		if a.reservation = *a.limiter.ReserveN(now, n); a.reservation.OK() {
			a.reserved, wait = n, a.reservation.DelayFrom(now)
		}
	}
	if wait > 0 {
		// Scheduling fails only for a channel that is ending, whose bytes go nowhere.
		a.timer, _ = c.Channel().Schedule(wait, func() {
			a.timer = nil
			a.wake()
		})
	}
}

// giveUp returns the tokens of an unfinished wait to the limiter. Otherwise channels
// that come and go would leave a shared limiter ever further behind.
func (a *allowance) giveUp(c *core.Context) {
	if a.timer == nil {
		return
	}
	a.timer.Cancel()
	if a.reserved > 0 {
		a.reservation.CancelAt(c.Loop().Now())
	}
}
