package core

import (
	"fmt"
	"net"
	"os"
)

// A Datagram is the message of a datagram channel. Inbound, Addr is the sender
// and can be kept, while the Datagram itself and Data are lent. Outbound, Addr
// is the receiver, or nil on a connected channel, and nothing is kept.
type Datagram struct {
	Data []byte
	Addr net.Addr
}

// A FileRegion is a message that sends part of a file, in order with other
// writes, by sendfile where that can serve. The file's offset is left alone.
// Send it, and close the file when the future has completed. The kernel may go on
// reading those pages until the peer has the bytes, so to change such a file,
// rename a new one over it.
type FileRegion struct {
	File           *os.File
	Offset, Length int64
}

// Validate reports why the region cannot be sent: it has no file, or does not
// lie within it. Any goroutine may call it.
func (r FileRegion) Validate() error {
	info, err := r.File.Stat()
	if err != nil {
		return fmt.Errorf("gyre: file region: %w", err)
	}
	if r.Offset < 0 || r.Length < 0 || r.Length > info.Size()-r.Offset {
		return fmt.Errorf("gyre: %d bytes from offset %d do not lie within the %d of %q", r.Length, r.Offset, info.Size(), r.File.Name())
	}
	return nil
}

// Sizer is a message that knows about how many bytes it holds, for the
// watermarks to count while it is queued. Others count as 64.
type Sizer interface {
	Size() int
}

const (
	// minMessageSize stands for the cost of queueing a message, however small.
	minMessageSize = 64
	// fileRegionSize bounds how many regions a peer that never reads can queue.
	fileRegionSize = 1 << 10
)

// payload is a message, or plain bytes if msg is nil, which then need no box.
type payload struct {
	msg   any
	bytes []byte
}

// nilMessage stands in for nil, which no channel can send.
type nilMessage struct{}

func payloadOf(msg any) payload {
	switch m := msg.(type) {
	case *Buffer:
		if m != nil {
			return payload{bytes: m.data}
		}
	case []byte:
		return payload{bytes: m}
	case string:
		return payload{bytes: []byte(m)}
	case *Datagram:
		if m != nil {
			return payload{msg: m}
		}
	case Datagram:
		return payload{msg: &m}
	case *FileRegion:
		if m != nil {
			return payload{msg: *m}
		}
	case nil:
	default:
		return payload{msg: msg}
	}
	return payload{msg: nilMessage{}}
}

// parcel is a payload that owns its bytes, and so can wait in a queue.
type parcel struct {
	msg   any
	chunk *chunk
	size  int64
}

func (p payload) keep() parcel {
	kept := parcel{msg: p.msg}
	switch m := p.msg.(type) {
	case nil:
		kept.chunk, kept.size = chunkOf(p.bytes), int64(len(p.bytes))
	case *Datagram:
		kept.chunk, kept.size = chunkOf(m.Data), int64(len(m.Data))
		kept.msg = &Datagram{Data: kept.chunk.data, Addr: cloneAddr(m.Addr)}
	case Sizer:
		kept.size = int64(m.Size())
	}
	kept.size = max(kept.size, minMessageSize)
	return kept
}

func (p parcel) payload() payload {
	if p.msg == nil {
		return payload{bytes: p.chunk.data}
	}
	return payload{msg: p.msg}
}

func (p parcel) release() {
	if p.chunk != nil {
		p.chunk.recycle()
	}
}
