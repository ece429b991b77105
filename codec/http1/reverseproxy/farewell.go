// This file owns the end of a proxied WebSocket at shutdown.

package reverseproxy

import (
	"encoding/binary"

	"github.com/gyre/gyre/core"
)

const (
	opcodeClose = 8
	// goingAway is a Close frame with the code 1001.
	goingAway = "\x88\x02\x03\xe9"
)

// farewell follows the frames that a backend sends. At shutdown it puts a Close frame between two
// of them, and drops those behind it. The client's own Close then reaches the backend, behind all
// that the client has sent, and both see an orderly end.
type farewell struct {
	front *core.Channel

	header  []byte // the part of a frame's header that has come
	payload uint64 // how much of the frame's payload is to come
	partial bool   // a message has begun and not ended
	closed  bool   // the backend has sent its own Close
	leaving bool   // the shutdown has begun
	left    bool   // the Close has been sent
}

func (f *farewell) OnShutdown(c *core.Context) {
	f.leaving = true
	f.leaveIfBetweenMessages(c)
}

func (f *farewell) OnRead(c *core.Context, msg any) {
	read, ok := msg.(*core.Buffer)
	if !ok {
		c.FireRead(msg)
		return
	}
	p, n := read.Bytes(), 0
	for n < len(p) && !f.left && !f.due() {
		n += f.skip(p[n:])
	}
	if n > 0 {
		c.FireBytes(p[:n])
	}
	f.leaveIfBetweenMessages(c)
}

func (f *farewell) due() bool {
	return f.leaving && !f.left && !f.closed && !f.partial && f.payload == 0 && len(f.header) == 0
}

// leaveIfBetweenMessages ends the tunnel itself if the two peers have not done so in time.
func (f *farewell) leaveIfBetweenMessages(c *core.Context) {
	if !f.due() {
		return
	}
	f.left = true
	c.FireBytes([]byte(goingAway))
	_, _ = f.front.Schedule(drainGrace, func() { f.front.Close() }) // only a closed channel refuses
}

// skip passes over a piece of payload or a byte of a header, and returns its size.
func (f *farewell) skip(p []byte) int {
	if f.payload > 0 {
		n := min(f.payload, uint64(len(p)))
		f.payload -= n
		return int(n)
	}
	f.header = append(f.header, p[0])
	h := f.header
	if len(h) < 2 {
		return 1
	}
	// A server's frames have no mask (RFC 6455, section 5.2).
	switch length := h[1] & 0x7f; {
	case length < 126:
		f.payload = uint64(length)
	case length == 126 && len(h) == 4:
		f.payload = uint64(binary.BigEndian.Uint16(h[2:]))
	case length == 127 && len(h) == 10:
		f.payload = binary.BigEndian.Uint64(h[2:])
	default:
		return 1
	}
	if opcode := h[0] & 0x0f; opcode < opcodeClose {
		f.partial = h[0]&0x80 == 0
	} else if opcode == opcodeClose {
		f.closed = true
	}
	f.header = h[:0]
	return 1
}
