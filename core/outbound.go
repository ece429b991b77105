package core

// This file owns a message's path from a write to the head of the pipeline: whether it is
// admitted, the encoders that it passes, and what happens if one of them fails.
//
// Inside core a message is a pair of arguments: a value, and parts of bytes that count only
// if the value is nil. Plain bytes then never become an interface value, which would
// allocate. An origin is the handler that writes, and nil stands for the tail.

import (
	"errors"
	"fmt"
	"net"

	"github.com/gyre/gyre/internal/bytepool"
	"github.com/gyre/gyre/internal/sendqueue"
)

// write is the way in for a message that is written on the loop. r is nil unless the writer
// wants a future.
func (o *outbound) write(ch *Channel, origin *Context, msg any, parts [][]byte, r *receipt) error {
	if origin != nil && ch.pipeline.inOutboundCall() && r == nil {
		o.pass(ch, origin, msg, parts) // It is part of a message that has been admitted.
		return nil
	}
	if ch.pipeline.inOutboundCall() || !ch.life.takesNewWrites() || ch.mail.mayHoldEarlier(ch) || ch.meter.full(ch) {
		goesOn, err := o.admit(ch, origin, msg, parts, r)
		if !goesOn {
			return err
		}
	}
	if r != o.flight() {
		o.passWithReceipt(ch, origin, msg, parts, r)
	} else {
		o.pass(ch, origin, msg, parts)
	}
	return nil
}

// pass gives a message to the next encoder before origin, or else to the head.
func (o *outbound) pass(ch *Channel, origin *Context, msg any, parts [][]byte) {
	ch.service.noteWrites(ch)
	switch next := ch.pipeline.nextOutbound(origin, onWrite); {
	case next == nil:
		taken := msg == nil && ch.loop.desk.take(ch, parts)
		if !taken {
			ch.sender.take(ch, msg, parts)
		}
	case next.out != 0: // The handler has a gate, or is in the middle of a message.
		o.holdBack(next, signal{kind: signalWrite, parcel: keep(msg, parts), receipt: o.flight()})
	default:
		o.encode(next, msg, parts)
	}
}

// outbound holds no state for a channel that uses no futures and no gates.
type outbound struct{ rare *rareOutbound }

type rareOutbound struct {
	flight *receipt                  // that of the message that is passing through the encoders
	marks  sendqueue.Marks[*receipt] // the marks that have reached the head
	gates  map[*Context]*gate
	kept   keptOutput

	// drops counts the writes that were dropped because the output had ended. It may wrap
	// around, as callers only look for a change.
	drops uint8
	// dropped is set once the place of such a loss has reached the head. Every later future
	// then fails, since the stream lacks those bytes.
	dropped bool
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

// tidy frees the rare state if none is left, as after a handshake.
func (o *outbound) tidy() {
	if r := o.rare; !o.hasGates() && !o.hasMarks() && r.kept.bytes == 0 && !r.dropped && !r.holed {
		o.rare = nil
	}
}

// outFlags is what the outbound part knows of one handler.
type outFlags uint8

const (
	outGated    outFlags = 1 << iota // it has a gate
	outWriting                       // its OnWrite is running
	outFlushing                      // its OnFlush is running

	outEncoding = outWriting | outFlushing // it may have written half a message
)

// admit decides on a write that may be refused or may have to wait. It reports true if the
// message may go on now, and returns an error if it is refused. Otherwise it has put the
// message in the mailbox.
func (o *outbound) admit(ch *Channel, origin *Context, msg any, parts [][]byte, r *receipt) (goesOn bool, _ error) {
	if origin != nil && o.passesOn(ch, origin) {
		return true, nil
	}
	if !ch.life.takesNewWrites() {
		return false, ch.life.refusal(ch)
	}
	// A message also waits if an encoder is in the middle of another, or it would land
	// between that one's parts.
	waits := ch.mail.ahead(ch) || ch.pipeline.midMessage() || ch.pipeline.inOutboundCall() && ch.mail.mayHoldEarlier(ch)
	if err := ch.meter.admit(ch); err != nil || !waits {
		return err == nil, err
	}
	// The message is copied before anything else runs, as its buffer may be reused.
	kept := keep(msg, parts)
	switch {
	case !ch.life.has(lifeEndQueued):
		ch.mail.queueWrite(ch, operation{origin: origin, parcel: kept, receipt: r}, atEnd)
	case origin == nil:
		// Another goroutine has just asked for a close, and Channel.Write can still say so.
		kept.release()
		return false, ch.life.refusal(ch)
	default:
		// A close is queued. Whether this write is too late depends on whether a handler
		// defers that close, so it is tried again afterwards.
		ch.mail.queueCall(ch, func() {
			defer kept.release()
			r.failIf(o.write(ch, origin, kept.msg, [][]byte{kept.bytes()}, r))
		})
	}
	ch.mail.catchUp(ch)
	return false, nil
}

// passesOn reports whether what a handler writes now is something that it took earlier, and so
// has been admitted. That is so in an outbound call, and while the handler has a gate.
func (o *outbound) passesOn(ch *Channel, c *Context) bool {
	return ch.pipeline.inOutboundCall() || c.out&outGated != 0 && ch.life.headOpen()
}

// writeAdmitted is the way in for a message that has waited in the mailbox, or is broadcast.
func (o *outbound) writeAdmitted(ch *Channel, origin *Context, p parcel, r *receipt) {
	switch {
	case !o.takesAdmitted(ch):
		r.failIf(ch.life.refusal(ch))
	case r != o.flight():
		o.passWithReceipt(ch, origin, p.msg, [][]byte{p.bytes()}, r)
	default:
		o.pass(ch, origin, p.msg, [][]byte{p.bytes()})
	}
}

func (o *outbound) takesAdmitted(ch *Channel) bool {
	return ch.life.headOpen() && (o.rare == nil || !o.rare.holed)
}

// encode gives a message to a handler's OnWrite, with bytes lent as a Buffer.
func (o *outbound) encode(c *Context, msg any, parts [][]byte) {
	ch := c.ch
	var lent *Buffer
	if len(parts) != 1 {
		whole := bytepool.Join(parts)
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
	o.leave(c, outWriting, lent)
	if err != nil {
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
	c.leave()
	if c.state == contextRemoved {
		o.dropGate(c)
	}
}

// callControl calls OnFlush, OnCloseWrite or OnClose.
func (o *outbound) callControl(c *Context, event eventSet) {
	var call outFlags
	if event == onFlush {
		call = outFlushing
	}
	if c.events&event == 0 || c.out&outEncoding != 0 {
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
		o.noteHole(ch)
		ch.recovered(value)
	}
}

// noteHole records that a message has been lost to a failure that closes the channel.
func (o *outbound) noteHole(ch *Channel) {
	o.more().holed = true
	ch.life.note(lifeCut)
}

// noteDropped records that bytes were dropped at the head, because the output had ended.
func (o *outbound) noteDropped(ch *Channel) {
	o.more().dropped = true
	o.rare.drops++
	o.flight().failIf(ch.life.refusal(ch))
}

// reject fails one message. by is the handler that refused it, or nil for the head. The
// error goes to the message's future if it has one, and otherwise to OnError.
func (o *outbound) reject(ch *Channel, by *Context, err error) {
	switch {
	case o.flight() != nil:
		o.flight().fail(err)
	case ch.life.sealed() && errors.Is(err, net.ErrClosed):
		// The handler has ended its output, as TLS does. Earlier messages may still be on
		// their way beyond it, and their futures must succeed. So the news of the loss
		// follows them to the head.
		o.more().drops++
		o.travel(ch, by, signal{kind: signalLoss})
	case ch.loop.handling.of(ch) != nil:
		o.rejectAnswer(ch, err)
	case ch.datagrams():
		ch.in.raise(ch, datagramError{err})
	default:
		o.report(ch, nil, err)
	}
}

// rejectAnswer fails a message that OnError wrote. Telling OnError of that failure would make
// it write again, without end.
func (o *outbound) rejectAnswer(ch *Channel, err error) {
	if ch.datagrams() {
		ch.loop.log().Debug("gyre: a datagram that OnError wrote was lost", "error", err)
		return
	}
	o.noteHole(ch)
	ch.crash(fmt.Errorf("%w, and then OnError's write failed: %w", ch.loop.handling.of(ch), err))
}

// report gives OnError a failure of the write path. If that could enter a running handler,
// the error is put at the front of the mailbox. Later writes then wait until OnError has
// decided whether the channel goes on.
func (o *outbound) report(ch *Channel, origin *Context, err error) {
	deliver := func() {
		ch.pipeline.fire(origin, onError, err)
		if ch.Err() != nil {
			o.noteHole(ch)
		}
	}
	if ch.pipeline.inOutboundCall() || ch.pipeline.isRunning(onError) {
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
	for at := ch.pipeline.nextOutbound(nil, onFlush); ch.pipeline.isBehind(at, c); at = ch.pipeline.nextOutbound(at, onFlush) {
		o.callControl(at, onFlush)
	}
}

func (o *outbound) flush(ch *Channel, origin *Context) {
	ch.mail.catchUp(ch)
	if ch.Active() {
		o.flushHandlers(ch, origin)
		ch.sender.offerNow(ch)
		ch.service.noteWrites(ch)
	}
}
