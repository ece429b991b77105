package core

// This file is the meter's verdict on a new message. A channel is aborted for its
// backlog only once the kernel has refused those bytes. The loop can find that
// out at once; another goroutine has to ask the loop.

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A goroutine at a limit yields to the loop for at most verdictWait. The count
	// bounds that under a test's clock, which stands still.
	verdictWait      = 100 * time.Millisecond
	maxVerdictYields = 1 << 18
	// maxOverrun is how far writes may pass a limit while the loop gives no verdict.
	maxOverrun = 64 << 20
)

// admit decides on the loop whether the channel takes another message.
func (m *meter) admit(ch *Channel) error {
	if m.full(ch) {
		ch.sender.offerNow(ch)
	}
	config := ch.config()
	if backlog := m.exact(); m.full(ch) && (config.datagrams || backlog-ch.mail.backlog() >= config.maxBacklog || backlog-maxOverrun >= config.maxBacklog) {
		return refuseForBacklog(ch, backlog)
	}
	return nil
}

// admitFromAfar is admit for other goroutines.
func (m *meter) admitFromAfar(ch *Channel) error {
	config, budget := ch.config(), &ch.loop.group.output
	backlog := m.posted()
	if backlog < config.maxBacklog && (!budget.exceeded() || budget.enforce()) {
		return nil
	}
	if backlog >= config.maxBacklog && config.datagrams {
		return refuseForBacklog(ch, backlog)
	}
	ch.loop.verdicts.await(ch.loop, func() { m.judge(ch) })
	switch backlog = m.posted(); {
	case ch.life.doomed():
		return ch.Err()
	case backlog-maxOverrun >= config.maxBacklog:
		return refuseForBacklog(ch, backlog)
	case budget.overrun():
		err := overBudgetError(ch, backlog)
		if !config.datagrams {
			ch.condemn(err)
		}
		return err
	}
	return nil
}

// judge aborts the channel if the kernel leaves it with a full backlog.
func (m *meter) judge(ch *Channel) {
	if ch.Active() && !ch.config().datagrams {
		ch.sender.offerNow(ch)
		m.post(ch)
		if backlog := m.exact() - ch.mail.backlog(); backlog >= ch.config().maxBacklog {
			_ = refuseForBacklog(ch, backlog) // The writer finds the error as the channel's cause.
		}
	}
}

// refuseForBacklog aborts a stream, so that it never has a hole.
func refuseForBacklog(ch *Channel, backlog int64) error {
	err := ch.opError("write", fmt.Errorf("%w: %d bytes", ErrBacklogFull, backlog))
	if !ch.config().datagrams {
		ch.condemn(err)
	}
	return err
}

// verdicts lets goroutines ask a loop to catch up with what they have queued.
type verdicts struct {
	// overdue is set while the loop is known to be too busy to answer in time.
	overdue atomic.Bool
}

// await has the loop call judge after its queued writes have been offered to the
// kernel. The caller yields its processor meanwhile, unless it is one of the
// group's loops. It never sleeps, since a write is a call that does not block.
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
	if !l.group.onOwnLoop() {
		start := time.Now()
		for yields := 0; !given.Load() && yields < maxVerdictYields && time.Since(start) < verdictWait; yields++ {
			runtime.Gosched()
		}
	}
	if !given.Load() {
		v.overdue.Store(true)
	}
	if given.Load() { // It may have come just before overdue was set.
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
