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
	events        eventSet // of every handler that it has had
	stage         pipelineStage
	toldShutdown  bool
	outboundCalls int16 // of OnWrite, OnFlush and the closes, running now
	encodingCalls int16 // of those, the ones that are not closes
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

func (p *Pipeline) attachTo(ch *Channel) { p.ch = ch }

// tail returns the last handler.
func (p *Pipeline) tail() *Context { return p.last }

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

// prepareChange has earlier writes, queued or buffered, meet the pipeline that
// they were made for. The handlers that come or go take the given events.
func (p *Pipeline) prepareChange(events eventSet) {
	ch := p.ch
	if !ch.mail.catchUp(ch) && events&outboundEvents != 0 {
		ch.mail.drain(ch) // This enters running handlers, but only at the changer's request.
	}
	if p.takes(onFlush) && !p.inOutboundCall() && ch.life.headOpen() {
		ch.out.flushHandlers(ch, nil)
	}
}

func (p *Pipeline) insertAtEnd(handlers []Handler, events eventSet, atHead bool) {
	if p.prepareChange(events); atHead {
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
		old.prev = linked[len(linked)-1] // What it still writes passes its successors.
	}
	p.welcome(linked)
	old.dismiss()
}

// link puts checked handlers behind after, or at the head, and appends their
// contexts to linked. Events pass them by until they are welcomed.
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
			c.heard |= joinedAtHead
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

// unlink takes c out. From then on its next field names the handler that stood
// before it, since its place is behind that one, whatever is added there later.
func (p *Pipeline) unlink(c *Context) {
	p.join(c.prev, c.next)
	c.state, c.next = contextRemoved, c.prev
	if c.prev == nil {
		c.prev = &formerHead
		for other := p.first; other != nil; other = other.next {
			other.heard &^= joinedAtHead
		}
	}
}

// formerHead stands before a handler that has left from the head. What that handler
// still writes passes those that have been added at the head since.
var formerHead = Context{state: contextRemoved}

// joinedAtHead marks those handlers. It borrows the bit of an event that is never
// noted as heard.
const joinedAtHead = onAdded

// lastJoinedAtHead returns the one of them that is furthest from the socket.
func (p *Pipeline) lastJoinedAtHead() *Context {
	c := p.last
	for c != nil && c.heard&joinedAtHead == 0 {
		c = c.prev
	}
	return c
}

// following returns the handler that now stands behind c or its former place. Nil
// stands for the head.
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

// activate starts again after each handler, which may have changed the list.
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

// activate also gives a late handler the notices that still hold.
func (c *Context) activate() {
	c.state = contextActive
	c.notice(onActive)
	if c.ch.meter.toldUnwritable() && c.state == contextActive {
		c.notice(onWritability)
	}
	if c.ch.pipeline.toldOfShutdown() && c.state == contextActive {
		c.notice(onShutdown)
	}
}

// surrender has a handler that is about to leave pass on what it has buffered,
// which prepareChange leaves undone inside an outbound call.
func (c *Context) surrender() {
	if c.state != contextRemoved && c.ch.pipeline.inOutboundCall() && c.ch.Active() {
		c.ch.out.callControl(c, onFlush)
	}
}

func (c *Context) dismiss() {
	c.stopDeferringActive()
	c.notice(onRemoved)
	c.ch.out.dropGate(c)
	c.setPaused(false)
	c.setHeld(false)
}

func (p *Pipeline) toldOfShutdown() bool { return p.toldShutdown }

func (p *Pipeline) tellOfShutdown() {
	p.toldShutdown = true
	p.broadcast(onShutdown)
}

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
