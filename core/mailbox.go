package core

// This file owns the operations that wait their turn on a channel. They are the writes and
// closes of other goroutines, and those made on the loop while earlier ones still wait. The
// mailbox keeps them in order, and as a rule runs them only when they cannot enter a
// handler in the middle of its own call.

import (
	"sync"
	"sync/atomic"

	"github.com/gyre/gyre/internal/linkedlist"
)

// A mailbox allocates its contents when they are first needed, to keep idle channels small.
type mailbox struct{ box atomic.Pointer[mail] }

type mail struct {
	count       atomic.Int32
	calls       atomic.Int32 // how many of the operations are not writes
	bytes       atomic.Int64 // the backlog of the queued writes
	writersWait atomic.Bool

	mu         sync.Mutex
	operations linkedlist.List[*operation]
	placed     *operation // the latest broadcast in the list, where the search for the next one's place starts
	writers    writerLine

	running *operation // the operation that is running, if any; only the loop uses this
}

// The goroutines that wait in WriteContext stand in a line, each with a Go channel to wake it.
type (
	writerLine    = linkedlist.List[chan struct{}]
	waitingWriter = linkedlist.Node[chan struct{}]
)

// An operation is a write or a call that waits. It is both in its channel's list and in the
// loop's task queue. Usually its task runs it, but the list lets it run earlier when a new
// operation on the loop would otherwise overtake it.
type operation struct {
	ch         *Channel
	node       linkedlist.Node[*operation]
	broadcasts uint64 // the number of the loop's last broadcast that comes before it
	done       bool   // it has been run, so its task has nothing to do

	closes  bool   // the call is a close
	call    func() // nil for a write
	origin  *Context
	parcel  parcel
	receipt *receipt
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

// mayHoldEarlier reports whether an operation made now might overtake another. Broadcasts
// matter only to a channel that has been in a set.
func (m *mailbox) mayHoldEarlier(ch *Channel) bool {
	return !m.empty() || ch.life.isMember() && ch.loop.broadcasts.pending()
}

// ahead reports whether an operation that is made now, on the loop, must wait for others.
// One made by an outbound handler or by a queued operation need not, because it is part of
// an operation that came before them all.
func (m *mailbox) ahead(ch *Channel) bool {
	if ch.pipeline.inOutboundCall() || m.isRunning() {
		return false
	}
	return !m.empty() || ch.life.isMember() && ch.loop.broadcasts.runnable()
}

// catchUp runs the operations that are ahead, and reports whether the caller's own may now go
// on. It runs none if they could enter a handler that is running. Nor does it run mere writes
// behind broadcasts that would take more than their share of the turn.
func (m *mailbox) catchUp(ch *Channel) bool {
	switch {
	case !m.ahead(ch):
		return true
	case ch.pipeline.isRunning(outboundEvents | onError):
		return false
	case ch.life.isMember() && ch.loop.broadcasts.delivering(): // It may be next to get one.
		return false
	case ch.life.isMember() && ch.loop.broadcasts.heavy() && (m.empty() || m.box.Load().calls.Load() == 0):
		return false
	}
	m.drain(ch)
	return true
}

// drain runs the operations and broadcasts that are queued now, and not those that they add.
func (m *mailbox) drain(ch *Channel) {
	q := &ch.loop.broadcasts
	last := q.lastFor(ch)
	m.runQueued(ch)
	for ch.Active() && q.owes(last) {
		q.runThrough(last)
		m.runQueued(ch) // A broadcast may have had to join the mailbox.
	}
}

func (m *mailbox) runQueued(ch *Channel) {
	if box := m.box.Load(); box != nil {
		for range box.count.Load() {
			m.runFirst(ch, false)
		}
	}
}

// drainWrites runs the operations that are ahead of the first close, even if handlers are running.
func (m *mailbox) drainWrites(ch *Channel) {
	defer ch.pipeline.setAsideOutboundCalls()()
	for more := true; more; {
		more = m.runFirst(ch, true)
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
	op := box.takeFirst(ch, untilClose)
	if op == nil {
		return false
	}
	box.running, op.done = op, true
	if op.call != nil {
		op.call()
		return true
	}
	ch.meter.release(ch, op.parcel.charge())
	defer op.parcel.release()
	ch.out.writeAdmitted(ch, op.origin, op.parcel, op.receipt)
	return true
}

func (box *mail) takeFirst(ch *Channel, untilClose bool) *operation {
	box.mu.Lock()
	for box.first() != nil && ch.Active() && ch.loop.broadcasts.owes(box.first().broadcasts) {
		last := box.first().broadcasts
		box.mu.Unlock()
		ch.loop.broadcasts.runThrough(last)
		box.mu.Lock()
	}
	defer box.mu.Unlock()
	op := box.first()
	if op == nil || untilClose && op.closes {
		return nil
	}
	box.operations.Remove(&op.node)
	box.recount(op, -1)
	if box.placed == op {
		box.placed = nil
	}
	return op
}

func (box *mail) first() *operation {
	if node := box.operations.First(); node != nil {
		return node.Value
	}
	return nil
}

func (box *mail) recount(op *operation, change int32) {
	box.count.Add(change)
	if op.call != nil {
		box.calls.Add(change)
	} else {
		box.bytes.Add(int64(change) * op.parcel.size)
	}
}

// run is the operation's task. It runs the mailbox up to and including this operation.
func (op *operation) run(*Loop) {
	ch := op.ch
	for !op.done {
		ch.mail.runFirst(ch, false)
	}
	// A close that has reached the head waits for the mailbox to be empty, so the channel
	// must be served again.
	if !ch.life.takesNewWrites() {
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
	op.ch, op.node.Value = ch, op
	box.mu.Lock()
	// Sealing takes this lock too, so a write is either refused or ahead of the close.
	if where == atEndIfOpen && ch.life.sealed() {
		box.mu.Unlock()
		return false
	}
	box.insert(op, where)
	box.recount(op, 1)
	box.mu.Unlock()
	ch.loop.post(op)
	return true
}

func (box *mail) insert(op *operation, where place) {
	next := box.operations.First()
	switch where {
	case atFront:
	case byItsPosition:
		if box.placed != nil {
			next = box.placed.node.Next()
		}
		box.placed = op
		for next != nil && next.Value.broadcasts <= op.broadcasts {
			next = next.Next()
		}
	default:
		op.broadcasts, next = op.ch.loop.broadcasts.lastFor(op.ch), nil
	}
	box.operations.InsertBefore(&op.node, next)
}

// queueWrite queues a write and counts it, and reports whether it did. If not, it frees the message.
func (m *mailbox) queueWrite(ch *Channel, op operation, where place) bool {
	m.open() // This comes first so that checkInvariants can tell why the backlog has grown.
	ch.meter.holdFromAfar(ch, op.parcel.charge())
	queued := m.push(ch, op, where)
	if !queued {
		ch.meter.release(ch, op.parcel.charge())
		op.parcel.release()
	}
	return queued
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
	return box.first().broadcasts <= broadcasts
}

// leftBehind reports whether the caller is part of a queued operation that has others
// waiting behind it. If it asks for a close, that must be queued too, because the others
// may be writes that have been accepted.
func (m *mailbox) leftBehind(ch *Channel) bool {
	return m.isRunning() && !m.box.Load().running.closes && m.mayHoldEarlier(ch)
}

// isRunning reports whether the caller is part of a queued operation.
func (m *mailbox) isRunning() bool {
	box := m.box.Load()
	return box != nil && box.running != nil
}

func (m *mailbox) writersWait() bool {
	box := m.box.Load()
	return box != nil && box.writersWait.Load()
}

// changeLine changes the line of writers. It then wakes the first, if that can write or must
// find that the output has ended.
func (m *mailbox) changeLine(ch *Channel, change func(*writerLine)) {
	box := m.open()
	box.mu.Lock()
	defer box.mu.Unlock()
	change(&box.writers)
	first := box.writers.First()
	box.writersWait.Store(first != nil)
	if first != nil && !ch.writersMustWait() {
		select {
		case first.Value <- struct{}{}:
		default:
		}
	}
}

func (m *mailbox) wakeWriter(ch *Channel) {
	if m.box.Load() != nil {
		m.changeLine(ch, func(*writerLine) {})
	}
}
