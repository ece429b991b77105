// This file owns what the timing handlers share: how a period is cut into slices, and
// when to ask core about waiting output. Core dates the peer's progress to when it was
// asked, so asking once in each slice keeps the handlers that close to the truth.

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

// outputPoll asks whom the channel waits for, one slice after a flush and then after each
// slice until the peer has all the output. Until it is set up, and once it has ended, it
// does nothing.
type outputPoll struct {
	timer   *core.Timeout
	slice   time.Duration
	written int64 // at the last look
	pending bool
}

// setUp has each answer given to look, unless that is nil.
func (p *outputPoll) setUp(c *core.Context, period time.Duration, look func(who core.Party, still time.Duration)) {
	p.slice = sliceOf(period)
	p.timer = c.NewOutputTimeout(func() {
		who, still := c.WaitingFor()
		written, _ := c.Progress()
		// Fresh output takes a second look to be told from output that is on its way.
		unsettled := who == core.Peer || written != p.written || c.Channel().Backlog() > 0
		p.written, p.pending = written, false
		if unsettled {
			p.soon()
		}
		if look != nil {
			look(who, still)
		}
	})
}

// hasOutput reports whether anything was written before a handler was added.
func hasOutput(c *core.Context) bool {
	written, _ := c.Progress()
	return written > 0 || c.Channel().Backlog() > 0
}

// soon schedules a look unless one is pending, and reports whether it did.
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
