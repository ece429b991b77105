package core

// This file belongs to the outbound part. A gate queues the writes, marks and closes that
// reach a handler when it cannot take them: it has paused its writes, or its OnWrite or
// OnFlush is still running. When the gate opens they are replayed in order.

import (
	"errors"
)

var errGateStayedShut = errors.New("gyre: the channel closed while a handler was holding writes back")

type gate struct {
	pauses  int // The gate is shut while this is above zero.
	waiting []signal
	closed  bool // A close has reached this gate, so whatever follows it is late.
}

// PauseWrites holds back the writes and closes that reach this handler, until
// resume is called. They wait in order, count towards the watermarks, and keep
// their futures. The handler's own writes go on. It suits a handshake, or a
// limit on rate. Once a close waits here, the handlers behind this one get no
// more input.
//
// Pauses are counted. Call resume on the loop; calling it again does nothing.
func (c *Context) PauseWrites() (resume func()) {
	c.mustBeOnLoop("PauseWrites")
	if c.state == contextRemoved {
		return func() {}
	}
	o := &c.ch.out
	g := o.gateOf(c)
	g.pauses++
	return c.once("PauseWrites", func() {
		if g.pauses--; g.pauses == 0 {
			o.openLater(c)
		}
	})
}

// gateOf returns a handler's gate, and makes one if there is none. Gates are kept in a map
// and not in each Context, since few handlers ever have one.
func (o *outbound) gateOf(c *Context) *gate {
	if c.out&outGated == 0 {
		if o.more().gates == nil {
			o.rare.gates = map[*Context]*gate{}
		}
		c.out |= outGated
		o.rare.gates[c] = &gate{}
	}
	return o.rare.gates[c]
}

// hasShutGate reports whether some handler has paused its writes. A gate that only waits
// for the task that opens it does not count.
func (o *outbound) hasShutGate() bool {
	for _, g := range o.rare.gates {
		if g.pauses > 0 {
			return true
		}
	}
	return false
}

func (o *outbound) removeGate(c *Context) {
	c.out &^= outGated
	if delete(o.rare.gates, c); len(o.rare.gates) == 0 {
		o.rare.gates = nil
	}
	if c.ch.life.ending() && c.ch.Active() {
		c.ch.service.notify(c.ch)
	}
}

// holdBack puts an operation in a handler's gate.
func (o *outbound) holdBack(c *Context, s signal) {
	ch := c.ch
	if c.out&outGated == 0 { // The handler is only busy, so nobody will call resume.
		o.openLater(c)
	}
	g := o.gateOf(c)
	s.late, g.closed = g.closed, g.closed || s.event() != 0
	s.accepted = !s.late && (!ch.life.sealed() || c.heard&(onClose|onCloseWrite) == 0)
	s.answers = ch.loop.handling.of(ch)
	g.waiting = append(g.waiting, s)
	switch s.kind {
	case signalWrite:
		ch.meter.holdParcel(ch, s.parcel)
	case signalClose:
		ch.in.fenceBehind(c)
		fallthrough
	case signalCloseWrite:
		ch.life.gateClose(ch, s.kind)
	}
}

func (o *outbound) openLater(c *Context) { c.ch.loop.post(followUp(func() { o.open(c) })) }

// open replays the operations that wait in the gate now. Any that are added meanwhile are
// left to another task, so that a handler that keeps writing to itself cannot hold up the
// loop.
func (o *outbound) open(c *Context) {
	if c.out&outGated == 0 {
		return
	}
	g := o.gateOf(c)
	for left := len(g.waiting); c.out&outGated != 0 && g.pauses == 0; left-- {
		if len(g.waiting) == 0 {
			o.removeGate(c)
			return
		}
		if left == 0 {
			o.openLater(c)
			return
		}
		s := g.waiting[0]
		g.waiting[0], g.waiting = signal{}, g.waiting[1:]
		o.replay(c, s)
	}
}

// dropGate empties the gate of a handler that has left the pipeline. The operations go on
// towards the head, or fail if the channel has closed. If the handler is still encoding,
// dropGate does nothing, and is called again when the handler returns.
func (o *outbound) dropGate(c *Context) {
	if c.out != outGated {
		return
	}
	g := o.gateOf(c)
	o.removeGate(c)
	for _, s := range g.waiting {
		o.replay(c, s)
	}
	g.waiting = nil
}

// replay lets one operation through a handler's gate.
func (o *outbound) replay(c *Context, s signal) {
	ch := c.ch
	switch {
	case s.late && s.event() == 0 && !ch.life.takesNewWrites(): // The close ahead of it has taken effect.
		o.refuseLate(ch, s)
	case s.kind == signalWrite:
		o.replayWrite(c, s)
	case s.kind != signalMark && !ch.life.live(): // The channel is closing already.
	case c.state == contextRemoved || !ch.Active() || !o.handleSignal(c, s):
		o.travel(ch, c, s)
	}
}

// refuseLate drops a write, or fails a mark, that waited behind a close.
func (o *outbound) refuseLate(ch *Channel, s signal) {
	if s.kind == signalWrite {
		ch.meter.subtractParcel(ch, s.parcel)
		s.parcel.release()
	}
	if s.future != nil {
		s.future.fail(ch.life.refusal(ch))
	}
}

func (o *outbound) replayWrite(c *Context, s signal) {
	ch, dropsBefore := c.ch, o.rare.drops
	if s.answers != nil {
		defer ch.loop.handling.take(ch, s.answers)()
	}
	if o.rare.holed && c.out&outGated != 0 {
		o.gateOf(c).pauses++ // The stream has lost a message, so the gate stays shut.
	}
	o.enterParcel(ch, c, s.parcel, s.future, wayReplayed)
	if o.rare.drops != dropsBefore && s.accepted && s.future == nil {
		ch.life.setCause(ch, errGateStayedShut) // No write is dropped in silence.
	}
}

// noteEnder is told which handler ends the output, or nil if none does. It gives up on the
// gates when they will never open: when the handler's own gate is shut, or when a handshake
// is waiting for input, which a closing channel does not deliver.
func (o *outbound) noteEnder(ch *Channel, c *Context) {
	if c != nil && c.out&outGated != 0 || ch.in.demanded() {
		o.abandonGates()
	}
}

// abandonGates lets the output end without the writes that wait in gates.
func (o *outbound) abandonGates() {
	if o.rare != nil && o.rare.gates != nil {
		o.rare.abandonsGates = true
	}
}

// emptied reports whether an output that is ending has nothing more to wait for in the
// gates. If it does have to wait, the channel is served again when that changes.
func (o *outbound) emptied(ch *Channel) bool {
	if o.rare == nil || o.rare.gates == nil {
		return true
	}
	if !o.rare.abandonsGates && !o.rare.holed {
		return false
	}
	for _, g := range o.rare.gates {
		for _, s := range g.waiting {
			if s.kind == signalWrite && s.accepted && s.future == nil {
				ch.life.setCause(ch, errGateStayedShut) // No write is dropped in silence.
			}
		}
	}
	return true
}

func (o *outbound) hasGates() bool { return o.rare != nil && o.rare.gates != nil }
