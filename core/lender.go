package core

// This file owns the Buffers through which a loop lends bytes to handlers. With
// scribbling on it lends a copy and defaces that afterwards, by the same calls.

import "bytes"

// scribble is what returned bytes are overwritten with.
const scribble = 0xDD

// A lender's loans nest like a stack.
type lender struct {
	lent      int
	ready     int // how many loans can use near; none with scribbling on
	scribbles bool
	near      [4]Buffer
	deeper    []*Buffer
	copies    [][]byte
}

func (l *lender) setUp(scribbles bool) {
	if l.scribbles = scribbles; !scribbles {
		l.ready = len(l.near)
	}
}

func (l *lender) scribbling() bool { return l.scribbles }

// lend wraps p for one callback. A call of takeBack must follow.
func (l *lender) lend(p []byte) *Buffer {
	if l.lent >= l.ready {
		return l.lendSlowly(p)
	}
	b := &l.near[l.lent&3]
	b.data = p
	l.lent++
	return b
}

func (l *lender) lendSlowly(p []byte) *Buffer {
	at := l.lent - l.ready
	l.lent++
	if l.scribbles {
		return NewBuffer(l.copyOf(p)) // It is never reused, so whoever keeps it finds out.
	}
	for at >= len(l.deeper) {
		l.deeper = append(l.deeper, new(Buffer))
	}
	l.deeper[at].data = p
	return l.deeper[at]
}

func (l *lender) takeBack(b *Buffer) {
	if l.lent--; l.scribbles {
		l.deface()
	} else {
		b.data = nil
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
