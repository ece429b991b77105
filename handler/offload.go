package handler

import (
	"bytes"
	"errors"

	"github.com/gyre/gyre/core"
)

// Offload returns a handler, for one channel, that gives messages of type T to
// work on an executor, one at a time and in order. Other messages pass on at
// once. work may block, and answers through the Channel. A [*core.Buffer],
// [*core.Datagram] or []byte is copied for it, and is its to keep.
//
// Reading pauses while the queue is full (see [WithQueueLimit]), and work waits
// while the channel is over its read limit. The peer's FIN and the errors of
// earlier handlers wait behind the queue. At shutdown reading stops, and the
// channel closes when the queue, and the frames that decoders hold, are done.
//
// An error from work, a panic in it or an executor's refusal closes the channel,
// and is the cause; earlier answers are still sent. A later OnError hears of an
// error in time to write a last message. Once a channel is closed for any reason,
// the messages that have not been started are dropped.
func Offload[T any](offloader *Offloader, work func(ch *core.Channel, msg T) error) core.Handler {
	if offloader == nil || work == nil {
		return errors.New("gyre: Offload needs an Offloader and a function")
	}
	return &offload[T]{offloader: offloader, work: work}
}

// offload keeps its queue on the loop, and has one job out at a time.
type offload[T any] struct {
	owner
	offloader *Offloader
	work      func(*core.Channel, T) error

	queue    []queued[T] // the first is the job's
	bytes    int
	job      *job
	release  func() // of the hold, while the queue is not empty
	resume   func() // of the pause, while it is full
	restart  func() // of the pause for shutdown
	eof      bool   // waits behind the queue
	backedUp bool   // the next job waits for the peer to take earlier answers
	stopped  bool
	removed  bool
	reported error // later handlers have had it, and need not again as the cause
}

// queued is a message, or an error that keeps its place among them.
type queued[T any] struct {
	msg  T
	size int
	err  error
}

func (h *offload[T]) OnAdded(c *core.Context) { h.claim(c, "Offload") }

func (h *offload[T]) OnRead(c *core.Context, msg any) {
	if _, ok := msg.(T); !ok {
		c.FireRead(msg)
	} else if !h.stopped {
		kept, size := keep(msg)
		h.push(c, queued[T]{msg: kept.(T), size: size})
	}
}

// keep returns a message that outlives the callback, and its size.
func keep(msg any) (kept any, size int) {
	switch m := msg.(type) {
	case *core.Buffer:
		return m.Clone(), m.Len()
	case *core.Datagram:
		return &core.Datagram{Data: bytes.Clone(m.Data), Addr: m.Addr}, len(m.Data)
	case []byte:
		return bytes.Clone(m), len(m)
	case string:
		return msg, len(m)
	case core.Sizer:
		return msg, max(m.Size(), 0)
	}
	return msg, 0
}

func (h *offload[T]) OnError(c *core.Context, err error) {
	switch {
	case h.reported != nil && errors.Is(err, h.reported):
	case len(h.queue) == 0 || !c.Channel().Active():
		c.FireError(err)
	default:
		h.push(c, queued[T]{err: err})
	}
}

func (h *offload[T]) OnEOF(c *core.Context) {
	if len(h.queue) == 0 {
		c.FireEOF()
	} else {
		h.eof = true
	}
}

func (h *offload[T]) OnWritability(c *core.Context, writable bool) {
	if writable && h.backedUp && !h.stopped {
		h.advance(c)
	}
}

// OnShutdown stops reading, or a busy peer would renew the hold for ever. That
// pause would also strand what decoders have held back, so it starts at the end
// of a resume, which comes before any further read.
func (h *offload[T]) OnShutdown(c *core.Context) {
	ch := c.Channel()
	defer ch.Pause()()
	_ = ch.Pipeline().AddFirst(afterResume(func() { // fails only on a closed channel
		if h.restart == nil && !h.removed {
			h.restart = ch.Pause()
		}
	}))
}

// afterResume, at the head of a pipeline, runs once the other handlers have
// emitted all that they held back.
type afterResume func()

func (f afterResume) OnResume(*core.Context) { f() }

func (h *offload[T]) OnClose(c *core.Context) {
	h.stop()
	c.Close()
}

func (h *offload[T]) OnInactive(*core.Context) { h.stop() }

// OnRemoved leaves the queue of an open channel to be finished.
func (h *offload[T]) OnRemoved(c *core.Context) {
	if h.owns(c) {
		undo(&h.restart)
		h.removed = true // it hears of writability no more
		h.OnWritability(c, true)
	}
}

func (h *offload[T]) push(c *core.Context, next queued[T]) {
	h.queue = append(h.queue, next)
	h.bytes += next.size
	if h.resume == nil && (len(h.queue) >= h.offloader.maxMessages || h.bytes >= h.offloader.maxBytes) {
		h.resume = c.Channel().Pause()
	}
	if h.release == nil {
		h.release = c.Channel().Hold()
		h.advance(c)
	}
}

func (h *offload[T]) pop() {
	h.bytes -= h.queue[0].size
	h.queue[0], h.queue = queued[T]{}, h.queue[1:]
	if len(h.queue) <= h.offloader.maxMessages/2 && h.bytes <= h.offloader.maxBytes/2 {
		undo(&h.resume)
	}
}

// advance starts the next message, or passes on what waited behind the last.
func (h *offload[T]) advance(c *core.Context) {
	ch := c.Channel()
	for len(h.queue) > 0 && h.queue[0].err != nil {
		err := h.queue[0].err
		h.pop()
		c.FireError(err)
	}
	if ch.Err() != nil {
		h.stop()
	}
	if h.backedUp = len(h.queue) > 0 && ch.OverReadLimit() && !ch.Writable() && !h.removed; h.backedUp {
		h.job = nil
		return
	}
	if len(h.queue) > 0 {
		msg := h.queue[0].msg
		h.job = &job{
			work:   func() error { return h.work(ch, msg) },
			finish: onLoop(ch, func(_ struct{}, err error) { h.finish(c, err) }),
		}
		h.offloader.submit(h.job)
		return
	}
	h.queue, h.job = nil, nil
	if h.eof {
		h.eof = false
		c.FireEOF()
	}
	undo(&h.release)
}

// finish runs after what the work wrote, since both were queued on the loop.
func (h *offload[T]) finish(c *core.Context, err error) {
	switch {
	case !c.Channel().Active():
	case err != nil:
		h.stop()
		h.fail(c, err)
	case !h.stopped:
		h.pop()
		h.advance(c)
	}
}

// fail lets later handlers have a last word on an error, and has one that they
// leave alone logged. They cannot keep the channel open, as a message is lost.
func (h *offload[T]) fail(c *core.Context, err error) {
	if _, panicked := errors.AsType[*core.PanicError](err); !panicked {
		h.reported = err
		c.FireError(err)
	}
	c.Fail(err)
}

func (h *offload[T]) stop() {
	if h.job != nil {
		h.offloader.withdraw(h.job)
	}
	h.queue, h.bytes, h.job, h.eof, h.stopped = nil, 0, nil, false, true
	undo(&h.resume)
	undo(&h.release)
}

// undo ends a pause or hold, if there is one.
func undo(end *func()) {
	if f := *end; f != nil {
		*end = nil
		f()
	}
}
