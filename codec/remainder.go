// This file owns the handler that finishes the work of a removed decoder.

package codec

import "github.com/gyre/gyre/core"

// A remainder takes a removed decoder's place. It passes on the bytes and the EOF
// that the decoder held, and drops the bytes that the decoder had yet to skip. Later
// handlers so get the same input however much had arrived when the decoder left.
type remainder struct {
	rest  Store
	skip  int64 // bytes that the decoder consumed before they arrived
	stage inputStage
}

// isDone reports whether the remainder has nothing to do. That is never so once the
// input has ended: after an error, the bytes and the FIN that follow must be dropped.
func (r *remainder) isDone() bool { return r.rest.Len() == 0 && r.skip == 0 && r.stage == inputOpen }

func (r *remainder) dropSkipped(ch *core.Channel) {
	n := min(r.skip, int64(r.rest.Len()))
	r.rest.Discard(ch, int(n))
	r.skip -= n
}

func (r *remainder) OnRead(c *core.Context, msg any) {
	read, ok := msg.(*core.Buffer)
	if !ok {
		c.FireRead(msg)
		return
	}
	if r.stage == inputOpen {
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

// OnResume passes on the bytes, and then EOF unless the bytes have caused a pause.
func (r *remainder) OnResume(c *core.Context) {
	ch := c.Channel()
	if r.rest.Len() > 0 {
		c.FireBytes(r.rest.Bytes())
		if r.rest.Reset(ch); r.stage != inputOpen && ch.Paused() {
			return
		}
	}
	switch r.stage {
	case inputOpen:
		if r.skip == 0 {
			c.Remove()
		}
	case inputEnding, inputSpent:
		if r.stage == inputEnding && r.skip > 0 {
			c.FireError(ErrTruncated)
		}
		r.stage = inputEnded
		c.FireEOF()
	}
}

func (r *remainder) OnRemoved(c *core.Context) { r.rest.Reset(c.Channel()) }
