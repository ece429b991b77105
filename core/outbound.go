package core

// This file owns a message's path from a write to the head of the pipeline: whether it is
// admitted, the future that follows it through the encoders, and what happens if it cannot
// be encoded. Closes are in signal.go, and gates in gate.go.

import (
	"errors"
	"fmt"
	"net"

	"github.com/gyre/gyre/internal/linkedlist"
)

// outbound holds no state for a channel that uses no futures and no gates.
type outbound struct{ rare *rareOutbound }

type rareOutbound struct {
	flight       *Future[struct{}] // the future of the message that is passing through the encoders
	gates        map[*Context]*gate
	deferred     map[*Future[struct{}]]*deferral
	counted      int64                        // what handlers have declared with CountQueued
	sharedCounts linkedlist.List[sharedCount] // what handlers have declared with CountShared

	// dropped is set once bytes have been dropped because the output had ended. Every later
	// future then fails, since the stream lacks those bytes.
	dropped bool
	// drops counts such writes, at the head or at a handler. It may wrap around, as callers
	// only look for a change.
	drops uint8
	// holed is set once a message has been lost to a failure that closes the channel. The
	// messages queued behind it are then dropped too, so that the peer never gets a stream
	// with a hole in it.
	holed bool
	// abandonsGates is set when the channel is closed by somebody who cannot wait
	// for the gates to open.
	abandonsGates bool
}

func (o *outbound) more() *rareOutbound {
	if o.rare == nil {
		o.rare = &rareOutbound{}
	}
	return o.rare
}

// outFlags is what the outbound part knows of one handler.
type outFlags uint8

const (
	outGated    outFlags = 1 << iota // it has a gate
	outWriting                       // its OnWrite is running
	outFlushing                      // its OnFlush is running

	outEncoding = outWriting | outFlushing // it may have written half a message
)

// A way says where a message that enters the pipeline comes from.
type way uint8

const (
	wayDirect   way = iota // from a call on the loop
	wayQueued              // from the mailbox or a broadcast, and so admitted already
	wayReplayed            // from the gate of the handler at which it enters
	wayCleared             // from clear, which has made all the checks
)

// enter is the one way in for every write. The message is msg, or the bytes of parts if msg
// is nil. It goes to the first outbound handler before origin, and a nil origin stands for
// the tail.
//
// The first two cases below are the usual ones, and need no further checks. Every other
// message goes through clear.
func (o *outbound) enter(ch *Channel, origin *Context, msg any, parts [][]byte, future *Future[struct{}], how way) error {
	switch plain := how == wayDirect && future == nil && origin != nil; {
	case plain && origin.out&outWriting != 0: // An encoder is writing part of a message that has been cleared.
	case plain && ch.service.expectsWrites() && ch.life.takesNewWrites() && !ch.mail.mayHoldEarlier(ch) && !ch.meter.full(ch): // It follows another write of its batch.
	case how != wayCleared:
		return o.clear(ch, origin, msg, parts, future, how)
	}
	switch next := ch.pipeline.nextOutbound(origin, onWrite); {
	case next == nil:
		if msg != nil || !ch.sender.extend(ch, parts) {
			ch.sender.take(ch, msg, parts)
		}
	case next.out != 0: // The handler has a gate, or is in the middle of a message.
		o.holdBack(next, signal{kind: signalWrite, parcel: keep(msg, parts), future: o.flight()})
	default:
		o.encode(next, msg, parts)
	}
	return nil
}

// clear is the slow path of enter, for a message that may be refused, may have to wait, has
// a future, or is the first of its batch. If the message can go on, clear calls enter again
// with wayCleared.
func (o *outbound) clear(ch *Channel, origin *Context, msg any, parts [][]byte, future *Future[struct{}], how way) error {
	// What an outbound handler writes is part of a message that has been admitted.
	continues := how == wayDirect && origin != nil && ch.pipeline.inOutboundCall()
	if how != wayDirect && (!ch.life.headOpen() || o.rare != nil && o.rare.holed) {
		if how == wayReplayed { // The message's future may come later as a mark, and must then fail.
			o.more().dropped = true
			o.rare.drops++
		}
		return ch.life.refusal(ch)
	} else if how == wayDirect && !continues {
		if now, err := o.admit(ch, origin, msg, parts, future); !now {
			return err
		}
	}
	ch.service.noteWrites(ch)
	outer := o.flight()
	if future != nil || outer != nil && !continues {
		o.more().flight = future
	}
	if how == wayReplayed && origin.state != contextRemoved && origin.events&onWrite != 0 {
		o.encode(origin, msg, parts)
	} else {
		_ = o.enter(ch, origin, msg, parts, nil, wayCleared) // A cleared message is never refused.
	}
	// The future follows the message as a mark, and so learns the position of the message's
	// last byte, whatever the encoders made of it. A replayed message needs no new mark,
	// because its own is next in the gate.
	if future != nil && how != wayReplayed {
		o.travel(ch, origin, signal{kind: signalMark, future: future})
	}
	if o.rare != nil {
		o.rare.flight = outer
	}
	return nil
}

// admit decides on a new message that is written on the loop. It reports true if the
// message may go on now, and returns an error if it is refused. Otherwise it has put the
// message in the mailbox.
func (o *outbound) admit(ch *Channel, origin *Context, msg any, parts [][]byte, future *Future[struct{}]) (now bool, _ error) {
	// A handler that has a gate is passing on something that it took earlier, which belongs
	// ahead of everything that waits.
	if origin != nil && origin.out&outGated != 0 && ch.life.headOpen() {
		return true, nil
	}
	// A message also waits if an encoder is in the middle of another, or it would land
	// between that one's parts.
	ahead := ch.mail.ahead(ch) || ch.pipeline.midMessage() || ch.pipeline.inOutboundCall() && ch.mail.mayHoldEarlier(ch)
	if !ch.life.takesNewWrites() {
		return false, ch.life.refusal(ch)
	}
	if err := ch.meter.admit(ch); err != nil || !ahead {
		return err == nil, err
	}
	// The message is copied before anything else runs, as its buffer may be reused.
	kept := keep(msg, parts)
	switch {
	case !ch.life.endQueued():
		ch.mail.queueWrite(ch, operation{origin: origin, parcel: kept, future: future}, atEnd)
	case origin == nil && ch.life.state().stage != stageExplaining:
		// Another goroutine has just asked for a close, and Channel.Write can still say so.
		kept.release()
		return false, ch.life.refusal(ch)
	default:
		// A close is queued. Whether this write is too late depends on whether a handler
		// defers that close, so it is tried again afterwards.
		ch.mail.queueCall(ch, func() { o.resubmit(ch, origin, kept, future) })
	}
	ch.mail.catchUp(ch)
	return false, nil
}

// resubmit tries a write again after the close that was queued ahead of it has run.
func (o *outbound) resubmit(ch *Channel, origin *Context, p parcel, future *Future[struct{}]) {
	defer p.release()
	if err := o.enter(ch, origin, p.msg, [][]byte{p.bytes()}, future, wayDirect); err != nil && future != nil {
		future.fail(err)
	}
}

// enterParcel is enter for a message that has waited in the mailbox or in a gate.
func (o *outbound) enterParcel(ch *Channel, origin *Context, p parcel, future *Future[struct{}], how way) {
	// The message is counted again wherever it goes next. Counting it twice even for a
	// moment could make the budget evict a channel for nothing.
	ch.meter.subtractParcel(ch, p)
	defer p.release()
	if err := o.enter(ch, origin, p.msg, [][]byte{p.bytes()}, future, how); err != nil && future != nil {
		future.fail(err)
	}
}

// encode gives a message to a handler's OnWrite, with bytes lent as a Buffer.
func (o *outbound) encode(c *Context, msg any, parts [][]byte) {
	ch := c.ch
	var lent *Buffer
	if msg == nil && len(parts) != 1 {
		whole := join(parts)
		o.encode(c, nil, [][]byte{whole.Data})
		whole.Release()
		return
	} else if msg == nil {
		lent = ch.loop.lender.lend(parts[0])
		msg = lent
	} else if shared, ok := msg.(*Shared); ok {
		lent = ch.loop.lender.lend(shared.data)
		lent.shared, msg = shared, lent
	} else if load, ok := msg.(*pipeLoad); ok {
		load.encode(c)
		return
	}
	returned := false // This saves each message a call of recover.
	c.out |= outWriting
	ch.pipeline.enterOutbound(c, outWriting)
	defer func() {
		if !returned {
			c.ch.out.panicked(c.ch, recover())
			c.ch.out.leave(c, outWriting, lent)
		}
	}()
	err := c.handler.(WriteHandler).OnWrite(c, msg)
	returned = true
	if o.leave(c, outWriting, lent); err != nil {
		o.reject(ch, c, err)
	}
}

// leave ends a call to an outbound handler, and takes back the buffer that it was lent, if any.
func (o *outbound) leave(c *Context, call outFlags, lent *Buffer) {
	if lent != nil {
		lent.shared = nil
		c.ch.loop.lender.takeBack(lent)
	}
	c.out &^= call
	c.ch.pipeline.leaveOutbound(call)
	if c.leave(); c.out == outGated && c.state == contextRemoved {
		o.dropGate(c)
	}
}

// callControl calls OnFlush, OnCloseWrite or OnClose.
func (o *outbound) callControl(c *Context, event eventSet) {
	var call outFlags
	if event == onFlush {
		call = outFlushing
	}
	if c.events&event == 0 || call != 0 && c.out&outEncoding != 0 {
		return
	}
	c.out |= call
	c.ch.pipeline.enterOutbound(c, call)
	defer func() {
		o.panicked(c.ch, recover())
		o.leave(c, call, nil)
	}()
	switch event {
	case onFlush:
		c.handler.(FlushHandler).OnFlush(c)
	case onCloseWrite:
		c.handler.(CloseWriteHandler).OnCloseWrite(c)
	default:
		c.handler.(CloseHandler).OnClose(c)
	}
}

// panicked takes the result of recover in an outbound handler, which may have left half a message.
func (o *outbound) panicked(ch *Channel, value any) {
	if value != nil {
		o.more().holed = true
		ch.recovered(value)
	}
}

func (o *outbound) flight() *Future[struct{}] {
	if o.rare == nil {
		return nil
	}
	return o.rare.flight
}

// failFlight fails the future of the message that is passing through the encoders, and
// reports whether that message has one.
func (o *outbound) failFlight(err error) bool {
	future := o.flight()
	if future != nil {
		future.fail(err)
	}
	return future != nil
}

// noteDropped records that bytes were dropped at the head, because the output had ended.
func (o *outbound) noteDropped(ch *Channel) {
	o.more().dropped = true
	o.rare.drops++
	o.failFlight(ch.life.refusal(ch))
}

// reject fails one message. by is the handler that refused it, or nil for the head. The
// error goes to the message's future if it has one, and otherwise to OnError.
func (o *outbound) reject(ch *Channel, by *Context, err error) {
	switch {
	case o.failFlight(err):
	case by != nil && ch.life.sealed() && errors.Is(err, net.ErrClosed):
		// The handler has ended its output, as TLS does. Only futures that follow this
		// write may fail, since marks that have passed the handler belong to bytes that it
		// took. A mark without a future shows the head where the loss is.
		o.more().drops++
		o.travel(ch, by, signal{kind: signalMark})
	case o.endErrorChain(ch, err):
	default:
		ch.form().writeRejected(o, ch, err)
	}
}

func (o *outbound) streamWriteRejected(ch *Channel, err error) { o.report(ch, nil, err) }

// endErrorChain reports whether the message that has failed was written by OnError, and
// deals with it if so. Telling OnError of that failure would make it write again, without
// end.
func (o *outbound) endErrorChain(ch *Channel, err error) bool {
	answered := ch.loop.handling.of(ch)
	if answered != nil {
		ch.form().answerRejected(o, ch, answered, err)
	}
	return answered != nil
}

func (o *outbound) streamAnswerRejected(ch *Channel, answered, err error) {
	o.more().holed = true
	ch.crash(fmt.Errorf("%w, and then OnError's write failed: %w", answered, err))
}

// report gives OnError a failure of the write path. If that could enter a running handler,
// the error is put at the front of the mailbox. Later writes then wait until OnError has
// decided whether the channel goes on.
func (o *outbound) report(ch *Channel, origin *Context, err error) {
	deliver := func() {
		live := ch.life.live()
		if ch.pipeline.fireError(origin, err); live && !ch.life.live() && ch.Err() != nil {
			o.more().holed = true
		}
	}
	if ch.pipeline.takes(onError) && (ch.pipeline.inOutboundCall() || ch.pipeline.isRunning(onError)) {
		ch.mail.push(ch, operation{call: deliver}, atFront)
	} else {
		deliver()
	}
}

func (o *outbound) flushHandlers(ch *Channel, origin *Context) {
	for c := ch.pipeline.nextOutbound(origin, onFlush); c != nil; c = ch.pipeline.nextOutbound(c, onFlush) {
		o.callControl(c, onFlush)
	}
}

// flushBehind flushes the handlers from the tail up to c, so that what they have
// buffered comes ahead of a close that starts at c.
func (o *outbound) flushBehind(ch *Channel, c *Context) {
	for at := ch.pipeline.nextOutbound(nil, onFlush); at != nil && ch.pipeline.isBehind(at, c); at = ch.pipeline.nextOutbound(at, onFlush) {
		o.callControl(at, onFlush)
	}
}

func (o *outbound) flush(ch *Channel, origin *Context) {
	if ch.mail.catchUp(ch); ch.Active() {
		o.flushHandlers(ch, origin)
		ch.sender.offerNow(ch)
		ch.service.noteWrites(ch)
	}
}

// CountQueued adds bytes that the handler itself keeps queued for output to the
// channel's backlog and the group's budget, or takes them off if negative.
func (c *Context) CountQueued(bytes int) {
	c.mustBeOnLoop("CountQueued")
	if c.ch.Active() {
		c.ch.out.count(c.ch, int64(bytes))
		c.ch.service.notify(c.ch)
	}
}

func (o *outbound) count(ch *Channel, bytes int64) {
	o.more().counted += bytes
	ch.meter.addHeld(ch, bytes)
}

// holdsOutput reports whether writes wait in a shut gate or in a handler's own queue.
func (o *outbound) holdsOutput() bool {
	return o.rare != nil && (o.rare.counted > 0 || o.rare.gates != nil && o.hasShutGate())
}

// discard is called when the channel has finished. It uncounts what the handlers had
// declared, and fails the futures that they had deferred.
func (o *outbound) discard(ch *Channel) {
	if o.rare != nil {
		o.count(ch, -o.rare.counted)
		o.uncountAllShared(ch)
		o.failDeferred(ch)
	}
}
