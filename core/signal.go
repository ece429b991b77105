package core

// This file belongs to the outbound part. It moves closes and marks towards the head. A
// mark carries a message's future, and follows the message to learn where its last byte is.
// Both must stay behind earlier writes, so they flush each handler that they pass.

type signalKind uint8

const (
	signalWrite signalKind = iota // A write is a signal only while it waits in a gate.
	signalMark
	signalCloseWrite
	signalClose
)

// A signal is an outbound operation that must not overtake the writes before it.
type signal struct {
	kind     signalKind
	accepted bool // the writer could not have known of a close, so dropping this write is an error
	late     bool // a close reached the gate before it
	parcel   parcel
	future   *Future[struct{}]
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

// askClose starts a Close or a CloseWrite, or passes it on from origin. If earlier
// operations have to wait, it queues the close behind them.
func (o *outbound) askClose(ch *Channel, origin *Context, kind signalKind) {
	switch {
	case ch.pipeline.midMessage() || !ch.mail.catchUp(ch) || ch.mail.leftBehind(ch):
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
		if s.kind == signalClose && ch.family().holdsClose(c, next) {
			return
		}
		c = next
		if c == nil {
			break
		}
		if c.out != 0 { // The handler has a gate, or is in the middle of a message.
			if s.event() != 0 && !ch.pipeline.midMessage() {
				o.gatherAccepted(ch, c)
			}
			o.holdBack(c, s)
			return
		}
		if o.handleSignal(c, s) {
			return
		}
	}
	switch {
	case s.kind != signalMark:
		o.arrive(ch, origin, s.kind)
	case s.future == nil: // A handler dropped a write at this point of the stream; see reject.
		o.more().dropped = true
	case o.isDeferred(s.future): // A handler has kept the message, and DeferWrite completes the future.
	case !ch.Active() || o.rare != nil && o.rare.dropped:
		s.future.fail(ch.life.refusal(ch))
	default:
		ch.sender.addMark(ch, s.future)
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
	if c.hearFirst(event) {
		o.callControl(c, event)
	}
	return true
}

// arrive is called when a Close or a CloseWrite reaches the head.
func (o *outbound) arrive(ch *Channel, origin *Context, kind signalKind) {
	if !ch.life.live() {
		return
	}
	o.noteEnder(ch, origin)
	if kind == signalClose {
		ch.life.fire(ch, closeArrived, nil)
	} else {
		ch.life.fire(ch, closeWriteArrived, nil)
	}
	// If no accepted write is still on its way, the send queue takes no more from now on.
	// Nothing can then follow a protocol's last message.
	if ch.mail.empty() && (o.rare == nil || o.rare.gates == nil) && !ch.life.doomed() {
		ch.life.fire(ch, pipelineEmptied, nil)
	}
}
