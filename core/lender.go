package core

// This file owns the Buffers through which a loop lends bytes to handlers. Under
// WithScribbling the same calls lend a copy and overwrite it afterwards, so tests run the
// code that ships.

import "bytes"

// scribble is what returned bytes are overwritten with.
const scribble = 0xDD

// A lender lends bytes for the length of one callback. Callbacks nest, so loans are taken
// back in the reverse of the order in which they were made.
type lender struct {
	free      *Buffer
	scribbles bool
	copies    [][]byte // the copies that are on loan, if it scribbles
}

func (l *lender) setUp(scribbles bool) { l.scribbles = scribbles }

func (l *lender) scribbling() bool { return l.scribbles }

// lend wraps p for one callback. A call of takeBack must follow.
func (l *lender) lend(p []byte) (b *Buffer) {
	if b = l.free; b == nil {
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
