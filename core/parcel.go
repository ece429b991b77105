package core

// This file is the one way to copy a lent message so that it can wait in a queue.
//
// Inside core a message is passed as a pair of arguments: a value, and parts of bytes that
// count only if the value is nil. Plain bytes then never become an interface value, which
// would allocate.

import "github.com/gyre/gyre/internal/bytepool"

const (
	// minMessageSize is the least that a waiting message counts for, since queueing it
	// takes memory however small it is.
	minMessageSize = 64
	// fileRegionSize is what a file region counts for in the backlog. It bounds how many
	// regions can be queued for a peer that never reads.
	fileRegionSize = 1 << 10
	// parcelOverhead is about what a queue's own record of a message takes.
	parcelOverhead = 96
)

// nilMessage replaces a nil message, because inside core a nil value means plain bytes. No
// channel can send one.
type nilMessage struct{}

// normalize turns the several types that stand for one kind of message into one, such as a
// string, a []byte and a *Buffer into plain bytes.
func normalize(msg any) (_ any, bytes []byte) {
	switch m := msg.(type) {
	case *Buffer:
		if m != nil && m.Shared() != nil {
			return m.shared, nil
		} else if m != nil {
			return nil, m.data
		}
	case []byte:
		return nil, m
	case string:
		return nil, []byte(m)
	case *Shared:
		if m != nil {
			return m, nil
		}
	case *Datagram:
		if m != nil {
			return m, nil
		}
	case Datagram:
		return &m, nil
	case *FileRegion:
		if m != nil {
			return *m, nil
		}
	case nil:
	default:
		return msg, nil
	}
	return nilMessage{}, nil
}

func sizeOf(parts [][]byte) (size int) {
	for i := range parts {
		size += len(parts[i])
	}
	return size
}

// fill copies parts to room, which has their size.
func fill(room []byte, parts [][]byte) {
	at := 0
	for i := range parts {
		if part := parts[i]; len(part) == 1 { // For a delimiter, a call would cost more than the copy.
			room[at] = part[0]
			at++
		} else {
			at += copy(room[at:], part)
		}
	}
}

func join(parts [][]byte) *bytepool.Buffer {
	size := sizeOf(parts)
	whole := bytepool.Get(size)
	whole.Data = whole.Data[:size]
	fill(whole.Data, parts)
	return whole
}

// A parcel is a message that owns its bytes.
type parcel struct {
	msg    any
	buffer *bytepool.Buffer
	size   int64 // what it counts for in a backlog
}

// keep makes a parcel of a message, and copies whatever bytes were only lent.
func keep(msg any, parts [][]byte) parcel {
	if keeper, ok := msg.(Keeper); ok {
		msg = keeper.Keep()
	}
	kept := parcel{msg: msg}
	switch m := msg.(type) {
	case nil:
		kept.buffer = join(parts)
		kept.size = int64(len(kept.buffer.Data))
	case *Datagram:
		kept.buffer, kept.size = bytepool.Copy(m.Data), int64(len(m.Data))
		kept.msg = &Datagram{Data: kept.buffer.Data, Addr: cloneAddr(m.Addr)}
	case *Shared:
		kept.size = int64(len(m.data))
	case Sizer:
		kept.size = int64(m.Size())
	}
	kept.size = max(kept.size, minMessageSize)
	return kept
}

func (p parcel) bytes() []byte {
	if p.buffer == nil {
		return nil
	}
	return p.buffer.Data
}

// memory returns what the parcel takes, apart from bytes that it shares.
func (p parcel) memory() int64 {
	if p.buffer != nil {
		return parcelOverhead + int64(cap(p.buffer.Data))
	}
	if _, shared := p.msg.(*Shared); shared {
		return parcelOverhead
	}
	return parcelOverhead + p.size
}

// charge adds the parcel's memory to a budget, and refund takes it off again.
func (p parcel) charge(b *budget) {
	if shared, ok := p.msg.(*Shared); ok {
		shared.hold(b)
	}
	b.charge(p.memory())
}

func (p parcel) refund(b *budget) {
	if shared, ok := p.msg.(*Shared); ok {
		shared.holdOn(b).Release()
	}
	b.charge(-p.memory())
}

func (p parcel) release() {
	if load, ok := p.msg.(*pipeLoad); ok {
		load.release()
	}
	p.buffer.Release()
}
