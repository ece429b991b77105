package core

// This file is DeferActive, by which a handler keeps the handlers behind it from becoming active.

// DeferActive delays OnActive for the handlers after this one, until resume is called
// on the loop or this handler is removed. Use it when a preamble, such as a proxy's
// header, must be read before they start. Call it in OnAdded or OnActive; it has no
// effect on handlers that are active already.
//
// Meanwhile those handlers get no input, errors or notices. If the channel closes
// first, they hear only OnRemoved.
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
