package core

// This file owns input on its way from the transport to the handlers: whether the
// socket is read, what arrived during a pause, the batch, and the end of the input.

import (
	"io"
	"sync/atomic"
)

const (
	// maxHeldDatagrams bounds, in bytes, the datagrams kept for a paused channel.
	maxHeldDatagrams = 1 << 20
	// The first buffer of an answer is made as large as the read that it answers, up to
	// maxAnswerGuess. The answers to pipelined requests then rarely have to move to a
	// larger one.
	maxAnswerGuess = 4 << 10
)

type inbound struct {
	pauses atomic.Int32
	stage  inputStage
	batch  batchStage
	flags  bitSet
	rare   *rareInbound
}

// rareInbound is the state that most channels never need.
type rareInbound struct {
	held      []parcel // what arrived after reading had stopped
	heldBytes int
	demands   int     // calls of KeepReading that have not been stopped
	errors    []error // errors that OnError has yet to hear
	readErr   error
	postponed postponed
	standIns  []standIn
	sleepers  []*Timeout // the timeouts that ran out during a pause
}

func (in *inbound) more() *rareInbound {
	if in.rare == nil {
		in.rare = &rareInbound{}
	}
	return in.rare
}

type inputStage uint8

const (
	inputOpen         inputStage = iota
	inputEnded                   // a FIN or an error has arrived, and the handlers have yet to hear of it
	inputEOFDelivered            // EOF has entered the pipeline, where a handler may keep it
)

type batchStage uint8

const (
	batchNone   batchStage = iota
	batchOpen              // OnReadComplete is owed
	batchEnding            // the handlers are hearing OnReadComplete
)

const (
	inputStarted bitSet = 1 << iota // the handlers are ready for input
	inputReading                    // the endpoint was last told to read
	inputResumed                    // OnResume is owed
	inputAtTail                     // EOF has reached the tail, from the socket or a handler
	inputSeen                       // the peer has sent something
)

// start lets the socket be read.
func (in *inbound) start(ch *Channel) {
	in.flags.set(inputStarted, true)
	in.syncReading(ch)
}

// socketEnded reports whether the kernel has nothing more to deliver.
func (in *inbound) socketEnded() bool { return in.stage != inputOpen }

// seen reports whether the peer has ever sent anything.
func (in *inbound) seen() bool { return in.flags.has(inputSeen) }

// finished reports whether EOF has passed every handler.
func (in *inbound) finished() bool { return in.flags.has(inputAtTail) }

// exhausted reports whether no more input can be expected from any handler.
func (in *inbound) exhausted(ch *Channel) bool {
	return in.finished() || in.stage == inputEOFDelivered && in.wanted(ch)
}

func (in *inbound) readError() error {
	if in.rare == nil {
		return nil
	}
	return in.rare.readErr
}

func (in *inbound) holdsInput() bool { return in.rare != nil && len(in.rare.held) > 0 }

// receive takes what the transport has read. For a stream, datagram is nil and p is the bytes.
func (in *inbound) receive(ch *Channel, datagram *Datagram, p []byte) {
	l := ch.loop
	l.counters.addRead(len(p))
	l.sweep.noteServed(ch.slot)
	ch.service.expectBatchEnd()
	l.queues.Guess = min(len(p)+1, maxAnswerGuess)
	in.take(ch, datagram, p)
	l.queues.Guess = 0
}

func (in *inbound) take(ch *Channel, datagram *Datagram, p []byte) {
	in.flags |= inputSeen
	ch.mail.catchUp(ch)
	switch {
	case !ch.life.live():
		ch.noteLateInput()
	case in.holdsInput() || !in.wanted(ch):
		in.hold(ch, datagram, p)
	default:
		in.deliver(ch, datagram, p)
	}
}

// flowsFreely reports whether new input would reach every handler at once.
func (in *inbound) flowsFreely(ch *Channel) bool {
	return ch.life.deliversFreely() && !in.paused(ch) && !in.flags.has(inputResumed) && !in.holdsInput()
}

// notePiped is receive for bytes that go to a joined channel through a pipe.
func (in *inbound) notePiped(ch *Channel, n int) {
	ch.loop.counters.addRead(n)
	ch.loop.sweep.noteServed(ch.slot)
	ch.service.expectBatchEnd()
	in.batch = batchOpen
}

func (in *inbound) deliver(ch *Channel, datagram *Datagram, p []byte) {
	in.batch = batchOpen
	if lender := &ch.loop.lender; datagram != nil {
		lent := lender.lendDatagram(datagram)
		ch.pipeline.fireRead(nil, lent)
		lender.takeBackDatagram()
	} else {
		b := lender.lend(p)
		ch.pipeline.fireRead(nil, b)
		lender.takeBack(b)
	}
}

// hold keeps input that the transport had already read when it was told to stop. Past
// maxHeldDatagrams it drops datagrams, as a full socket would.
func (in *inbound) hold(ch *Channel, datagram *Datagram, p []byte) {
	if rare := in.more(); datagram == nil || rare.heldBytes < maxHeldDatagrams {
		var msg any
		if datagram != nil {
			msg = datagram
		}
		kept := keep(msg, [][]byte{p})
		rare.held = append(rare.held, kept)
		rare.heldBytes += int(kept.size)
		ch.CountInput(int(kept.memory()))
	}
	in.syncReading(ch)
}

// takeHeld removes the oldest held input.
func (in *inbound) takeHeld(ch *Channel) parcel {
	rare := in.rare
	next := rare.held[0]
	if rare.held[0], rare.held = (parcel{}), rare.held[1:]; len(rare.held) == 0 {
		rare.held = nil
	}
	rare.heldBytes -= int(next.size)
	ch.CountInput(-int(next.memory()))
	return next
}

func (in *inbound) readFailed(ch *Channel, err error) {
	if ch.Active() && in.stage == inputOpen {
		ch.form().readFailed(in, ch, err)
	}
}

// streamReadFailed only notes the end, because the handlers must first get any held input.
func (in *inbound) streamReadFailed(ch *Channel, err error) {
	if err != io.EOF {
		in.more().readErr = ch.opError("read", err)
	}
	in.stage = inputEnded
	ch.service.notify(ch)
}

// openBatch makes sure that OnReadComplete follows a message that a handler fires outside
// any read, such as a decoder's last frame.
func (in *inbound) openBatch(ch *Channel) {
	if in.batch == batchNone {
		in.batch = batchOpen
		ch.service.notify(ch)
	}
}

func (in *inbound) endBatch(ch *Channel) {
	if in.batch == batchOpen {
		in.batch = batchEnding
		ch.pipeline.broadcast(onReadComplete)
		in.batch = batchNone
	}
}

// reachTail is called when EOF has passed every handler.
func (in *inbound) reachTail(ch *Channel) {
	in.flags.set(inputAtTail, true)
	in.applyHalfClose(ch)
	ch.service.notify(ch)
}

// applyHalfClose starts to close a channel whose input has ended, unless [WithHalfClose] is on.
func (in *inbound) applyHalfClose(ch *Channel) {
	if in.finished() && !ch.config().halfClose {
		ch.life.fire(ch, closeFellDue, nil)
	}
}

// InputEnded reports whether the end of the input has passed every handler. It
// is for a handler that is added too late to hear OnEOF. Only the channel's loop
// may call it.
func (ch *Channel) InputEnded() bool {
	ch.mustBeOnLoop("Channel.InputEnded")
	return ch.in.finished()
}

// wanted reports whether input may be delivered now. After a pause it stays false until the
// handlers have heard OnResume, because the messages that they held back come first.
func (in *inbound) wanted(ch *Channel) bool {
	return !in.paused(ch) && !in.flags.has(inputResumed) || in.demanded() && !ch.life.stopsInput()
}

// syncReading tells the endpoint to start or stop reading, if that has changed.
func (in *inbound) syncReading(ch *Channel) {
	if !in.flags.has(inputStarted) || !ch.Active() {
		return
	}
	// A closing stream goes on reading and discards the input, since it could not see the
	// peer's FIN otherwise.
	want := !ch.life.live() && ch.form().awaitsPeer || in.wanted(ch) && !in.holdsInput()
	if want = want && in.stage == inputOpen; in.flags.set(inputReading, want) {
		ch.endpoint.SetReading(want)
	}
}

// raise has err delivered to OnError when the channel is next served.
func (in *inbound) raise(ch *Channel, err error) {
	in.more().errors = append(in.more().errors, err)
	ch.service.notify(ch)
}

func (in *inbound) deliverErrors(ch *Channel) {
	if in.rare == nil {
		return
	}
	waiting := in.rare.errors
	in.rare.errors = nil
	for _, err := range waiting {
		ch.pipeline.fireError(nil, err)
	}
}

// deliverWaiting delivers errors, and then whatever waited for a pause to end. The oldest
// input goes first: messages that handlers held back, then held input from the socket, and
// last the end of the input.
func (in *inbound) deliverWaiting(ch *Channel) {
	if !ch.life.live() {
		return
	}
	in.deliverErrors(ch)
	if in.flags.set(inputResumed, false) && !in.paused(ch) {
		ch.pipeline.resume()
	}
	in.resumeStandIns(ch)
	for in.holdsInput() && in.wanted(ch) {
		next := in.takeHeld(ch)
		datagram, _ := next.msg.(*Datagram)
		in.deliver(ch, datagram, next.bytes())
		next.release()
	}
	in.endBatch(ch)
	if in.stage != inputEnded || in.holdsInput() || !in.wanted(ch) {
		return
	}
	if err := in.readError(); err != nil {
		ch.life.socketFailed(ch, err)
		return
	}
	in.stage = inputEOFDelivered
	ch.pipeline.fireEOF(nil)
	in.resumeStandIns(ch)
	in.endBatch(ch)
}

// discard drops the input of a finished channel.
func (in *inbound) discard(ch *Channel) {
	for in.holdsInput() {
		in.takeHeld(ch).release()
	}
}

// unread returns how much input has arrived but has not been delivered, in the kernel or held here.
func (in *inbound) unread(ch *Channel) (bytes int) {
	if reporter, ok := ch.endpoint.(UnreadReporter); ok {
		bytes, _ = reporter.Unread() // After an error, only held input can be seen.
	}
	if in.rare != nil {
		bytes += in.rare.heldBytes
	}
	return bytes
}

// A bitSet is a few flags.
type bitSet uint8

func (s bitSet) has(flag bitSet) bool { return s&flag != 0 }

// set turns a flag on or off, and reports whether that changed it.
func (s *bitSet) set(flag bitSet, on bool) (changed bool) {
	if changed = s.has(flag) != on; changed {
		*s ^= flag
	}
	return changed
}
