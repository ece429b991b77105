// This file owns the messages of the codecs, and what the two codecs share.

package http1

import (
	"github.com/gyre/gyre/codec/http1/internal/settings"
	"github.com/gyre/gyre/core"
)

// A RequestHead starts a request. One that a codec passes on may be kept.
type RequestHead struct {
	// Method and Target are the first two words of the request line.
	Method, Target string
	// Version is "HTTP/1.1" or "HTTP/1.0". Outbound, empty is the former.
	Version string
	// Header holds the fields, Host among them.
	Header Header
	// ContentLength is the size of the body, or -1 if it is chunked.
	ContentLength int64

	_ struct{} // literals must name their fields, so that more can be added
}

// Size implements [core.Sizer].
func (h *RequestHead) Size() int { return len(h.Target) + len(h.Header.text) }

// A ResponseHead starts a response. One that a codec passes on may be kept.
type ResponseHead struct {
	// Status is the status code, and Reason its phrase. Outbound, an empty Reason is
	// the usual one.
	Status int
	Reason string
	// Version is "HTTP/1.1" or "HTTP/1.0". Outbound it is ignored.
	Version string
	// Header holds the fields.
	Header Header
	// ContentLength is the size of the body, or -1 if that is not known. An answer to
	// HEAD declares it too.
	ContentLength int64

	_ struct{} // literals must name their fields, so that more can be added
}

// Size implements [core.Sizer].
func (h *ResponseHead) Size() int { return len(h.Reason) + len(h.Header.text) }

// An End ends a request or a final response, whether or not it had a body.
type End struct {
	// Trailer holds the fields that follow a chunked body.
	Trailer Header

	_ struct{} // literals must name their fields, so that more can be added
}

// Size implements [core.Sizer].
func (e *End) Size() int { return len(e.Trailer.text) }

func (h *head) responseHead() ResponseHead {
	return ResponseHead{
		Status: h.status, Reason: string(h.bytes(h.reason)), Version: h.version(),
		Header: h.header, ContentLength: h.length,
	}
}

// codecBase reads and writes bodies, for both codecs.
type codecBase struct {
	c      *core.Context
	limits *settings.Settings
	in     input
	parser parser
	// asked has the terms of each request that awaits its final response, oldest first.
	asked []terms

	endOwed  *End // an End that a pause has kept back
	stopped  bool // whatever else arrives is dropped
	framer   framer
	writing  bool // an outbound message has begun and not ended
	switched bool // the output is no longer HTTP
}

func (b *codecBase) OnAdded(c *core.Context) {
	if b.c != nil {
		c.Channel().Abort(errReused)
		return
	}
	b.c = c
}

func (b *codecBase) OnRemoved(c *core.Context) {
	if b.c == c {
		b.in.leave(c)
	}
}

func (b *codecBase) read(c *core.Context, msg any, to consumer) {
	if read, ok := msg.(*core.Buffer); ok {
		b.in.run(c, read.Bytes(), to)
	} else {
		c.FireRead(msg)
	}
}

// consumeWith passes on one message at a time until the channel pauses. readHead is
// the step between bodies, and reports whether it has made any progress.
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

// writeBody frames a piece of the outbound body, or its end. It passes on what is
// not HTTP's, and reports whether the message has ended.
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
