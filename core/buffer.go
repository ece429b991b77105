package core

// This file is the message that carries a stream's bytes.

import (
	"bytes"
	"io"
)

// A Buffer is the message that carries a stream's bytes, in both directions.
//
// One that a handler is given is lent until the callback returns: keep a Clone,
// or a copy of Bytes. Writing a Buffer neither keeps nor consumes it. One
// goroutine at a time may use a Buffer.
type Buffer struct {
	data     []byte
	shared   *Shared // set if data is the bytes of a Shared
	nextFree *Buffer // the next in the lender's list of unused Buffers
}

// NewBuffer returns a buffer that reads p, without copying it.
func NewBuffer(p []byte) *Buffer { return &Buffer{data: p} }

// Bytes returns the unread bytes, which last as long as the buffer does.
func (b *Buffer) Bytes() []byte { return b.data[:len(b.data):len(b.data)] }

// Shared returns the [Shared] that this buffer stands for, if one was written, so that
// an encoder can keep it without a copy. It returns nil for other bytes, and once some
// of the buffer has been consumed.
func (b *Buffer) Shared() *Shared {
	if b.shared == nil || len(b.data) != len(b.shared.data) {
		return nil
	}
	return b.shared
}

// Len returns how many bytes are unread.
func (b *Buffer) Len() int { return len(b.data) }

// String returns a copy of the unread bytes.
func (b *Buffer) String() string { return string(b.data) }

// Clone returns a buffer with its own copy of the unread bytes.
func (b *Buffer) Clone() *Buffer { return NewBuffer(bytes.Clone(b.data)) }

// Next consumes and returns the next n bytes, or as many as there are.
func (b *Buffer) Next(n int) []byte {
	n = min(max(n, 0), len(b.data))
	next := b.data[:n:n]
	b.data = b.data[n:]
	return next
}

// Read implements [io.Reader].
func (b *Buffer) Read(p []byte) (int, error) {
	if len(b.data) == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return copy(p, b.Next(len(p))), nil
}
