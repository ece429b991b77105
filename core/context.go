package core

// This file declares Context, with its methods that fire inbound events and change the
// pipeline. Its other methods are in the files of the parts that they act on.

import "errors"

type contextState uint8

const (
	contextAdded contextState = iota // the handler has yet to hear OnActive
	contextActive
	contextRemoved
)

// A Context is a handler's place in a pipeline. Inbound events that it fires go
// to the handlers behind it, and outbound operations to those before it.
//
// Only the channel's loop may call its methods, and they panic elsewhere. The
// exceptions are Channel, Loop and Pipeline, through which other goroutines act.
type Context struct {
	ch         *Channel
	prev, next *Context
	handler    Handler
	events     eventSet
	heard      eventSet // which closes, shutdown and unwritability the handler has been told of
	state      contextState
	calls      uint8    // how many of the handler's methods are running
	in         bitSet   // belongs to the channel's inbound part
	out        outFlags // belongs to the channel's outbound part
}

var errRemoved = errors.New("gyre: the handler has left its pipeline")

// mustBeOnLoop panics on any goroutine but the loop. It is too large to be inlined, so the
// methods that run for every message repeat its check instead of calling it.
func (c *Context) mustBeOnLoop(method string) {
	if !c.ch.loop.InEventLoop() {
		panicOffLoop(method)
	}
}

func panicOffLoop(method string) {
	panic("gyre: Context." + method + " was called off its event loop: use the Channel, or Loop().Execute")
}

func (ch *Channel) mustBeOnLoop(method string) {
	if !ch.loop.InEventLoop() {
		panic("gyre: " + method + " was called off its event loop: use Loop().Execute")
	}
}

// Channel returns the handler's channel.
func (c *Context) Channel() *Channel { return c.ch }

// Loop returns the channel's loop.
func (c *Context) Loop() EventLoop { return c.ch.loop.self }

// Pipeline returns the channel's pipeline.
func (c *Context) Pipeline() *Pipeline { return &c.ch.pipeline }

// Scribbling reports whether [WithScribbling] is on, as it is in tests. A handler that
// lends messages of its own should then overwrite each one after the callback, so that
// code which wrongly keeps it fails.
func (c *Context) Scribbling() bool { return c.ch.loop.lender.scribbles }

// FireRead gives msg to the next [ReadHandler], unless the channel is closing.
func (c *Context) FireRead(msg any) {
	if !c.ch.loop.InEventLoop() {
		panicOffLoop("FireRead")
	}
	c.ch.in.openBatch(c.ch)
	c.ch.pipeline.fireRead(c, msg)
}

// FireBytes lends p to the next [ReadHandler] as a [*Buffer], without copying
// or allocating.
func (c *Context) FireBytes(p []byte) {
	ch := c.ch
	if !ch.loop.InEventLoop() {
		panicOffLoop("FireBytes")
	}
	ch.in.openBatch(ch)
	b := ch.loop.lender.lend(p)
	ch.pipeline.fireRead(c, b)
	ch.loop.lender.takeBack(b)
}

// FireEOF gives the end of the input to the next [EOFHandler].
func (c *Context) FireEOF() {
	c.mustBeOnLoop("FireEOF")
	c.ch.in.endBatch(c.ch)
	c.ch.pipeline.fire(c, onEOF, nil)
}

// FireEvent gives a user event to the next [EventHandler].
func (c *Context) FireEvent(event any) {
	c.mustBeOnLoop("FireEvent")
	c.ch.pipeline.fire(c, onEvent, event)
}

// FireError gives err, unless nil, to the next [ErrorHandler]. If none deals
// with it, it closes the channel.
func (c *Context) FireError(err error) {
	c.mustBeOnLoop("FireError")
	switch {
	case err == nil:
	case c.out&outEncoding != 0 && c.ch.loop.handling.of(c.ch) != nil:
		c.ch.out.rejectAnswer(c.ch, err)
	case c.ch.pipeline.inOutboundCall():
		c.ch.out.report(c.ch, c, err)
	default:
		c.ch.pipeline.fire(c, onError, err)
	}
}

// once wraps the function that a Context method returns to undo itself. The result checks
// that it is on the loop, and does nothing after its first call.
func (c *Context) once(method string, undo func()) func() {
	return func() {
		c.mustBeOnLoop(method + "'s result")
		first := undo
		if first != nil {
			undo = nil
			first()
		}
	}
}

// AddBefore inserts handlers on the socket's side of this one.
func (c *Context) AddBefore(handlers ...Handler) error {
	err := c.mayAdd("AddBefore", handlers, 0)
	if err == nil {
		c.ch.pipeline.insert(c.prev, handlers)
	}
	return err
}

// AddAfter inserts handlers on the application's side of this one.
func (c *Context) AddAfter(handlers ...Handler) error {
	err := c.mayAdd("AddAfter", handlers, 0)
	if err == nil {
		c.ch.pipeline.insert(c, handlers)
	}
	return err
}

// Replace puts handlers in the place of this one. Whatever it passes on from
// then on, in either direction, reaches them: a decoder's unread bytes too.
func (c *Context) Replace(handlers ...Handler) error {
	if err := c.mayAdd("Replace", handlers, c.events); err != nil {
		return err
	}
	c.ch.pipeline.replace(c, handlers)
	return nil
}

// Remove takes the handler out of the pipeline, if it is still there. It can
// still pass events on: they reach whatever then stands in or behind its place.
func (c *Context) Remove() {
	c.mustBeOnLoop("Remove")
	c.ch.pipeline.prepareChange(c.events)
	c.surrender()
	if c.state != contextRemoved {
		c.ch.pipeline.unlink(c)
		c.dismiss()
	}
}

// mayAdd checks handlers that are to be added beside c, and prepares the pipeline for the
// change. If c is being replaced, leaving is the events that it handles.
func (c *Context) mayAdd(method string, handlers []Handler, leaving eventSet) error {
	c.mustBeOnLoop(method)
	events, err := c.ch.pipeline.check(handlers)
	if err != nil {
		return err
	}
	c.ch.pipeline.prepareChange(events | leaving)
	if leaving != 0 {
		c.surrender()
	}
	if c.state == contextRemoved {
		return errRemoved
	}
	return nil
}
