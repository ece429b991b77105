// This file owns what a removed decoder still holds or owes.

package codec

import "github.com/gyre/gyre/core"

// A remainder stands in a removed decoder's place until its debts are paid, so
// that it makes no difference how much had arrived when the decoder left.
type remainder struct {
	rest  Store
	skip  int64 // bytes that the decoder consumed before they arrived
	stage inputStage
}

// isDone is never true once the input has ended. If an error ended it, the bytes
// and the FIN that follow must still be dropped.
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

// OnResume passes on the bytes, and then the end unless they have caused a pause.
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
