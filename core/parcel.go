package core

// This file owns the lending of bytes to handlers, and the one way to copy a lent message so
// that it can wait in a queue.

import (
	"bytes"

	"github.com/gyre/gyre/internal/bytepool"
)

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
		kept.buffer = bytepool.Join(parts)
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

// charge returns what the parcel counts for while it waits.
func (p parcel) charge() charge {
	c := charge{backlog: p.size, memory: parcelOverhead}
	c.shared, _ = p.msg.(*Shared)
	if p.buffer != nil {
		c.memory += int64(cap(p.buffer.Data))
	} else if c.shared == nil {
		c.memory += p.size
	}
	return c
}

func (p parcel) release() {
	if load, ok := p.msg.(*pipeLoad); ok {
		load.release()
	}
	p.buffer.Release()
}

// scribble is what returned bytes are overwritten with.
const scribble = 0xDD

// A lender lends bytes for the length of one callback. Callbacks nest, so loans are taken
// back in the reverse of the order in which they were made. Under WithScribbling the same
// calls lend a copy and overwrite it afterwards, so tests run the code that ships.
type lender struct {
	free      *Buffer
	scribbles bool
	copies    [][]byte // the copies that are on loan, if it scribbles
}

// lend wraps p for one callback. A call of takeBack must follow.
func (l *lender) lend(p []byte) (b *Buffer) {
	b = l.free
	if b == nil {
		return l.lendNew(p)
	}
	l.free, b.data = b.nextFree, p
	return b
}

func (l *lender) lendNew(p []byte) *Buffer {
	if l.scribbles {
		p = l.copyOf(p)
	}
	return NewBuffer(p)
}

func (l *lender) takeBack(b *Buffer) {
	if l.scribbles {
		l.deface() // The Buffer is not reused, so a handler that kept it is sure to see the scribble.
	} else {
		b.data, b.nextFree, l.free = nil, l.free, b
	}
}

func (l *lender) lendDatagram(d *Datagram) *Datagram {
	if l.scribbles {
		return &Datagram{Data: l.copyOf(d.Data), Addr: d.Addr}
	}
	return d
}

func (l *lender) takeBackDatagram() {
	if l.scribbles {
		l.deface()
	}
}

func (l *lender) copyOf(p []byte) []byte {
	l.copies = append(l.copies, bytes.Clone(p))
	return l.copies[len(l.copies)-1]
}

//go:noinline
func (l *lender) deface() {
	last := len(l.copies) - 1
	lent := l.copies[last]
	for i := range lent {
		lent[i] = scribble
	}
	l.copies[last], l.copies = nil, l.copies[:last]
}
