package core

import "errors"

// nextInbound returns the first handler behind origin, or the head, that takes
// event.
func (p *Pipeline) nextInbound(origin *Context, event eventSet) *Context {
	c := p.first
	if origin != nil {
		c = origin.next
	}
	for ; c != nil; c = c.next {
		if c.events&event == 0 {
			continue
		}
		if c.state == contextAdded && p.stage != pipelineNew {
			c.activate() // an earlier handler fired from its own OnActive
		}
		if c.state != contextRemoved {
			return c
		}
	}
	return nil
}

// nextOutbound returns the first handler before origin, or the tail, that takes
// one of events or has a gate.
func (p *Pipeline) nextOutbound(origin *Context, events eventSet) *Context {
	c := p.last
	if origin != nil {
		c = origin.prev
	}
	for c != nil && (c.state == contextRemoved || c.events&events == 0 && !c.gated) {
		c = c.prev
	}
	return c
}

func (p *Pipeline) fireRead(origin *Context, msg any) {
	c := p.first
	if origin != nil {
		c = origin.next
	}
	for c != nil && c.events&onRead == 0 {
		c = c.next
	}
	if c != nil && c.state != contextActive {
		c = p.nextInbound(origin, onRead)
	}
	if c == nil || p.ch.phase != phaseOpen {
		return
	}
	returned := false // asking recover would cost each message a call
	defer func() {
		if !returned {
			p.ch.recovered(recover())
		}
	}()
	c.handler.(ReadHandler).OnRead(c, msg)
	returned = true
}

func (p *Pipeline) fireBytes(origin *Context, bytes []byte) {
	s := &p.ch.loop.scratch
	if s.scribbles {
		lendAndScribble(bytes, func(lent []byte) { p.fireRead(origin, NewBuffer(lent)) })
		return
	}
	b := s.lend(bytes)
	p.fireRead(origin, b)
	s.takeBack(b)
}

func (p *Pipeline) fireEOF(origin *Context) {
	if p.ch.phase != phaseOpen {
		return
	}
	c := p.nextInbound(origin, onEOF)
	if c == nil {
		p.ch.reachEOF()
		return
	}
	defer p.ch.containPanic()
	c.handler.(EOFHandler).OnEOF(c)
}

func (p *Pipeline) fireEvent(origin *Context, event any) {
	if c := p.nextInbound(origin, onEvent); c != nil {
		defer p.ch.containPanic()
		c.handler.(EventHandler).OnEvent(c, event)
	}
}

func (p *Pipeline) fireError(origin *Context, err error) {
	ch := p.ch
	if c := p.nextInbound(origin, onError); c != nil {
		defer ch.containPanic()
		c.handler.(ErrorHandler).OnError(c, err)
		return
	}
	// Peers reset connections all day, and that is no fault of the program.
	if _, harmless := errors.AsType[datagramError](err); harmless || ch.phase >= phaseClosed || errors.Is(err, ch.Err()) {
		ch.loop.log().Debug("gyre: an error reached the tail of a pipeline", "error", err)
		return
	}
	ch.fail(err)
}

// broadcast gives a notice to each active handler that wants it.
func (p *Pipeline) broadcast(event eventSet) {
	if p.events&event == 0 {
		return
	}
	for c := p.first; c != nil; c = c.next {
		if c.state == contextActive {
			c.notice(event)
		}
	}
}

// resume stops as soon as a handler pauses again; a later resume starts over.
func (p *Pipeline) resume() {
	for c := p.last; c != nil && !p.ch.Paused() && !p.ch.input.resumed; c = c.prev {
		if c.state == contextActive {
			c.notice(onResume)
		}
	}
}

func (c *Context) activate() {
	if c.state == contextAdded {
		c.state = contextActive
		c.notice(onActive)
	}
}

func (c *Context) dismiss() {
	c.notice(onRemoved)
	c.dropGate()
}

func (c *Context) notice(event eventSet) {
	if c.events&event == 0 {
		return
	}
	defer c.ch.containPanic()
	switch h := c.handler; event {
	case onReadComplete:
		h.(ReadCompleteHandler).OnReadComplete(c)
	case onAdded:
		h.(AddedHandler).OnAdded(c)
	case onActive:
		h.(ActiveHandler).OnActive(c)
	case onWritability:
		// One that joins during a broadcast may already know the state.
		if unwritable := c.ch.output.toldUnwritable; unwritable != (c.heard&event != 0) {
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
