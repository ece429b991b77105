// This file owns what the timing handlers share: how a period is cut into slices, and
// a timer for checking on waiting output. No kernel reports acknowledgements as
// events, so the handlers have to ask.

package handler

import (
	"time"

	"github.com/gyre/gyre/core"
)

const (
	// minPeriod keeps a tiny period from having the loop spin.
	minPeriod      = time.Millisecond
	slicesInPeriod = 8
)

// sliceOf rounds up, so that the slices never end a period early.
func sliceOf(period time.Duration) time.Duration {
	return (max(period, minPeriod)-1)/slicesInPeriod + 1
}

// outputPoll calls a function one slice after it is asked to. Until it is set up,
// and once it has ended, it does nothing.
type outputPoll struct {
	timer   *core.Timeout
	slice   time.Duration
	pending bool
}

func (p *outputPoll) setUp(c *core.Context, period time.Duration, look func()) {
	p.slice = sliceOf(period)
	p.timer = c.NewOutputTimeout(func() {
		p.pending = false
		look()
	})
}

// soon schedules the call unless one is pending, and reports whether it did.
func (p *outputPoll) soon() bool {
	if p.pending || p.timer == nil {
		return false
	}
	p.pending = true
	p.timer.Reset(p.slice)
	return true
}

func (p *outputPoll) end() { discard(&p.timer) }

// discard stops a timeout, if there is one, for good.
func discard(timer **core.Timeout) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
