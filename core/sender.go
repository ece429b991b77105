package core

// This file owns the head of the pipeline: a channel's send queue, and offering it to the
// transport. stream.go and datagram.go fill the queue and empty it. Nothing here runs a
// handler, except to report a message that the head cannot send.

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
)

type sender struct{ queue sendqueue.Queue }

func (s *sender) queueEmpty() bool { return s.queue.Empty() }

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

// positions returns how much output has reached the head, and how much of it the kernel has taken.
func (s *sender) positions(ch *Channel) (written, sent int64) {
	return s.queue.Written() + int64(ch.loop.desk.holds(ch)), s.queue.Sent()
}

// clearDesk moves the channel's bytes from the loop's desk to its own queue.
func (s *sender) clearDesk(ch *Channel) { s.queueRest(ch, ch.loop.desk.empty(ch)) }

// sendDesk gives the channel's bytes on the desk to the kernel, and queues what is refused. A
// transport that gathers sends gets them all through the queue.
func (s *sender) sendDesk(ch *Channel) {
	p := ch.loop.desk.empty(ch)
	if ch.loop.batcher == nil {
		p = s.sendDirectly(ch, p)
	}
	s.queueRest(ch, p)
}

func (s *sender) queueRest(ch *Channel, p []byte) {
	if len(p) > 0 {
		s.queue.Append(&ch.loop.queues, p, 0)
		ch.meter.adjust(int64(len(p)))
	}
}

// take queues a message that has passed every handler.
func (s *sender) take(ch *Channel, msg any, parts [][]byte) {
	var err error
	switch {
	case !ch.life.headOpen():
		ch.out.noteDropped(ch)
	case ch.datagrams():
		err = s.takeDatagram(ch, msg, parts)
	default:
		err = s.takeStream(ch, msg, parts)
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
		var offered, n int
		var err error
		if ch.datagrams() {
			offered, n, err = s.offerDatagrams(ch)
		} else {
			offered, n, err = s.offerStream(ch)
		}
		s.sent(ch, n, err)
		s.queue.Pin(n < offered && err == nil)
	}
}

// sent takes n positions off the queue, and then deals with err.
func (s *sender) sent(ch *Channel, n int, err error) {
	if n > 0 {
		ch.meter.noteProgress(ch)
	}
	if ch.datagrams() {
		s.datagramsSent(ch, n, err)
	} else {
		s.streamSent(ch, n, err)
	}
}

// offerNow gives the kernel all that it will take, without waiting for the batch to end.
func (s *sender) offerNow(ch *Channel) {
	if s.queue.Pinned() && !s.refused(ch) {
		ch.endpoint.(Gatherer).CollectSend()
	}
	s.clearDesk(ch)
	if s.queue.Empty() || s.queue.Pinned() {
		return
	}
	batcher := ch.loop.batcher
	if batcher != nil && !ch.datagrams() {
		s.sendAheadOfBatch(ch)
	}
	s.transmit(ch, sendsPerVerdict)
	if batcher != nil {
		batcher.Submit()
	}
	ch.service.noteWrites(ch)
}

// noteSent takes the endpoint's report on a send that it had not finished at once.
func (s *sender) noteSent(ch *Channel, n int, err error) {
	s.queue.Pin(false)
	s.sent(ch, n, err)
	if !atRest(ch) {
		ch.service.list(ch)
	}
}

// dropOutput gives up what is unsent, and fails the futures that wait for it.
func (s *sender) dropOutput(ch *Channel) {
	ch.out.endMarks(ch, s.queue.Sent(), nil)
	for e := s.queue.First(); e != nil; e = s.queue.After(e) {
		ch.meter.adjust(-backlogOf(e))
	}
	if !s.queue.Empty() {
		ch.out.noteDropped(ch)
	}
	s.queue.Clear(&ch.loop.queues)
	if ch.out.hasMarks() {
		ch.out.endMarks(ch, math.MaxInt64, ch.life.refusal(ch))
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

// delivered returns the position that the peer has acknowledged. If the transport
// cannot tell, it returns what the kernel has taken, and false.
func (s *sender) delivered(ch *Channel) (position int64, known bool) {
	if reporter, ok := ch.endpoint.(AckReporter); ok && ch.Active() && !ch.datagrams() {
		if unacked, err := reporter.Unacked(); err == nil {
			return s.queue.Sent() - int64(unacked), true
		}
	}
	return s.queue.Sent(), false
}
