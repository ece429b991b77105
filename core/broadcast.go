package core

// This file owns the broadcasts that wait on a loop. A broadcast is one task for each loop,
// however many members it has there. That task takes a share of each turn until it is done.
//
// A sender's later write to a member must not overtake its broadcast. So a loop numbers its
// broadcasts, each operation in a member's mailbox records the latest number, and the
// broadcasts up to that number are delivered before the operation, even if their own task has
// not yet come up.

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/linkedlist"
)

const (
	// maxRun is how many broadcasts one pass over the members delivers.
	maxRun = 32
	// broadcastShare is the work that broadcasts may do in one turn, which takes some
	// milliseconds. It counts one for each message to a member, and sendWork for each send.
	broadcastShare = 1 << 15
	sendWork       = 32
	// sharePatience is the longest that a channel stays paused for its broadcasts, so that
	// another loop that is blocked does not stop it for good.
	sharePatience = 100 * time.Millisecond
	// deliveryOverhead is about the memory that a broadcast takes on each loop, besides its message.
	deliveryOverhead = 256
)

// A broadcast is one message on its way to every loop of a set.
type broadcast struct {
	parcel    parcel
	filter    func(*Channel) bool
	slow      SlowPolicy
	largest   int64        // the size of the set's largest message
	left      atomic.Int64 // loops that have yet to deliver it
	delivered func()       // called after that, unless nil
}

// A delivery is a broadcast's part on one loop.
type delivery struct {
	*broadcast
	audience
	number uint64 // its place among the loop's deliveries, counted from 1
	node   linkedlist.Node[*delivery]
}

func (b *broadcast) charge() charge {
	c := b.parcel.charge()
	c.memory += deliveryOverhead
	return c
}

// start queues a delivery on each loop.
func (b *broadcast) start(audiences []audience) error {
	for _, a := range audiences {
		g := a.loop.group
		fits := g.output.Enforce()
		if !fits {
			a.loop.awaitVerdict(func() {})
			if g.output.Excess() > g.config.overrun {
				return fmt.Errorf("%w: its loops are behind with earlier broadcasts", ErrOverBudget)
			}
		}
	}
	b.paceSender(audiences)
	b.left.Store(int64(len(audiences)) + 1) // The extra one completes a broadcast to an empty set.
	for _, a := range audiences {
		b.charge().addTo(a.loop.group)
		a.loop.broadcasts.post(&delivery{broadcast: b, audience: a})
	}
	b.loopDone()
	return nil
}

// paceSender stops the input of the channel whose handler is broadcasting, if that has used up
// its share. The input goes on when this broadcast has been delivered.
func (b *broadcast) paceSender(audiences []audience) {
	var own *Loop
	members := 0
	for _, a := range audiences {
		members += a.Seats()
		if own == nil {
			own = a.loop.callerAmongGroup()
		}
	}
	if own == nil {
		return
	}
	ch := own.desk.noteBroadcast(members)
	if ch == nil || ch.in.stoppedBy(stopShare) {
		return
	}
	ch.in.stop(ch, stopShare)
	b.delivered = sync.OnceFunc(func() { ch.onLoop(func() { ch.in.restart(ch, stopShare) }) })
	ch.after(sharePatience, b.delivered)
}

// callerAmongGroup returns the loop that is calling, if that is l or another that its group shares.
func (l *Loop) callerAmongGroup() *Loop {
	if l.InEventLoop() {
		return l
	}
	if l.group.InEventLoop() {
		if at := slices.IndexFunc(l.group.loops, EventLoop.InEventLoop); at >= 0 {
			return l.group.loops[at].pick()
		}
	}
	return nil
}

func (b *broadcast) loopDone() {
	left := b.left.Add(-1)
	if left == 0 && b.delivered != nil {
		b.delivered()
	}
}

// broadcasts is a loop's queue of deliveries.
type broadcasts struct {
	posted atomic.Uint64 // the number of the latest delivery
	seats  atomic.Int64  // the seats of the deliveries that are unfinished

	mu      sync.Mutex
	waiting linkedlist.List[*delivery]

	// The rest belongs to the loop.
	pass     []*delivery // those that the current pass over their members delivers
	nextSeat int         // how far that pass has come
	finished uint64      // the number of the latest delivery that is complete
	spent    int         // the work that has been done in this turn
	running  bool        // a member is being written to
}

func (q *broadcasts) post(d *delivery) {
	q.mu.Lock()
	d.node.Value = d
	q.waiting.PushBack(&d.node)
	q.seats.Add(int64(d.Seats()))
	d.number = q.posted.Add(1)
	q.mu.Unlock()
	d.loop.post(d)
}

// lastFor returns the number of the latest delivery that may concern ch.
func (q *broadcasts) lastFor(ch *Channel) uint64 {
	if !ch.life.isMember() {
		return 0
	}
	return q.posted.Load()
}

func (q *broadcasts) pending() bool    { return q.seats.Load() > 0 }
func (q *broadcasts) runnable() bool   { return q.pending() && !q.running }
func (q *broadcasts) delivering() bool { return q.running }
func (q *broadcasts) endTurn()         { q.spent = 0 }

// heavy reports whether delivering all that is pending would take more than this turn's share.
func (q *broadcasts) heavy() bool {
	return q.pending() && int64(q.spent)+q.seats.Load()*(1+sendWork) > broadcastShare
}

var lastBroadcastKey = NewKey[uint64]("the last broadcast before the channel was sealed")

// keepOwed is called as a member is sealed, so that it still gets the broadcasts that are
// on their way. It puts an empty operation in the mailbox: that runs only after those
// broadcasts, and a close waits for the mailbox to be empty.
func (q *broadcasts) keepOwed(ch *Channel) {
	if q.pending() {
		lastBroadcastKey.setOnce(ch, q.posted.Load())
		ch.mail.queueCall(ch, func() {})
	}
}

// owes reports whether runThrough would run anything.
func (q *broadcasts) owes(number uint64) bool { return q.finished < number && !q.running }

// runThrough runs the deliveries up to and including number, ahead of their tasks.
func (q *broadcasts) runThrough(number uint64) {
	for q.owes(number) {
		q.beginPass(1)
		q.continuePass(math.MaxInt, false)
	}
}

// run is the delivery's own task. No handler is running then, so each member's output can be
// sent at once, while it is still in the CPU's cache. It is not if more broadcasts wait, since
// they can share the later send.
func (d *delivery) run(l *Loop) {
	q := &l.broadcasts
	l.again = d
	for q.owes(d.number) && q.spent < broadcastShare {
		q.beginPass(maxRun)
		q.continuePass(broadcastShare, q.pass[len(q.pass)-1].number == q.posted.Load())
	}
	if !q.owes(d.number) {
		l.again = nil
	}
}

// beginPass takes up to most deliveries from the queue, unless a pass is under way. After the
// first, it takes only those for the same seats. It also stops at one with a filter, which
// must not run ahead of its own task because it may depend on what the tasks before that do.
func (q *broadcasts) beginPass(most int) {
	if len(q.pass) > 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.waiting.Len() > 0 && len(q.pass) < most {
		d := q.waiting.First().Value
		if len(q.pass) > 0 && (d.filter != nil || !d.SameSeats(&q.pass[0].Snapshot)) {
			return
		}
		q.waiting.Remove(&d.node)
		q.pass = append(q.pass, d)
	}
}

// continuePass writes the pass's messages to one member after another, until it is complete or
// the turn's work has reached share.
func (q *broadcasts) continuePass(share int, sends bool) {
	q.running = true
	defer func() { q.running = false }()
	widest := slices.MaxFunc(q.pass, func(a, b *delivery) int { return a.Seats() - b.Seats() })
	for q.nextSeat < widest.Seats() {
		if q.spent >= share {
			return
		}
		index := q.nextSeat
		q.nextSeat++
		q.spent++
		if ch := widest.At(index); ch != nil && ch.life.headOpen() {
			q.visit(ch, index, sends)
		}
	}
	for _, d := range q.pass {
		q.finished = d.number
		q.seats.Add(-int64(d.Seats()))
		d.charge().takeFrom(d.loop.group)
		d.loopDone()
	}
	clear(q.pass)
	q.pass, q.nextSeat = q.pass[:0], 0
}

func (q *broadcasts) visit(ch *Channel, index int, sends bool) {
	if sends {
		ch.loop.desk.attend(ch)
	}
	for _, d := range q.pass {
		if d.Taken(index) && ch.life.headOpen() && (d.filter == nil || d.passesFilter(ch)) {
			d.deliverTo(ch)
		}
	}
	q.spent += len(q.pass) + sendWork // If the send is not made here, it follows in this turn.
	if sends {
		ch.service.sendBroadcast(ch)
	}
}
func (d *delivery) passesFilter(ch *Channel) bool {
	defer ch.loop.logPanic("broadcast's filter")
	return d.filter(ch)
}

// deliverTo writes the message to one member, unless that is closing or slow.
func (d *delivery) deliverTo(ch *Channel) {
	// A member that has begun to close still gets what was broadcast before that.
	if ch.life.sealed() {
		if last, _ := lastBroadcastKey.own(ch); d.number > last {
			return
		}
	}
	admitted := ch.meter.admitBroadcast(ch, d.slow, d.largest)
	if !admitted {
		return
	}
	// The message waits in the mailbox if earlier operations do, or if writing it now could
	// enter a handler that is running.
	if ch.mail.holdsBefore(d.number-1) || ch.pipeline.isRunning(outboundEvents|onError) {
		shared := d.parcel
		shared.buffer = nil // All members share a datagram's copy, so none may release it.
		ch.mail.queueWrite(ch, operation{parcel: shared, broadcasts: d.number - 1}, byItsPosition)
	} else {
		ch.out.writeAdmitted(ch, nil, d.parcel, nil)
	}
}
func slowMemberError(ch *Channel) error {
	return ch.opError("write", fmt.Errorf("%w: %d bytes are unsent", ErrSlowMember, ch.Backlog()))
}
