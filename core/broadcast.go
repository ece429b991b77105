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
	slow      SlowPolicy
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
		q.deliver(1, false)
	}
	return ran
}

// take moves the first delivery to run, and up to most in all that are for the
// same members. One with a filter never goes ahead of its own task, since the
// filter may depend on the tasks before that.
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

func (d *delivery) follows(other *delivery) bool {
	return len(d.members) == len(other.members) && &d.members[0] == &other.members[0]
}

// maxRun is how many broadcasts one pass over the members delivers.
const maxRun = 32

// deliver makes one pass over the members of the first deliveries. With serve it
// also sends what each member was given, while that is still in the CPU's cache,
// unless further broadcasts wait that could share the send.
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

// run is the delivery's own task, during which no handler is running.
func (d *delivery) run(l *Loop) {
	for q := &l.broadcasts; q.owes(d.number); {
		q.deliver(maxRun, true)
	}
}

func (d *delivery) passesFilter(ch *Channel) bool {
	defer ch.loop.logPanic("broadcast's filter")
	return d.filter(ch)
}

func (d *delivery) deliverTo(ch *Channel) {
	// A member that has begun to close still gets what was broadcast before that.
	if !ch.life.takesNewBroadcasts() {
		if last, _ := lastBroadcastKey.Get(ch); d.number > last {
			return
		}
	}
	if d.slow != WaitForSlow && ch.meter.lags(ch) {
		if d.slow == AbortSlow {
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
