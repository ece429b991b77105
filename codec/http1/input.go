// This file owns the bytes that a handler has read and not yet consumed.

package http1

import (
	"io"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// maxReadAhead is how much input is kept while it cannot be consumed, before
// reading pauses. Reading on until then is what lets a server hear a client go.
const maxReadAhead = 16 << 10

// input gives each read to a consumer without copying it, and keeps the bytes that the
// consumer leaves. Unlike codec.Decoder, it lets the consumer stop while the channel goes
// on reading.
type input struct {
	held codec.Store
	// late is input that arrived while the consumer was running. Appending it to held
	// could have moved the bytes that the consumer was reading.
	late    *[]byte
	busy    bool // the consumer is running
	ended   bool // the peer's FIN follows what is held
	cut     bool // that FIN came without close_notify, so it may not be the peer's
	removed bool // the handler has left its pipeline
}

// A consumer is the codec or connection that parses an input.
type consumer interface {
	// consume returns how many bytes of p it has used. p may be empty.
	consume(p []byte) int
	// settle is called once nothing more can be consumed. It deals with pausing, timeouts
	// and the end of the input.
	settle()
}

// run offers the consumer the held bytes, followed by read. A call made while the consumer
// is running only stores read, for the outer call to offer. Once the handler has been
// removed, the rest of the input goes to the handlers behind it.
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
		return
	}
	var end error
	switch {
	case in.cut:
		end = handler.ErrTLSTruncated
	case in.ended:
		end = io.EOF
	}
	in.held.HandOver(c, end)
}

// read is the handler's OnRead.
func (in *input) read(c *core.Context, msg any, to consumer) {
	if read, ok := msg.(*core.Buffer); ok {
		in.run(c, read.Bytes(), to)
	} else {
		c.FireRead(msg)
	}
}

// end is the handler's OnEOF.
func (in *input) end(c *core.Context, to consumer) {
	in.ended = true
	in.run(c, nil, to)
}

// event is the handler's OnEvent. It accepts a FIN that comes without TLS's close_notify,
// since nearly every message marks its own end.
func (in *input) event(c *core.Context, event any) {
	if fin, bare := event.(*handler.TLSBareFIN); bare {
		fin.Accept()
		in.cut = true
	} else {
		c.FireEvent(event)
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

// leave passes the held input on to later handlers. The handler's OnRemoved calls it.
func (in *input) leave(c *core.Context) {
	in.removed = true
	in.run(c, nil, nil)
}
