package core

import (
	"bytes"
	"math/bits"
	"net"
	"sync"
)

// Chunks come in six sizes, each four times the last, so that a small backlog
// takes little memory and a large one few links.
const (
	minChunkSize = 64
	maxChunkSize = 64 << 10
	chunkClasses = 6
)

// chunk is a piece of unsent output: bytes, a datagram or a file region.
type chunk struct {
	data   []byte
	sent   int // how much of data has gone
	next   *chunk
	file   *FileRegion
	addr   net.Addr
	future *Future[struct{}] // of a datagram
}

var chunkPools [chunkClasses]sync.Pool

func chunkClass(size int) int {
	return (bits.Len(uint(max(size, 1)-1)/minChunkSize) + 1) / 2
}

func newChunk(size int) *chunk {
	if size > maxChunkSize {
		return &chunk{data: make([]byte, 0, size)}
	}
	class := chunkClass(size)
	if c, ok := chunkPools[class].Get().(*chunk); ok {
		return c
	}
	return &chunk{data: make([]byte, 0, minChunkSize<<(2*class))}
}

func chunkOf(p []byte) *chunk {
	c := newChunk(len(p))
	c.data = append(c.data, p...)
	return c
}

// reset empties the chunk, and reports whether it is of a size that is pooled.
func (c *chunk) reset() bool {
	*c = chunk{data: c.data[:0]}
	return cap(c.data) > 0 && cap(c.data) <= maxChunkSize
}

func (c *chunk) recycle() {
	if c.reset() {
		chunkPools[chunkClass(cap(c.data))].Put(c)
	}
}

// scratch is what a loop reuses from one channel to the next.
type scratch struct {
	keepsChunks  bool // false for a loop of one channel, which idles with no buffer
	scribbles    bool
	sentDirectly int // since a channel was last served
	answerSize   int // a guess at the output of the read in hand
	spare        [chunkClasses]*chunk
	buffers      [4]Buffer // lent like a stack
	deeper       []*Buffer
	lent         int
	datagram     Datagram
	vector       [][]byte
	datagrams    []Datagram
}

// newChunk prefers the chunk last freed, which is still in the cache.
func (s *scratch) newChunk(size int) *chunk {
	size = min(size, maxChunkSize)
	class := chunkClass(size)
	if c := s.spare[class]; c != nil {
		s.spare[class] = nil
		return c
	}
	return newChunk(size)
}

func (s *scratch) freeChunk(c *chunk) {
	if !c.reset() {
		return
	}
	if class := chunkClass(cap(c.data)); s.keepsChunks && s.spare[class] == nil {
		s.spare[class] = c
	} else {
		chunkPools[class].Put(c)
	}
}

// lend wraps p for one callback; takeBack must follow.
func (s *scratch) lend(p []byte) *Buffer {
	if s.lent++; uint(s.lent-1) >= uint(len(s.buffers)) {
		return s.lendDeeper(p)
	}
	b := &s.buffers[s.lent-1]
	b.data = p
	return b
}

func (s *scratch) lendDeeper(p []byte) *Buffer {
	at := s.lent - 1 - len(s.buffers)
	for at >= len(s.deeper) {
		s.deeper = append(s.deeper, new(Buffer))
	}
	s.deeper[at].data = p
	return s.deeper[at]
}

func (s *scratch) takeBack(b *Buffer) {
	b.data = nil
	s.lent--
}

// lendAndScribble lends use a copy of p and then defaces it. The copy is never
// reused, so whoever keeps it is sure to find out.
func lendAndScribble(p []byte, use func(lent []byte)) {
	lent := bytes.Clone(p)
	use(lent)
	for i := range lent {
		lent[i] = 0xDD
	}
}
