// This file owns Store, the bytes that a handler keeps between reads.

package codec

import (
	"math"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytequeue"
)

// A Store keeps a channel's input in one piece, such as the fragments of a
// message. Its memory is pooled, is at most 1.5 times its content or 64 bytes,
// and counts against the group's input budget.
//
// The zero value is empty, and an empty store holds no memory. Give every call
// the same channel, and in OnRemoved call Reset or HandOver. One goroutine at a time may
// use a Store, and it must not be copied while it holds bytes.
type Store struct{ queue bytequeue.Queue }

// Bytes returns the content, which may be altered in place. It lasts until the
// next call that changes the store.
func (s *Store) Bytes() []byte {
	p := s.queue.Bytes()
	return p[:len(p):len(p)]
}

// Len returns the size of the content.
func (s *Store) Len() int { return s.queue.Len() }

// Append copies p to the end.
func (s *Store) Append(ch *core.Channel, p []byte) { s.appendWithin(ch, p, math.MaxInt) }

// appendWithin is Append for content that is not expected to pass largest bytes, so
// that the store reserves no room beyond that.
func (s *Store) appendWithin(ch *core.Channel, p []byte, largest int) {
	before := s.queue.Cap()
	s.queue.AppendWithin(p, largest)
	s.count(ch, before)
}

// Discard drops the first n bytes, or as many as there are.
func (s *Store) Discard(ch *core.Channel, n int) {
	before := s.queue.Cap()
	s.queue.Discard(n)
	s.queue.Trim()
	s.count(ch, before)
}

// Reset empties the store.
func (s *Store) Reset(ch *core.Channel) { s.Discard(ch, s.Len()) }

// count tells the input budget if the store has changed its buffer. It subtracts the
// old size first, which the budget takes for progress. A peer cannot keep that up by
// trickling bytes, since the buffer grows only when the content has grown by a share
// of itself.
func (s *Store) count(ch *core.Channel, before int) {
	if now := s.queue.Cap(); now != before {
		ch.CountInput(-before)
		ch.CountInput(now)
	}
}
