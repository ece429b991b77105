package core

// This file declares the messages that core itself understands.

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/gyre/gyre/internal/budget"
	"github.com/gyre/gyre/internal/bytepool"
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

// Shared is a message of bytes that never change, so that any number of channels
// can queue it by reference. It counts in full towards each channel's backlog,
// and once towards the group's budget. Any goroutine may use it.
//
// An encoder is lent a Shared as a [*Buffer], like all bytes. The bytes stay shared if the
// encoder passes that Buffer on, or gets the Shared from [Buffer.Shared] and writes the
// result of [Shared.Encoded].
type Shared struct {
	data   []byte
	shares budget.Shared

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
	s := &Shared{data: make([]byte, bytepool.Size(parts))}
	bytepool.Fill(s.data, parts)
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
	data, made.err = encode(s.Bytes())
	if made.err == nil {
		made.result = &Shared{data: data}
	}
	s.encodings = append(s.encodings, made)
	return made.result, made.err
}

func (s *Shared) shareIn(g *Group) *budget.Share { return s.shares.In(g.output.Total, cap(s.data)) }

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

// A Keeper is a message that holds lent bytes and can copy itself. Whenever such a
// message has to be queued, as when it is written to a channel of another loop or is
// broadcast, the result of Keep is queued in its place.
type Keeper interface {
	// Keep returns a message like this one that owns its bytes.
	Keep() any
}
