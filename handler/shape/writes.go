// This file owns the handler that paces output.

package shape

import (
	"bytes"
	"errors"
	"math"

	"golang.org/x/time/rate"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// Writes returns a handler for one channel that lets output pass no faster than
// limiter allows, file regions included. Writes wait in order, count towards the
// watermarks and the backlog's limits, and keep their futures. A close waits
// behind them. A channel that has failed gives them up once the limiter has let
// nothing through for a second.
func Writes(limiter *rate.Limiter) core.Handler {
	if limiter == nil {
		return errors.New("shape: Writes: the limiter is nil")
	}
	return &writer{allowance: allowance{limiter: limiter}}
}

// A writer keeps the unsent part of at most one message, and pauses writes meanwhile.
// Core holds the later messages, and completes that message's future afterwards.
type writer struct {
	owner     codec.Owner
	allowance allowance
	bytes     []byte
	copySize  int             // of the private copy that bytes is the end of, or zero if they are shared
	uncount   func(bytes int) // takes sent bytes off the backlog
	file      core.FileRegion
	resume    func() // set while writes are paused
}

func (w *writer) OnAdded(c *core.Context) {
	if w.owner.Claim(c, "a shape.Writes handler") {
		w.allowance.start(c, func() { w.proceed(c) })
	}
}

func (w *writer) OnWrite(c *core.Context, msg any) error {
	switch m := msg.(type) {
	case *core.Buffer:
		w.writeBytes(c, m)
	case core.FileRegion:
		if err := m.Validate(); err != nil || m.Length == 0 {
			return err
		}
		w.file, w.resume = m, c.PauseWrites()
		w.proceed(c)
	case *core.Datagram:
		w.writeWhole(c, msg, len(m.Data))
	default:
		c.Write(msg)
	}
	return nil
}

func (w *writer) writeWhole(c *core.Context, msg any, size int) {
	w.allowance.debt += size
	c.Write(msg)
	if !w.allowance.settle(c) {
		w.resume = c.PauseWrites()
	}
}

func (w *writer) writeBytes(c *core.Context, out *core.Buffer) {
	if out.Len() == 0 || carriesDatagrams(c.Channel()) {
		w.writeWhole(c, out, out.Len())
		return
	}
	n := w.allowance.take(c, out.Len())
	if n == out.Len() {
		c.Write(out) // The same buffer passes on, so a broadcast is not copied.
		return
	}
	if shared := out.Shared(); shared != nil {
		w.bytes = shared.Bytes()[n:]
		w.uncount = c.CountShared(shared, len(w.bytes))
	} else {
		w.bytes, w.uncount = bytes.Clone(out.Bytes()[n:]), func(n int) { c.CountQueued(-n) }
		w.copySize = len(w.bytes)
		c.CountQueued(len(w.bytes))
	}
	if n > 0 {
		c.WriteBytes(out.Bytes()[:n])
	}
	w.resume = c.PauseWrites()
	w.proceed(c)
}

func carriesDatagrams(ch *core.Channel) bool {
	local := ch.LocalAddr()
	return local != nil && (local.Network() == "udp" || local.Network() == "unixgram")
}

// proceed sends the next piece, or resumes writes. It has one piece on its way at
// a time, so a peer that does not read uses up none of a shared limit.
func (w *writer) proceed(c *core.Context) {
	if w.resume == nil || !w.allowance.settle(c) {
		return
	}
	left := w.left()
	if left == 0 {
		resume := w.resume
		w.resume = nil
		resume()
		return
	}
	if n := w.allowance.take(c, left); n > 0 {
		c.Send(w.cut(n)).OnComplete(func(_ struct{}, err error) {
			if err != nil {
				c.Channel().Abort(err) // the stream would have a hole
			} else {
				w.proceed(c)
			}
		})
	}
}

func (w *writer) left() int { return len(w.bytes) + int(min(w.file.Length, math.MaxInt32)) }

// cut takes the next n bytes off the kept message.
func (w *writer) cut(n int) any {
	if w.file.Length > 0 {
		piece := core.FileRegion{File: w.file.File, Offset: w.file.Offset, Length: int64(n)}
		w.file.Offset, w.file.Length = w.file.Offset+int64(n), w.file.Length-int64(n)
		return piece
	}
	piece := w.bytes[:n]
	w.uncount(n)
	w.bytes = w.bytes[n:]
	if len(w.bytes) == 0 {
		w.bytes, w.copySize, w.uncount = nil, 0, nil
	} else if len(w.bytes) < w.copySize-w.copySize/3 {
		// The bytes that were sent no longer count in any limit, so their memory must go too.
		w.bytes, w.copySize = bytes.Clone(w.bytes), len(w.bytes)
	}
	return piece
}

// OnRemoved lifts the limit, so what was kept goes at once.
func (w *writer) OnRemoved(c *core.Context) {
	if w.owner.Context() != c {
		return
	}
	w.allowance.stop(c)
	w.resume = nil
	for w.left() > 0 {
		c.Write(w.cut(w.left()))
	}
}
