// This file owns what the server's and the client's codec share: reading and writing bodies.

package http1

import (
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// codecBase reads and writes bodies, for both codecs.
type codecBase struct {
	whole  consumer // the codec that embeds this
	c      *core.Context
	limits *settings.Settings
	in     input
	parser parser
	// asked has the terms of each request that awaits its final response, oldest first.
	asked []terms

	endOwed  *End // the End to pass on next, which waits while the channel is paused
	stopped  bool // the input was bad, so the rest of it is dropped
	framer   framer
	writing  bool // an outbound message has begun and not ended
	switched bool // the output is no longer HTTP
}

func (b *codecBase) OnAdded(c *core.Context) {
	if b.c == nil {
		b.c = c
		return
	}
	c.FireError(errReused) // to have it logged
	c.Channel().Abort(errReused)
}

func (b *codecBase) OnRemoved(c *core.Context) {
	if b.c == c {
		b.in.leave(c)
	}
}

func (b *codecBase) OnRead(c *core.Context, msg any) {
	if read, ok := msg.(*core.Buffer); ok {
		b.in.run(c, read.Bytes(), b.whole)
	} else {
		c.FireRead(msg)
	}
}

func (b *codecBase) OnResume(*core.Context) { b.advance() }

func (b *codecBase) OnEOF(*core.Context) {
	b.in.ended = true
	b.advance()
}

// advance goes on with the held input.
func (b *codecBase) advance() { b.in.run(b.c, nil, b.whole) }

// advanceLater goes on with the held input after a write has made that possible. It
// does so in a task, so that no handler is given a message in the middle of its write.
func (b *codecBase) advanceLater() {
	later(b.c.Loop(), func() {
		if !b.in.removed {
			b.advance()
		}
	})
}

// undecided reports whether the latest request asks to leave HTTP and is unanswered.
// Until its answer nobody knows which protocol the bytes behind it are in.
func (b *codecBase) undecided() bool {
	return len(b.asked) > 0 && b.asked[len(b.asked)-1].maySwitch()
}

// consumeWith passes on one message at a time until the channel pauses. It calls
// readHead whenever no body is being read. That returns how many bytes it has used, and
// whether to go on.
func (b *codecBase) consumeWith(p []byte, readHead func([]byte) (int, bool), fail func(*ProtocolError)) (n int) {
	for more := true; more && !b.in.removed && !b.c.Channel().Paused(); {
		var used int
		switch {
		case b.endOwed != nil:
			end := b.endOwed
			b.endOwed = nil
			b.c.FireRead(end)
		case b.stopped:
			return len(p)
		case b.parser.inBody():
			used = b.readBody(p[n:], fail)
			more = used > 0 || b.stopped
		default:
			used, more = readHead(p[n:])
		}
		n += used
	}
	return n
}

func (b *codecBase) readBody(p []byte, fail func(*ProtocolError)) int {
	var trailer Header
	n, piece, err := b.parser.readBody(p, &trailer, b.limits)
	if err != nil {
		fail(err)
		return n
	}
	if !b.parser.inBody() {
		b.endOwed = &End{Trailer: trailer}
	}
	if len(piece) > 0 {
		b.c.FireBytes(piece)
	}
	return n
}

// passHead passes on a head that an End will follow.
func (b *codecBase) passHead(head any) {
	if !b.parser.inBody() {
		b.endOwed = &End{}
	}
	b.c.FireRead(head)
}

// writeBody frames a piece of the outbound body, or its end. It reports whether the
// message has ended. A message of any other type passes through unchanged.
func (b *codecBase) writeBody(c *core.Context, msg any) (ended bool, err error) {
	var size int64
	switch m := msg.(type) {
	case *core.Buffer:
		size = int64(m.Len())
	case core.FileRegion:
		if err := m.Validate(); err != nil {
			return false, err
		}
		size = m.Length
	case *End:
		if !b.writing {
			return false, invalid("an End was written with no head before it")
		}
		last, err := b.framer.end(nil, &m.Trailer)
		if err != nil {
			return false, err
		}
		if b.writing = false; len(last) > 0 {
			c.WriteBytes(last)
		}
		return true, nil
	default:
		c.Write(msg)
		return false, nil
	}
	if !b.writing {
		return false, invalid("a piece of body was written with no head before it")
	}
	before, after, send, err := b.framer.frame(nil, size)
	if piece, ok := msg.(*core.Buffer); send && after == nil {
		c.Write(msg)
	} else if send && ok {
		c.WriteBytes(before, piece.Bytes(), after)
	} else if send {
		c.WriteBytes(before)
		c.Write(msg)
		c.WriteBytes(after)
	}
	return false, err
}

var errHeadTooSoon = invalid("a head was written before the End of the last message")
