package core

// This file owns bytes that many channels queue without copying them. Each group's budget
// counts such bytes once, however many of its channels queue them.

import (
	"sync"
	"sync/atomic"
)

// Shared is a message of bytes that never change, so that any number of channels
// can queue it by reference. It counts in full towards each channel's backlog,
// and once towards the group's budget. Any goroutine may use it.
//
// An encoder is lent a Shared as a [*Buffer], like all bytes. The bytes stay shared if the
// encoder passes that Buffer on, or gets the Shared from [Buffer.Shared] and writes the
// result of [Shared.Encoded].
type Shared struct {
	data  []byte
	holds atomic.Pointer[sharedHold]

	mu        sync.Mutex
	encodings []encoding
}

type encoding struct {
	key    any
	result *Shared
	err    error
}

// NewShared returns a copy of parts, joined.
func NewShared(parts ...[]byte) *Shared {
	s := &Shared{data: make([]byte, sizeOf(parts))}
	fill(s.data, parts)
	return s
}

// Bytes returns the bytes, which must not be altered.
func (s *Shared) Bytes() []byte { return s.data[:len(s.data):len(s.data)] }

// Encoded returns what encode makes of the bytes. It calls encode only once for each key,
// so the encoders of many channels frame a broadcast once between them. key must be
// comparable, and equal for encoders that give the same result. encode must not alter p,
// nor keep the slice that it returns.
func (s *Shared) Encoded(key any, encode func(p []byte) ([]byte, error)) (*Shared, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range s.encodings {
		if known.key == key {
			return known.result, known.err
		}
	}
	made := encoding{key: key}
	var data []byte
	if data, made.err = encode(s.Bytes()); made.err == nil {
		made.result = &Shared{data: data}
	}
	s.encodings = append(s.encodings, made)
	return made.result, made.err
}

// sharedHold counts the queues of one group that refer to a Shared.
type sharedHold struct {
	budget *budget
	size   int64
	count  atomic.Int64
	next   *sharedHold // the hold of another group on the same Shared
}

// holdOn returns the Shared's count for a budget, and makes it if there is none.
func (s *Shared) holdOn(b *budget) *sharedHold {
	for {
		first := s.holds.Load()
		for h := first; h != nil; h = h.next {
			if h.budget == b {
				return h
			}
		}
		s.holds.CompareAndSwap(first, &sharedHold{budget: b, size: int64(cap(s.data)), next: first})
	}
}

// hold counts one more reference, until the result is released. The first reference charges
// the budget, and the last release refunds it.
func (s *Shared) hold(b *budget) *sharedHold {
	h := s.holdOn(b)
	if h.count.Add(1) == 1 {
		b.charge(h.size)
	}
	return h
}

func (h *sharedHold) Release() {
	if h.count.Add(-1) == 0 {
		h.budget.charge(-h.size)
	}
}
