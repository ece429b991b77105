// Package bytepool is the library's one pool of byte buffers.
//
// Capacities come in four steps for each doubling, so a buffer is at most a
// quarter larger than was asked for. That keeps what a budget counts close to
// what a peer has sent.
package bytepool

import (
	"math/bits"
	"sync"
)

const (
	minBits  = 6
	maxBits  = 20
	stepBits = 2

	// MinSize is the capacity of the smallest buffer.
	MinSize = 1 << minBits
	// MaxSize is the capacity of the largest buffer that is reused.
	MaxSize = 1 << maxBits

	classes = (maxBits-minBits)<<stepBits + 1
)

var pools [classes]sync.Pool

// A Buffer is pooled bytes. Its owner appends to Data, within its capacity.
type Buffer struct{ Data []byte }

// Get returns an empty buffer with room for at least size bytes.
func Get(size int) *Buffer {
	if size > MaxSize {
		return &Buffer{Data: make([]byte, 0, size)}
	}
	class := classOf(size)
	if b, ok := pools[class].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{Data: make([]byte, 0, capacityOf(class))}
}

// Copy returns a buffer that holds a copy of p.
func Copy(p []byte) *Buffer {
	b := Get(len(p))
	b.Data = append(b.Data, p...)
	return b
}

// Release gives the buffer back, unless it is nil. Nothing may use it afterwards.
func (b *Buffer) Release() {
	if b == nil || cap(b.Data) > MaxSize {
		return
	}
	// If the owner appended past the capacity, Data may now have a size that no pool keeps.
	if class := classOf(cap(b.Data)); capacityOf(class) == cap(b.Data) {
		b.Data = b.Data[:0]
		pools[class].Put(b)
	}
}

// classOf returns the smallest class whose buffers hold size bytes.
func classOf(size int) int {
	if size <= MinSize {
		return 0
	}
	last := uint(size - 1)
	top := bits.Len(last) - 1
	step := int(last>>(top-stepBits)) - 1<<stepBits
	return (top-minBits)<<stepBits + step + 1
}

func capacityOf(class int) int {
	doublings, step := class>>stepBits, class&(1<<stepBits-1)
	return (1<<stepBits + step) << (minBits - stepBits + doublings)
}

// Size returns how many bytes parts have.
func Size(parts [][]byte) (size int) {
	for i := range parts {
		size += len(parts[i])
	}
	return size
}

// Fill copies parts to room, which has their size.
func Fill(room []byte, parts [][]byte) {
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

// Join returns a buffer that holds a copy of parts, one after another.
func Join(parts [][]byte) *Buffer {
	size := Size(parts)
	whole := Get(size)
	whole.Data = whole.Data[:size]
	Fill(whole.Data, parts)
	return whole
}
