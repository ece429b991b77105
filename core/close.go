package core

// This file is the ways to end a channel, and how a close travels from its caller to the head.
// It owns no state. What happens at the head is in lifetable.go.

import (
	"errors"
	"sync"
)

// Close closes the channel without losing what was written: it passes through
// the pipeline, sends the backlog and FIN, and discards input until the peer
// sends its own FIN, or has acknowledged the output and stopped sending. A peer
// that goes on sending has 5 s. Later writes fail, and no more input is delivered
// unless a [CloseHandler] defers the close.
//
// Close does not wait; it returns the future of [Channel.Closed].
func (ch *Channel) Close() *Future[struct{}] {
	ch.closeFromTail(signalClose)
	return ch.Closed()
}

// CloseWrite passes through the pipeline, and sends FIN after the backlog.
// Reading goes on, and later writes fail. The channel closes by itself once the
// peer's FIN has arrived too and no hold is left. On a datagram channel it only
// ends the writes.
func (ch *Channel) CloseWrite() { ch.closeFromTail(signalCloseWrite) }

type signalKind uint8

const (
	signalWrite signalKind = iota // A write is a signal only while it waits in a gate.
	signalMark                    // it carries a write's future; see receipt.go
	signalLoss                    // a handler dropped a write at this point of the stream
	signalCloseWrite
	signalClose
)

// A signal is an outbound operation that must not overtake the writes before it. So it
// flushes each handler that it passes, and waits in the same gates as they do.
type signal struct {
	kind     signalKind
	accepted bool // the writer could not have known of a close, so dropping this write is an error
	late     bool // a close reached the gate before it
	parcel   parcel
	receipt  *receipt
	answers  error // for a write that OnError made: the error that it had been given
}

// event returns the event by which a handler can take the signal over, or zero if there is none.
func (s signal) event() eventSet {
	switch s.kind {
	case signalClose:
		return onClose
	case signalCloseWrite:
		return onCloseWrite
	default:
		return 0
	}
}

func (ch *Channel) closeFromTail(kind signalKind) {
	if ch.loop.InEventLoop() {
		ch.life.seal(ch)
		ch.out.askClose(ch, nil, kind)
	} else if ch.Active() {
		ch.mail.queueClose(ch, nil, kind)
	}
}

// askClose starts a Close or a CloseWrite, or passes it on from origin. If earlier
// operations have to wait, it queues the close behind them.
func (o *outbound) askClose(ch *Channel, origin *Context, kind signalKind) {
	mayGoOn := !ch.pipeline.midMessage() && ch.mail.catchUp(ch)
	switch {
	case !mayGoOn || ch.mail.leftBehind(ch):
		ch.mail.queueClose(ch, origin, kind)
	case ch.life.live():
		if kind == signalClose {
			ch.life.fire(ch, closeAsked, nil)
		}
		if origin != nil {
			o.flushBehind(ch, origin)
		}
		o.travel(ch, origin, signal{kind: kind})
	}
}

// travel moves a signal from origin towards the head, until a gate holds it, a handler
// takes it over, or it arrives.
func (o *outbound) travel(ch *Channel, origin *Context, s signal) {
	for c := origin; ch.Active(); {
		next := ch.pipeline.nextOutbound(c, onWrite|onFlush|s.event())
		if s.kind == signalClose && ch.family().areLeftBehind(next) {
			ch.family().closeFirst(c)
			return
		}
		c = next
		if c == nil {
			break
		}
		if c.out != 0 { // The handler has a gate, or is in the middle of a message.
			if s.event() != 0 {
				o.gatherAccepted(ch, c)
			}
			o.holdBack(c, s)
			return
		}
		taken := o.handleSignal(c, s)
		if taken {
			return
		}
	}
	switch s.kind {
	case signalMark:
		o.placeMark(ch, s.receipt)
	case signalLoss:
		o.more().dropped = true
	default:
		o.arrive(ch, origin, s.kind)
	}
}

// gatherAccepted seals the channel, and moves every write that it has accepted up to c.
// Whatever c writes or holds back next is then behind all of them.
func (o *outbound) gatherAccepted(ch *Channel, c *Context) {
	ch.life.seal(ch)
	ch.mail.drainWrites(ch)
	o.flushBehind(ch, c)
}

// handleSignal flushes a handler and, for a close, calls its OnClose or OnCloseWrite. It
// reports whether the handler has taken the signal over.
func (o *outbound) handleSignal(c *Context, s signal) (taken bool) {
	o.callControl(c, onFlush)
	event := c.events & s.event()
	if event == 0 || c.state == contextRemoved {
		return false
	}
	// A handler hears of each kind of close only once. If another comes, the handler may
	// still be deferring the first.
	if c.heard&event == 0 {
		c.heard |= event
		o.callControl(c, event)
	}
	return true
}

// arrive is called when a Close or a CloseWrite reaches the head.
func (o *outbound) arrive(ch *Channel, origin *Context, kind signalKind) {
	o.noteEnder(ch, origin)
	if kind == signalClose {
		ch.life.fire(ch, closeArrived, nil)
	} else {
		ch.life.fire(ch, closeWriteArrived, nil)
	}
	// If no accepted write is still on its way, the send queue takes no more from now on.
	// Nothing can then follow a protocol's last message.
	if ch.mail.empty() && !o.hasGates() {
		o.giveUpHeld(ch)
		ch.life.fire(ch, pipelineEmptied, nil)
	}
}

// Close is [Channel.Close] from this handler on.
func (c *Context) Close() {
	c.mustBeOnLoop("Close")
	c.ch.out.askClose(c.ch, c, signalClose)
}

// CloseWrite is [Channel.CloseWrite] from this handler on.
func (c *Context) CloseWrite() {
	c.mustBeOnLoop("CloseWrite")
	c.ch.out.askClose(c.ch, c, signalCloseWrite)
}

// EndWrites makes [Channel.Write] fail from now on. Writes that were accepted before
// pass through the pipeline first, including this handler's OnWrite and OnFlush. Call
// it just before you write a protocol's last message, such as a Close frame, so that no
// other goroutine's write can follow that message.
func (c *Context) EndWrites() {
	c.mustBeOnLoop("EndWrites")
	c.ch.life.seal(c.ch)
	c.ch.out.gatherAccepted(c.ch, c)
	c.ch.out.callControl(c, onFlush)
}

// Closing reports whether the channel is closing or has failed, so that this handler
// gets no more input. It is false while a [CloseHandler] delays the close.
func (c *Context) Closing() bool {
	c.mustBeOnLoop("Closing")
	return !c.ch.life.live() || c.ch.life.doomed() || c.in&inFenced != 0
}

// Abort closes the channel at once, drops its backlog and resets the
// connection. The close future fails with cause, or with [ErrAborted] if nil.
// A Unix socket has no reset, so its peer may see a clean EOF.
func (ch *Channel) Abort(cause error) {
	if cause == nil {
		cause = ErrAborted
	}
	if ch.loop.InEventLoop() {
		ch.life.fire(ch, aborted, cause)
	} else if ch.Active() {
		// The abort goes through the mailbox, so that earlier writes run first, as they
		// would on the loop.
		ch.life.setCause(ch, cause)
		ch.life.queueClose(ch, signalClose)
		ch.mail.queueCall(ch, func() { ch.life.fire(ch, aborted, cause) })
	}
}

// condemn aborts a channel whose peer does not keep up. Writes and input stop at once, and
// the abort follows in a task, so any goroutine may call it, even in the middle of a write.
func (ch *Channel) condemn(cause error) {
	first := ch.life.doom(ch, cause)
	if first {
		ch.loop.post(followUp(func() {
			if ch.Active() {
				ch.logFailure("gyre: aborting a channel whose peer does not keep up", cause)
				ch.giveUp(cause)
			}
		}))
	}
}

// giveUp resets a channel that still has output, and has a shutdown that is under way report the loss.
func (ch *Channel) giveUp(cause error) {
	ch.loop.group.drain.noteLoss(cause)
	ch.life.fire(ch, broke, cause)
}

// Fail closes the channel for a cause that no handler can overrule, such as a
// timeout or a broken protocol. No more input is delivered, and no
// [CloseHandler] is asked. What was written before is still sent. Once the
// running handlers have returned OnError hears the cause, and what it writes is
// sent too; other writes are dropped.
//
// Since peers bring such failures about, only a [*PanicError] is logged above
// the debug level. A nil cause is [ErrAborted].
func (c *Context) Fail(cause error) {
	c.mustBeOnLoop("Fail")
	ch := c.ch
	ch.mail.catchUp(ch)
	if !ch.life.live() {
		return
	}
	if cause == nil {
		cause = ErrAborted
	}
	ch.out.noteEnder(ch, c)
	if _, panicked := errors.AsType[*PanicError](cause); panicked {
		ch.crash(cause)
	} else {
		ch.life.fire(ch, failed, cause)
	}
}

// crash closes the channel for a panic or an unhandled error. What was written before is
// still sent, but no handler can defer the close.
func (ch *Channel) crash(cause error) {
	first := ch.life.note(lifeCrashed)
	if first {
		ch.logFailure("gyre: closing a channel after a handler's panic or unhandled error", cause)
	}
	ch.life.setCause(ch, cause)
	ch.out.noteEnder(ch, nil)
	ch.life.fire(ch, closeArrived, cause)
}

// Closed returns the future that completes after the channel's handlers have
// heard that it is inactive. Its error is that of [Channel.Err].
func (ch *Channel) Closed() *Future[struct{}] { return ch.life.closeFuture(ch) }

// Err returns why the channel closed or is closing: an I/O error, a handler's
// panic or unhandled error, a limit, or an abort. It is nil after a clean close.
func (ch *Channel) Err() error { return ch.life.cause(ch) }

// Hold makes a close that is caused by the peer's FIN or by shutdown wait until
// release is called, from any goroutine. Take one while an answer is owed. Holds
// are counted, and calling release again does nothing.
func (ch *Channel) Hold() (release func()) {
	ch.life.hold(ch)
	return sync.OnceFunc(func() { ch.onLoop(func() { ch.life.release(ch) }) })
}

// SetHeld takes or releases this handler's own hold; see [Channel.Hold]. A handler has
// at most one, which ends when the handler is removed. It allocates nothing.
func (c *Context) SetHeld(held bool) {
	c.mustBeOnLoop("SetHeld")
	c.setHeld(held && c.state != contextRemoved)
}

func (c *Context) setHeld(held bool) {
	if held == c.in.has(inHeld) {
		return
	}
	c.in ^= inHeld
	if held {
		c.ch.life.hold(c.ch)
	} else {
		c.ch.life.release(c.ch)
	}
}
