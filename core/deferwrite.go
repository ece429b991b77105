package core

// This file belongs to the outbound part. It keeps a future waiting while a handler has put
// its message aside to write later.

// A deferral counts the calls of DeferWrite for one future's message. There are several if
// an encoder has cut the message up. A call is unfinished until the handler has written its
// piece, and unsent until the kernel has taken that.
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
	// The future's own mark will reach the head before the kept message does, and is
	// ignored there. A second future, part, follows the message when that is written.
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

// settleDeferred completes future when its last piece has been sent, or when any piece fails.
func (o *outbound) settleDeferred(future *Future[struct{}], d *deferral, err error) {
	if d.unsent--; d.unsent == 0 || err != nil {
		delete(o.rare.deferred, future)
		future.fail(err)
	}
}

// failDeferred is called when the channel has finished. It fails the futures for which a
// handler never called finish.
func (o *outbound) failDeferred(ch *Channel) {
	for future, d := range o.rare.deferred {
		if d.unfinished > 0 {
			future.fail(ch.life.refusal(ch))
		}
	}
}
