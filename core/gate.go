package core

// gate queues the outbound operations that reach a handler that cannot take
// them yet.
type gate struct {
	pauses  int
	waiting []signal
}

// PauseWrites holds back the writes and closes that reach this handler, until
// resume is called. They wait in order, count towards the watermarks, and keep
// their futures. The handler's own writes go on. It suits a handshake, or a
// limit on rate.
//
// Pauses are counted. Call resume on the loop; calling it again does nothing.
func (c *Context) PauseWrites() (resume func()) {
	c.mustBeOnLoop("PauseWrites")
	if c.state == contextRemoved {
		return func() {}
	}
	if extra := c.ch.extras(); !c.gated {
		if extra.gates == nil {
			extra.gates = map[*Context]*gate{}
		}
		c.gated, extra.gates[c] = true, &gate{}
	}
	g := c.gate()
	g.pauses++
	return c.once("PauseWrites", func() {
		if g.pauses--; g.pauses == 0 {
			c.ch.loop.post(followUp(c.openGate))
		}
	})
}

// CountQueued adds bytes that the handler itself keeps queued for output to the
// channel's backlog, or takes them off if negative.
func (c *Context) CountQueued(bytes int) {
	c.mustBeOnLoop("CountQueued")
	c.ch.account(int64(bytes))
	c.ch.notify()
}

// once makes the function that undoes a Context method.
func (c *Context) once(method string, undo func()) func() {
	return func() {
		c.mustBeOnLoop(method + "'s result")
		if first := undo; first != nil {
			undo = nil
			first()
		}
	}
}

// gate is kept beside the channel, since few handlers ever have one.
func (c *Context) gate() *gate {
	if !c.gated {
		return nil
	}
	return c.ch.extra.gates[c]
}

func (c *Context) removeGate() {
	extra := c.ch.extra
	c.gated = false
	if delete(extra.gates, c); len(extra.gates) == 0 {
		extra.gates = nil
	}
}

func (c *Context) holdBack(s signal) {
	g := c.gate()
	g.waiting = append(g.waiting, s)
	c.ch.account(s.parcel.size)
}

func (c *Context) openGate() {
	for g := c.gate(); g != nil && g.pauses == 0; g = c.gate() {
		if len(g.waiting) == 0 {
			c.removeGate()
			return
		}
		s := g.waiting[0]
		g.waiting[0], g.waiting = signal{}, g.waiting[1:]
		c.replay(s)
	}
}

// dropGate passes on what waited for a handler that has been removed.
func (c *Context) dropGate() {
	if g := c.gate(); g != nil {
		c.removeGate()
		for _, s := range g.waiting {
			c.replay(s)
		}
	}
}

func (c *Context) replay(s signal) {
	ch := c.ch
	ch.account(-s.parcel.size)
	ch.noteWrites()
	bypass := c.state == contextRemoved || ch.phase >= phaseClosed
	if s.kind != signalWrite {
		if bypass || !c.handleSignal(s) {
			ch.travel(c, s)
		}
		return
	}
	outer := ch.sending()
	ch.setSending(s.future)
	if bypass {
		ch.pass(c, s.parcel.payload())
	} else {
		c.handleWrite(s.parcel.payload())
	}
	ch.setSending(outer)
	s.parcel.release()
}
