package core

// This file is the outbound part's count of a Shared that a handler keeps for later.

// CountShared is [Context.CountQueued] for the last bytes of a Shared that the
// handler keeps by reference. They count towards the channel's backlog, while the
// Shared counts once towards the group's budget however many keep it.
//
// Call uncount, on the loop, with each part that is written or given up, at the
// latest in OnRemoved, until none is left.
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
