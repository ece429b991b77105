package core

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
	ch          *Channel
	first, last *Context
	events      eventSet // of every handler that it has had
	stage       pipelineStage
}

type pipelineStage uint8

const (
	pipelineNew pipelineStage = iota
	pipelineActivating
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
	p.ch.loop.post(followUp(func() { p.fireEvent(nil, event) }))
}

func (p *Pipeline) addAtEnd(handlers []Handler, atHead bool) error {
	if err := p.check(handlers); err != nil {
		return err
	}
	if p.ch.loop.InEventLoop() {
		p.ch.catchUp()
		p.insertAtEnd(handlers, atHead)
	} else {
		queued := slices.Clone(handlers)
		p.ch.enqueue(channelOp{call: func() { p.insertAtEnd(queued, atHead) }})
	}
	return nil
}

func (p *Pipeline) check(handlers []Handler) error {
	for _, handler := range handlers {
		if _, err := eventsOf(handler); err != nil {
			return err
		}
	}
	if !p.ch.Active() {
		return closedError(p.ch.Err())
	}
	return nil
}

// settle comes before a change. It has the handlers pass on what they have
// buffered, so that earlier writes meet the pipeline that they were made for.
func (p *Pipeline) settle() {
	if ch := p.ch; p.events&onFlush != 0 && ch.depth == 0 && ch.phase == phaseOpen {
		ch.flushHandlers(nil)
	}
}

func (p *Pipeline) insertAtEnd(handlers []Handler, atHead bool) {
	p.settle()
	if atHead {
		p.insert(nil, handlers)
	} else {
		p.insert(p.last, handlers)
	}
}

func (p *Pipeline) insert(after *Context, handlers []Handler) {
	var few [4]*Context
	p.welcome(p.link(few[:0], after, handlers))
}

// link puts checked handlers behind after, or at the head, and appends their
// contexts to linked. Events pass them by until they are welcomed.
func (p *Pipeline) link(linked []*Context, after *Context, handlers []Handler) []*Context {
	if p.ch.phase == phaseFinished {
		return linked
	}
	for _, handler := range handlers {
		c := &Context{ch: p.ch, handler: handler, prev: after, next: p.first}
		if after != nil {
			c.next = after.next
		}
		p.join(after, c)
		p.join(c, c.next)
		p.adoptOrphans(c)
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

func (p *Pipeline) welcome(linked []*Context) {
	for _, c := range linked {
		if c.state == contextRemoved {
			continue
		}
		c.events, _ = eventsOf(c.handler)
		p.events |= c.events
		c.notice(onAdded)
		if p.stage == pipelineActive {
			c.activate()
			c.bringUpToDate()
		}
	}
}

// bringUpToDate gives a late handler the notices that still hold.
func (c *Context) bringUpToDate() {
	ch := c.ch
	if ch.output.toldUnwritable && c.state == contextActive {
		c.notice(onWritability)
	}
	if ch.extra != nil && ch.extra.toldShutdown && c.state == contextActive {
		c.notice(onShutdown)
	}
}

// unlink takes c out. It keeps its own links, so that an event in flight goes
// on. Where it stood at an end, it is left pointing at a stand-in for whichever
// handler is added there next.
func (p *Pipeline) unlink(c *Context) {
	p.join(c.prev, c.next)
	c.state = contextRemoved
	if p.ch.phase == phaseFinished {
		return
	}
	standIn := func(slot **Context) *Context {
		if *slot == nil {
			*slot = &Context{state: contextRemoved}
		}
		return *slot
	}
	if c.prev == nil {
		c.prev = standIn(&p.ch.extras().beforeFirst)
	}
	if c.next == nil {
		c.next = standIn(&p.ch.extras().afterLast)
	}
}

func (p *Pipeline) adoptOrphans(c *Context) {
	extra := p.ch.extra
	if extra == nil {
		return
	}
	if c.prev == nil && extra.beforeFirst != nil {
		extra.beforeFirst.prev, extra.beforeFirst = c, nil
	}
	if c.next == nil && extra.afterLast != nil {
		extra.afterLast.next, extra.afterLast = c, nil
	}
}

// activate starts again after each handler, which may have changed the list.
func (p *Pipeline) activate() {
	p.stage = pipelineActivating
	for c := p.first; c != nil; {
		if c.state == contextAdded {
			c.activate()
			c = p.first
		} else {
			c = c.next
		}
	}
	p.stage = pipelineActive
}

func (p *Pipeline) tearDown() {
	for c := p.first; c != nil; c = c.next {
		c.dropGate()
	}
	p.broadcast(onInactive)
	for p.last != nil {
		c := p.last
		p.unlink(c)
		c.dismiss()
	}
}
