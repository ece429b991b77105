package core

// This file owns the calls into handlers: finding the next one for an event,
// knowing which are running, and containing their panics.

import "errors"

// nextInbound returns the first handler behind origin that takes event, or nil. A nil
// origin stands for the head.
func (p *Pipeline) nextInbound(origin *Context, event eventSet) *Context {
	for c := p.following(origin); c != nil; c = p.following(c) {
		if c.events&event == 0 {
			continue
		}
		if c.awaitsActive() {
			if event == onEvent {
				return c // User events reach a handler that is not active, as in an initializer.
			}
			continue
		}
		if c.state == contextAdded && p.stage != pipelineNew && c.calls == 0 {
			c.activate() // An earlier handler is firing from its OnActive, and this one must hear OnActive first.
		}
		if c.state != contextRemoved {
			return c
		}
	}
	return nil
}

// nextOutbound returns the first handler before origin that takes one of events or has a
// gate, or nil. A nil origin stands for the tail.
func (p *Pipeline) nextOutbound(origin *Context, events eventSet) *Context {
	c := p.last
	if origin != nil {
		c = origin.prev
	}
	for c != nil && (c.events&events == 0 && c.out&outGated == 0 || c.state == contextRemoved) {
		if c == &formerHead {
			c = p.lastJoinedAtHead()
		} else {
			c = c.prev
		}
	}
	return c
}

func (p *Pipeline) inOutboundCall() bool { return p.outboundCalls > 0 }

// midMessage reports whether some handler's OnWrite or OnFlush is running.
func (p *Pipeline) midMessage() bool { return p.encodingCalls > 0 }

// enterOutbound counts the start of a call to an outbound handler. call is outWriting or
// outFlushing, or zero for OnClose and OnCloseWrite.
func (p *Pipeline) enterOutbound(c *Context, call outFlags) {
	p.outboundCalls++
	if call != 0 {
		p.encodingCalls++
	}
	c.calls++
}

func (p *Pipeline) leaveOutbound(call outFlags) {
	p.outboundCalls--
	if call != 0 {
		p.encodingCalls--
	}
}

// setAsideOutboundCalls hides the running outbound calls until restore is called. Writes
// made meanwhile count as new messages, and not as parts of the one being handled.
func (p *Pipeline) setAsideOutboundCalls() (restore func()) {
	calls := p.outboundCalls
	p.outboundCalls = 0
	return func() { p.outboundCalls = calls }
}

// leave ends a call to the handler, and delivers the events that were postponed while it ran.
func (c *Context) leave() {
	c.calls--
	if c.in&inOwed != 0 {
		c.ch.in.deliverPostponed(c.ch)
	}
}

// isRunning reports whether a handler that takes one of events is in a call.
func (p *Pipeline) isRunning(events eventSet) bool {
	for c := p.first; c != nil; c = c.next {
		if c.calls > 0 && c.events&events != 0 {
			return true
		}
	}
	return false
}

// isRunningFenced reports whether a handler behind a gate that holds a close is in a call.
func (p *Pipeline) isRunningFenced() bool {
	for c := p.last; c != nil && c.in.has(inFenced); c = c.prev {
		if c.calls > 0 {
			return true
		}
	}
	return false
}

// fireRead is fire for messages. It runs for every message, so it handles the usual case
// itself and leaves the rest to fire.
func (p *Pipeline) fireRead(origin *Context, msg any) {
	c := p.following(origin)
	for c != nil && c.events&onRead == 0 {
		c = c.next
	}
	if c == nil || c.state != contextActive || c.calls > 0 || c.in&inOwed != 0 || !p.ch.life.deliversFreely() {
		p.fire(origin, onRead, msg)
		return
	}
	returned := false // This saves each message a call of recover.
	c.calls++
	defer func() {
		if !returned {
			c.ch.recovered(recover())
			c.leave()
		}
	}()
	c.handler.(ReadHandler).OnRead(c, msg)
	returned = true
	c.leave()
}

// fire gives an inbound event to the next handler that takes it. The event is postponed if
// that handler is running or has earlier events waiting. Input is also postponed while a
// close waits in the mailbox, since a handler may yet defer that close.
func (p *Pipeline) fire(origin *Context, event eventSet, value any) {
	ch, isInput := p.ch, event&(onRead|onEOF) != 0
	if isInput && ch.life.stopsInput() && !ch.life.closeQueued() {
		return
	}
	switch c := p.nextInbound(origin, event); {
	case c == nil:
		p.reachTail(event, value)
	case c.calls > 0 || c.in.has(inOwed) || isInput && ch.life.closeQueued():
		ch.in.postpone(c, event, value)
	default:
		p.call(c, event, value)
	}
}

// redeliver is fire for an event that was postponed for c.
func (p *Pipeline) redeliver(c *Context, event eventSet, value any) {
	if c.state == contextAdded && p.stage != pipelineNew && !c.awaitsActive() {
		c.activate()
	}
	if c.state == contextRemoved {
		p.fire(c, event, value)
	} else {
		p.call(c, event, value)
	}
}

// call runs a handler's method for an inbound event. Input that the handler may no longer
// be given goes straight to the tail.
func (p *Pipeline) call(c *Context, event eventSet, value any) {
	ch := p.ch
	if event&(onRead|onEOF) != 0 && (!ch.life.live() || ch.life.doomed() || c.in.has(inFenced)) {
		p.reachTail(event, value)
		return
	}
	c.calls++
	defer c.leave()
	defer ch.containPanic()
	switch h := c.handler; event {
	case onRead:
		h.(ReadHandler).OnRead(c, value)
	case onEOF:
		h.(EOFHandler).OnEOF(c)
	case onEvent:
		h.(EventHandler).OnEvent(c, value)
	case onError:
		err := value.(error)
		defer ch.loop.handling.take(ch, err)()
		h.(ErrorHandler).OnError(c, err)
	}
}

// reachTail deals with an event that no handler has kept. Messages and user events are dropped.
func (p *Pipeline) reachTail(event eventSet, value any) {
	ch := p.ch
	if event == onEOF {
		ch.in.reachTail(ch)
	}
	if b, ok := value.(*Buffer); ok && event == onRead && b != nil && b.Len() > 0 {
		ch.life.note(lifeUntaken)
	}
	err, _ := value.(error)
	if event != onError {
		return
	}
	// An error that has already closed the channel, such as a reset, is no fault of the
	// program, and neither is a lost datagram. Those are only logged at the debug level.
	if !ch.Active() || isDatagramError(err) || errors.Is(err, ch.Err()) {
		ch.loop.log().Debug("gyre: an error reached the tail of a pipeline", "error", err)
	} else {
		ch.crash(err)
	}
}

func isDatagramError(err error) bool {
	_, is := errors.AsType[datagramError](err)
	return is
}

// errorInHand is the error that a loop's innermost running OnError was given. It shows that
// a write comes from OnError, so that a failure of that write is not reported to OnError
// again.
type errorInHand struct {
	ch  *Channel
	err error
}

func (h *errorInHand) take(ch *Channel, err error) (restore func()) {
	outer := *h
	*h = errorInHand{ch, err}
	return func() { *h = outer }
}

func (h *errorInHand) of(ch *Channel) error {
	if h.ch != ch {
		return nil
	}
	return h.err
}

// broadcast gives a notice to each active handler that takes it, from head to tail.
func (p *Pipeline) broadcast(event eventSet) {
	if p.events&event == 0 {
		return
	}
	for c := p.first; c != nil; c = p.following(c) {
		if c.state == contextActive {
			c.notice(event)
		}
	}
}

// resume calls OnResume from tail to head. It stops if a handler pauses the channel again,
// and the end of that pause starts over from the tail.
func (p *Pipeline) resume() {
	for c := p.last; c != nil && p.ch.in.reasons(p.ch)&^stopHeld == 0; c = c.prev {
		if c.state == contextActive && !c.in.has(inFenced) {
			c.notice(onResume)
		}
	}
}

// notice calls the handler's method for an event that is not passed on, if it has one.
func (c *Context) notice(event eventSet) {
	if c.events&event == 0 {
		return
	}
	c.calls++
	defer c.leave()
	defer c.ch.containPanic()
	switch h := c.handler; event {
	case onReadComplete:
		h.(ReadCompleteHandler).OnReadComplete(c)
	case onAdded:
		h.(AddedHandler).OnAdded(c)
	case onActive:
		h.(ActiveHandler).OnActive(c)
	case onWritability:
		// A handler that was added during this notice has already been told, and must not
		// be told twice.
		if unwritable := c.ch.meter.toldUnwritable(); unwritable != (c.heard&event != 0) {
			c.heard ^= event
			h.(WritabilityHandler).OnWritability(c, !unwritable)
		}
	case onResume:
		h.(ResumeHandler).OnResume(c)
	case onShutdown:
		if c.heard&event == 0 {
			c.heard |= event
			h.(ShutdownHandler).OnShutdown(c)
		}
	case onInactive:
		h.(InactiveHandler).OnInactive(c)
	case onRemoved:
		h.(RemovedHandler).OnRemoved(c)
	}
}
