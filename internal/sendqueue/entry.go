package sendqueue

import (
	"sync"

	"github.com/gyre/gyre/internal/bytepool"
)

// entrySize is about what an Entry and its buffer's header take.
const entrySize = 96

// An Item is what an entry refers to: shared bytes, a file, or a datagram's address.
type Item interface {
	// Release says that the entry has been sent or dropped.
	Release()
}

// An Entry is a piece of unsent output.
type Entry struct {
	// Data is the unsent bytes, or nil if they are not in memory.
	Data []byte
	// Item is nil for bytes of a stream that were copied.
	Item Item

	next         *Entry
	buffer       *bytepool.Buffer // where Data lies, if it was copied
	end          int64            // the position that follows the entry
	memoryBefore int64            // a running total of the earlier entries' memory; only differences mean anything
	pinned       bool             // set in the first entry while the whole queue is pinned
}

func (e *Entry) room() int { return cap(e.Data) - len(e.Data) }

// countsBytes reports whether each of the entry's bytes is a position. That is false only
// for a datagram, which is the one kind of entry with both a buffer and an item.
func (e *Entry) countsBytes() bool { return e.buffer == nil || e.Item == nil }

func (e *Entry) capacity() int {
	if e.buffer == nil {
		return 0
	}
	return cap(e.buffer.Data)
}

// memory returns what the entry counts for in a budget. Beside a buffer at least twice its
// size the entry itself is left out, so that the total stays close to the bytes that were
// written.
func (e *Entry) memory() int64 {
	if capacity := e.capacity(); capacity >= 2*entrySize {
		return int64(capacity)
	}
	return int64(entrySize + e.capacity())
}

var entries = sync.Pool{New: func() any { return new(Entry) }}

// A Cache keeps up to maxSpares freed buffers if they are small and all of one size, which
// is what a batch of datagrams needs. Otherwise it keeps only the last.
const (
	maxSpares    = MaxVector
	maxSpareSize = 2 << 10
)

// A Cache supplies the entries of one loop's queues.
type Cache struct {
	// KeepsSpare makes the cache keep freed buffers for reuse, since they are still in the
	// CPU's cache. A loop with one channel leaves it off, so that it holds no buffer while
	// it is idle.
	KeepsSpare bool
	// Issued counts the memory that has been handed out since the caller last set it to zero.
	Issued int

	spare  *Entry // the top of a stack
	spares int
}

func (c *Cache) bare() *Entry {
	c.Issued += entrySize
	return entries.Get().(*Entry)
}

func (c *Cache) buffered(size int) *Entry {
	e := c.spare
	if e != nil && size <= e.capacity() && e.capacity() <= 4*max(size, bytepool.MinSize) {
		c.spare, e.next = e.next, nil
		c.spares--
	} else {
		e = c.bare()
		e.buffer = bytepool.Get(size)
	}
	c.Issued += e.capacity()
	e.Data = e.buffer.Data
	return e
}

func (c *Cache) free(e *Entry) {
	if e.Item != nil {
		e.Item.Release()
	}
	e.Data, e.Item, e.next, e.pinned = nil, nil, nil, false
	if c.KeepsSpare && e.buffer != nil && e.capacity() <= MaxChunk {
		top := c.spare
		c.spare = e
		if top == nil || c.spares < maxSpares && e.capacity() <= maxSpareSize && e.capacity() == top.capacity() {
			e.next = top
			c.spares++
			return
		}
		e.next, top.next = top.next, nil
		e = top
	}
	e.buffer.Release()
	e.buffer = nil
	entries.Put(e)
}
