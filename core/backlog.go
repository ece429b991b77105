package core

import (
	"context"
	"fmt"
	"math"
)

// backlogRefused replaces the backlog of a channel that takes no more writes.
// Whatever is still added to it, it stays far below zero.
const backlogRefused = math.MinInt64 / 2

func refused(backlog int64) bool { return backlog < backlogRefused/2 }

// Writable reports whether the channel takes writes and its backlog is within
// the watermarks. Handlers hear of changes through [WritabilityHandler].
func (ch *Channel) Writable() bool { return ch.flags.Load()&(flagUnwritable|flagSealed) == 0 }

// Backlog returns about how many bytes have been written but not sent. It is
// exact on the loop.
func (ch *Channel) Backlog() int64 {
	backlog := ch.backlog.Load()
	if ch.loop.InEventLoop() {
		backlog += ch.unposted
	}
	return max(backlog, 0)
}

// admit decides whether a channel that holds backlog takes another message.
func (ch *Channel) admit(backlog int64) error {
	if backlog >= 0 && backlog < ch.config.maxBacklog {
		return nil
	}
	return ch.refuse(backlog)
}

func (ch *Channel) refuse(backlog int64) error {
	if backlog < 0 {
		return ch.refusal()
	}
	err := ch.opError("write", fmt.Errorf("%w: %d bytes", ErrBacklogFull, backlog))
	if !ch.config.datagrams {
		ch.condemn(err)
	}
	return err
}

// condemn refuses all writes from now on, and has the loop abort the channel.
// Any goroutine may call it.
func (ch *Channel) condemn(cause error) {
	ch.setCause(cause)
	ch.seal()
	if ch.releaseBacklog() {
		ch.loop.post(followUp(func() {
			if ch.phase < phaseClosed {
				ch.logFailure("gyre: aborting a channel whose peer does not keep up", cause)
				ch.breakOff(cause)
			}
		}))
	}
}

// releaseBacklog returns the backlog to the group, the first time it is called.
func (ch *Channel) releaseBacklog() bool {
	backlog := ch.backlog.Swap(backlogRefused)
	if backlog != 0 && !refused(backlog) {
		ch.loop.group.backlog.Add(-backlog)
	}
	return !refused(backlog)
}

// charge changes the backlog for all to see. Any goroutine may call it.
func (ch *Channel) charge(bytes int64) bool {
	backlog := ch.backlog.Add(bytes)
	if refused(backlog) {
		return false
	}
	if backlog > ch.config.highWater && ch.flags.Load()&flagUnwritable == 0 {
		ch.flags.Or(flagUnwritable)
	}
	if g := ch.loop.group; g.backlog.Add(bytes) > g.config.budget && bytes > 0 {
		g.enforceBudget()
	}
	return true
}

// account changes the backlog on the loop. A small batch that is sent whole
// comes to nothing, and so never touches memory that other cores share.
func (ch *Channel) account(bytes int64) {
	ch.unposted += bytes
	if bytes > 0 && ch.backlog.Load()+ch.unposted > ch.config.calmBacklog {
		ch.postBacklog()
	}
}

func (ch *Channel) postBacklog() {
	bytes := ch.unposted
	ch.unposted = 0
	if ch.charge(bytes) && ch.backlog.Load() > ch.config.readLimit && ch.flags.Load()&flagThrottled == 0 {
		ch.flags.Or(flagThrottled)
		ch.syncReading()
	}
}

// settleBacklog tells the handlers of changes. Any goroutine may set the
// unwritable flag but only this clears it, so the events alternate and none is
// missed.
func (ch *Channel) settleBacklog() {
	if ch.phase != phaseOpen {
		return
	}
	if ch.flags.Load()&flagUnwritable != 0 && !ch.output.toldUnwritable {
		ch.output.toldUnwritable = true
		ch.pipeline.broadcast(onWritability)
	}
	backlog := ch.backlog.Load() + ch.unposted
	if refused(backlog) {
		return
	}
	if ch.flags.Load()&flagThrottled != 0 && backlog <= ch.config.readLimit {
		ch.flags.And(^flagThrottled)
		ch.input.resumed = true
		ch.notify()
	}
	if ch.output.toldUnwritable && backlog < ch.config.lowWater {
		ch.output.toldUnwritable = false
		ch.flags.And(^flagUnwritable)
		ch.wakeWriters()
		ch.pipeline.broadcast(onWritability)
	}
}

// seal makes Channel's own writes fail. Any goroutine may call it.
func (ch *Channel) seal() {
	if ch.flags.Or(flagSealed)&flagSealed == 0 {
		ch.wakeWriters()
	}
}

func (ch *Channel) wakeWriters() {
	ch.loop.mu.Lock()
	defer ch.loop.mu.Unlock()
	if shared := ch.shared; shared != nil && shared.room != nil {
		close(shared.room)
		shared.room = nil
	}
}

// awaitRoom returns when the channel is writable, or never will be.
func (ch *Channel) awaitRoom(ctx context.Context) error {
	mustWait := func() bool { return ch.flags.Load()&(flagUnwritable|flagSealed) == flagUnwritable }
	for ctx.Err() == nil && mustWait() {
		ch.loop.mu.Lock()
		shared := ch.sharedLocked()
		if shared.room == nil {
			shared.room = make(chan struct{})
		}
		room := shared.room
		ch.loop.mu.Unlock()
		if mustWait() {
			select {
			case <-room:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

// enforceBudget condemns the largest backlogs until the rest fit.
func (g *Group) enforceBudget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.backlog.Load() > g.config.budget {
		var largest *Channel
		var most int64
		for _, ch := range g.channels {
			if backlog := ch.backlog.Load(); backlog > most {
				largest, most = ch, backlog
			}
		}
		if largest == nil {
			return
		}
		largest.condemn(largest.opError("write", fmt.Errorf("%w: this channel holds %d bytes", ErrOverBudget, most)))
	}
}
