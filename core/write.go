package core

// This file is the ways to write. Each call hands its message to outbound.go, or from another
// goroutine to the mailbox.

import "context"

// Write passes msg through the pipeline from its tail. The bytes go out when
// the loop's read batch or run of tasks ends.
//
// A []byte, string, [*Buffer] or [*Datagram] is copied, and the caller may
// reuse it at once. A [*Shared] is not copied. Any other message is handed over
// to an encoder, and must hold no lent bytes unless it is a [Keeper].
//
// Write never waits for the peer. It fails if the channel is closing or over its backlog
// limit. A write that it accepts is sent, or else the channel ends with an error; use Send
// to learn which. If another goroutine writes so fast that it reaches [WithMaxBacklog] or
// the group's budget, Write yields the processor for up to 100 ms, so that the loop can
// send before the peer is blamed.
func (ch *Channel) Write(msg any) error { return ch.submit(msg, nil) }

// Send is Write with a future, which completes when the message's last byte is
// in the kernel, or fails when it never will be.
func (ch *Channel) Send(msg any) *Future[struct{}] {
	r := newReceipt(ch)
	r.failIf(ch.submit(msg, r))
	return &r.Future
}

// WriteContext is Write for goroutines: it first waits until the channel is
// writable, or ctx ends. Goroutines that wait are served in the order they came.
// It fails with [ErrOnLoop] on the group's own loops.
func (ch *Channel) WriteContext(ctx context.Context, msg any) error {
	if ch.loop.group.InEventLoop() {
		return ErrOnLoop
	}
	return ch.inTurn(ctx, func() error { return ch.Write(msg) })
}

func (ch *Channel) submit(msg any, r *receipt) error {
	if ch.life.sealed() && ch.life.state().stage != stageExplaining {
		return ch.life.refusal(ch)
	}
	msg, bytes := normalize(msg)
	if ch.loop.InEventLoop() {
		return ch.out.write(ch, nil, msg, [][]byte{bytes}, r)
	}
	if err := ch.meter.admitFromAfar(ch); err != nil {
		return err
	}
	queued := ch.mail.queueWrite(ch, operation{parcel: keep(msg, [][]byte{bytes}), receipt: r}, atEndIfOpen)
	if !queued {
		return ch.life.refusal(ch)
	}
	return nil
}

// Flush sends what has been written now, without waiting for the batch to end.
// What the kernel has no room for follows once the loop is free.
func (ch *Channel) Flush() {
	if ch.loop.InEventLoop() {
		ch.out.flush(ch, nil)
	} else if ch.Active() {
		ch.mail.queueCall(ch, func() { ch.out.flush(ch, nil) })
	}
}

// Write is [Channel.Write] from this handler on. A write to a channel that is
// closing is dropped; use Send to know.
func (c *Context) Write(msg any) {
	if !c.ch.loop.InEventLoop() {
		panicOffLoop("Write")
	}
	var bytes []byte
	if b, _ := msg.(*Buffer); b != nil && b.shared == nil {
		msg, bytes = nil, b.data
	} else {
		msg, bytes = normalize(msg)
	}
	if err := c.ch.out.write(c.ch, c, msg, [][]byte{bytes}, nil); err != nil {
		c.refused(err)
	}
}

// WriteBytes writes one message made of parts, such as a header and a body. The
// parts are joined only if an encoder follows. It spares the allocation that
// making an interface of a slice costs.
func (c *Context) WriteBytes(parts ...[]byte) {
	if !c.ch.loop.InEventLoop() {
		panicOffLoop("WriteBytes")
	}
	if err := c.ch.out.write(c.ch, c, nil, parts, nil); err != nil {
		c.refused(err)
	}
}

// refused takes the error of a write that returns none. A stream is closing then, and
// Channel.Err says why, but a datagram fails alone.
func (c *Context) refused(err error) {
	if c.ch.datagrams() && c.ch.Active() {
		c.ch.in.raise(c.ch, datagramError{err})
	}
}

// Send is [Channel.Send] from this handler on.
func (c *Context) Send(msg any) *Future[struct{}] {
	c.mustBeOnLoop("Send")
	r := newReceipt(c.ch)
	msg, bytes := normalize(msg)
	r.failIf(c.ch.out.write(c.ch, c, msg, [][]byte{bytes}, r))
	return &r.Future
}

// Flush is [Channel.Flush] from this handler on.
func (c *Context) Flush() {
	c.mustBeOnLoop("Flush")
	c.ch.out.flush(c.ch, c)
}

// Writable reports whether the channel takes writes and its backlog is within
// the watermarks. Handlers hear of changes through [WritabilityHandler].
//
// On the channel's loop, a write that passes the high watermark first offers the backlog to
// the kernel, so false means that the peer or a handler is holding the output up.
//
// Writes from other goroutines, including other loops, count from the call on, before the
// kernel has been offered them. That lets a producer pace itself. But a burst of such
// writes makes Writable false for a moment even if the peer is fast, so do not use it there
// to drop messages. To skip only slow peers, broadcast to a [ChannelSet] with [SkipSlow],
// or check and write in a task on the channel's own loop ([Channel.Loop]).
func (ch *Channel) Writable() bool { return !ch.meter.unwritable() && !ch.life.sealed() }

// WriteErr returns the error that [Channel.Write] now fails with because the output has
// ended, or nil if it has not. It tells a channel that will never be writable again from
// one that is only full. The channel may still be open for reading.
func (ch *Channel) WriteErr() error {
	if !ch.life.sealed() {
		return nil
	}
	return ch.life.refusal(ch)
}

// Backlog returns about how many bytes have been written but not sent. It is
// exact on the loop.
func (ch *Channel) Backlog() int64 {
	switch {
	case !ch.Active() || ch.life.doomed():
		return 0
	case ch.loop.InEventLoop():
		return max(ch.meter.exact(ch), 0)
	}
	return max(ch.meter.posted(), 0)
}

// Progress returns how much output has passed the head of the pipeline, and how
// much of that the kernel has taken: in bytes, or else in datagrams.
func (c *Context) Progress() (written, sent int64) {
	c.mustBeOnLoop("Progress")
	return c.ch.sender.positions(c.ch)
}

// Delivered returns how many of the bytes that [Context.Progress] counts the peer has
// acknowledged. It grows while a slow peer reads, even if the kernel's buffer is too
// full to take more. Where the transport cannot see acknowledgements, it returns how
// many the kernel has taken. It costs a system call.
func (c *Context) Delivered() int64 {
	c.mustBeOnLoop("Delivered")
	delivered, _ := c.ch.sender.delivered(c.ch)
	return delivered
}

func (ch *Channel) writersMustWait() bool { return ch.meter.unwritable() && !ch.life.sealed() }

// inTurn calls write when the channel is writable, or never will be, and the goroutines that
// came earlier have had their turn. Only the first in the line is woken, and it wakes the next
// when it has written, so each costs the same however many wait.
func (ch *Channel) inTurn(ctx context.Context, write func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !ch.writersMustWait() && !ch.mail.writersWait() {
		return write()
	}
	// The Go channel is not pooled, because testing/synctest ends a program that uses one
	// outside the bubble that made it.
	w := &waitingWriter{Value: make(chan struct{}, 1)}
	ch.mail.changeLine(ch, func(line *writerLine) { line.PushBack(w) })
	defer ch.mail.changeLine(ch, func(line *writerLine) { line.Remove(w) })
	for {
		select {
		case <-w.Value:
			if !ch.writersMustWait() {
				return write()
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
