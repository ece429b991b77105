package core

// This file owns the futures of writes. A future cannot ride on its message, since an encoder
// may cut that up or replace it. So a mark follows the message through the pipeline, and learns
// at the head where its last byte is. A piece that a handler defers gets a mark of its own.

const (
	// The futures of many tiny messages take more memory than the messages do. So each
	// mark after the first freeMarks counts for markCost in the backlog.
	freeMarks = 256
	markCost  = 128
)

// A receipt is the future of one write. It succeeds when the kernel has taken the bytes before
// all its marks.
type receipt struct {
	Future[struct{}]
	marks int // how many have yet to be sent
}

func newReceipt(ch *Channel) *receipt {
	return &receipt{Future: Future[struct{}]{loop: ch.loop}, marks: 1}
}

// failIf fails the write's future, if it has one and there is an error.
func (r *receipt) failIf(err error) {
	if r != nil && err != nil {
		r.fail(err)
	}
}

// flight returns the receipt of the message that is passing through the encoders, or nil.
func (o *outbound) flight() *receipt {
	if o.rare == nil {
		return nil
	}
	return o.rare.flight
}

func (o *outbound) setFlight(r *receipt) (outer *receipt) {
	outer, o.more().flight = o.flight(), r
	return outer
}

// passWithReceipt is pass for a message whose receipt, which may be nil, is not the one in flight.
func (o *outbound) passWithReceipt(ch *Channel, origin *Context, msg any, parts [][]byte, r *receipt) {
	outer := o.setFlight(r)
	defer o.setFlight(outer)
	o.pass(ch, origin, msg, parts)
	if r != nil {
		o.travel(ch, origin, signal{kind: signalMark, receipt: r})
	}
}

// placeMark is called when a mark has reached the head.
func (o *outbound) placeMark(ch *Channel, r *receipt) {
	rare := o.more()
	if !ch.Active() || rare.dropped {
		r.fail(ch.life.refusal(ch))
		return
	}
	written, _ := ch.sender.positions(ch)
	rare.marks.Add(written, r)
	ch.service.noteWrites(ch)
	if rare.marks.Len() > freeMarks {
		ch.meter.hold(ch, bytesCharge(markCost))
	}
}

func (o *outbound) hasMarks() bool { return o.rare != nil && o.rare.marks.Len() > 0 }

// nextMark returns the first position past sent at which a mark waits, if there is one.
func (o *outbound) nextMark(sent int64) (position int64, ok bool) {
	if o.rare == nil {
		return 0, false
	}
	return o.rare.marks.After(sent)
}

// endMarks takes away the marks up to a position. They have been sent, unless err says why not.
func (o *outbound) endMarks(ch *Channel, position int64, err error) {
	for o.hasMarks() {
		r, reached := o.rare.marks.Reached(position)
		if !reached {
			return
		}
		r.marks--
		if r.marks == 0 {
			r.complete(struct{}{}, err)
		}
		if o.rare.marks.Len() >= freeMarks {
			ch.meter.release(ch, bytesCharge(markCost))
			ch.service.noteWrites(ch)
		}
	}
}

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
	r := c.ch.out.flight()
	if r == nil || c.out&outWriting == 0 {
		return func(error) {}
	}
	r.marks++
	d := &deferredMark{c, r}
	c.ch.watchEnd(d)
	return d.finish
}

// A deferredMark waits at a handler, with the piece that the handler has put aside.
type deferredMark struct {
	at      *Context
	receipt *receipt // nil once the mark has gone on
}

func (d *deferredMark) finish(err error) {
	d.at.mustBeOnLoop("DeferWrite's result")
	ch, r := d.at.ch, d.receipt
	d.receipt = nil
	ch.unwatchEnd(d)
	if err == nil && !ch.life.takesNewWrites() && !ch.out.passesOn(ch, d.at) {
		err = ch.life.refusal(ch) // The handler's write has come too late, and was dropped.
	}
	r.failIf(err)
	if r != nil {
		ch.out.travel(ch, d.at, signal{kind: signalMark, receipt: r})
	}
}

func (d *deferredMark) channelEnded(ch *Channel) { d.finish(ch.life.refusal(ch)) }
