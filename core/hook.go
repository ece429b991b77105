package core

// This file is what Gyre's own packages and tests may use, and others may not: core's side of
// package corehook, and what must be true of a loop and its channels between turns.

import (
	"errors"
	"fmt"

	"github.com/gyre/gyre/internal/corehook"
	"github.com/gyre/gyre/internal/invariants"
	"github.com/gyre/gyre/internal/loopid"
)

func init() {
	invariants.Check = func(loop any) error { return loop.(EventLoop).pick().checkInvariants() }
}

type findings []error

func (f *findings) require(holds bool, format string, args ...any) {
	if !holds {
		*f = append(*f, fmt.Errorf(format, args...))
	}
}

func (l *Loop) checkInvariants() error {
	var f findings
	f.require(len(l.lender.copies) == 0, "%d buffers are still lent", len(l.lender.copies))
	f.require(!l.broadcasts.running, "a broadcast is still running")
	f.require(l.handling == errorInHand{}, "an error is still in hand")
	for slot, ch := range l.roster.list() {
		f.require(int(ch.slot) == slot, "a channel is listed at %d, but believes that it is at %d", slot, ch.slot)
		ch.checkInvariants(&f)
	}
	return errors.Join(f...)
}

func (ch *Channel) checkInvariants(f *findings) {
	state, idle := ch.life.state(), ch.sender.queueEmpty() && ch.loop.desk.holds(ch) == 0
	f.require(ch.life.word.Load()&lifeStateBits == state.bits(), "the flags of state %v are wrong", state)
	f.require(state.stage != stageFinished && state.stage != stageExplaining, "state %v has outlasted its service", state)
	f.require(state.output == outputFlowing || ch.life.sealed(), "state %v is not sealed", state)
	f.require(state.output < outputEnded || idle, "state %v has output queued", state)
	f.require(ch.life.holds.Load() >= 0 && int32(ch.in.stops.Load()) >= 0, "more holds or pauses were released than taken")
	f.require(ch.pipeline.outboundCalls == 0 && ch.out.flight() == nil && !ch.mail.isRunning(), "a write is still under way")

	f.require(ch.loop.desk.holds(ch) == 0 || ch.sender.queueEmpty(), "it has output both on the desk and in its queue")

	owed := ch.service.listed || ch.loop.desk.has(ch)
	f.require(owed || !ch.service.writes && !ch.service.notices, "it has work, and is not listed")
	f.require(owed || idle || ch.sender.blocked(), "nothing will send its output")
	f.require(owed || ch.Active(), "nothing will finish it")

	backlog := ch.checkHandlers(f) + ch.mail.backlog()
	for e := ch.sender.queue.First(); e != nil; e = ch.sender.queue.After(e) {
		backlog += backlogOf(e)
	}
	if rare := ch.out.rare; rare != nil {
		backlog += rare.kept.bytes + int64(max(rare.marks.Len()-freeMarks, 0))*markCost
	}
	// Another goroutine's write is counted a moment before it is in the mailbox.
	counted := ch.meter.posted()
	f.require(counted == backlog || ch.mail.box.Load() != nil && counted > backlog, "it counts a backlog of %d, but holds %d", counted, backlog)
}

// checkHandlers returns the backlog that waits in gates.
func (ch *Channel) checkHandlers(f *findings) (backlog int64) {
	var prev *Context
	for c := ch.pipeline.first; c != nil; prev, c = c, c.next {
		f.require(c.prev == prev && c.state != contextRemoved, "%T is linked wrongly", c.handler)
		f.require(c.calls == 0 && c.out&^outGated == 0, "%T is still running", c.handler)
		if c.out&outGated != 0 {
			for _, s := range ch.out.rare.gates[c].waiting {
				backlog += s.parcel.size
			}
		}
	}
	f.require(ch.pipeline.last == prev, "the pipeline's last handler is wrong")
	return backlog
}

func init() {
	corehook.Of = func(ch any) corehook.Channel { return (*hooked)(ch.(*Channel)) }
	corehook.IgnorePauses = func(timeout any) { timeout.(*Timeout).kind = forIdleness }
}

// hooked implements corehook.Channel, without adding those methods to Channel.
type hooked Channel

func (h *hooked) Joined() bool         { return h.life.has(lifeJoined) }
func (h *hooked) Workers() *loopid.Set { return &h.loop.group.workers }

func (h *hooked) ExcuseReset() { h.life.note(lifeExcused) }
