package core

// This file is the outbound part's record of futures whose messages a handler has
// kept for later.

// A deferral counts the kept parts of one future's message. There are several if
// an encoder has cut it up.
type deferral struct{ unfinished, unsent int }

// DeferWrite is for an OnWrite that keeps its message for later while others pass,
// which [Context.PauseWrites] does not allow. The message's future, if it has one,
// then waits for finish. Call that on the loop, with nil just after writing the
// message, or with the reason why it never will be. Calling it again does nothing.
//
// The handler must copy what is lent, and count it with [Context.CountQueued].
func (c *Context) DeferWrite() (finish func(err error)) {
	c.mustBeOnLoop("DeferWrite")
	ch := c.ch
	future := ch.out.flight()
	if future == nil || c.out&outWriting == 0 {
		return func(error) {}
	}
	d := ch.out.deferralOf(future)
	d.unfinished++
	d.unsent++
	// The future's own mark is ahead of the message, so another has to follow it.
	part := &Future[struct{}]{loop: ch.loop}
	part.OnComplete(func(_ struct{}, err error) { ch.out.settleDeferred(future, d, err) })
	finished := false
	return func(err error) {
		if c.mustBeOnLoop("DeferWrite's result"); finished {
			return
		}
		finished = true
		if d.unfinished--; err != nil {
			part.fail(err)
		} else {
			ch.out.travel(ch, c, signal{kind: signalMark, future: part})
		}
	}
}

func (o *outbound) deferralOf(future *Future[struct{}]) *deferral {
	if o.rare.deferred == nil {
		o.rare.deferred = map[*Future[struct{}]]*deferral{}
	}
	if o.rare.deferred[future] == nil {
		o.rare.deferred[future] = &deferral{}
	}
	return o.rare.deferred[future]
}

func (o *outbound) isDeferred(future *Future[struct{}]) bool {
	return o.rare != nil && o.rare.deferred[future] != nil
}

func (o *outbound) settleDeferred(future *Future[struct{}], d *deferral, err error) {
	if d.unsent--; d.unsent == 0 || err != nil {
		delete(o.rare.deferred, future)
		future.fail(err)
	}
}

// failDeferred ends the futures that the handlers of a finished channel have forgotten.
func (o *outbound) failDeferred(ch *Channel) {
	for future, d := range o.rare.deferred {
		if d.unfinished > 0 {
			future.fail(ch.life.refusal(ch))
		}
	}
}
