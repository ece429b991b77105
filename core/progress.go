package core

// This file owns the one answer to "is the peer keeping us waiting?". Every limit on a
// peer's slowness asks it: the stall and close timeouts, a Timeout, a broadcast, a join,
// a shutdown's deadline and the output budget.

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/budget"
)

// A Party is whom a channel is waiting for; see [Context.WaitingFor].
type Party uint8

const (
	// Nobody means that the peer has all the output, or that the last of it is on its way.
	Nobody Party = iota
	// Ourselves means that the delay is not the peer's: a handler such as a shaper or a
	// compressor holds output back, the channel is not reading, or a hold says that an
	// answer is owed.
	Ourselves
	// Peer means that output waits for the peer to take it.
	Peer
)

// WaitingFor reports whom the channel is waiting for, and how long ago output that had to
// wait last moved, began to wait or ceased to. If none ever has, that is very long.
//
// Small writes that go straight through do not count, because the kernel of a peer that has
// hung still acknowledges them. No kernel reports acknowledgements as events, so WaitingFor
// may cost a system call, and dates what it finds to now. Call it from a timer.
func (c *Context) WaitingFor() (who Party, still time.Duration) {
	c.mustBeOnLoop("WaitingFor")
	who, still = c.ch.progress.probe(c.ch)
	if who == Nobody && (c.ch.in.deaf(c.ch) || c.ch.life.held()) {
		who = Ourselves
	}
	return who, still
}

const (
	// Up to inFlight bytes that were sent since the last probe are taken to be on their way,
	// and not to be waiting.
	inFlight = 16 << 10
	// If more than smallAdvance bytes were acknowledged between two probes, some may have
	// had to wait, since a peer's first window is about that large.
	smallAdvance = 64 << 10
	// never is how long ago something happened that has not happened.
	never = time.Duration(math.MaxInt64)
)

// An instant is a time in milliseconds since the group began, small enough to keep in every
// channel. It wraps around after 49 days, so only differences mean anything. Zero stands
// for no time at all.
type instant = budget.Instant

func (l *Loop) instant() instant {
	return max(instant((l.epoch.Sub(l.group.epoch)+l.elapsed())/time.Millisecond)+1, 1)
}

func (l *Loop) since(then instant) time.Duration {
	if then == 0 {
		return never
	}
	return time.Duration(l.instant()-then) * time.Millisecond
}

// progress is when each side last gave the other a reason to wait longer.
type progress struct {
	movedAt   atomic.Uint32 // the instant that WaitingFor counts from; the budget reads it from any goroutine
	resumedAt instant       // when the channel last began to listen again
}

// A sounding is what a probe found. Only a channel whose output may have waited keeps one.
type sounding struct {
	sent, delivered int64 // the positions that the kernel had taken and the peer had acknowledged
	waited          bool  // output was waiting, for either party
	blind           bool  // the transport cannot see acknowledgements
}

var soundingKey = NewKey[*sounding]("the last probe")

func (p *progress) noteMoved(ch *Channel) { p.movedAt.Store(uint32(ch.loop.instant())) }
func (p *progress) lastMoved() instant    { return instant(p.movedAt.Load()) }

// probe returns whom the output waits for, and for how long it has stood still.
func (p *progress) probe(ch *Channel) (Party, time.Duration) {
	who, _ := p.sound(ch)
	still := ch.loop.since(p.lastMoved())
	if k := ch.child(); k != nil && k.waitsOnParent() {
		// Whatever holds the parent up holds the child up too.
		parentWho, parentStill := k.parent.progress.probe(k.parent)
		if parentStill < still {
			still = parentStill
			p.movedAt.Store(uint32(k.parent.progress.lastMoved()))
		}
		k.locateLastBytes()
		who = cmp.Or(parentWho, who)
	}
	return who, still
}

// sound asks the kernel what the peer has acknowledged, and notes any movement since the
// last sounding.
func (p *progress) sound(ch *Channel) (Party, sounding) {
	var last sounding
	kept, _ := soundingKey.own(ch)
	if kept != nil {
		last = *kept
	}
	_, sent := ch.sender.positions(ch)
	delivered, known := ch.sender.delivered(ch)
	unacked := sent - delivered
	if ch.life.state().output == outputEnded {
		unacked-- // The kernel counts an unacknowledged FIN as a byte.
	}
	who := Nobody
	switch {
	case ch.sender.refused(ch) || unacked > inFlight || unacked > 0 && delivered < last.sent:
		who = Peer
	case ch.out.holdsOutput():
		who = Ourselves
	}
	now := sounding{sent: sent, delivered: delivered, waited: who != Nobody, blind: !known}
	advance := delivered - last.delivered
	// The meter notes when the send queue or a gate begins to wait, but not the kernel's buffer.
	began := now.waited && !last.waited && !ch.meter.waiting()
	if began || advance > smallAdvance || advance > 0 && (now.waited || last.waited) {
		p.noteMoved(ch)
	}
	if kept != nil {
		*kept = now
	} else if now.waited || unacked > 0 || sent > smallAdvance {
		soundingKey.Set(ch, new(now))
	}
	return who, now
}

// stalledFor reports whether the peer has taken none of the output for that long. It probes only
// if that may be so.
func (p *progress) stalledFor(ch *Channel, limit time.Duration) bool {
	if ch.loop.since(p.lastMoved()) < limit {
		return false
	}
	who, still := p.probe(ch)
	return who == Peer && still >= limit
}
