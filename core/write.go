package core

import (
	"cmp"
	"context"
	"fmt"
)

// Write passes msg through the pipeline from its tail. The bytes go out when
// the loop's read batch or run of tasks ends.
//
// A []byte, string, [*Buffer] or [*Datagram] is copied, and the caller may
// reuse it at once. Any other message is handed over to an encoder, and must
// hold no lent bytes.
//
// Write never waits. It fails if the channel is closing or over its backlog
// limit; use Send to learn what becomes of the bytes after that.
func (ch *Channel) Write(msg any) error { return ch.submit(payloadOf(msg), nil) }

// Send is Write with a future, which completes when the message's last byte is
// in the kernel, or fails when it never will be.
func (ch *Channel) Send(msg any) *Future[struct{}] {
	future := &Future[struct{}]{loop: ch.loop}
	if err := ch.submit(payloadOf(msg), future); err != nil {
		future.fail(err)
	}
	return future
}

// WriteContext is Write for goroutines: it first waits until the channel is
// writable, or ctx ends. It fails with [ErrOnLoop] on the group's own loops.
func (ch *Channel) WriteContext(ctx context.Context, msg any) error {
	if ch.loop.group.onOwnLoop() {
		return ErrOnLoop
	}
	if err := ch.awaitRoom(ctx); err != nil {
		return err
	}
	return ch.Write(msg)
}

// Flush sends what has been written now, without waiting for the batch to end.
// What the kernel has no room for follows once the loop is free.
func (ch *Channel) Flush() { ch.inOrder(func() { ch.flush(nil) }) }

func (ch *Channel) submit(p payload, future *Future[struct{}]) error {
	if ch.flags.Load()&flagSealed != 0 {
		return ch.refusal()
	}
	if ch.loop.InEventLoop() {
		return ch.write(nil, p, future)
	}
	if err := ch.admit(ch.backlog.Load()); err != nil {
		return err
	}
	kept := p.keep()
	if !ch.charge(kept.size) || !ch.enqueue(channelOp{parcel: kept, future: future}) {
		return ch.refusal()
	}
	return nil
}

func (ch *Channel) refusal() error {
	var cause error
	ch.loop.mu.Lock()
	if ch.shared != nil {
		cause = cmp.Or(ch.shared.cause, ch.shared.writeErr)
	}
	ch.loop.mu.Unlock()
	return ch.opError("write", closedError(cause))
}

// write starts a message on its way, on the loop, from origin or the tail.
func (ch *Channel) write(origin *Context, p payload, future *Future[struct{}]) error {
	// What an encoder writes is part of a message that has been admitted.
	if ch.depth == 0 {
		ch.catchUp()
		if err := ch.admit(ch.backlog.Load() + ch.unposted); err != nil {
			return err
		}
	}
	ch.emit(origin, p, future)
	return nil
}

// emit passes a message on, and then its future, which so finds the position of
// the message's last byte whatever the encoders made of it.
func (ch *Channel) emit(origin *Context, p payload, future *Future[struct{}]) {
	if ch.output.stage != outputOpen && ch.depth == 0 {
		if future != nil {
			future.fail(ch.refusal())
		}
		return
	}
	ch.noteWrites()
	outer := ch.sending()
	if future != nil || ch.depth == 0 {
		ch.setSending(future)
	}
	ch.pass(origin, p)
	if future != nil {
		ch.travel(origin, signal{kind: signalMark, future: future})
	}
	ch.setSending(outer)
}

func (ch *Channel) sending() *Future[struct{}] {
	if ch.extra == nil {
		return nil
	}
	return ch.extra.sending
}

func (ch *Channel) setSending(future *Future[struct{}]) {
	if future != nil || ch.extra != nil {
		ch.extras().sending = future
	}
}

func (ch *Channel) pass(origin *Context, p payload) {
	switch c := ch.pipeline.nextOutbound(origin, onWrite); {
	case c == nil || ch.phase >= phaseClosed:
		ch.queue(p)
	case c.gated:
		c.holdBack(signal{kind: signalWrite, parcel: p.keep(), future: ch.sending()})
	default:
		c.handleWrite(p)
	}
}

func (c *Context) handleWrite(p payload) {
	ch := c.ch
	if c.events&onWrite == 0 {
		ch.pass(c, p)
		return
	}
	switch s := &ch.loop.scratch; {
	case p.msg != nil:
		c.callWrite(p.msg)
	case s.scribbles:
		lendAndScribble(p.bytes, func(lent []byte) { c.callWrite(NewBuffer(lent)) })
	default:
		b := s.lend(p.bytes)
		c.callWrite(b)
		s.takeBack(b)
	}
}

func (c *Context) callWrite(msg any) {
	ch, returned := c.ch, false
	ch.depth++
	defer func() {
		if !returned {
			ch.depth--
			ch.recovered(recover())
		}
	}()
	err := c.handler.(WriteHandler).OnWrite(c, msg)
	returned = true
	if ch.depth--; err != nil {
		ch.reject(err)
	}
}

// leaveOutbound is deferred around an outbound handler.
func (ch *Channel) leaveOutbound() {
	ch.depth--
	ch.recovered(recover())
}

// reject fails one message. Someone must hear of it: its future if it has one,
// and otherwise the pipeline.
func (ch *Channel) reject(err error) {
	switch {
	case ch.sending() != nil:
		ch.sending().fail(err)
	case ch.config.datagrams:
		ch.raise(datagramError{err})
	default:
		ch.pipeline.fireError(nil, err)
	}
}

// queue is the head of the pipeline.
func (ch *Channel) queue(p payload) {
	if ch.output.stage != outputOpen && !ch.mayStillFlush() {
		ch.extras().droppedWrite = true
		if ch.sending() != nil {
			ch.sending().fail(ch.refusal())
		}
		return
	}
	if p.msg == nil && !ch.config.datagrams {
		ch.queueBytes(p.bytes)
		return
	}
	var err error
	if region, ok := p.msg.(FileRegion); ok && !ch.config.datagrams {
		err = ch.queueFile(region)
	} else if datagram, ok := p.msg.(*Datagram); ok && ch.config.datagrams {
		err = ch.queueDatagram(datagram.Data, datagram.Addr)
	} else if p.msg == nil {
		err = ch.queueDatagram(p.bytes, nil)
	} else {
		err = fmt.Errorf("gyre: no handler encodes a message of type %T", p.msg)
	}
	if err != nil {
		ch.reject(err)
	}
}

// mayStillFlush lets handlers pass on what they had buffered when an error
// closed the channel behind them, unless that would leave a hole.
func (ch *Channel) mayStillFlush() bool {
	return ch.output.flushing && ch.output.stage == outputEnding && !ch.extras().droppedWrite
}
