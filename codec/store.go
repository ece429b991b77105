package codec

import (
	"math/bits"
	"sync"
)

// Pooled stores have capacities that are powers of two between these.
const (
	minStoreBits = 6
	maxStoreBits = 20
)

var storePools [maxStoreBits + 1]sync.Pool

// store is a queue of bytes in one piece. A nil store is empty.
type store struct {
	data  []byte
	start int
}

func newStore(size int) *store {
	if size > 1<<maxStoreBits {
		return &store{data: make([]byte, 0, size)}
	}
	class := max(bits.Len(uint(max(size, 1)-1)), minStoreBits)
	if s, ok := storePools[class].Get().(*store); ok {
		return s
	}
	return &store{data: make([]byte, 0, 1<<class)}
}

func (s *store) bytes() []byte {
	if s == nil {
		return nil
	}
	return s.data[s.start:]
}

// add returns the store that holds the bytes of s and then p. It grows with
// what has arrived, never with what a peer has announced.
func (s *store) add(p []byte) *store {
	if len(p) == 0 {
		return s
	}
	if s == nil || len(p) > cap(s.data)-len(s.data) {
		old := s.bytes()
		grown := newStore(max(len(old)+len(p), 2*len(old)))
		grown.data = append(grown.data, old...)
		s.release()
		s = grown
	}
	s.data = append(s.data, p...)
	return s
}

func (s *store) release() {
	if s != nil && cap(s.data) <= 1<<maxStoreBits {
		s.data, s.start = s.data[:0], 0
		storePools[bits.Len(uint(cap(s.data)-1))].Put(s)
	}
}

// minTopUp is how much of a read joins a partial frame of unknown length at first.
const minTopUp = 64

// unread is a decoder's input during one event: what it held, and then the read
// that it has been lent. Only as much of the read is copied as it takes to
// finish the frame that is held.
type unread struct {
	held   *store
	lent   []byte
	copied int // how much of lent is at the end of held too
}

// front returns the first of the unread bytes that lie in one piece.
func (u *unread) front() []byte {
	if u.held == nil {
		return u.lent
	}
	return u.held.bytes()
}

// extend makes front longer, up to size if it can, and reports whether it did.
func (u *unread) extend(size int) bool {
	rest := u.lent[u.copied:]
	if u.held == nil || len(rest) == 0 {
		return false
	}
	n := min(max(size-len(u.held.bytes()), u.copied, minTopUp), len(rest))
	u.held = u.held.add(rest[:n])
	u.copied += n
	return true
}

// consume drops n bytes of front, and returns to reading in place once it can.
func (u *unread) consume(n int) {
	if u.held == nil {
		u.lent = u.lent[n:]
		return
	}
	u.held.start += n
	if left := len(u.held.bytes()); left <= u.copied {
		u.held.release()
		*u = unread{lent: u.lent[u.copied-left:]}
	}
}

// keep copies what is left of the read.
func (u *unread) keep() { *u = unread{held: u.held.add(u.lent[u.copied:])} }
