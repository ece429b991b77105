package core

// This file belongs to the outbound part. It counts the Shared messages that handlers
// keep, to write them later.

import "github.com/gyre/gyre/internal/linkedlist"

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
	count := ch.out.countShared(ch, shared, int64(bytes))
	ch.service.notify(ch)
	return func(bytes int) {
		c.mustBeOnLoop("CountShared's result")
		if ch.out.uncountShared(ch, count, int64(bytes)); ch.Active() {
			ch.service.notify(ch)
		}
	}
}

// A sharedCount is what remains of one call of CountShared.
type sharedCount struct {
	hold *sharedHold
	left int64
}

func (o *outbound) countShared(ch *Channel, shared *Shared, bytes int64) *linkedlist.Node[sharedCount] {
	count := &linkedlist.Node[sharedCount]{Value: sharedCount{shared.hold(&ch.loop.group.output), bytes}}
	o.more().sharedCounts.PushBack(count)
	ch.meter.add(ch, bytes)
	return count
}

func (o *outbound) uncountShared(ch *Channel, count *linkedlist.Node[sharedCount], bytes int64) {
	bytes = min(max(bytes, 0), count.Value.left)
	ch.meter.subtract(bytes)
	if count.Value.left -= bytes; count.Value.left == 0 && o.rare.sharedCounts.Remove(count) {
		count.Value.hold.Release()
	}
}

// uncountAllShared keeps a handler that has panicked, or has forgotten to uncount, from
// using up the group's budget for good.
func (o *outbound) uncountAllShared(ch *Channel) {
	for count := o.rare.sharedCounts.First(); count != nil; count = o.rare.sharedCounts.First() {
		o.uncountShared(ch, count, count.Value.left)
	}
}
