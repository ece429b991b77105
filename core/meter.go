package core

// This file owns how much output a channel holds, and what follows from that: its
// writability, its read limit, and its charge on the group's budget. On the loop, a limit
// counts as passed only after the kernel has been offered the bytes.

import (
	"math"
	"sync/atomic"
)

// A meter counts two things. The backlog is the bytes that were written, and decides the
// channel's own limits. The charge is the memory that holds those bytes, and goes to the
// group's budget.
type meter struct {
	backlog atomic.Int64
	flags   atomic.Uint32
	charged atomic.Uint32 // the send queue's memory, in chargeUnits
}

// chargeUnit is the number of bytes in a unit of charged, which lets 32 bits count up to 64 GiB.
const chargeUnit = 16

const (
	// Any goroutine may set meterUnwritable. Only the loop clears it, and only after it has
	// set meterTold. So the writability events alternate, and none is missed.
	meterUnwritable uint32 = 1 << iota
	meterTold              // the handlers have heard that the channel is unwritable
	meterThrottled         // the backlog is over the read limit, so reading has stopped
	meterWaiting           // the kernel has refused some of the backlog, or a handler holds it back
	meterOwesRoom          // a ChannelSet with AbortSlow has written to it since it became unwritable
)

func (m *meter) has(flags uint32) bool { return m.flags.Load()&flags != 0 }

func (m *meter) unwritable() bool     { return m.has(meterUnwritable) }
func (m *meter) toldUnwritable() bool { return m.has(meterTold) }
func (m *meter) throttled() bool      { return m.has(meterThrottled) }

// posted returns the backlog as any goroutine may see it, and exact as the loop knows it.
func (m *meter) posted() int64  { return m.backlog.Load() }
func (m *meter) exact() int64   { return m.backlog.Load() }
func (m *meter) waiting() bool  { return m.has(meterWaiting) }
func (m *meter) owesRoom() bool { return m.has(meterOwesRoom) }

func (m *meter) full(ch *Channel) bool { return m.exact() >= ch.config().maxBacklog }

// waitingSince returns when the output last moved, or zero if none waits.
func (m *meter) waitingSince(ch *Channel) instant {
	if !m.waiting() {
		return 0
	}
	return ch.progress.lastMoved()
}

// weight is about how much memory closing the channel would free.
func (m *meter) weight() int64 { return max(m.posted(), int64(m.charged.Load())*chargeUnit) }

// add counts bytes that the loop has queued.
func (m *meter) add(ch *Channel, bytes int64) {
	if !m.addCalmly(ch.config(), bytes) {
		m.addPastCalm(ch, bytes)
	}
}

// addCalmly is the fast path of add. It counts the bytes only if the backlog stays within
// every limit, and reports whether it did.
func (m *meter) addCalmly(config *channelConfig, bytes int64) bool {
	calm := m.exact()+bytes <= config.calmBacklog
	if calm {
		m.backlog.Add(bytes)
	}
	return calm
}

// addPastCalm is the slow path of add. If the bytes could change the channel's writability
// or stop its reading, it offers the queue to the kernel before it applies the limits.
func (m *meter) addPastCalm(ch *Channel, bytes int64) {
	m.backlog.Add(bytes)
	if !m.unwritable() || !m.throttled() && m.exact()-ch.mail.backlog() > ch.config().readLimit {
		ch.sender.offerNow(ch)
	}
	m.post(ch)
}

// addUnchecked counts bytes without applying the limits. It is for a piece of a file that
// is read in during a send, after which post is called anyway.
func (m *meter) addUnchecked(bytes int64) { m.backlog.Add(bytes) }

// subtract counts bytes that have left the backlog.
func (m *meter) subtract(bytes int64) { m.backlog.Add(-bytes) }

// addHeld counts bytes that wait outside the send queue, both in the backlog and in the
// group's budget. A negative number takes them off.
func (m *meter) addHeld(ch *Channel, bytes int64) {
	ch.loop.group.output.charge(bytes)
	if bytes > 0 {
		m.add(ch, bytes)
	} else {
		m.subtract(-bytes)
	}
}

// holdParcel counts a message that the loop has put in a gate.
func (m *meter) holdParcel(ch *Channel, p parcel) {
	p.charge(&ch.loop.group.output)
	m.add(ch, p.size)
}

// addParcel counts a message for the mailbox. Any goroutine may call it.
func (m *meter) addParcel(ch *Channel, p parcel) {
	p.charge(&ch.loop.group.output)
	if m.backlog.Add(p.size) > ch.config().highWater && !m.unwritable() && !ch.loop.InEventLoop() {
		m.flags.Or(meterUnwritable)
	}
}

// takeBackParcel undoes addParcel for a message that the mailbox has refused, and frees the message.
func (m *meter) takeBackParcel(ch *Channel, p parcel) {
	m.backlog.Add(-p.size)
	p.refund(&ch.loop.group.output)
	p.release()
}

// subtractParcel stops counting a message that the loop is about to pass on.
func (m *meter) subtractParcel(ch *Channel, p parcel) {
	m.subtract(p.size)
	p.refund(&ch.loop.group.output)
}

// noteProgress is told that the peer has taken some of the output.
func (m *meter) noteProgress(ch *Channel) {
	if m.waiting() {
		ch.progress.noteMoved(ch)
	}
}

// post publishes the backlog to other goroutines, and applies the limits to it. The caller
// must first have offered the queue to the kernel.
func (m *meter) post(ch *Channel) {
	backlog, config, budget := m.backlog.Load(), ch.config(), &ch.loop.group.output
	units := uint32(min(ch.sender.memory()/chargeUnit, math.MaxUint32))
	if before := m.charged.Swap(units); before != units {
		budget.charge((int64(units) - int64(before)) * chargeUnit)
	}
	// Output begins to wait when the kernel refuses it or a handler holds it back. It goes
	// on waiting until the endpoint has taken all of the queue.
	waited := m.waiting()
	waits := ch.Active() && backlog > 0 && (waited && ch.sender.blocked() || ch.sender.refused(ch) || ch.out.holdsOutput())
	if waits != waited {
		ch.progress.noteMoved(ch)
		if waits {
			m.flags.Or(meterWaiting)
		} else {
			m.flags.And(^meterWaiting)
		}
		budget.noteHolder(waits)
	}
	if !ch.Active() {
		return
	}
	if backlog > config.highWater && !m.unwritable() {
		m.flags.Or(meterUnwritable)
	}
	if backlog > config.readLimit && !m.throttled() {
		m.flags.Or(meterThrottled)
		ch.in.syncReading(ch)
	}
	if budget.exceeded() {
		budget.enforce()
	}
}

// settle is called after a send. It posts the backlog, and tells the handlers what has changed.
func (m *meter) settle(ch *Channel) {
	m.postChanges(ch)
	if m.has(meterUnwritable|meterThrottled) && ch.life.live() && !ch.life.doomed() {
		m.announce(ch)
	}
}

// postChanges is post, unless it would change nothing.
func (m *meter) postChanges(ch *Channel) {
	if m.backlog.Load() != 0 || m.charged.Load() != 0 || m.waiting() || !ch.sender.idle() {
		m.post(ch)
	}
}

// announce tells the handlers of changes in writability, and resumes reading once the
// backlog is within the read limit.
func (m *meter) announce(ch *Channel) {
	if m.unwritable() && !m.toldUnwritable() {
		m.flags.Or(meterTold)
		ch.pipeline.broadcast(onWritability)
	}
	backlog, config := m.exact(), ch.config()
	if m.throttled() && backlog <= config.readLimit {
		m.flags.And(^meterThrottled)
		ch.in.listenAgain(ch)
		ch.in.noteResumed(ch)
	}
	if m.toldUnwritable() && backlog < config.lowWater {
		m.flags.And(^(meterUnwritable | meterTold | meterOwesRoom))
		if ch.family().hasLine() {
			ch.service.notify(ch)
		}
		ch.mail.wakeWriter()
		ch.pipeline.broadcast(onWritability)
	}
}
