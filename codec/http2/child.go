// This file owns a stream's child channel: it carries the channel's bytes within the stream's
// windows, and turns the ways in which one of them ends into those of the other.

package http2

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/core"
)

// A child is the [core.Carrier] of a stream, and as a [consumer] gives it the stream's input.
type child struct {
	stream *stream
	link   *core.Child   // nil until the channel has opened
	c      *core.Context // the channel's first handler

	translator translator // nil for a tunnel
	heads      []any      // those that came during a pause
	last       any        // the trailers, which wait behind the data

	trailer *hpack.Block // outbound, and waiting behind the data
	// cause is why the stream ended, if that was before its channel did.
	cause error
	// whole says that the end of the channel's output is the end of a message. Otherwise
	// it cuts one short, and resets the stream.
	whole      bool
	starved    bool // it is in the connection's list of those
	eofPassed  bool
	outputLost bool // output was offered after the stream had gone
}

// A translator makes a channel's message of a head or of trailers.
type translator interface {
	translate(m *message, isTrailer bool) any
}

// open opens the channel. carrier is e or embeds it, and the first handler that initialize
// adds must set e.c.
func (e *child) open(s *stream, carrier core.Carrier, initialize core.Initializer, options ...core.ChannelOption) (err error) {
	e.stream, s.child = s, e
	s.conn.channels++
	s.conn.watchOutput()
	e.link, err = s.conn.c.OpenChild(carrier, initialize, options...)
	if err != nil {
		e.Close(err)
	}
	return err
}

func (e *child) resume() {
	if e.link != nil {
		e.link.Resume()
	}
}

// Send implements [core.Carrier]. A child keeps its place among the starved until it has
// sent something, so each gets the connection's window in turn.
func (e *child) Send(p []byte) int {
	s := e.stream
	if s.gone {
		e.outputLost = true
		e.abortIfLost()
		return 0
	}
	size := min(len(p), s.room())
	if size > 0 {
		w := newWorkspace()
		s.appendData(w, p[:size], false)
		s.finishWrite(w)
	}
	if size > 0 {
		e.setStarved(false)
	}
	e.setStarved(size < len(p) && s.sendWindow > 0)
	return size
}

func (e *child) setStarved(starved bool) {
	if starved == e.starved {
		return
	}
	n := e.stream.conn
	e.starved = starved
	if starved {
		n.starved = append(n.starved, e)
		return
	}
	i := slices.Index(n.starved, e)
	n.starved = slices.Delete(n.starved, i, i+1)
	n.feedStarved()
}

// Consumed implements [core.Carrier].
func (e *child) Consumed(n int) { e.stream.taken(n) }

// CloseWrite implements [core.Carrier].
func (e *child) CloseWrite() {
	if e.whole && e.stream.headSent {
		e.stream.sendEnd(e.trailer)
		e.trailer = nil
	}
}

// Close implements [core.Carrier].
func (e *child) Close(cause error) {
	s, n := e.stream, e.stream.conn
	e.setStarved(false)
	n.channels--
	if s.id == 0 && !s.gone {
		s.gone = true
		n.unsent--
	}
	s.release(cmp.Or(cause, e.cause))
	n.review()
}

func (e *child) head(m *message) {
	head := e.translator.translate(m, false)
	if e.c.Channel().Paused() || len(e.heads) > 0 {
		e.heads = append(e.heads, head)
	} else {
		e.c.FireRead(head)
	}
}

func (e *child) passHeads() {
	for len(e.heads) > 0 {
		head := e.heads[0]
		e.heads[0], e.heads = nil, e.heads[1:]
		e.c.FireRead(head)
	}
}

// passLast passes on the messages that are left, once the data has ended.
func (e *child) passLast() {
	e.passHeads()
	if e.last != nil {
		e.c.FireRead(e.last)
	}
	e.last, e.eofPassed = nil, true
}

func (e *child) data(p []byte) { e.link.DeliverBytes(p) }

func (e *child) end(trailer *message) {
	if trailer != nil && e.translator != nil {
		e.last = e.translator.translate(trailer, true)
	}
	e.link.EndInput(io.EOF)
}

// abort spares a message that has arrived whole, unless a client has cancelled it: a server
// resets a stream once it has answered early, and may close while a response is still being read.
func (e *child) abort(cause error) {
	s := e.stream
	e.setStarved(false)
	reset, isReset := errors.AsType[*Error](cause)
	if s.endDelivered && (s.conn.isClient() || isReset && reset.Code == CodeNoError) {
		e.cause = cause
		e.resume()
	} else if e.c != nil {
		e.c.Channel().Abort(cause)
	}
}

// abortIfLost ends a channel whose output can never be sent, once it has had all its input.
func (e *child) abortIfLost() {
	if e.outputLost && e.eofPassed {
		e.c.Channel().Abort(e.cause)
	}
}

// shutdown does nothing, since package core tells each channel.
func (e *child) shutdown() {}

// A childHandler is the first handler of a child channel. It keeps heads and trailers in
// order with the data.
type childHandler struct{ child *child }

func (h childHandler) OnAdded(c *core.Context) { h.child.c = c }

func (h childHandler) OnResume(*core.Context) { h.child.passHeads() }

func (h childHandler) OnRead(c *core.Context, msg any) {
	h.child.passHeads()
	c.FireRead(msg)
}

func (h childHandler) OnEOF(c *core.Context) {
	h.child.passLast()
	c.FireEOF()
	h.child.abortIfLost()
}
