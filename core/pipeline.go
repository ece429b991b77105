package core

// This file owns a channel's list of handlers, and how they join and leave it.
// Calling them is in dispatch.go.

import (
	"reflect"
	"slices"
)

// A Pipeline is a channel's list of handlers. Its head is at the socket and its
// tail is at the application:
//
//	socket → head → OnRead  → … → tail
//	socket ← head ← OnWrite ← … ← tail ← Channel.Write
//
// It may change at any time, even during an event. To change it around one
// handler, use that handler's [Context].
type Pipeline struct {
	ch            *Channel
	first, last   *Context
	events        eventSet // the events of every handler that it has ever had
	stage         pipelineStage
	toldShutdown  bool
	outboundCalls int16 // running calls of OnWrite, OnFlush, OnCloseWrite and OnClose
	encodingCalls int16 // running calls of OnWrite and OnFlush alone
}

type pipelineStage uint8

const (
	pipelineNew        pipelineStage = iota
	pipelineActivating               // handlers are joining, and hear OnActive when all have
	pipelineActive
)

// Add appends handlers at the tail. It adds none if one is not a [Handler] or
// the channel has closed. Any goroutine may call it.
func (p *Pipeline) Add(handlers ...Handler) error { return p.addAtEnd(handlers, false) }

// AddFirst is Add at the head. The handlers keep their order.
func (p *Pipeline) AddFirst(handlers ...Handler) error { return p.addAtEnd(handlers, true) }

// Context returns the context of a handler, or nil if it is not in the
// pipeline. Handlers are told apart by ==, so one that cannot be compared is
// never found. Only the channel's loop may call it.
func (p *Pipeline) Context(handler Handler) *Context {
	p.ch.mustBeOnLoop("Pipeline.Context")
	if handler == nil || !reflect.ValueOf(handler).Comparable() {
		return nil
	}
	for c := p.first; c != nil; c = c.next {
		if c.handler == handler {
			return c
		}
	}
	return nil
}

// FireEvent gives a user event to the first [EventHandler]. Any goroutine may
// call it; the event is delivered from a task.
func (p *Pipeline) FireEvent(event any) {
	p.ch.loop.post(followUp(func() { p.fire(nil, onEvent, event) }))
}

// takes reports whether some handler may want one of events.
func (p *Pipeline) takes(events eventSet) bool { return p.events&events != 0 }

func (p *Pipeline) addAtEnd(handlers []Handler, atHead bool) error {
	events, err := p.check(handlers)
	if err != nil {
		return err
	}
	if p.ch.loop.InEventLoop() {
		p.insertAtEnd(handlers, events, atHead)
	} else {
		queued := slices.Clone(handlers)
		p.ch.mail.queueCall(p.ch, func() { p.insertAtEnd(queued, events, atHead) })
	}
	return nil
}

// check returns the events that handlers take, or why they cannot be added.
func (p *Pipeline) check(handlers []Handler) (all eventSet, _ error) {
	for _, handler := range handlers {
		events, err := eventsOf(handler)
		if err != nil {
			return 0, err
		}
		all |= events
	}
	if !p.ch.Active() {
		return 0, closedError(p.ch.Err())
	}
	return all, nil
}

// prepareChange is called before handlers are added or removed, with the events that they
// take. It runs queued writes and flushes buffered ones, so that each write passes the
// handlers that were there when it was made.
func (p *Pipeline) prepareChange(events eventSet) {
	ch := p.ch
	caughtUp := ch.mail.catchUp(ch)
	if !caughtUp && events&outboundEvents != 0 {
		ch.mail.drain(ch) // This may enter a running handler, which Handler allows for a change of the pipeline.
	}
	if p.takes(onFlush) && !p.inOutboundCall() && ch.life.headOpen() {
		ch.out.flushHandlers(ch, nil)
	}
}

func (p *Pipeline) insertAtEnd(handlers []Handler, events eventSet, atHead bool) {
	p.prepareChange(events)
	if atHead {
		p.insert(nil, handlers)
	} else {
		p.insert(p.lastOfUser(), handlers)
	}
}

func (p *Pipeline) insert(after *Context, handlers []Handler) {
	var few [4]*Context
	p.welcome(p.link(few[:0], p.ch.in.pastStandIns(p.ch, after), handlers))
}

func (p *Pipeline) replace(old *Context, handlers []Handler) {
	linked := p.link(nil, old, handlers)
	p.unlink(old)
	if len(linked) > 0 {
		old.prev = linked[len(linked)-1] // Whatever the old handler still writes must pass through the new ones.
	}
	p.welcome(linked)
	old.dismiss()
}

// link inserts handlers behind after, or at the head if that is nil, and appends their
// contexts to linked. The handlers get no events until welcome is called.
func (p *Pipeline) link(linked []*Context, after *Context, handlers []Handler) []*Context {
	if p.ch.life.state().stage == stageFinished {
		return linked
	}
	for _, handler := range handlers {
		c := &Context{ch: p.ch, handler: handler, prev: after, next: p.first}
		if after != nil {
			c.next = after.next
		}
		p.join(after, c)
		p.join(c, c.next)
		if after != nil {
			p.ch.in.extendFence(after, c)
		}
		if after == nil {
			c.in |= inJoinedAtHead
		}
		linked, after = append(linked, c), c
	}
	return linked
}

// join makes two contexts neighbours. Nil stands for an end of the pipeline.
func (p *Pipeline) join(prev, next *Context) {
	if prev == nil {
		p.first = next
	} else {
		prev.next = next
	}
	if next == nil {
		p.last = prev
	} else {
		next.prev = prev
	}
}

// unlink takes c out of the list. A removed handler can still fire events, which must reach
// whatever stands in its old place by then. So from now on c.next names the handler that
// stood before c, and following goes on from that one.
func (p *Pipeline) unlink(c *Context) {
	p.join(c.prev, c.next)
	c.state, c.next = contextRemoved, c.prev
	if c.prev == nil {
		c.prev = &formerHead
		for other := p.first; other != nil; other = other.next {
			other.in &^= inJoinedAtHead
		}
	}
}

// formerHead is the prev of a handler that was at the head when it was removed. If that
// handler still writes, the message passes the handlers that have been added at the head
// since.
var formerHead = Context{state: contextRemoved}

// lastJoinedAtHead returns the handler with inJoinedAtHead that is furthest from the socket, or nil.
func (p *Pipeline) lastJoinedAtHead() *Context {
	c := p.last
	for c != nil && !c.in.has(inJoinedAtHead) {
		c = c.prev
	}
	return c
}

// following returns the handler that now stands behind c, or behind its old place if it has
// been removed. A nil c stands for the head.
func (p *Pipeline) following(c *Context) *Context {
	for c != nil && c.state == contextRemoved {
		c = c.next
	}
	if c == nil {
		return p.first
	}
	return c.next
}

// isBehind reports whether c is on the application's side of other's place.
func (p *Pipeline) isBehind(c, other *Context) bool {
	at := p.following(other)
	for at != nil && at != c {
		at = at.next
	}
	return at != nil
}

// welcome has every new handler hear OnAdded before any hears OnActive, just as
// in an initializer.
func (p *Pipeline) welcome(linked []*Context) {
	outermost := p.stage == pipelineActive
	if outermost {
		p.stage = pipelineActivating
	}
	for _, c := range linked {
		if c.state != contextRemoved {
			c.events, _ = eventsOf(c.handler)
			p.events |= c.events
			c.notice(onAdded)
		}
	}
	if outermost {
		p.activate()
	}
}

// activate calls OnActive on each handler that has yet to hear it. It starts again from the
// head after each call, because the handler may have changed the list.
func (p *Pipeline) activate() {
	p.stage = pipelineActivating
	for c := p.first; c != nil; {
		if c.state == contextAdded && c.events != 0 && !c.awaitsActive() {
			c.activate()
			c = p.first
		} else {
			c = c.next
		}
	}
	p.stage = pipelineActive
}

// activate calls OnActive. A handler that was added late is also told if the channel is
// unwritable, or the group is shutting down.
func (c *Context) activate() {
	c.state = contextActive
	c.notice(onActive)
	if c.ch.meter.toldUnwritable() && c.state == contextActive {
		c.notice(onWritability)
	}
	if c.ch.pipeline.toldShutdown && c.state == contextActive {
		c.notice(onShutdown)
	}
}

// surrender flushes a handler that is about to leave the pipeline. It is needed only during
// an outbound call, when prepareChange cannot flush the whole pipeline.
func (c *Context) surrender() {
	if c.state != contextRemoved && c.ch.pipeline.inOutboundCall() && c.ch.Active() {
		c.ch.out.callControl(c, onFlush)
	}
}

// dismiss tells a handler that it has been removed, and ends all that it had begun.
func (c *Context) dismiss() {
	c.stopDeferringActive()
	c.notice(onRemoved)
	c.ch.out.dropGate(c)
	for c.ch.in.demandedBy(c) {
		c.ch.in.endDemand(c)
	}
	c.setPaused(false)
	c.setHeld(false)
}

func (p *Pipeline) tellOfShutdown() {
	p.toldShutdown = true
	p.broadcast(onShutdown)
}

// tearDown fails the writes that wait in gates, calls OnInactive, and removes every
// handler, starting at the tail.
func (p *Pipeline) tearDown() {
	for c := p.first; c != nil; c = p.following(c) {
		p.ch.out.dropGate(c)
	}
	p.broadcast(onInactive)
	for p.last != nil {
		c := p.last
		p.unlink(c)
		c.dismiss()
	}
}
