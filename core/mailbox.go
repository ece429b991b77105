package core

// This file owns the operations that wait their turn on a channel. They are the writes and
// closes of other goroutines, and those made on the loop while earlier ones still wait. The
// mailbox keeps them in order, and as a rule runs them only when they cannot enter a
// handler in the middle of its own call.

import (
	"sync"
	"sync/atomic"
)

// A mailbox allocates its contents when they are first needed, to keep idle channels small.
type mailbox struct{ box atomic.Pointer[mail] }

type mail struct {
	count atomic.Int32
	bytes atomic.Int64 // the backlog of the queued writes

	mu          sync.Mutex
	first, last *operation
	placed      *operation // the latest broadcast in the list, where the search for the next one's place starts
	writers     writerLine

	running *operation // the operation that is running, if any; only the loop uses this
}

// An operation is a write or a call that waits. It is both in its channel's list and in the
// loop's task queue. Usually its task runs it, but the list lets it run earlier when a new
// operation on the loop would otherwise overtake it.
type operation struct {
	ch         *Channel
	next       *operation
	broadcasts uint64 // the number of the loop's last broadcast that comes before it
	done       bool   // it has been run, so its task has nothing to do

	call   func() // nil for a write
	closes bool   // the call is a close
	origin *Context
	parcel parcel
	future *Future[struct{}]
}

// awaitingBroadcasts is the value of running while the broadcasts that precede the first
// operation are delivered.
var awaitingBroadcasts operation

var operations = sync.Pool{New: func() any { return new(operation) }}

func (m *mailbox) open() *mail {
	if m.box.Load() == nil {
		m.box.CompareAndSwap(nil, &mail{})
	}
	return m.box.Load()
}

func (m *mailbox) empty() bool {
	box := m.box.Load()
	return box == nil || box.count.Load() == 0
}

// backlog returns how much of the channel's backlog has yet to reach its loop.
func (m *mailbox) backlog() int64 {
	if box := m.box.Load(); box != nil {
		return box.bytes.Load()
	}
	return 0
}

// mayHoldEarlier reports whether an operation made now might overtake another.
func (m *mailbox) mayHoldEarlier(ch *Channel) bool { return !m.empty() || ch.loop.broadcasts.pending() }

// ahead reports whether an operation that is made now, on the loop, must wait for others.
// One made by an outbound handler or by a queued operation need not, because it is part of
// an operation that came before them all.
func (m *mailbox) ahead(ch *Channel) bool {
	if ch.pipeline.inOutboundCall() || m.isRunning() {
		return false
	}
	return !m.empty() || ch.loop.broadcasts.runnable()
}

// catchUp runs the operations that are ahead, unless they could enter a handler that is
// running. It reports whether the caller's own operation may now go on.
func (m *mailbox) catchUp(ch *Channel) bool { return !m.mayHoldEarlier(ch) || m.tryDrain(ch) }

func (m *mailbox) tryDrain(ch *Channel) bool {
	if !m.ahead(ch) {
		return true
	}
	if ch.pipeline.isRunning(outboundEvents | onError) {
		return false
	}
	m.drain(ch)
	return true
}

// drain runs the operations that are queued now, and not those that they add.
func (m *mailbox) drain(ch *Channel) {
	for last := ch.loop.broadcasts.sent(); ; {
		if box := m.box.Load(); box != nil {
			for left := box.count.Load(); left > 0 && m.runFirst(ch, false); left-- {
			}
		}
		if !ch.loop.broadcasts.runThrough(last) {
			return
		}
	}
}

// drainWrites runs the operations that are ahead of the first close, even if handlers are running.
func (m *mailbox) drainWrites(ch *Channel) {
	defer ch.pipeline.setAsideOutboundCalls()()
	for m.runFirst(ch, true) {
	}
}

// runFirst runs the oldest operation, after the broadcasts that precede it, and reports
// whether there was one. With untilClose it stops short of a close.
func (m *mailbox) runFirst(ch *Channel, untilClose bool) bool {
	box := m.box.Load()
	if box == nil {
		return false
	}
	outer := box.running
	box.running = &awaitingBroadcasts
	defer func() { box.running = outer }()
	box.mu.Lock()
	for box.first != nil && ch.loop.broadcasts.owes(box.first.broadcasts) {
		last := box.first.broadcasts
		box.mu.Unlock()
		ch.loop.broadcasts.runThrough(last)
		box.mu.Lock()
	}
	op := box.first
	if op == nil || untilClose && op.closes {
		box.mu.Unlock()
		return false
	}
	if box.first = op.next; op.next == nil {
		box.last = nil
	}
	if box.placed == op {
		box.placed = nil
	}
	box.count.Add(-1)
	box.mu.Unlock()

	if box.running, op.done = op, true; op.call != nil {
		op.call()
		return true
	}
	box.bytes.Add(-op.parcel.size)
	ch.out.enterParcel(ch, op.origin, op.parcel, op.future, wayQueued)
	return true
}

// run is the operation's task. It runs the mailbox up to and including this operation.
func (op *operation) run(*Loop) {
	for !op.done && op.ch.mail.runFirst(op.ch, false) {
	}
	// A close that has reached the head waits for the mailbox to be empty, so the channel
	// must be served again.
	if ch := op.ch; !ch.life.takesNewWrites() && ch.Active() {
		ch.service.notify(ch)
	}
	*op = operation{}
	operations.Put(op)
}

// A place says where in the mailbox an operation goes.
type place uint8

const (
	atEnd         place = iota // behind all others
	atEndIfOpen                // behind all others, unless the channel has been sealed
	atFront                    // ahead of all others
	byItsPosition              // for a broadcast: behind the operations that were queued before it was sent
)

// push queues an operation, and reports whether it did.
func (m *mailbox) push(ch *Channel, fields operation, where place) bool {
	op, box := operations.Get().(*operation), m.open()
	*op = fields
	op.ch = ch
	box.mu.Lock()
	// Sealing takes this lock too, so a write is either refused or ahead of the close.
	if where == atEndIfOpen && ch.life.sealed() {
		box.mu.Unlock()
		return false
	}
	box.insert(op, where)
	box.count.Add(1)
	box.bytes.Add(op.parcel.size)
	box.mu.Unlock()
	ch.loop.post(op)
	return true
}

func (box *mail) insert(op *operation, where place) {
	slot := &box.first
	switch where {
	case atFront:
	case byItsPosition:
		if box.placed != nil {
			slot = &box.placed.next
		}
		box.placed = op
		for *slot != nil && (*slot).broadcasts <= op.broadcasts {
			slot = &(*slot).next
		}
	default:
		if op.broadcasts = op.ch.loop.broadcasts.sent(); box.last != nil {
			slot = &box.last.next
		}
	}
	if op.next, *slot = *slot, op; op.next == nil {
		box.last = op
	}
}

// queueWrite queues a write and counts it, and reports whether it did.
func (m *mailbox) queueWrite(ch *Channel, op operation, where place) bool {
	m.open() // This comes first so that checkInvariants can tell why the backlog has grown.
	ch.meter.addParcel(ch, op.parcel)
	if m.push(ch, op, where) {
		return true
	}
	ch.meter.takeBackParcel(ch, op.parcel)
	return false
}

func (m *mailbox) queueCall(ch *Channel, call func()) { m.push(ch, operation{call: call}, atEnd) }

// queueClose queues a Close or a CloseWrite. Writes are refused from now on, and for a
// Close the input stops too, although the close itself has to wait.
func (m *mailbox) queueClose(ch *Channel, origin *Context, kind signalKind) {
	ch.life.queueClose(ch, kind)
	m.push(ch, operation{closes: true, call: func() {
		ch.life.unqueueClose(kind)
		ch.out.askClose(ch, origin, kind)
		if kind == signalClose {
			ch.in.closeDecided(ch)
		}
	}}, atEnd)
}

// holdsBefore reports whether the mailbox holds an operation that was queued when the loop
// had been sent no more than that many broadcasts. The next broadcast must wait for it.
func (m *mailbox) holdsBefore(broadcasts uint64) bool {
	if m.empty() {
		return false
	}
	box := m.box.Load()
	box.mu.Lock()
	defer box.mu.Unlock()
	return box.first != nil && box.first.broadcasts <= broadcasts
}

func (m *mailbox) writersWait() bool {
	box := m.box.Load()
	return box != nil && box.writers.occupied()
}

func (m *mailbox) withWriters(use func(*writerLine)) {
	box := m.open()
	box.mu.Lock()
	defer box.mu.Unlock()
	use(&box.writers)
}

// wakeWriter wakes the first goroutine that waits in WriteContext, to write or to find that
// the output has ended.
func (m *mailbox) wakeWriter() {
	if m.box.Load() != nil {
		m.withWriters((*writerLine).wakeFirst)
	}
}

// leftBehind reports whether the caller is part of a queued operation that has others
// waiting behind it. If it asks for a close, that must be queued too, because the others
// may be writes that have been accepted.
func (m *mailbox) leftBehind(ch *Channel) bool {
	return m.isRunning() && !m.box.Load().running.closes && !ch.pipeline.inOutboundCall() && m.mayHoldEarlier(ch)
}

// isRunning reports whether the caller is part of a queued operation.
func (m *mailbox) isRunning() bool {
	box := m.box.Load()
	return box != nil && box.running != nil
}
