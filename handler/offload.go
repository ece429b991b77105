package handler

// This file owns one channel's side of offloading: its queue, and what waits behind it.

import (
	"errors"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/oncore/handlerkit"
)

// queuedOverhead is about what a queued message takes besides its bytes.
const queuedOverhead = 64

// Offload returns a handler, for one channel, that gives messages of type T to
// work on an executor, one at a time and in order. Other messages pass on at
// once. work may block, and answers through the Channel. A [*core.Buffer],
// [*core.Datagram] or []byte is copied first, so work may keep it.
//
// Reading pauses while the queue is full (see [WithQueueLimit]). Once the channel is
// over its read limit, work waits until it is writable again. The queue counts towards
// [core.WithInputBudget]. The peer's FIN and the errors of earlier handlers wait
// behind the queue. At shutdown reading stops, and the channel closes when the queue
// and the frames that decoders hold are done. The group waits for work, so if work
// calls the group's Shutdown, that fails with [core.ErrOnLoop].
//
// An error from work, a panic in it or an executor's refusal closes the channel,
// and is the cause; earlier answers are still sent. A later OnError hears of an
// error in time to write a last message. Once anyone has asked for a close,
// the messages that have not been started are dropped.
func Offload[T any](offloader *Offloader, work func(ch *core.Channel, msg T) error) core.Handler {
	if offloader == nil || work == nil {
		return errors.New("gyre: Offload needs an Offloader and a function")
	}
	return &offload[T]{offloader: offloader, work: work}
}

// offload keeps its queue on the loop, and has one job out at a time.
type offload[T any] struct {
	owner     codec.Owner
	offloader *Offloader
	work      func(*core.Channel, T) error
	job       *offloadJob[T] // nil until the first message

	queue    []queued[T]  // the first is the message that the job works on
	single   [1]queued[T] // the queue's memory, until it needs more
	bytes    int
	release  func() // ends the hold that keeps the channel open after the handler's removal
	resume   func() // ends the pause for a full queue
	restart  func() // ends the pause for shutdown
	eof      bool   // EOF waits behind the queue
	backedUp bool   // the next job waits for the peer to take earlier answers
	stopped  bool
	removed  bool
	reported error // an error of work that later handlers have heard, and must not hear twice
}

// queued is a message, or an error that keeps its place among them.
type queued[T any] struct {
	msg  T
	size int
	err  error
}

func (h *offload[T]) OnAdded(c *core.Context) { h.owner.Claim(c, "an Offload handler") }

func (h *offload[T]) OnRead(c *core.Context, msg any) {
	if _, ok := msg.(T); !ok {
		c.FireRead(msg)
	} else if !h.stopped {
		kept, size := handlerkit.Keep(msg)
		h.push(c, queued[T]{msg: kept.(T), size: size})
	}
}

func (h *offload[T]) OnError(c *core.Context, err error) {
	switch {
	case h.reported != nil && errors.Is(err, h.reported):
	case c.Closing():
		h.stop(c)
		c.FireError(err)
	case len(h.queue) == 0:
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

// OnShutdown stops reading, or a busy peer would keep the queue from ever emptying.
// Pausing at once would also keep decoders from emitting the frames that they hold.
// So it pauses and resumes, which makes them emit those, and starts the lasting pause
// at the end of that resume, before any further read.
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
	h.stop(c)
	c.Close()
}

func (h *offload[T]) OnInactive(c *core.Context) { h.stop(c) }

// OnRemoved leaves the queue of an open channel to be finished.
func (h *offload[T]) OnRemoved(c *core.Context) {
	if h.owner.Context() == c {
		undo(&h.restart)
		if len(h.queue) > 0 {
			h.release = c.Channel().Hold()
		}
		h.removed = true // A removed handler gets no OnWritability, so it must not wait for one.
		h.OnWritability(c, true)
	}
}

func (h *offload[T]) push(c *core.Context, next queued[T]) {
	idle := h.queue == nil
	if idle {
		h.queue = h.single[:0]
	}
	h.queue = append(h.queue, next)
	h.bytes += next.size
	c.Channel().CountInput(next.size + queuedOverhead)
	if h.resume == nil && (len(h.queue) >= h.offloader.maxMessages || h.bytes >= h.offloader.maxBytes) {
		h.resume = c.Channel().Pause()
	}
	if idle {
		c.SetHeld(true)
		h.advance(c)
	}
}

func (h *offload[T]) pop(c *core.Context) {
	size := h.queue[0].size
	h.bytes -= size
	c.Channel().CountInput(-size - queuedOverhead)
	h.queue[0], h.single[0], h.queue = queued[T]{}, queued[T]{}, h.queue[1:]
	if len(h.queue) <= h.offloader.maxMessages/2 && h.bytes <= h.offloader.maxBytes/2 {
		undo(&h.resume)
	}
}

// advance starts the next message, or passes on what waited behind the last.
func (h *offload[T]) advance(c *core.Context) {
	ch := c.Channel()
	for len(h.queue) > 0 && h.queue[0].err != nil && !c.Closing() {
		err := h.queue[0].err
		h.pop(c)
		c.FireError(err)
	}
	if c.Closing() {
		h.stop(c)
	}
	h.backedUp = len(h.queue) > 0 && ch.OverReadLimit() && !ch.Writable() && !h.removed
	switch {
	case h.backedUp:
	case len(h.queue) > 0:
		if h.job == nil {
			h.job = newOffloadJob(ch, h.work, func(started bool, err error) { h.finish(c, started, err) })
		}
		h.job.submit(&h.offloader.pool, h.queue[0].msg)
	default:
		h.queue = nil
		if h.eof {
			h.eof = false
			c.FireEOF()
		}
		h.letGo(c)
	}
}

// finish runs after what the work wrote, since both were queued on the loop.
func (h *offload[T]) finish(c *core.Context, started bool, err error) {
	switch {
	case !c.Channel().Active():
		h.stop(c)
	case err != nil:
		h.stop(c)
		h.fail(c, err)
	case !h.stopped:
		if started {
			h.pop(c)
		}
		h.advance(c)
	}
}

// fail gives an error to later handlers, which may write a last message. If none
// takes it, it is logged. The channel closes either way, since a message is lost.
func (h *offload[T]) fail(c *core.Context, err error) {
	if _, panicked := errors.AsType[*core.PanicError](err); !panicked {
		h.reported = err
		c.FireError(err)
	}
	c.Fail(err)
}

func (h *offload[T]) stop(c *core.Context) {
	if h.job != nil {
		h.job.withdraw(&h.offloader.pool)
	}
	c.Channel().CountInput(-h.bytes - len(h.queue)*queuedOverhead)
	h.queue, h.single[0], h.bytes, h.eof, h.stopped = nil, queued[T]{}, 0, false, true
	undo(&h.resume)
	h.letGo(c)
}

// letGo ends the hold that the queue had on the channel.
func (h *offload[T]) letGo(c *core.Context) {
	c.SetHeld(false)
	undo(&h.release)
}

// undo ends a pause or hold, if there is one.
func undo(end *func()) {
	if f := *end; f != nil {
		*end = nil
		f()
	}
}
