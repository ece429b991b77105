package core

// This file owns the one set of reasons why a channel's input does not flow.

import (
	"slices"
	"sync"
)

// stops is a set of reasons. Input flows while it is empty.
type stops uint32

const (
	stopClosing   stops = 1 << iota // a close or an abort is on its way; the lifecycle keeps this one
	stopReadLimit                   // the backlog is over the read limit
	stopShare                       // the handlers have broadcast their share, which is being delivered
	stopResuming                    // the handlers have yet to hear OnResume, and emit what they held back
	stopHeld                        // older input waits in the inbox
	onePause                        // The bits from here up count the program's pauses.

	stopPaused = ^(onePause - 1)
	// These are the reasons for which handlers too must hold messages back.
	stopsForHandlers = stopPaused | stopClosing | stopReadLimit | stopShare
)

// These flags are what the inbound part knows of one handler.
const (
	inPaused       bitSet = 1 << iota // it has called SetPaused(true)
	inHeld                            // it has called SetHeld(true)
	inFenced                          // a close waits in a gate between it and the socket, so it gets no more input
	inOwed                            // events wait for it in the inbox
	inDefersActive                    // it has called DeferActive, and not yet resumed
	inStandIn                         // it keeps the place of a handler that has left
	inJoinedAtHead                    // it has been added at the head since a handler was last removed from there
)

func (in *inbound) reasons(ch *Channel) stops {
	reasons := stops(in.stops.Load())
	if ch.life.stopsInput() {
		reasons |= stopClosing
	}
	return reasons
}

func (in *inbound) stoppedBy(reasons stops) bool { return stops(in.stops.Load())&reasons != 0 }
func (in *inbound) throttled() bool              { return in.stoppedBy(stopReadLimit) }

// wanted reports whether input may be delivered now, the oldest first. A handshake overrules
// every reason but a close.
func (in *inbound) wanted(ch *Channel) bool {
	reasons := in.reasons(ch)
	return reasons&^stopHeld == 0 || in.demanded() && reasons&stopClosing == 0
}

// listening reports whether the program wants input.
func (in *inbound) listening() bool { return !in.stoppedBy(stopPaused) || in.demanded() }

// deaf reports whether the channel, or a parent of it, has stopped reading for reasons of its own.
func (in *inbound) deaf(ch *Channel) bool {
	parent := ch.parent()
	return !in.listening() || in.throttled() || parent != nil && parent.in.deaf(parent)
}

// stop adds a reason, and restart takes one away. Only the loop may call them.
func (in *inbound) stop(ch *Channel, reason stops) {
	in.stops.Or(uint32(reason))
	in.syncReading(ch)
}

func (in *inbound) restart(ch *Channel, reason stops) {
	in.stops.Or(uint32(stopResuming))
	in.stops.And(^uint32(reason))
	ch.service.notify(ch)
}

// syncReading tells the endpoint to start or stop reading, if that has changed.
func (in *inbound) syncReading(ch *Channel) {
	if !in.flags.has(inputStarted) || !ch.Active() {
		return
	}
	// A closing stream goes on reading and discards the input, since it could not see the
	// peer's FIN otherwise.
	discards := !ch.life.live() && !ch.datagrams()
	want := in.stage == inputOpen && (discards || in.wanted(ch))
	if want != in.flags.has(inputReading) {
		in.flags ^= inputReading
		ch.endpoint.SetReading(want)
	}
}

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
	if paused == c.in.has(inPaused) {
		return
	}
	c.in ^= inPaused
	if paused {
		c.ch.in.pause(c.ch)
	} else {
		c.ch.in.unpause(c.ch)
	}
}

func (in *inbound) pause(ch *Channel) {
	in.stops.Add(uint32(onePause))
	if ch.loop.InEventLoop() {
		in.syncReading(ch)
	} else {
		ch.onLoop(func() { in.syncReading(ch) })
	}
}

func (in *inbound) unpause(ch *Channel) {
	in.stops.Add(uint32(stopPaused)) // As a number, stopPaused is minus one pause.
	in.listenAgain(ch)
	in.restart(ch, 0)
}

// Paused reports whether handlers should hold inbound messages back: the channel is paused,
// is over its read limit, has broadcast its share of a turn, or is closing. [ResumeHandler]
// hears when that ends.
func (ch *Channel) Paused() bool {
	return ch.in.stoppedBy(stopsForHandlers) || !ch.life.deliversFreely() && ch.closeStopsCaller()
}

// closeStopsCaller reports whether a close on its way stops input for the calling handler.
// While the close waits in a gate, only the handlers behind that gate are stopped. The
// others may need input to open it, as a handshake does.
func (ch *Channel) closeStopsCaller() bool {
	return ch.life.stopsInput() || !ch.loop.InEventLoop() || ch.pipeline.isRunningFenced()
}

// OverReadLimit reports whether the channel has stopped reading because of its
// backlog; see [WithReadLimit]. Work that adds to the backlog should wait too.
func (ch *Channel) OverReadLimit() bool { return ch.in.throttled() }

// KeepReading has the socket read in spite of pauses, until stop is called on the loop or the
// handler is removed. It is for a handshake, which must finish whatever later handlers
// want. [Channel.Paused] is unaffected, so the handler should pass nothing on.
func (c *Context) KeepReading() (stop func()) {
	c.mustBeOnLoop("KeepReading")
	ch := c.ch
	if c.state != contextRemoved {
		ch.in.demand(c)
	}
	return c.once("KeepReading", func() { ch.in.endDemand(c) })
}

func (in *inbound) demanded() bool { return in.rare != nil && len(in.rare.demands) > 0 }

func (in *inbound) demandedBy(c *Context) bool {
	return in.rare != nil && slices.Contains(in.rare.demands, c)
}

func (in *inbound) demand(c *Context) {
	in.more().demands = append(in.more().demands, c)
	in.wakeSleepers()
	c.ch.service.notify(c.ch)
}

func (in *inbound) endDemand(c *Context) {
	if in.demandedBy(c) {
		at := slices.Index(in.rare.demands, c)
		in.rare.demands = slices.Delete(in.rare.demands, at, at+1)
		in.syncReading(c.ch)
		in.tidy()
	}
}

// fenceBehind ends the input, for good, of the handlers behind a gate that holds a close.
func (in *inbound) fenceBehind(gated *Context) {
	for c := gated.next; c != nil; c = c.next {
		c.in |= inFenced
	}
}

// extendFence stops the input of a new handler, if it has been added behind a gate that
// holds a close. before is its neighbour on the socket's side.
func (in *inbound) extendFence(before, added *Context) {
	if before.in.has(inFenced) || added.next != nil && added.next.in.has(inFenced) {
		added.in |= inFenced
	}
}

// closeDecided is called after a Close from the mailbox has run. If a handler has deferred
// the close, the input that had stopped for it goes on.
func (in *inbound) closeDecided(ch *Channel) {
	in.deliverPostponed(ch)
	if ch.life.live() {
		in.restart(ch, 0)
	}
}

// sleep keeps a timeout that has run out until the channel listens again.
func (in *inbound) sleep(t *Timeout) { in.more().sleepers = append(in.more().sleepers, t) }

func (in *inbound) listenAgain(ch *Channel) {
	ch.progress.resumedAt = ch.loop.instant()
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
