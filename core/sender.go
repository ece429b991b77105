package core

// This file owns the head of the pipeline: a channel's send queue, offering it to the
// transport, and the futures that wait for it. form.go says what differs between streams
// and datagrams. Nothing here runs a handler, except to report a message that the head
// cannot send.

import (
	"math"

	"github.com/gyre/gyre/internal/sendqueue"
)

const (
	// sendsPerTurn keeps a fast reader from holding up the channel's neighbours.
	sendsPerTurn = 4
	// sendsPerVerdict bounds the sends that find out whether a peer is too slow. It is
	// enough to fill any kernel's buffer.
	sendsPerVerdict = 64
	// maxUnoffered is how much memory a loop's send queues may take in one turn before they
	// are sent early. It matters in a turn that writes to very many channels.
	maxUnoffered = 4 << 20

	// The futures of many tiny messages take more memory than the messages do. So each
	// future after the first freeMarks counts for markCost in the backlog.
	freeMarks = 256
	markCost  = 128
)

type sender struct {
	queue sendqueue.Queue
	rare  *rareSender
}

type rareSender struct {
	marks       sendqueue.Marks[*Future[struct{}]]
	copiesFiles bool // the transport could not send a file itself, so files are read into memory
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
	return s.queue.Empty() && (s.rare == nil || s.rare.marks.Len() == 0)
}

// blocked reports whether the endpoint has taken only part of a send, and has yet to call Link.Sent.
func (s *sender) blocked() bool { return s.queue.Pinned() }

// refused reports whether the sender is blocked because the kernel has no room. A transport
// that gathers sends also leaves it blocked for a moment, which says nothing about the
// peer.
func (s *sender) refused(ch *Channel) bool {
	if !s.queue.Pinned() {
		return false
	}
	gatherer, ok := ch.endpoint.(Gatherer)
	return !ok || !gatherer.Gathering()
}

func (s *sender) memory() int64 { return s.queue.Memory() }

func (s *sender) positions() (written, sent int64) { return s.queue.Written(), s.queue.Sent() }

// extend is the fast path of take. It copies bytes into the room that is left behind an
// earlier write, if they fit and the backlog stays within every limit. It reports whether
// it did.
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
	// A turn that has queued very much sends it early. The threshold allows 1 KiB for each
	// channel that waits to be served, and is at most a quarter of the budget.
	if l := ch.loop; l.queues.Issued > min(max(maxUnoffered, l.due.len()<<10), l.group.config.earlyOffer) {
		l.queues.Issued = 0
		s.offerNow(ch)
		l.due.offer()
	}
}

// transmit offers the queue to the endpoint until it is empty or blocked, but at most sends
// times. What is left after that waits for the channel to be served again.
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
		ch.endpoint.(Gatherer).CollectSend()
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

// noteSent takes the endpoint's report on a send that it had not finished at once.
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

// backlogOf returns what an entry of the send queue counts for in the backlog.
func backlogOf(e *sendqueue.Entry) int64 {
	switch item := e.Item.(type) {
	case *queuedFile:
		return min(item.Length, 1) * fileRegionSize
	case *queuedDatagram:
		return datagramSize(len(e.Data))
	}
	return int64(len(e.Data))
}

// addMark makes a future wait until the kernel has taken everything that is queued now.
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

// endMarks completes the futures that wait for position or an earlier one. They fail with
// err, unless that is nil.
func (s *sender) endMarks(ch *Channel, position int64, err error) {
	marks := &s.rare.marks
	for future, ok := marks.Reached(position); ok; future, ok = marks.Reached(position) {
		if future.fail(err); marks.Len() >= freeMarks {
			ch.meter.addHeld(ch, -markCost)
			ch.service.noteWrites(ch)
		}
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
