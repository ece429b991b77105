package core

// This file owns the broadcasts that wait on a loop. A broadcast is one task for each loop,
// however many members it has there.
//
// A sender's later write to a member must not overtake its broadcast. So a loop numbers its
// broadcasts, each operation in a mailbox records the latest number, and the broadcasts up
// to that number are delivered before the operation, even if their own task has not yet
// come up.

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// A broadcast is one message on its way to every loop of a set.
type broadcast struct {
	parcel    parcel
	filter    func(*Channel) bool
	slow      SlowPolicy
	left      atomic.Int64 // loops that have yet to deliver it
	delivered chan struct{}
}

// A delivery is a broadcast's part on one loop.
type delivery struct {
	*broadcast
	members []*Channel
	number  uint64 // its place among the loop's deliveries, counted from 1
	next    *delivery
}

// startBroadcast queues a delivery on each loop. byLoop holds the members, grouped by loop.
func startBroadcast(p parcel, filter func(*Channel) bool, slow SlowPolicy, byLoop [][]*Channel) (*broadcast, error) {
	for _, members := range byLoop {
		l := members[0].loop
		if budget := &l.group.output; budget.exceeded() && !budget.enforce() {
			if l.verdicts.await(l, func() {}); budget.overrun() {
				return nil, fmt.Errorf("%w: its loops are behind with earlier broadcasts", ErrOverBudget)
			}
		}
	}
	b := &broadcast{parcel: p, filter: filter, slow: slow, delivered: make(chan struct{})}
	b.left.Store(int64(len(byLoop)) + 1) // The extra one completes a broadcast to an empty set.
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
	started uint64 // the number of the latest delivery that has been taken from the queue
	running bool   // a delivery is under way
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

// sent returns the number of the latest delivery that has been queued.
func (q *broadcasts) sent() uint64 { return q.posted.Load() }

func (q *broadcasts) pending() bool  { return q.waiting.Load() > 0 }
func (q *broadcasts) runnable() bool { return q.pending() && !q.running }

var lastBroadcastKey = NewKey[uint64]("the last broadcast before the channel was sealed")

// keepOwed is called as a channel is sealed, so that it still gets the broadcasts that are
// on their way. It puts an empty operation in the mailbox: that runs only after those
// broadcasts, and a close waits for the mailbox to be empty.
func (q *broadcasts) keepOwed(ch *Channel) {
	if q.pending() {
		lastBroadcastKey.setOnce(ch, q.sent())
		ch.mail.queueCall(ch, func() {})
	}
}

// owes reports whether runThrough would run anything.
func (q *broadcasts) owes(number uint64) bool { return q.started < number && !q.running }

// runThrough runs the deliveries up to and including number, and reports whether there were any.
func (q *broadcasts) runThrough(number uint64) (ran bool) {
	for ; q.owes(number); ran = true {
		q.deliver(1, false)
	}
	return ran
}

// take moves deliveries from the queue to run, until that holds most of them. After the
// first, it takes only those for the same members. It also stops at one with a filter,
// which must not run ahead of its own task because it may depend on what the tasks before
// that do.
func (q *broadcasts) take(run []*delivery, most int) []*delivery {
	q.mu.Lock()
	defer q.mu.Unlock()
	for d := q.first; d != nil && len(run) < most && (len(run) == 0 || d.filter == nil && d.follows(run[0])); d = q.first {
		q.first, d.next, q.started = d.next, nil, d.number
		run = append(run, d)
	}
	if q.first == nil {
		q.last = nil
	}
	q.waiting.Add(-int32(len(run)))
	return run
}

// follows reports whether two deliveries have the same members. A set never changes a slice
// that it has handed out, so it is enough to compare the slices' identity.
func (d *delivery) follows(other *delivery) bool {
	return len(d.members) == len(other.members) && &d.members[0] == &other.members[0]
}

// maxRun is how many broadcasts one pass over the members delivers.
const maxRun = 32

// deliver takes up to most deliveries, and writes them all in one pass over their members.
// If serve is set, it also sends each member's output at once, while that is still in the
// CPU's cache. It does not if more broadcasts wait, since they can share the later send.
func (q *broadcasts) deliver(most int, serve bool) {
	var room [maxRun]*delivery
	run := q.take(room[:0], most)
	q.running, serve = true, serve && !q.pending()
	defer func() {
		q.running = false
		for _, d := range run {
			d.parcel.refund(&d.members[0].loop.group.output)
			d.loopDone()
		}
	}()
	for _, ch := range run[0].members {
		attending := serve && ch.service.attend(ch)
		for _, d := range run {
			if ch.life.headOpen() && (d.filter == nil || d.passesFilter(ch)) {
				d.deliverTo(ch)
			}
		}
		if attending {
			ch.service.sendAttended(ch)
		}
	}
}

// run is the delivery's own task. No handler is running then, so output can be sent at once.
func (d *delivery) run(l *Loop) {
	for q := &l.broadcasts; q.owes(d.number); {
		q.deliver(maxRun, true)
	}
}

func (d *delivery) passesFilter(ch *Channel) bool {
	defer ch.loop.logPanic("broadcast's filter")
	return d.filter(ch)
}

// deliverTo writes the message to one member, or applies the policy for slow members.
func (d *delivery) deliverTo(ch *Channel) {
	// A member that has begun to close still gets what was broadcast before that.
	if !ch.life.takesNewBroadcasts() {
		if last, _ := lastBroadcastKey.own(ch); d.number > last {
			return
		}
	}
	if d.slow != WaitForSlow && ch.meter.lags(ch) {
		if d.slow == AbortSlow {
			ch.condemn(slowMemberError(ch))
		}
		return
	}
	if ch.meter.admit(ch) != nil {
		return
	}
	// The message waits in the mailbox if earlier operations do, or if writing it now could
	// enter a handler that is running.
	if ch.mail.holdsBefore(d.number-1) || ch.pipeline.isRunning(outboundEvents|onError) {
		shared := d.parcel
		shared.buffer = nil // All members share a datagram's copy, so none may release it.
		ch.mail.queueWrite(ch, operation{parcel: shared, broadcasts: d.number - 1}, byItsPosition)
	} else {
		_ = ch.out.enter(ch, nil, d.parcel.msg, nil, nil, wayQueued) // Only a closing member refuses it.
	}
}

func slowMemberError(ch *Channel) error {
	return ch.opError("write", fmt.Errorf("%w: %d bytes are unsent", ErrSlowMember, ch.Backlog()))
}
