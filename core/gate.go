package core

// This file owns gates. A gate queues the writes, marks and closes that
// reach a handler when it cannot take them: it has paused its writes, or its OnWrite or
// OnFlush is still running. When the gate opens they are replayed in order.

import (
	"errors"
	"slices"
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
		g.pauses--
		if g.pauses == 0 {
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
	delete(o.rare.gates, c)
	if len(o.rare.gates) == 0 {
		o.rare.gates = nil
	}
	c.ch.service.notify(c.ch) // A close may be waiting for the gates.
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
		ch.meter.hold(ch, s.parcel.charge())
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
	g := o.gateOf(c)
	for left := len(g.waiting); g.pauses == 0; left-- {
		if len(g.waiting) == 0 {
			o.removeGate(c)
			o.tidy()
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
	if s.kind == signalWrite {
		// The message is counted again wherever it goes next. Counting it twice even for a
		// moment could make the budget evict a channel for nothing.
		ch.meter.release(ch, s.parcel.charge())
		defer s.parcel.release()
	}
	switch isClose := s.event() != 0; {
	case isClose && !ch.life.live(): // The channel is closing already.
	case !isClose && s.late && !ch.life.takesNewWrites(): // The close ahead of it has taken effect.
		s.receipt.failIf(ch.life.refusal(ch))
	case s.kind == signalWrite:
		o.replayWrite(c, s)
	default:
		taken := c.state != contextRemoved && ch.Active() && o.handleSignal(c, s)
		if !taken {
			o.travel(ch, c, s)
		}
	}
}

// replayWrite needs no new mark for the write's future, because its own is next in the gate.
func (o *outbound) replayWrite(c *Context, s signal) {
	ch, dropsBefore, parts := c.ch, o.rare.drops, [][]byte{s.parcel.bytes()}
	if s.answers != nil {
		defer ch.loop.handling.take(ch, s.answers)()
	}
	outer := o.setFlight(s.receipt)
	defer o.setFlight(outer)
	switch {
	case !o.takesAdmitted(ch):
		o.endAtHole(c)
		o.noteDropped(ch)
	case c.state != contextRemoved && c.events&onWrite != 0:
		ch.service.noteWrites(ch)
		o.encode(c, s.parcel.msg, parts)
	default:
		o.pass(ch, c, s.parcel.msg, parts)
	}
	if o.rare.drops != dropsBefore && s.accepted {
		ch.life.setCause(ch, errGateStayedShut) // No write is dropped in silence.
	}
}

// endAtHole ends the output where a handler's gate drops a write. What lies between the gate and
// the head is older, and is flushed first. What later handlers have buffered is newer than the
// write, and must not follow.
func (o *outbound) endAtHole(c *Context) {
	if ch := c.ch; ch.life.headOpen() {
		if c.state != contextRemoved {
			o.callControl(c, onFlush)
		}
		o.flushHandlers(ch, c)
		ch.life.fire(ch, holeReached, nil)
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
	if o.hasGates() {
		o.rare.abandonsGates = true
	}
}

// awaitsGates reports whether an output that is ending must wait for what is in the gates. If
// so, the channel is served again when that changes.
func (o *outbound) awaitsGates() bool { return o.hasGates() && !o.rare.abandonsGates && !o.rare.holed }

// giveUpHeld is called as the output ends. If handlers still hold back writes that had been
// accepted, those are lost, and the channel must not end cleanly.
func (o *outbound) giveUpHeld(ch *Channel) {
	if o.rare == nil {
		return
	}
	lost := o.rare.kept.bytes > 0
	for _, g := range o.rare.gates {
		lost = lost || slices.ContainsFunc(g.waiting, func(s signal) bool { return s.kind == signalWrite && s.accepted })
	}
	if lost {
		ch.life.note(lifeCut)
		ch.life.fire(ch, closeArrived, errGateStayedShut)
		ch.life.setCause(ch, errGateStayedShut)
		ch.loop.group.drain.noteLoss(errGateStayedShut)
	}
}

func (o *outbound) hasGates() bool { return o.rare != nil && o.rare.gates != nil }
