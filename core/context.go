package core

import (
	"errors"

	"github.com/petermattis/goid"
)

type contextState uint8

const (
	contextAdded contextState = iota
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
	heard      eventSet // what it has been told of closes, shutdown and unwritability
	state      contextState
	gated      bool
}

var errRemoved = errors.New("gyre: the handler has left its pipeline")

// mustBeOnLoop is too large to inline, so the methods that every message passes
// spell it out.
func (c *Context) mustBeOnLoop(method string) {
	if c.ch.loop.goroutine.Load() != goid.Get() {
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
func (c *Context) Loop() EventLoop { return c.ch.loop.driver }

// Pipeline returns the channel's pipeline.
func (c *Context) Pipeline() *Pipeline { return &c.ch.pipeline }

// FireRead gives msg to the next [ReadHandler], unless the channel is closing.
func (c *Context) FireRead(msg any) {
	if goid.Get() != c.ch.loop.goroutine.Load() {
		panicOffLoop("FireRead")
	}
	c.ch.openBatch()
	c.ch.pipeline.fireRead(c, msg)
}

// FireBytes lends p to the next [ReadHandler] as a [*Buffer], without copying
// or allocating.
func (c *Context) FireBytes(p []byte) {
	if goid.Get() != c.ch.loop.goroutine.Load() {
		panicOffLoop("FireBytes")
	}
	c.ch.openBatch()
	if s := &c.ch.loop.scratch; !s.scribbles {
		b := s.lend(p)
		c.ch.pipeline.fireRead(c, b)
		s.takeBack(b)
	} else {
		c.ch.pipeline.fireBytes(c, p)
	}
}

// FireEOF gives the end of the input to the next [EOFHandler].
func (c *Context) FireEOF() {
	c.mustBeOnLoop("FireEOF")
	c.ch.endBatch()
	c.ch.pipeline.fireEOF(c)
}

// FireEvent gives a user event to the next [EventHandler].
func (c *Context) FireEvent(event any) {
	c.mustBeOnLoop("FireEvent")
	c.ch.pipeline.fireEvent(c, event)
}

// FireError gives err, unless nil, to the next [ErrorHandler]. If none deals
// with it, it closes the channel.
func (c *Context) FireError(err error) {
	c.mustBeOnLoop("FireError")
	if err != nil {
		c.ch.pipeline.fireError(c, err)
	}
}

// Write is [Channel.Write] from this handler on. A write to a channel that is
// closing is dropped; use Send to know.
func (c *Context) Write(msg any) {
	if goid.Get() != c.ch.loop.goroutine.Load() {
		panicOffLoop("Write")
	}
	if b, ok := msg.(*Buffer); !ok || b == nil {
		c.write(payloadOf(msg))
	} else if !c.writeQuickly(b.data) {
		c.write(payload{bytes: b.data})
	}
}

// WriteBytes writes one message made of parts, such as a header and a body. It
// spares the allocation that making an interface of a slice costs.
func (c *Context) WriteBytes(parts ...[]byte) {
	if goid.Get() != c.ch.loop.goroutine.Load() {
		panicOffLoop("WriteBytes")
	}
	if len(parts) != 1 {
		c.writeParts(parts)
	} else if !c.writeQuickly(parts[0]) {
		c.write(payload{bytes: parts[0]})
	}
}

func (c *Context) write(p payload) {
	if err := c.ch.write(c, p, nil); err != nil && c.ch.config.datagrams && c.ch.Active() {
		c.ch.raise(datagramError{err})
	}
}

// Send is [Channel.Send] from this handler on.
func (c *Context) Send(msg any) *Future[struct{}] {
	c.mustBeOnLoop("Send")
	future := &Future[struct{}]{loop: c.ch.loop}
	if err := c.ch.write(c, payloadOf(msg), future); err != nil {
		future.fail(err)
	}
	return future
}

// Flush is [Channel.Flush] from this handler on.
func (c *Context) Flush() {
	c.mustBeOnLoop("Flush")
	c.ch.catchUp()
	c.ch.flush(c)
}

// CloseWrite is [Channel.CloseWrite] from this handler on.
func (c *Context) CloseWrite() {
	c.mustBeOnLoop("CloseWrite")
	c.ch.catchUp()
	c.ch.travel(c, signal{kind: signalCloseWrite})
}

// Close is [Channel.Close] from this handler on.
func (c *Context) Close() {
	c.mustBeOnLoop("Close")
	c.ch.catchUp()
	c.ch.requestClose(c)
}

// Fail closes the channel for a cause that no handler can overrule, such as a
// timeout or a broken protocol. What was written before is still sent, without
// asking any [CloseHandler], and OnError hears the cause before OnInactive.
// Since peers bring such failures about, only a [*PanicError] is logged above
// the debug level. A nil cause is [ErrAborted].
func (c *Context) Fail(cause error) {
	c.mustBeOnLoop("Fail")
	ch := c.ch
	if ch.catchUp(); ch.phase != phaseOpen {
		return
	}
	if cause == nil {
		cause = ErrAborted
	}
	if _, panicked := errors.AsType[*PanicError](cause); panicked {
		ch.fail(cause)
		return
	}
	ch.beginClosing(cause)
	ch.raise(cause)
}

// Progress returns how much output has passed the head of the pipeline, and how
// much of that the kernel has taken: in bytes, or else in datagrams.
func (c *Context) Progress() (written, sent int64) {
	c.mustBeOnLoop("Progress")
	return c.ch.out.written, c.ch.out.sent
}

// AddBefore inserts handlers on the socket's side of this one.
func (c *Context) AddBefore(handlers ...Handler) error {
	err := c.mayAdd("AddBefore", handlers)
	if err == nil {
		c.ch.pipeline.insert(c.prev, handlers)
	}
	return err
}

// AddAfter inserts handlers on the application's side of this one.
func (c *Context) AddAfter(handlers ...Handler) error {
	err := c.mayAdd("AddAfter", handlers)
	if err == nil {
		c.ch.pipeline.insert(c, handlers)
	}
	return err
}

// Replace puts handlers in the place of this one. Whatever it passes on from
// then on, in either direction, reaches them: a decoder's unread bytes too.
func (c *Context) Replace(handlers ...Handler) error {
	if err := c.mayAdd("Replace", handlers); err != nil {
		return err
	}
	p := &c.ch.pipeline
	linked := p.link(nil, c, handlers)
	p.unlink(c)
	if len(linked) > 0 {
		c.prev = linked[len(linked)-1]
	}
	p.welcome(linked)
	c.dismiss()
	return nil
}

// Remove takes the handler out of the pipeline, if it is still there. It can
// still pass events on.
func (c *Context) Remove() {
	c.mustBeOnLoop("Remove")
	c.ch.catchUp()
	c.ch.pipeline.settle()
	if c.state != contextRemoved {
		c.ch.pipeline.unlink(c)
		c.dismiss()
	}
}

func (c *Context) mayAdd(method string, handlers []Handler) error {
	c.mustBeOnLoop(method)
	c.ch.catchUp()
	c.ch.pipeline.settle()
	if err := c.ch.pipeline.check(handlers); err != nil {
		return err
	}
	if c.state == contextRemoved {
		return errRemoved
	}
	return nil
}
