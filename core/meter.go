package core

// This file owns how much output a channel holds, and what follows from that: its
// writability, its read limit, its charge on the group's budget, and whether it takes
// another message. A limit counts as passed only after the kernel has been offered the bytes.

import (
	"fmt"
	"math"
	"sync/atomic"
)

// A meter counts two things. The backlog is the bytes that were written, and decides the
// channel's own limits. The memory that holds those bytes goes to the group's budget.
type meter struct {
	backlog atomic.Int64 // all but what is on the desk, which is within every limit
	flags   atomic.Uint32
	queue   atomic.Uint32 // the send queue's memory as it was last charged, in queueUnits
}

// queueUnit lets 32 bits count up to 64 GiB.
const queueUnit = 16

const (
	// Any goroutine may set meterUnwritable. Only the loop clears it, and only after it has
	// set meterTold. So the writability events alternate, and none is missed.
	meterUnwritable uint32 = 1 << iota
	meterTold              // the handlers have heard that the channel is unwritable
	meterWaiting           // the kernel has refused some of the backlog, or a handler holds it back
	meterOwesRoom          // a ChannelSet with AbortSlow has written to it since it became unwritable
)

// A charge is what one piece of output counts for while it waits outside the send queue: in
// the mailbox, in a gate or in a handler.
type charge struct {
	backlog, memory int64
	shared          *Shared // bytes that the budget counts once for all channels, or nil
}

func bytesCharge(bytes int64) charge { return charge{backlog: bytes, memory: bytes} }

func (c charge) addTo(g *Group) {
	if c.shared != nil {
		c.shared.shareIn(g).Hold()
	}
	g.output.Charge(c.memory)
}

func (c charge) takeFrom(g *Group) {
	if c.shared != nil {
		c.shared.shareIn(g).Release()
	}
	g.output.Charge(-c.memory)
}

func (m *meter) has(flags uint32) bool { return m.flags.Load()&flags != 0 }

func (m *meter) unwritable() bool     { return m.has(meterUnwritable) }
func (m *meter) toldUnwritable() bool { return m.has(meterTold) }
func (m *meter) waiting() bool        { return m.has(meterWaiting) }
func (m *meter) owesRoom() bool       { return m.has(meterOwesRoom) }

// atRest reports whether nothing is counted, and nothing is left to post or announce.
func (m *meter) atRest() bool { return m.backlog.Load() == 0 && m.flags.Load()|m.queue.Load() == 0 }

// holdsLittle is atRest, but for a small backlog that is within every limit.
func (m *meter) holdsLittle(ch *Channel) bool {
	return m.flags.Load()|m.queue.Load() == 0 && m.backlog.Load() <= min(ch.config().calmBacklog, directSendSize)
}

// posted returns the backlog as any goroutine may see it, and exact as the loop knows it.
func (m *meter) posted() int64           { return m.backlog.Load() }
func (m *meter) exact(ch *Channel) int64 { return m.posted() + int64(ch.loop.desk.holds(ch)) }

// reached returns the backlog that has reached the loop. The peer is not to blame for the rest.
func (m *meter) reached(ch *Channel) int64 { return m.exact(ch) - ch.mail.backlog() }

func (m *meter) full(ch *Channel) bool { return m.posted() >= ch.config().maxBacklog }

// weight is about how much memory closing the channel would free.
func (m *meter) weight() int64 { return max(m.posted(), int64(m.queue.Load())*queueUnit) }

// hold counts a charge on the loop, and release takes it off again.
func (m *meter) hold(ch *Channel, c charge) {
	ch.sender.clearDesk(ch) // The desk's room was worked out from a smaller backlog.
	c.addTo(ch.loop.group)
	m.add(ch, c.backlog)
}

func (m *meter) release(ch *Channel, c charge) {
	m.adjust(-c.backlog)
	c.takeFrom(ch.loop.group)
}

// holdFromAfar is hold for the mailbox. Any goroutine may call it.
func (m *meter) holdFromAfar(ch *Channel, c charge) {
	c.addTo(ch.loop.group)
	backlog := m.backlog.Add(c.backlog)
	if backlog > ch.config().highWater && !ch.loop.InEventLoop() {
		m.flags.Or(meterUnwritable)
	}
}

// add counts bytes that the loop has queued. If they could change the channel's writability or
// stop its reading, it offers the queue to the kernel and then applies the limits.
func (m *meter) add(ch *Channel, bytes int64) {
	backlog, config := m.backlog.Add(bytes), ch.config()
	if backlog <= config.calmBacklog {
		return
	}
	if !m.unwritable() || m.reached(ch) > config.readLimit {
		ch.sender.offerNow(ch)
	}
	m.post(ch)
}

// adjust changes the backlog without applying the limits.
func (m *meter) adjust(bytes int64) { m.backlog.Add(bytes) }

// noteProgress is told that the kernel has taken some of the output.
func (m *meter) noteProgress(ch *Channel) {
	if m.waiting() {
		ch.progress.noteMoved(ch)
	}
}

// post charges the budget for the send queue, and applies the limits. The caller must first
// have offered the queue to the kernel.
func (m *meter) post(ch *Channel) {
	backlog, config, budget := m.posted(), ch.config(), ch.loop.group.output
	if units, before := uint32(min(ch.sender.memory()/queueUnit, math.MaxUint32)), m.queue.Load(); units != before {
		m.queue.Store(units)
		budget.Charge((int64(units) - int64(before)) * queueUnit)
	}
	// Output begins to wait when the kernel refuses it or a handler holds it back. It goes
	// on waiting until the endpoint has taken all of the queue.
	waited := m.waiting()
	waits := waited && ch.sender.blocked() || ch.sender.refused(ch) || ch.out.holdsOutput()
	if waits != waited {
		ch.progress.noteMoved(ch)
		if waits {
			m.flags.Or(meterWaiting)
		} else {
			m.flags.And(^meterWaiting)
		}
		budget.NoteHolder(waits)
	}
	if backlog > config.highWater {
		m.flags.Or(meterUnwritable)
	}
	if backlog > config.readLimit {
		ch.in.stop(ch, stopReadLimit)
	}
	if budget.Exceeded() {
		budget.Enforce()
	}
}

// announce tells the handlers of changes in writability, and resumes reading once the
// backlog is within the read limit.
func (m *meter) announce(ch *Channel) {
	if !ch.life.live() || ch.life.doomed() {
		return
	}
	if m.unwritable() {
		m.flags.Or(meterTold)
		ch.pipeline.broadcast(onWritability)
	}
	backlog, config := m.exact(ch), ch.config()
	if ch.in.throttled() && backlog <= config.readLimit {
		ch.in.listenAgain(ch)
		ch.in.restart(ch, stopReadLimit)
	}
	if m.toldUnwritable() && backlog < config.lowWater {
		m.flags.And(^(meterUnwritable | meterTold | meterOwesRoom))
		ch.mail.wakeWriter(ch)
		if ch.family().hasLine() {
			ch.service.notify(ch)
		}
		ch.pipeline.broadcast(onWritability)
	}
}

// admit decides, on the loop, whether the channel takes another message.
func (m *meter) admit(ch *Channel) error {
	if m.full(ch) {
		ch.sender.offerNow(ch)
	}
	limit := ch.config().maxBacklog
	switch {
	case !m.full(ch):
		return nil
	case ch.datagrams() || m.reached(ch) >= limit || m.posted()-ch.loop.group.config.overrun >= limit:
		return ch.refuse(backlogError(ch))
	}
	return nil
}

// admitFromAfar is admit for another goroutine. That cannot know what the kernel would take,
// so at a limit it asks the loop for a verdict. If none comes in time, the write is taken as
// long as the limits are passed by less than the group's overrun.
func (m *meter) admitFromAfar(ch *Channel) error {
	g := ch.loop.group
	if m.full(ch) && ch.datagrams() {
		return backlogError(ch)
	}
	withinBudget := g.output.Enforce()
	if withinBudget && !m.full(ch) {
		return nil
	}
	ch.loop.awaitVerdict(func() { m.judge(ch) })
	switch {
	case m.posted()-g.config.overrun >= ch.config().maxBacklog:
		return ch.refuse(backlogError(ch))
	case g.output.Excess() > g.config.overrun:
		return ch.refuse(overBudgetError(ch, m.posted()))
	}
	return nil
}

// judge offers the queue to the kernel, and aborts a stream whose backlog is still full.
func (m *meter) judge(ch *Channel) {
	if ch.Active() {
		ch.sender.offerNow(ch)
		m.post(ch)
		if m.reached(ch) >= ch.config().maxBacklog {
			_ = ch.refuse(backlogError(ch)) // The writer finds the error as the channel's cause.
		}
	}
}

// refuse returns err for a write that a limit refuses. It aborts a stream, which must never have a hole.
func (ch *Channel) refuse(err error) error {
	if !ch.datagrams() {
		ch.condemn(err)
	}
	return err
}

func backlogError(ch *Channel) error {
	return ch.opError("write", fmt.Errorf("%w: %d bytes", ErrBacklogFull, ch.meter.posted()))
}

// admitBroadcast is admit for a member of a set, and applies the set's policy if the member is
// slow. It reports whether the member gets the message. allowance raises the backlog's limit.
func (m *meter) admitBroadcast(ch *Channel, slow SlowPolicy, allowance int64) bool {
	if !m.unwritable() || slow == WaitForSlow {
		return m.admit(ch) == nil
	}
	ch.sender.offerNow(ch)
	config := ch.config()
	switch {
	case m.reached(ch)-allowance < config.maxBacklog:
	case slow == AbortSlow:
		ch.condemn(slowMemberError(ch))
		return false
	default:
		return false
	}
	if slow == AbortSlow {
		m.flags.Or(meterOwesRoom) // The watch aborts the member if its peer takes nothing.
		return true
	}
	return !ch.progress.stalledFor(ch, config.slowAfter())
}
