package core

// This file owns the two ways in which a handler bridges a change of protocol. It can keep the
// handlers behind it from starting, and it can leave a stand-in to pass on the input that it
// still held when it left the pipeline.

import (
	"errors"
	"slices"
)

var errStillThere = errors.New("gyre: HandOver: the handler has not left its pipeline")

// A standIn pairs the context of a handler that has left with that of its stand-in.
type standIn struct{ of, at *Context }

// HandOver is for a handler that has been removed while it still holds input, as a
// decoder may be. It puts standIn in the handler's old place, to pass that input on.
// Handlers that replace the removed one, now or later, come after standIn.
//
// standIn hears OnResume once the running callbacks have returned, and again after each
// pause. It should pass its input on then, and remove itself when none is left. Newer
// input may arrive first, so it also needs an OnRead and an OnEOF that queue that
// behind its own.
func (c *Context) HandOver(standIn ResumeHandler) error {
	c.mustBeOnLoop("HandOver")
	if c.state != contextRemoved {
		return errStillThere
	}
	if _, err := c.ch.pipeline.check([]Handler{standIn}); err != nil {
		return err
	}
	c.ch.in.addStandIn(c, standIn)
	return nil
}

func (in *inbound) addStandIn(of *Context, handler Handler) {
	ch, rare := of.ch, in.more()
	// The stand-in goes behind the nearest earlier handler that is still in the pipeline,
	// or has a stand-in there. In a removed context, next names the handler before it; see
	// unlink.
	after := of.next
	for after != nil && after.state == contextRemoved {
		if i := slices.IndexFunc(rare.standIns, func(s standIn) bool { return s.of == after }); i >= 0 && rare.standIns[i].at.state != contextRemoved {
			after = rare.standIns[i].at
		} else {
			after = after.next
		}
	}
	linked := ch.pipeline.link(nil, after, []Handler{handler})
	linked[0].in |= inStandIn
	rare.standIns = append(rare.standIns, standIn{of, linked[0]})
	ch.pipeline.welcome(linked)
	ch.service.notify(ch)
}

// pastStandIns takes the context behind which handlers are to be added, and moves it past
// any stand-ins that follow it. The new handlers then get the stand-ins' input.
func (in *inbound) pastStandIns(ch *Channel, after *Context) *Context {
	for c := ch.pipeline.following(after); c != nil && c.in.has(inStandIn); c = c.next {
		after = c
	}
	return after
}

// resumeStandIns asks each stand-in to pass its input on. It starts at the tail, because
// the oldest input has come furthest. It also asks them during a pause if a handshake needs
// input.
func (in *inbound) resumeStandIns(ch *Channel) {
	if in.rare == nil || in.rare.standIns == nil {
		return
	}
	for c := ch.pipeline.last; c != nil; c = c.prev {
		wanted := in.wanted(ch) && (in.reasons(ch)&stopsForHandlers == 0 || !ch.life.sealed())
		if wanted && c.state == contextActive && c.in&(inStandIn|inFenced) == inStandIn {
			c.notice(onResume)
		}
	}
	in.rare.standIns = slices.DeleteFunc(in.rare.standIns, func(s standIn) bool { return s.at.state == contextRemoved })
	if len(in.rare.standIns) == 0 {
		in.rare.standIns = nil
	}
}

// DeferActive delays OnActive for the handlers after this one, until resume is called
// on the loop or this handler is removed. Use it when a preamble, such as a proxy's
// header, must be read before they start. Call it in OnAdded or OnActive; it has no
// effect on handlers that are active already.
//
// Meanwhile those handlers get no input, errors or notices. If the channel closes
// first, they hear only OnRemoved.
func (c *Context) DeferActive() (resume func()) {
	c.mustBeOnLoop("DeferActive")
	if c.state != contextRemoved {
		c.in |= inDefersActive
	}
	return c.once("DeferActive", c.stopDeferringActive)
}

func (c *Context) stopDeferringActive() {
	p := &c.ch.pipeline
	if !c.ch.life.live() || !c.in.has(inDefersActive) {
		return
	}
	c.in &^= inDefersActive
	if p.stage == pipelineActive {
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
