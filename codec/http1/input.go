// This file owns the bytes that a handler has read and not yet consumed.

package http1

import (
	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// maxReadAhead is how much input is kept while it cannot be consumed, before
// reading pauses. Reading on until then is what lets a server hear a client go.
const maxReadAhead = 16 << 10

// input shows a consumer each read in place, and keeps what it leaves. It differs
// from codec.Decoder in letting the consumer stop while the channel reads on.
type input struct {
	held codec.Store
	// late is what arrived while the consumer ran, when held must not move.
	late    *[]byte
	busy    bool
	ended   bool // the peer's FIN follows what is held
	removed bool // the handler has left its pipeline
}

type consumer interface {
	// consume returns how many bytes of p it has used. p may be empty.
	consume(p []byte) int
	// settle looks at the state once nothing more can be consumed.
	settle()
}

// run offers the held bytes and read to a consumer. A call from inside another
// leaves its work to that one. Once the handler has been removed, the rest of the
// input goes to the handlers behind it.
func (in *input) run(c *core.Context, read []byte, to consumer) {
	if in.busy {
		in.keepLate(read)
		return
	}
	ch := c.Channel()
	for in.busy = true; ; read, in.late = *in.late, nil {
		if in.held.Len() > 0 {
			in.held.Append(ch, read)
			in.held.Discard(ch, in.offer(in.held.Bytes(), to))
		} else if n := in.offer(read, to); n < len(read) {
			in.held.Append(ch, read[n:])
		}
		if in.late == nil {
			break
		}
	}
	in.busy = false
	if !in.removed {
		to.settle()
	} else if (in.held.Len() > 0 || in.ended) && c.HandOver((*leftover)(in)) != nil {
		in.held.Reset(ch) // the channel has closed
	}
}

func (in *input) keepLate(read []byte) {
	if len(read) > 0 {
		if in.late == nil {
			in.late = new([]byte)
		}
		*in.late = append(*in.late, read...)
	}
}

func (in *input) offer(p []byte, to consumer) int {
	if in.removed {
		return 0
	}
	return to.consume(p)
}

// leave is what a handler's OnRemoved does.
func (in *input) leave(c *core.Context) {
	in.removed = true
	in.run(c, nil, nil)
}

// leftover stands in for a handler that has left, until the channel takes its input.
type leftover input

// OnRead keeps the next read of the same batch from overtaking what is held.
func (in *leftover) OnRead(c *core.Context, msg any) {
	if read, ok := msg.(*core.Buffer); ok {
		in.held.Append(c.Channel(), read.Bytes())
		in.OnResume(c)
	} else {
		c.FireRead(msg)
	}
}

func (in *leftover) OnEOF(c *core.Context) {
	in.ended = true
	in.OnResume(c)
}

func (in *leftover) OnResume(c *core.Context) {
	if in.held.Len() > 0 {
		c.FireBytes(in.held.Bytes())
		in.held.Reset(c.Channel())
	}
	if in.ended && c.Channel().Paused() {
		return
	}
	if c.Remove(); in.ended {
		c.FireEOF()
	}
}

func (in *leftover) OnRemoved(c *core.Context) { in.held.Reset(c.Channel()) }
