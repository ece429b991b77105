package core

// This file is the inbound part's reasons to hold input back: pauses, and a close
// that has been asked for but has not yet reached the head.

import "sync"

// These flags are what the inbound part knows of one handler.
const (
	inPaused       bitSet = 1 << iota // by SetPaused
	inHeld                            // by SetHeld
	inFenced                          // a close waits in a gate between it and the socket
	inOwed                            // events have been postponed for it
	inDefersActive                    // by DeferActive
	inStandIn                         // it keeps the place of a handler that has left
)

// Pause stops reading until resume is called, from any goroutine. Pauses are
// counted, so those of different handlers do not disturb each other, and
// calling resume again does nothing. It works in an initializer.
//
// Nothing is lost meanwhile: the kernel holds the peer back, and its FIN waits.
func (ch *Channel) Pause() (resume func()) {
	ch.in.pause(ch)
	// It is counted down on the loop, so that no input slips in ahead of OnResume.
	return sync.OnceFunc(func() { ch.onLoop(func() { ch.in.unpause(ch) }) })
}

// SetPaused starts or ends this handler's own pause of reading; see [Channel.Pause]. A
// handler has at most one, which ends when the handler is removed. It allocates
// nothing.
func (c *Context) SetPaused(paused bool) {
	c.mustBeOnLoop("SetPaused")
	c.setPaused(paused && c.state != contextRemoved)
}

func (c *Context) setPaused(paused bool) {
	switch changed := c.in.set(inPaused, paused); {
	case changed && paused:
		c.ch.in.pause(c.ch)
	case changed:
		c.ch.in.unpause(c.ch)
	}
}

func (in *inbound) pause(ch *Channel) {
	in.pauses.Add(1)
	if ch.loop.InEventLoop() {
		in.syncReading(ch)
	} else {
		ch.onLoop(func() { in.syncReading(ch) })
	}
}

func (in *inbound) unpause(ch *Channel) {
	if in.pauses.Add(-1) == 0 && ch.Active() {
		in.noteResumed(ch)
	}
}

// noteResumed has the handlers hear OnResume, unless something else pauses them.
func (in *inbound) noteResumed(ch *Channel) {
	in.flags.set(inputResumed, true)
	ch.service.notify(ch)
}

func (in *inbound) resumeOwed() bool { return in.flags.has(inputResumed) }

func (in *inbound) paused(ch *Channel) bool {
	return in.pauses.Load() > 0 || ch.meter.throttled() || ch.life.stopsInput()
}

// listening reports whether the program, as opposed to the read limit, wants input.
func (in *inbound) listening() bool { return in.pauses.Load() == 0 || in.demanded() }

// Paused reports whether handlers should hold inbound messages back: the
// channel is paused, is over its read limit, or is closing. [ResumeHandler]
// hears when that ends.
func (ch *Channel) Paused() bool {
	return ch.in.hasPauses() || ch.meter.throttled() || !ch.life.deliversFreely() && ch.closeStopsCaller()
}

func (in *inbound) hasPauses() bool { return in.pauses.Load() > 0 }

// closeStopsCaller tells apart the handlers up to a gate that holds a close, which
// may need input to open it, from those behind it.
func (ch *Channel) closeStopsCaller() bool {
	return ch.life.stopsInput() || !ch.loop.InEventLoop() || ch.pipeline.isRunningFenced()
}

// OverReadLimit reports whether the channel has stopped reading because of its
// backlog; see [WithReadLimit]. Work that adds to the backlog should wait too.
func (ch *Channel) OverReadLimit() bool { return ch.meter.throttled() }

// KeepReading has the socket read in spite of pauses, until stop is called on
// the loop. It is for a handshake, which must finish whatever later handlers
// want. [Channel.Paused] is unaffected, so the handler should pass nothing on.
func (c *Context) KeepReading() (stop func()) {
	c.mustBeOnLoop("KeepReading")
	ch := c.ch
	ch.in.demand(1)
	ch.service.notify(ch)
	return c.once("KeepReading", func() {
		ch.in.demand(-1)
		ch.in.syncReading(ch)
	})
}

func (in *inbound) demand(change int) { in.more().demands += change }

func (in *inbound) demanded() bool { return in.rare != nil && in.rare.demands > 0 }

// fenceBehind ends the input, for good, of the handlers behind a gate that holds
// a close.
func (in *inbound) fenceBehind(gated *Context) {
	for c := gated.next; c != nil; c = c.next {
		c.in.set(inFenced, true)
	}
}

// extendFence is told of a handler that has been added behind another.
func (in *inbound) extendFence(before, added *Context) {
	added.in.set(inFenced, before.in.has(inFenced) || added.next != nil && added.next.in.has(inFenced) && before.out&outGated != 0)
}

// closeDecided follows a close that waited in the mailbox. If a handler has
// deferred it, the input that stopped for it goes on.
func (in *inbound) closeDecided(ch *Channel) {
	if in.rare != nil {
		in.rare.postponed.deliverAll(ch)
	}
	if ch.life.live() {
		in.noteResumed(ch)
	}
}

// postpone keeps an event for a handler that cannot take it now.
func (in *inbound) postpone(c *Context, event eventSet, value any) {
	in.more().postponed.add(c, event, value)
}

// deliverPostponed is called when such a handler has returned.
func (in *inbound) deliverPostponed(ch *Channel) { in.rare.postponed.deliverAll(ch) }
