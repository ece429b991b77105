package core

// This file owns input on its way from the transport to the handlers: the batch, and the end
// of the input. pause.go decides whether input flows, and inbox.go keeps what has to wait.

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
)

type inbound struct {
	stops atomic.Uint32 // why input does not flow; see pause.go
	stage inputStage
	batch batchStage
	flags bitSet
	rare  *rareInbound
}

// rareInbound is the state that most channels never need.
type rareInbound struct {
	inbox    inbox
	readErr  error
	demands  []*Context // a handler for each call of KeepReading that has not been stopped
	standIns []standIn
	sleepers []*Timeout // the timeouts that ran out during a pause
}

func (in *inbound) more() *rareInbound {
	if in.rare == nil {
		in.rare = &rareInbound{}
	}
	return in.rare
}

// tidy frees the rare state if none is left, as after a handshake.
func (in *inbound) tidy() {
	r := in.rare
	if len(r.inbox.letters)+len(r.demands)+len(r.standIns)+len(r.sleepers) == 0 && r.readErr == nil && !r.inbox.delivering {
		in.rare = nil
	}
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

// A bitSet is a few flags.
type bitSet uint8

func (s bitSet) has(flag bitSet) bool { return s&flag != 0 }

const (
	inputStarted bitSet = 1 << iota // the handlers are ready for input
	inputReading                    // the endpoint was last told to read
	inputAtTail                     // EOF has reached the tail, from the socket or a handler
	inputSeen                       // the peer has sent something
)

// link implements [Link], without adding those methods to Channel.
type link Channel

func (k *link) channel() *Channel            { return (*Channel)(k) }
func (k *link) Datagrams() bool              { return k.channel().datagrams() }
func (k *link) SocketOptions() SocketOptions { return k.channel().config().socket }
func (k *link) ReadFailed(err error)         { k.in.readFailed(k.channel(), err) }

func (k *link) Received(p []byte) {
	k.beginRead(len(p))
	k.in.take(k.channel(), nil, p)
}

func (k *link) ReceivedDatagram(p []byte, from net.Addr) {
	d := &k.loop.datagram
	*d = Datagram{Data: p, Addr: from}
	k.beginRead(len(p))
	k.in.take(k.channel(), d, p)
	*d = Datagram{}
}

func (k *link) beginRead(size int) {
	k.loop.counters.bytesRead.Add(int64(size))
	if k.channel().Active() {
		k.loop.desk.attend(k.channel())
	}
}

func (k *link) BatchEnded() {
	if ch := k.channel(); k.loop.desk.has(ch) {
		k.loop.sweep.NoteReport(int(ch.slot))
		ch.in.endBatch(ch)
		ch.service.serve(ch)
	}
}

func (k *link) Sent(n int, err error) {
	// The answer to a send is ignored if the output has been dropped since.
	if ch := k.channel(); ch.sender.blocked() {
		k.loop.sweep.NoteReport(int(ch.slot))
		ch.sender.noteSent(ch, n, err)
	}
}

// take is given what the transport has read. For a stream, datagram is nil and p is the bytes.
func (in *inbound) take(ch *Channel, datagram *Datagram, p []byte) {
	in.flags |= inputSeen
	if !ch.mail.empty() {
		ch.mail.catchUp(ch) // Another goroutine may have added a handler for this input.
	}
	switch {
	case in.reasons(ch) == 0 || !in.holdsInput() && in.wanted(ch):
		in.deliver(ch, datagram, p)
	case !ch.life.live():
		ch.noteLateInput()
	default:
		in.hold(ch, datagram, p)
	}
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

// start lets the socket be read.
func (in *inbound) start(ch *Channel) {
	in.flags |= inputStarted
	in.syncReading(ch)
}

// socketEnded reports whether the kernel has nothing more to deliver.
func (in *inbound) socketEnded() bool { return in.stage != inputOpen }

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

// readFailed takes the peer's FIN, or an error in reading. On a stream it only notes the end,
// because the handlers must first get any held input.
func (in *inbound) readFailed(ch *Channel, err error) {
	switch {
	case !ch.Active() || in.stage != inputOpen:
		return
	case ch.datagrams():
		in.raise(ch, datagramError{ch.opError("read", err)})
		return
	case err != io.EOF:
		in.more().readErr = ch.opError("read", err)
	case errors.Is(ch.life.writeError(ch), syscall.ECONNRESET):
		// The kernel reports a reset once. A write has met it, so reading sees only an end.
		in.more().readErr = ch.life.writeError(ch)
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
	in.flags |= inputAtTail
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

// deliverWaiting delivers errors, and then whatever waited for a pause to end. The oldest
// input goes first: messages that handlers held back, then held input from the socket, and
// last the end of the input.
func (in *inbound) deliverWaiting(ch *Channel) {
	if !ch.life.live() {
		return
	}
	in.deliverErrors(ch)
	if in.stoppedBy(stopResuming) {
		in.stops.And(^uint32(stopResuming))
		ch.pipeline.resume()
	}
	in.resumeStandIns(ch)
	in.deliverHeld(ch)
	in.endBatch(ch)
	if in.stage != inputEnded || in.holdsInput() || !in.wanted(ch) {
		return
	}
	if err := in.readError(); err != nil {
		ch.life.socketFailed(ch, err)
		return
	}
	in.stage = inputEOFDelivered
	ch.pipeline.fire(nil, onEOF, nil)
	in.resumeStandIns(ch)
	in.endBatch(ch)
}

// unread returns how much input has arrived but has not been delivered, in the kernel or held here.
func (in *inbound) unread(ch *Channel) (bytes int) {
	if reporter, ok := ch.endpoint.(UnreadReporter); ok {
		bytes, _ = reporter.Unread() // After an error, only held input can be seen.
	}
	if in.rare != nil {
		bytes += in.rare.inbox.heldBytes
	}
	return bytes
}
