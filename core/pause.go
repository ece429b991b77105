package core

// This file belongs to the inbound part. It has the two reasons to hold input back: a
// pause, and a close that has been asked for but has not yet reached the head.

import "sync"

// These flags are what the inbound part knows of one handler.
const (
	inPaused       bitSet = 1 << iota // it has called SetPaused(true)
	inHeld                            // it has called SetHeld(true)
	inFenced                          // a close waits in a gate between it and the socket, so it gets no more input
	inOwed                            // events have been postponed for it
	inDefersActive                    // it has called DeferActive, and not yet resumed
	inStandIn                         // it keeps the place of a handler that has left
)

// Pause stops reading until resume is called, from any goroutine. Pauses are
// counted, so those of different handlers do not disturb each other, and
// calling resume again does nothing. It works in an initializer.
//
// Nothing is lost meanwhile: the kernel holds the peer back, and its FIN waits.
func (ch *Channel) Pause() (resume func()) {
	ch.in.pause(ch)
	// The pause ends on the loop, so that no input can slip in ahead of OnResume.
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
		in.listenAgain(ch)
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

// listening reports whether the program wants input. It ignores the read limit.
func (in *inbound) listening() bool { return in.pauses.Load() == 0 || in.demanded() }

// Paused reports whether handlers should hold inbound messages back: the
// channel is paused, is over its read limit, or is closing. [ResumeHandler]
// hears when that ends.
func (ch *Channel) Paused() bool {
	return ch.in.hasPauses() || ch.meter.throttled() || !ch.life.deliversFreely() && ch.closeStopsCaller()
}

func (in *inbound) hasPauses() bool { return in.pauses.Load() > 0 }

// closeStopsCaller reports whether a close on its way stops input for the calling handler.
// While the close waits in a gate, only the handlers behind that gate are stopped. The
// others may need input to open it, as a handshake does.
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
	ch.in.wakeSleepers()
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

// extendFence stops the input of a new handler, if it has been added behind a gate that
// holds a close. before is its neighbour on the socket's side.
func (in *inbound) extendFence(before, added *Context) {
	added.in.set(inFenced, before.in.has(inFenced) || added.next != nil && added.next.in.has(inFenced) && before.out&outGated != 0)
}

// closeDecided is called after a Close from the mailbox has run. If a handler has deferred
// the close, the input that had stopped for it goes on.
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

// deliverPostponed is called when a handler that has postponed events returns from a call.
func (in *inbound) deliverPostponed(ch *Channel) { in.rare.postponed.deliverAll(ch) }

// deaf reports whether the channel, or a parent of it, has stopped reading for reasons of its own.
func (in *inbound) deaf(ch *Channel) bool {
	parent := ch.Parent()
	return !in.listening() || ch.meter.throttled() || parent != nil && parent.in.deaf(parent)
}

// sleep keeps a timeout that has run out until the channel listens again.
func (in *inbound) sleep(t *Timeout) { in.more().sleepers = append(in.more().sleepers, t) }

func (in *inbound) listenAgain(ch *Channel) {
	ch.progress.noteResumed(ch)
	in.wakeSleepers()
}

func (in *inbound) wakeSleepers() {
	if in.rare != nil {
		sleepers := in.rare.sleepers
		in.rare.sleepers = nil
		for _, t := range sleepers {
			t.wake()
		}
	}
}
