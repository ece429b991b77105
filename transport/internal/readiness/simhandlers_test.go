//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

// This file owns the simulation's handlers. None of them changes the bytes of
// the stream, so that they may come and go at any time.

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// A moment is a kind of handler call, in which the script can have something done.
type moment int

const (
	inRead moment = iota
	inReadComplete
	inWritability
	inEOF
	inError
	inShutdown
	inInactive
	// From here on a message may be on its way through the pipeline.
	inWrite
	inFlush
	inClose
	moments
)

// conn is what the simulation knows of one connection. It is also the last
// handler of its channel that does anything.
type conn struct {
	ledger
	peer
	channel atomic.Pointer[core.Channel]

	ending   atomic.Bool // something may have begun to close it
	closed   atomic.Bool // that was not only FIN or shutdown, which wait for holds
	deferred atomic.Bool // a handler may be deferring the close
	gated    atomic.Bool // writes may be waiting at a gate, where a failure drops them

	// The rest belongs to the loop.
	context     *core.Context
	extras      []extra
	traps       [moments][]func()
	received    []byte
	events      []string
	inside      bool // one of this handler's inbound calls is on the stack
	pauses      int
	closeAsked  bool
	unwritable  bool
	sawEOF      bool
	established bool // its own TLS handshake has succeeded

	faultsMu sync.Mutex
	faults   []string
}

// An extra is a handler that the script has added.
type extra struct {
	handler core.Handler
	// low says that it may stand below TLS.
	low bool
}

func (c *conn) check(ok bool, fault string) {
	if !ok {
		c.faultsMu.Lock()
		defer c.faultsMu.Unlock()
		c.faults = append(c.faults, fault)
	}
}

// spring does what the script has left for this moment.
func (c *conn) spring(at moment) {
	traps := c.traps[at]
	c.traps[at] = nil
	for _, act := range traps {
		c.record("in moment %d:", at)
		act()
	}
}

// hear checks that an event may come now, and springs its traps.
func (c *conn) hear(event string, at moment) {
	c.check(len(c.events) > 0, event+" came before active")
	c.check(!slices.Contains(c.events, "inactive"), event+" followed inactive")
	c.check(!c.inside, event+" came in the middle of the handler's own call")
	if !slices.Contains(c.events, event) {
		c.events = append(c.events, event)
	}
	c.inside = true
	defer func() { c.inside = false }()
	c.spring(at)
}

func (c *conn) OnActive(ctx *core.Context) {
	c.check(len(c.events) == 0, "active came twice")
	c.context, c.events = ctx, append(c.events, "active")
}

func (c *conn) OnEvent(_ *core.Context, event any) { _, c.established = event.(handler.TLSEstablished) }

func (c *conn) OnShutdown(*core.Context)     { c.hear("shutdown", inShutdown) }
func (c *conn) OnReadComplete(*core.Context) { c.hear("read-complete", inReadComplete) }

func (c *conn) OnRead(_ *core.Context, msg any) {
	c.check(!c.sawEOF, "a read followed EOF")
	c.check(c.pauses == 0, "a read came during a pause")
	c.check(!c.closeAsked || c.deferred.Load(), "a read came after a close was asked for")
	c.hear("read", inRead) // first, since the bytes must outlast whatever the handler does
	c.received = append(c.received, msg.(*core.Buffer).Bytes()...)
}

func (c *conn) OnEOF(ctx *core.Context) {
	c.check(!c.sawEOF, "EOF came twice")
	c.sawEOF = true
	c.hear("EOF", inEOF)
	ctx.FireEOF()
}

func (c *conn) OnError(ctx *core.Context, err error) {
	c.explaining.Store(true)
	defer c.explaining.Store(false)
	c.hear("error", inError)
	ctx.FireError(err)
}

func (c *conn) OnWritability(_ *core.Context, writable bool) {
	c.check(writable == c.unwritable, "writability did not alternate")
	c.unwritable = !writable
	c.hear("writability", inWritability)
}

func (c *conn) OnInactive(ctx *core.Context) {
	select {
	case <-ctx.Channel().Closed().Done():
		c.check(false, "the close future completed before inactive")
	default:
	}
	c.hear("inactive", inInactive)
}

// A parcel is a typed message, which must meet the encoder that [encodeParcels] returns.
type parcel struct{ frame []byte }

func (p parcel) Size() int { return len(p.frame) }

func encodeParcels() core.Handler {
	return core.OnWrite(func(c *core.Context, p parcel) error {
		if p.frame == nil {
			return errSimulated
		}
		c.WriteBytes(p.frame[:frameHeader], p.frame[frameHeader:])
		return nil
	})
}

// outbound is what the encoders share.
type outbound struct {
	conn    *conn
	writing bool
}

// enter notes a call of OnWrite, and returns the function that ends it.
func (o *outbound) enter() (leave func()) {
	o.conn.check(!o.writing, "OnWrite was entered in the middle of its own call")
	o.writing = true
	return func() { o.writing = false }
}

// splitter frames each message in a buffer that it reuses, and writes that in two
// parts, which nothing may come between.
type splitter struct {
	outbound
	buffer []byte
}

func (s *splitter) OnWrite(c *core.Context, msg any) error {
	defer s.enter()()
	b, ok := msg.(*core.Buffer)
	if !ok {
		c.Write(msg)
		return nil
	}
	s.buffer = append(s.buffer[:0], b.Bytes()...)
	half := len(s.buffer) / 2
	c.WriteBytes(s.buffer[:half])
	s.conn.spring(inWrite)
	c.WriteBytes(s.buffer[half:])
	return nil
}

// batcher keeps writes until the flush, as a compressor would.
type batcher struct {
	outbound
	kept     []byte
	flushing bool
}

func (b *batcher) OnWrite(c *core.Context, msg any) error {
	defer b.enter()()
	if in, ok := msg.(*core.Buffer); ok {
		b.kept = append(b.kept, in.Bytes()...)
	} else {
		b.emit(c)
		c.Write(msg)
	}
	return nil
}

func (b *batcher) OnFlush(c *core.Context) {
	b.conn.check(!b.flushing, "OnFlush was entered in the middle of its own call")
	b.flushing = true
	defer func() { b.flushing = false }()
	b.emit(c)
	b.conn.spring(inFlush)
}

func (b *batcher) emit(c *core.Context) {
	kept := b.kept
	if b.kept = nil; len(kept) > 0 {
		c.WriteBytes(kept)
	}
}

// deferrer carries out each close a little later.
type deferrer struct {
	conn  *conn
	delay time.Duration
}

func (d *deferrer) OnClose(c *core.Context)      { d.later(c, c.Close) }
func (d *deferrer) OnCloseWrite(c *core.Context) { d.later(c, c.CloseWrite) }

func (d *deferrer) later(c *core.Context, proceed func()) {
	d.conn.spring(inClose)
	if _, err := c.Channel().Schedule(d.delay, proceed); err != nil {
		proceed()
	}
}

// bystander takes no part in reads or writes.
type bystander struct{ _ byte } // a size gives each its own address

func (*bystander) OnAdded(*core.Context) {}

// newTrickler returns a decoder that passes input on in small pieces.
func newTrickler(piece int) core.Handler {
	return codec.Decoder(piece, func(c *core.Context, in *codec.Input) error {
		c.FireBytes(in.Next(piece))
		return nil
	})
}
