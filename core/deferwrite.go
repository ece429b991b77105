package core

// This file is the outbound part's record of futures whose messages a handler has
// kept for later.

// A deferral counts the kept parts of one future's message. There are several if
// an encoder has cut it up.
type deferral struct{ unfinished, unsent int }

// DeferWrite lets OnWrite keep its message for later while other messages pass. To
// delay all writes, use [Context.PauseWrites]. The future of the kept message, if it
// has one, waits for finish. Call finish on the loop: with nil just after you have
// written the message, or with the reason why you never will. Calling it again does
// nothing.
//
// The handler must copy lent bytes that it keeps, and count them with
// [Context.CountQueued].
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
