package core

// This file is the outbound part's count of a Shared that a handler keeps for later.

// CountShared is [Context.CountQueued] for a handler that keeps a [Shared] by
// reference, with that many of its bytes still to be written. They count towards this
// channel's backlog. The group's budget counts the Shared once, however many channels
// keep it.
//
// Call uncount, on the loop, with the size of each part that you write or drop. All of
// it must have been uncounted by the end of OnRemoved.
func (c *Context) CountShared(shared *Shared, bytes int) (uncount func(bytes int)) {
	c.mustBeOnLoop("CountShared")
	ch, left := c.ch, max(bytes, 0)
	if left == 0 {
		return func(int) {}
	}
	hold := shared.hold(&ch.loop.group.output)
	ch.out.countShared(int64(left))
	ch.meter.add(ch, int64(left))
	ch.service.notify(ch)
	return func(bytes int) {
		c.mustBeOnLoop("CountShared's result")
		if bytes = min(bytes, left); bytes <= 0 {
			return
		}
		ch.out.countShared(-int64(bytes))
		ch.meter.subtract(int64(bytes))
		if left -= bytes; left == 0 {
			hold.Release()
		}
		if ch.Active() {
			ch.service.notify(ch)
		}
	}
}

func (o *outbound) countShared(bytes int64) { o.more().countedShared += bytes }
