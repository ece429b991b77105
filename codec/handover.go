// This file owns the passing on of input that a handler held when it left its pipeline.

package codec

import (
	"io"

	"github.com/gyre/gyre/core"
)

// HandOver empties the store of a handler that has left its pipeline, as in its
// OnRemoved. The next handlers get the bytes as they would a later read: after the running
// callback has returned, not during a pause, and ahead of newer input. If the channel has
// closed, the bytes are dropped.
//
// end says what follows the bytes. It is nil if the input goes on, and [io.EOF] if the
// handler has kept the EOF back. Any other error means that the input was cut short
// there, and fails the channel.
func (s *Store) HandOver(c *core.Context, end error) {
	r := remainder{end: end}
	if end != nil {
		r.stage = inputEnding
	}
	s.handOver(c, r)
}

// handOver gives the content to r, and puts r in the handler's place if it has work to do.
func (s *Store) handOver(c *core.Context, r remainder) {
	ch := c.Channel()
	skipped := min(r.skip, int64(s.Len()))
	s.Discard(ch, int(skipped))
	r.skip -= skipped
	// Once the input has ended there is always work, as whatever still arrives must be dropped.
	if s.Len() == 0 && r.skip == 0 && r.stage == inputOpen || !ch.Active() {
		s.Reset(ch)
		return
	}
	standIn := r
	standIn.rest.queue = s.queue.Take()
	if c.HandOver(&standIn) != nil {
		standIn.rest.Reset(ch)
	}
}

// A remainder takes the place of a handler that has left, and finishes its work. Later
// handlers so get the same input however much had arrived when it left.
type remainder struct {
	rest  Store
	skip  int64 // bytes that a decoder consumed before they arrived
	stage inputStage
	end   error // why the input ends, if that is known
}

func (r *remainder) OnRead(c *core.Context, msg any) {
	read, ok := msg.(*core.Buffer)
	switch {
	case !ok:
		c.FireRead(msg)
	case r.stage == inputOpen:
		n := min(r.skip, int64(read.Len()))
		r.skip -= n
		r.rest.Append(c.Channel(), read.Bytes()[n:])
		r.OnResume(c)
	}
}

func (r *remainder) OnEOF(c *core.Context) {
	if r.stage == inputOpen {
		r.stage = inputEnding
		r.OnResume(c)
	}
}

// OnResume passes on the bytes, and then their end unless they have caused a pause.
func (r *remainder) OnResume(c *core.Context) {
	ch := c.Channel()
	if r.rest.Len() > 0 {
		c.FireBytes(r.rest.Bytes())
		r.rest.Reset(ch)
		if r.stage != inputOpen && ch.Paused() {
			return
		}
	}
	switch {
	case r.stage == inputOpen && r.skip == 0:
		c.Remove()
	case r.stage == inputEnding || r.stage == inputSpent:
		r.passEnd(c)
	}
}

func (r *remainder) passEnd(c *core.Context) {
	truncated := r.stage == inputEnding && r.skip > 0
	r.stage = inputEnded
	if r.end != nil && r.end != io.EOF {
		c.Fail(r.end)
		return
	}
	if truncated {
		c.FireError(ErrTruncated)
	}
	c.FireEOF()
}

func (r *remainder) OnRemoved(c *core.Context) { r.rest.Reset(c.Channel()) }
