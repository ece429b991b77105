package core

// This file owns the broadcasts that wait on a loop. Each is one task, but like an
// operation in a mailbox it runs early rather than be overtaken by a later write.

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// A broadcast is one message on its way to every loop of a set.
type broadcast struct {
	parcel    parcel
	filter    func(*Channel) bool
	slow      SlowMember
	left      atomic.Int64 // loops that have yet to deliver it
	delivered chan struct{}
}

// A delivery is a broadcast's part on one loop.
type delivery struct {
	*broadcast
	members []*Channel
	number  uint64 // among those of its loop, from 1
	next    *delivery
}

func startBroadcast(p parcel, filter func(*Channel) bool, slow SlowMember, byLoop [][]*Channel) (*broadcast, error) {
	for _, members := range byLoop {
		l := members[0].loop
		if budget := &l.group.output; budget.exceeded() && !budget.enforce() {
			if l.verdicts.await(l, func() {}); budget.overrun() {
				return nil, fmt.Errorf("%w: its loops are behind with earlier broadcasts", ErrOverBudget)
			}
		}
	}
	b := &broadcast{parcel: p, filter: filter, slow: slow, delivered: make(chan struct{})}
	b.left.Store(int64(len(byLoop)) + 1)
	for _, members := range byLoop {
		l := members[0].loop
		p.charge(&l.group.output)
		l.broadcasts.post(l, &delivery{broadcast: b, members: members})
	}
	b.loopDone()
	return b, nil
}

func (b *broadcast) loopDone() {
	if b.left.Add(-1) == 0 {
		close(b.delivered)
	}
}

// broadcasts is a loop's queue of deliveries.
type broadcasts struct {
	posted  atomic.Uint64
	waiting atomic.Int32

	mu          sync.Mutex
	first, last *delivery

	// The rest belongs to the loop.
	started uint64
	running bool
}

func (q *broadcasts) post(l *Loop, d *delivery) {
	q.mu.Lock()
	if q.last == nil {
		q.first = d
	} else {
		q.last.next = d
	}
	q.last = d
	q.waiting.Add(1)
	d.number = q.posted.Add(1)
	q.mu.Unlock()
	l.post(d)
}

// sent returns the number of the latest delivery.
func (q *broadcasts) sent() uint64 { return q.posted.Load() }

func (q *broadcasts) pending() bool  { return q.waiting.Load() > 0 }
func (q *broadcasts) runnable() bool { return q.pending() && !q.running }

var lastBroadcastKey = NewKey[uint64]("the last broadcast before the channel was sealed")

// keepOwed has a channel that is being sealed wait for the deliveries that are on
// their way. An operation in its mailbox does that, as it runs only after them.
func (q *broadcasts) keepOwed(ch *Channel) {
	if q.pending() {
		lastBroadcastKey.setOnce(ch, q.sent())
		ch.mail.queueCall(ch, func() {})
	}
}

// owes reports whether runThrough would run anything.
func (q *broadcasts) owes(number uint64) bool { return q.started < number && !q.running }

// runThrough runs the deliveries up to a number, and reports whether there were any.
func (q *broadcasts) runThrough(number uint64) (ran bool) {
	for ; q.owes(number); ran = true {
		q.runFirst()
	}
	return ran
}

func (q *broadcasts) runFirst() {
	q.mu.Lock()
	d := q.first
	if q.first, d.next = d.next, nil; q.first == nil {
		q.last = nil
	}
	q.waiting.Add(-1)
	q.mu.Unlock()
	q.started, q.running = d.number, true
	defer func() { q.running = false }()
	d.deliver()
}

func (d *delivery) run(l *Loop) { l.broadcasts.runThrough(d.number) }

func (d *delivery) deliver() {
	defer d.loopDone()
	defer d.parcel.refund(&d.members[0].loop.group.output)
	for _, ch := range d.members {
		if ch.life.headOpen() && (d.filter == nil || d.passesFilter(ch)) {
			d.deliverTo(ch)
		}
	}
}

func (d *delivery) passesFilter(ch *Channel) bool {
	defer ch.loop.logPanic("broadcast's filter")
	return d.filter(ch)
}

func (d *delivery) deliverTo(ch *Channel) {
	// A member that has begun to close still gets what was broadcast before that.
	if last, _ := lastBroadcastKey.Get(ch); !ch.life.takesNewWrites() && d.number > last {
		return
	}
	if d.slow != WaitForSlow && ch.meter.lags(ch) {
		if d.slow == CloseSlow {
			ch.condemn(ch.opError("write", fmt.Errorf("%w: %d bytes are unsent", ErrSlowMember, ch.Backlog())))
		}
		return
	}
	if ch.meter.admit(ch) != nil {
		return
	}
	if ch.mail.holdsBefore(d.number-1) || ch.pipeline.isRunning(outboundEvents|onError) {
		shared := d.parcel
		shared.buffer = nil // The copy of a datagram is not this member's to release.
		ch.mail.queueWrite(ch, operation{parcel: shared, broadcasts: d.number - 1}, byItsPosition)
	} else {
		_ = ch.out.enter(ch, nil, d.parcel.msg, nil, nil, wayQueued) // A member that is closing needs nothing more.
	}
}
