package core

// This file owns the head of the pipeline: a channel's send queue, the offers
// made of it to the transport, and the futures that wait on it. What differs
// between streams and datagrams is in their forms. Nothing here runs a handler.

import (
	"math"
	"time"

	"github.com/gyre/gyre/internal/corehook"
	"github.com/gyre/gyre/internal/sendqueue"
)

const (
	// sendsPerTurn keeps a fast reader from holding up the channel's neighbours.
	sendsPerTurn = 4
	// sendsPerVerdict is enough to fill any kernel's buffer.
	sendsPerVerdict = 64
	// maxUnoffered is how much memory a loop's queues take before they are sent
	// early, in a turn that writes to very many channels.
	maxUnoffered = 4 << 20

	// Futures for a mass of tiny messages outweigh their bytes, so all but the
	// first few count towards the backlog.
	freeMarks = 256
	markCost  = 128
)

type sender struct {
	queue sendqueue.Queue
	rare  *rareSender
}

type rareSender struct {
	marks       sendqueue.Marks[*Future[struct{}]]
	watch       *progressWatch
	copiesFiles bool // the transport could not send one itself
}

func (s *sender) more() *rareSender {
	if s.rare == nil {
		s.rare = &rareSender{}
	}
	return s.rare
}

// idle reports whether the kernel has taken everything.
func (s *sender) idle() bool { return s.queue.Empty() }

// settled reports whether everything has been sent, and no future or watch needs to know.
func (s *sender) settled() bool {
	return s.queue.Empty() && (s.rare == nil || s.rare.marks.Len() == 0 && s.rare.watch == nil)
}

// blocked reports whether the endpoint owes a Sent.
func (s *sender) blocked() bool { return s.queue.Pinned() }

// refused reports whether it is blocked because the kernel has no room, and not
// merely by a send that the transport has gathered with others.
func (s *sender) refused(ch *Channel) bool {
	if !s.queue.Pinned() {
		return false
	}
	gatherer, ok := ch.endpoint.(corehook.Gatherer)
	return !ok || !gatherer.Gathering()
}

func (s *sender) memory() int64 { return s.queue.Memory() }

func (s *sender) positions() (written, sent int64) { return s.queue.Written(), s.queue.Sent() }

// extend is take for bytes that fit behind an earlier write of their batch and
// come near no limit, as most do. It reports whether they did.
func (s *sender) extend(ch *Channel, parts [][]byte) bool {
	size := sizeOf(parts)
	if !s.queue.Fits(size) || !ch.life.headOpen() || !ch.meter.addCalmly(ch.config(), int64(size)) {
		return false
	}
	fill(s.queue.Extend(size), parts)
	return true
}

// take queues a message that has passed every handler.
func (s *sender) take(ch *Channel, msg any, parts [][]byte) {
	var err error
	switch form := ch.form(); {
	case !ch.life.headOpen():
		ch.out.noteDropped(ch)
	case msg != nil:
		err = form.queueMessage(s, ch, msg)
	case form.datagrams: // A call through the form would make parts escape to the heap.
		err = s.queueDatagram(ch, parts, nil)
	default:
		s.queueBytes(ch, parts, sizeOf(parts))
	}
	if err != nil {
		ch.out.reject(ch, nil, err)
	}
	if l := ch.loop; l.queues.Issued > min(max(maxUnoffered, l.due.len()<<10), l.group.config.earlyOffer) {
		l.queues.Issued = 0
		s.offerNow(ch)
		l.due.offer()
	}
}

// transmit offers the queue to the endpoint, so many times at most.
func (s *sender) transmit(ch *Channel, sends int) {
	for ; !s.queue.Empty() && !s.queue.Pinned(); sends-- {
		if sends == 0 {
			ch.service.noteWrites(ch)
			return
		}
		form := ch.form()
		offered, n, err := form.offer(s, ch)
		form.sent(s, ch, n, err)
		s.queue.Pin(n < offered && err == nil)
	}
}

// offerNow gives the kernel all that it will take, without waiting for the batch
// to end.
func (s *sender) offerNow(ch *Channel) {
	if s.queue.Pinned() && !s.refused(ch) {
		ch.endpoint.(corehook.Gatherer).CollectSend()
	}
	if s.queue.Empty() || s.queue.Pinned() {
		return
	}
	batcher := ch.loop.batcher
	if batcher != nil {
		ch.form().sendAheadOfBatch(s, ch)
	}
	s.transmit(ch, sendsPerVerdict)
	if batcher != nil {
		batcher.Submit()
	}
	ch.service.list(ch)
}

// noteSent is the endpoint's answer to a short send.
func (s *sender) noteSent(ch *Channel, n int, err error) {
	s.queue.Pin(false)
	ch.form().sent(s, ch, n, err)
	ch.service.list(ch)
}

// dropOutput gives up what is unsent, and fails the futures that wait for it.
func (s *sender) dropOutput(ch *Channel) {
	s.completeMarks(ch)
	for e := s.queue.First(); e != nil; e = s.queue.After(e) {
		ch.meter.subtract(backlogOf(e))
	}
	if !s.queue.Empty() {
		ch.out.noteDropped(ch)
	}
	s.queue.Clear(&ch.loop.queues)
	if s.rare != nil && s.rare.marks.Len() > 0 {
		s.endMarks(ch, math.MaxInt64, ch.life.refusal(ch))
	}
}

// backlogOf returns what an entry counts for.
func backlogOf(e *sendqueue.Entry) int64 {
	switch item := e.Item.(type) {
	case *queuedFile:
		return min(item.Length, 1) * fileRegionSize
	case *queuedDatagram:
		return datagramSize(len(e.Data))
	}
	return int64(len(e.Data))
}

// addMark has a future wait for everything that is queued now.
func (s *sender) addMark(ch *Channel, future *Future[struct{}]) {
	marks := &s.more().marks
	marks.Add(s.queue.Written(), future)
	if ch.service.noteWrites(ch); marks.Len() > freeMarks {
		ch.meter.addHeld(ch, markCost)
	}
}

func (s *sender) completeMarks(ch *Channel) {
	if s.rare != nil {
		s.endMarks(ch, s.queue.Sent(), nil)
	}
}

// endMarks completes the futures up to a position with err.
func (s *sender) endMarks(ch *Channel, position int64, err error) {
	marks := &s.rare.marks
	for future, ok := marks.Reached(position); ok; future, ok = marks.Reached(position) {
		if future.fail(err); marks.Len() >= freeMarks {
			ch.meter.addHeld(ch, -markCost)
			ch.service.noteWrites(ch)
		}
	}
}

// watchProgress starts or changes the watch on a peer that keeps output waiting.
func (s *sender) watchProgress(ch *Channel) {
	if s.queue.Pinned() || !ch.life.live() {
		s.adjustWatch(ch)
	}
}

func (s *sender) adjustWatch(ch *Channel) {
	// With a batcher every send is owed for a moment, which needs no watch by itself.
	if !ch.Active() || patienceOf(ch) == 0 && !ch.meter.unwritable() {
		return
	}
	if s.more().watch == nil {
		s.rare.watch = &progressWatch{ch: ch}
	}
	s.rare.watch.ensure()
}

// restartWatch has the next service look at the peer afresh.
func (s *sender) restartWatch() {
	if s.rare != nil && s.rare.watch != nil {
		s.rare.watch.stop()
	}
}

// stalledFor reports whether output waits for the peer, in the queue or in the
// kernel of a closing channel, and how long ago the peer last took some.
func (s *sender) stalledFor(ch *Channel) (stalled time.Duration, waits bool) {
	stalled, waits = ch.meter.stalledFor(ch)
	if s.rare == nil || s.rare.watch == nil {
		return stalled, waits
	}
	if watched, unacknowledged := s.rare.watch.stalledFor(); waits {
		return min(stalled, watched), true
	} else if unacknowledged && lingers(ch) {
		return watched, true
	}
	return 0, false
}

// heardInput notes that the peer of a closing channel is still sending.
func (s *sender) heardInput() {
	if s.rare != nil && s.rare.watch != nil {
		s.rare.watch.noteInput()
	}
}

// delivered returns the position that the peer has acknowledged. If the transport
// cannot tell, it returns what the kernel has taken, and false.
func (s *sender) delivered(ch *Channel) (position int64, known bool) {
	if ch.Active() {
		if n, known := ch.form().unacked(ch.endpoint); known {
			return s.queue.Sent() - int64(n), true
		}
	}
	return s.queue.Sent(), false
}
