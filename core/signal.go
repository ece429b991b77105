package core

// This file is the outbound part's handling of closes and of the marks that carry
// futures. Both follow the writes before them, and flush each handler on the way.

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
	accepted bool // for a write: its writer could not know of a close
	late     bool // a close waits ahead of it
	parcel   parcel
	future   *Future[struct{}]
	answers  error // for a write that OnError made: the error that it had been given
}

// event is the handler method that takes the signal over, if there is one.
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

// askClose starts a close, or passes it on, behind whatever is queued.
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

// travel takes a signal from origin towards the head.
func (o *outbound) travel(ch *Channel, origin *Context, s signal) {
	for c := origin; ch.Active(); {
		if c = ch.pipeline.nextOutbound(c, onWrite|onFlush|s.event()); c == nil {
			break
		}
		if c.out != 0 { // It has a gate, or is in the middle of a message.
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
	case s.future == nil: // This mark stands where a handler has dropped a write.
		o.more().dropped = true
	case o.isDeferred(s.future):
	case !ch.Active() || o.rare != nil && o.rare.dropped:
		s.future.fail(ch.life.refusal(ch))
	default:
		ch.sender.addMark(ch, s.future)
	}
}

// gatherAccepted seals the channel, and brings every write that it has accepted as far as c.
func (o *outbound) gatherAccepted(ch *Channel, c *Context) {
	ch.life.seal(ch)
	ch.mail.drainWrites(ch)
	o.flushBehind(ch, c)
}

// handleSignal reports whether the handler took the signal over.
func (o *outbound) handleSignal(c *Context, s signal) (taken bool) {
	o.callControl(c, onFlush)
	event := c.events & s.event()
	if event == 0 || c.state == contextRemoved {
		return false
	}
	// A handler hears of each close once, as it may be deferring the first.
	if c.hearFirst(event) {
		o.callControl(c, event)
	}
	return true
}

// arrive is a close reaching the head.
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
	// The head shuts at once if it can, so that nothing follows a handler's last word.
	if ch.mail.empty() && (o.rare == nil || o.rare.gates == nil) && !ch.life.doomed() {
		ch.life.fire(ch, pipelineEmptied, nil)
	}
}
