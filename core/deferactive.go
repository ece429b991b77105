package core

// This file lets a handler keep those behind it from becoming active.

// DeferActive keeps the handlers behind this one from hearing OnActive until
// resume is called, on the loop, or this handler leaves. It is for a preamble that
// changes what they would find, such as a proxy's header. Call it in OnAdded or
// OnActive, since handlers that are active stay so.
//
// Meanwhile they get no input, errors or notices. If the channel closes first,
// they hear only OnRemoved.
func (c *Context) DeferActive() (resume func()) {
	c.mustBeOnLoop("DeferActive")
	c.in.set(inDefersActive, c.state != contextRemoved)
	return c.once("DeferActive", c.stopDeferringActive)
}

func (c *Context) stopDeferringActive() {
	p := &c.ch.pipeline
	if c.ch.life.live() && c.in.set(inDefersActive, false) && p.stage == pipelineActive {
		p.activate()
	}
}

// awaitsActive reports whether an earlier handler keeps this one from becoming active.
func (c *Context) awaitsActive() bool {
	for before := c.prev; before != nil && c.state == contextAdded; before = before.prev {
		if before.in.has(inDefersActive) {
			return true
		}
	}
	return false
}
