package core

import "sync"

// channelOp is an operation that another goroutine has queued. It is in the
// loop's task queue and also in its channel's list, through which an inline
// operation runs it early rather than overtake it.
type channelOp struct {
	ch     *Channel
	next   *channelOp
	call   func() // or else a write of parcel
	parcel parcel
	future *Future[struct{}]
	done   bool
}

var channelOps = sync.Pool{New: func() any { return new(channelOp) }}

// inOrder runs call on the loop, after the operations queued before it.
func (ch *Channel) inOrder(call func()) {
	if ch.loop.InEventLoop() {
		ch.catchUp()
		call()
	} else {
		ch.enqueue(channelOp{call: call})
	}
}

// enqueue fails only if the loop has ended, and so the channel has closed.
func (ch *Channel) enqueue(fields channelOp) bool {
	op := channelOps.Get().(*channelOp)
	*op = fields
	op.ch = ch
	l := ch.loop
	l.mu.Lock()
	if l.ended {
		l.mu.Unlock()
		return false
	}
	if shared := ch.sharedLocked(); shared.firstOp == nil {
		shared.firstOp, shared.lastOp = op, op
	} else {
		shared.lastOp.next, shared.lastOp = op, op
	}
	ch.queuedOps.Add(1)
	l.pushLocked(op)
	l.mu.Unlock()
	l.wake()
	return true
}

func (op *channelOp) run(*Loop) {
	if !op.done {
		op.ch.runFirstOp()
	}
	*op = channelOp{}
	channelOps.Put(op)
}

// catchUp runs the queued operations, unless the caller is an outbound handler
// or part of a queued operation. Its own operation then came before them.
func (ch *Channel) catchUp() {
	if ch.queuedOps.Load() > 0 && ch.depth == 0 {
		ch.runQueuedOps()
	}
}

func (ch *Channel) runQueuedOps() {
	if ch.shared.runningOp {
		return
	}
	for left := ch.queuedOps.Load(); left > 0 && ch.queuedOps.Load() > 0; left-- {
		ch.runFirstOp()
	}
}

func (ch *Channel) runFirstOp() {
	ch.loop.mu.Lock()
	op := ch.shared.firstOp
	if ch.shared.firstOp = op.next; op.next == nil {
		ch.shared.lastOp = nil
	}
	ch.queuedOps.Add(-1)
	ch.loop.mu.Unlock()
	op.done, ch.shared.runningOp = true, true
	defer func() { ch.shared.runningOp = false }()
	if op.call != nil {
		op.call()
		return
	}
	ch.account(-op.parcel.size)
	ch.emit(nil, op.parcel.payload(), op.future)
	op.parcel.release()
}
