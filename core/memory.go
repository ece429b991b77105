package core

// This file is how channels meet their group's two budgets, one for output and one for input:
// what handlers declare that they keep, and how a channel that a budget has chosen is closed.

import (
	"fmt"
	"math"
	"time"

	"github.com/gyre/gyre/internal/budget"
	"github.com/gyre/gyre/internal/linkedlist"
)

// CountQueued adds bytes that the handler itself keeps queued for output to the
// channel's backlog and the group's budget, or takes them off if negative.
func (c *Context) CountQueued(bytes int) {
	c.mustBeOnLoop("CountQueued")
	if ch := c.ch; ch.Active() {
		ch.out.keep(ch, bytesCharge(int64(bytes)))
	}
}

// CountShared is [Context.CountQueued] for a handler that keeps a [Shared] by
// reference, with that many of its bytes still to be written. They count towards this
// channel's backlog. The group's budget counts the Shared once, however many channels
// keep it.
//
// Call uncount, on the loop, with the size of each part that you write or drop. What is
// left is uncounted when the channel has closed.
func (c *Context) CountShared(shared *Shared, bytes int) (uncount func(bytes int)) {
	c.mustBeOnLoop("CountShared")
	ch := c.ch
	if bytes <= 0 || !ch.Active() {
		return func(int) {}
	}
	left := &linkedlist.Node[charge]{Value: charge{backlog: int64(bytes), shared: shared}}
	ch.out.keepShared(ch, left)
	return func(bytes int) {
		c.mustBeOnLoop("CountShared's result")
		ch.out.dropShared(ch, left, int64(bytes))
	}
}

// keptOutput is what a channel's handlers have declared.
type keptOutput struct {
	bytes, memory int64
	shared        linkedlist.List[charge]
}

// keep counts a charge of a handler, or takes one off if its backlog is negative.
func (o *outbound) keep(ch *Channel, c charge) {
	kept := &o.more().kept
	kept.bytes, kept.memory = kept.bytes+c.backlog, kept.memory+c.memory
	if c.backlog > 0 {
		ch.meter.hold(ch, c)
	} else {
		ch.meter.release(ch, charge{-c.backlog, -c.memory, c.shared})
	}
	if ch.Active() {
		ch.service.notify(ch)
	}
}

func (o *outbound) keepShared(ch *Channel, left *linkedlist.Node[charge]) {
	o.more().kept.shared.PushBack(left)
	o.keep(ch, left.Value)
}

func (o *outbound) dropShared(ch *Channel, left *linkedlist.Node[charge], bytes int64) {
	part := charge{backlog: -min(bytes, left.Value.backlog)}
	if part.backlog >= 0 {
		return
	}
	left.Value.backlog += part.backlog
	if left.Value.backlog == 0 {
		o.rare.kept.shared.Remove(left)
		part.shared = left.Value.shared
	}
	o.keep(ch, part)
}

// holdsOutput reports whether writes wait in a shut gate or in a handler's own queue.
func (o *outbound) holdsOutput() bool {
	return o.rare != nil && (o.rare.kept.bytes > 0 || o.hasShutGate())
}

// forgetKept is called when the channel has finished. It keeps a handler that has panicked, or
// has forgotten to uncount, from using up the group's budget for good.
func (o *outbound) forgetKept(ch *Channel) {
	if o.rare == nil {
		return
	}
	kept := &o.rare.kept
	for kept.shared.Len() > 0 {
		o.dropShared(ch, kept.shared.First(), math.MaxInt64)
	}
	ch.meter.release(ch, charge{backlog: kept.bytes, memory: kept.memory})
	kept.bytes, kept.memory = 0, 0
}

var inputAccountKey = NewKey[*budget.Account]("held input")

// CountInput reports that a handler keeps that many more bytes of input in memory, or
// fewer if bytes is negative. They count towards [WithInputBudget]. A decrease counts
// as progress, which protects the channel when the budget is exceeded, so report one
// whenever a message is complete. The count is dropped when the channel closes. Any
// goroutine may call it.
func (ch *Channel) CountInput(bytes int) {
	account, ok := inputAccountKey.own(ch)
	if !ok && bytes > 0 && ch.Active() {
		account, ok = inputAccountKey.setOnce(ch, &budget.Account{}), true
	}
	if !ok || bytes == 0 {
		return
	}
	input := ch.loop.group.input
	input.Count(account, int64(bytes), ch.loop.instant)
	if !ch.Active() {
		input.Close(account) // The channel may have ended just before the account was made.
	} else if bytes > 0 {
		input.Enforce()
		if input.Crowded() {
			input.AfterCrowding(ch.Pause())
		}
	}
}

// forgetInput drops the count of a channel that has ended.
func (ch *Channel) forgetInput() {
	if account, ok := inputAccountKey.own(ch); ok {
		ch.loop.group.input.Close(account)
	}
}

// evictionGrace is how long a channel that is closed for the input budget may take to send
// a last message. It is short because the handlers keep their memory until the channel ends.
const evictionGrace = 100 * time.Millisecond

// eviction is what the policies of the two budgets have in common.
type eviction struct{ group *Group }

func (e eviction) Candidates() []*Channel { return e.group.openChannels() }
func (eviction) Choose(ch *Channel) bool  { return ch.life.note(lifeEvicted) }

type outputPolicy struct{ eviction }

func (outputPolicy) Standing(ch *Channel) (instant, int64) {
	if !ch.meter.waiting() {
		return 0, 0
	}
	return ch.progress.lastMoved(), ch.meter.weight()
}

func (p outputPolicy) Evict(ch *Channel, holds int64) {
	ch.condemn(overBudgetError(ch, holds))
	ch.Closed().OnComplete(func(struct{}, error) { p.group.output.Evicted(holds) })
}

func overBudgetError(ch *Channel, holds int64) error {
	return ch.opError("write", fmt.Errorf("%w: this channel holds %d bytes", ErrOverBudget, holds))
}

type inputPolicy struct{ eviction }

func (inputPolicy) Standing(ch *Channel) (instant, int64) {
	if account, ok := inputAccountKey.own(ch); ok {
		return account.Standing()
	}
	return 0, 0
}

// Evict fails the channel, so that OnError can tell the peer why, and aborts it after evictionGrace.
func (p inputPolicy) Evict(ch *Channel, holds int64) {
	cause := ch.opError("read", fmt.Errorf("%w: this channel holds %d bytes", ErrOverInputBudget, holds))
	ch.Closed().OnComplete(func(struct{}, error) { p.group.input.Evicted(holds) })
	ch.Pause() // The channel must read nothing more while the task below waits.
	Post(ch.loop, func() {
		ch.out.noteEnder(ch, nil)
		ch.life.fire(ch, failed, cause)
		ch.after(evictionGrace, func() { ch.life.fire(ch, aborted, cause) })
	})
}

// awaitVerdict has the loop call judge, after it has offered the kernel the writes that are queued
// now, and waits a little for that. A loop of the same group does not wait, since two loops could
// then wait for each other.
func (l *Loop) awaitVerdict(judge func()) {
	l.verdicts.Ask(!l.group.InEventLoop(), func(given func()) {
		Post(l, func() {
			l.afterSweep(func() {
				judge()
				given()
			})
		})
	})
}
