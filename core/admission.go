package core

// This file belongs to the meter. It decides whether a channel near its limits takes
// another message. A channel is aborted for its backlog only after the kernel has refused
// those bytes. The loop can find that out at once. Another goroutine has to ask the loop,
// whose answer is called a verdict.

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A goroutine that waits for a verdict yields for at most verdictWait. maxVerdictYields
	// bounds the wait under a test's clock, which stands still.
	verdictWait      = 100 * time.Millisecond
	maxVerdictYields = 1 << 18
	// maxOverrun is how far writes may pass a limit while the loop gives no verdict.
	maxOverrun = 64 << 20
)

// admit decides, on the loop, whether the channel takes another message.
func (m *meter) admit(ch *Channel) error {
	if !m.full(ch) {
		return nil
	}
	if ch.sender.offerNow(ch); !m.full(ch) {
		return nil
	}
	return ch.form().admitWhenFull(m, ch)
}

// admitFromAfar is admit for a goroutine other than the channel's loop.
func (m *meter) admitFromAfar(ch *Channel) error {
	config, budget := ch.config(), &ch.loop.group.output
	if m.posted() < config.maxBacklog && (!budget.exceeded() || budget.enforce()) {
		return nil
	}
	return config.form.admitPastLimit(m, ch)
}

// admitToFullStream does not blame the peer for writes that are still in the mailbox,
// unless they pass the limit by more than maxOverrun.
func (m *meter) admitToFullStream(ch *Channel) error {
	backlog, limit := m.exact(), ch.config().maxBacklog
	if backlog-ch.mail.backlog() >= limit || backlog-maxOverrun >= limit {
		return abortForBacklog(ch, backlog)
	}
	return nil
}

// admitToStreamPastLimit asks the loop for a verdict. If none comes in time, the
// write is taken as long as the limits are passed by less than maxOverrun.
func (m *meter) admitToStreamPastLimit(ch *Channel) error {
	ch.loop.verdicts.await(ch.loop, func() { m.judge(ch) })
	switch backlog := m.posted(); {
	case ch.life.doomed():
		return ch.Err()
	case backlog-maxOverrun >= ch.config().maxBacklog:
		return abortForBacklog(ch, backlog)
	case ch.loop.group.output.overrun():
		err := overBudgetError(ch, backlog)
		ch.condemn(err)
		return err
	}
	return nil
}

// judge offers a stream's queue to the kernel, and aborts the stream if its backlog is still full.
func (m *meter) judge(ch *Channel) {
	if ch.Active() {
		ch.sender.offerNow(ch)
		m.post(ch)
		if backlog := m.exact() - ch.mail.backlog(); backlog >= ch.config().maxBacklog {
			_ = abortForBacklog(ch, backlog) // The writer finds the error as the channel's cause.
		}
	}
}

// abortForBacklog aborts a stream that refuses a write, so that it never has a hole.
func abortForBacklog(ch *Channel, backlog int64) error {
	err := backlogError(ch, backlog)
	ch.condemn(err)
	return err
}

func backlogError(ch *Channel, backlog int64) error {
	return ch.opError("write", fmt.Errorf("%w: %d bytes", ErrBacklogFull, backlog))
}

// verdicts lets goroutines ask a loop to catch up with what they have queued.
type verdicts struct {
	// overdue is set while the loop has yet to give a verdict that nobody waits for any
	// more. Further writers then do not ask, so a blocked loop delays only the first of
	// them.
	overdue atomic.Bool
}

// await asks the loop to call judge, after it has offered the kernel the writes that are
// queued now. The caller yields its processor meanwhile, but never sleeps, because a write
// must not block. A loop of the same group does not wait at all, since two loops could then
// wait for each other.
func (v *verdicts) await(l *Loop, judge func()) {
	if v.overdue.Load() {
		return
	}
	var given atomic.Bool
	l.post(followUp(func() {
		l.sweep.then(l, func() {
			judge()
			given.Store(true)
			v.overdue.Store(false)
		})
	}))
	if !l.group.InEventLoop() {
		start := time.Now()
		for yields := 0; !given.Load() && yields < maxVerdictYields && time.Since(start) < verdictWait; yields++ {
			runtime.Gosched()
		}
	}
	if !given.Load() {
		v.overdue.Store(true)
	}
	if given.Load() { // The verdict may have come just before overdue was set.
		v.overdue.Store(false)
	}
}

// lags reports whether the channel is unwritable because its peer does not keep up,
// and not because of writes that the kernel has yet to be offered.
func (m *meter) lags(ch *Channel) bool {
	if !m.unwritable() {
		return false
	}
	ch.sender.offerNow(ch)
	return m.exact()-ch.mail.backlog() >= ch.config().lowWater && (ch.sender.refused(ch) || ch.out.holdsOutput())
}
