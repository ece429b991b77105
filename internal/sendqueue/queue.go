// Package sendqueue holds a channel's unsent output, and the futures that wait
// for it. Only the channel's loop uses a queue.
//
// A position counts what has been written since the channel opened: bytes on a
// stream, and otherwise datagrams.
package sendqueue

const (
	// MaxVector is how many pieces one send takes. It is well below every IOV_MAX.
	MaxVector = 64
	// MaxOffer is about the most that one send leaves in the transport's hands.
	MaxOffer = 256 << 10
	// MaxChunk is the size of the largest buffer into which a stream is copied.
	MaxChunk = 64 << 10
)

// A Queue is a ring of entries. An empty one holds no memory, and its totals are
// kept in its entries, so that an idle channel pays for only two words.
type Queue struct {
	last *Entry // last.next is the first
	sent int64
}

// Empty reports whether everything has been sent.
func (q *Queue) Empty() bool { return q.last == nil }

// First returns the oldest entry, or nil.
func (q *Queue) First() *Entry {
	if q.last == nil {
		return nil
	}
	return q.last.next
}

// After returns the entry that follows e, or nil.
func (q *Queue) After(e *Entry) *Entry {
	if e == q.last {
		return nil
	}
	return e.next
}

// Sent returns the position up to which the kernel has taken the output.
func (q *Queue) Sent() int64 { return q.sent }

// Written returns the position of the end of the output.
func (q *Queue) Written() int64 {
	if q.last == nil {
		return q.sent
	}
	return q.last.end
}

// Memory returns about how many bytes the entries and their own buffers take.
func (q *Queue) Memory() int64 {
	if q.last == nil {
		return 0
	}
	return q.last.memoryBefore + q.last.memory() - q.last.next.memoryBefore
}

// Pin notes whether the transport may be reading the entries. While it may, no entry's
// bytes are moved or reused. Pinning an empty queue has no effect.
func (q *Queue) Pin(pinned bool) {
	if q.last != nil {
		q.last.next.pinned = pinned
	}
}

// Pinned reports what Pin was last told.
func (q *Queue) Pinned() bool { return q.last != nil && q.last.next.pinned }

// Bypass counts n bytes that were sent without being queued. The queue must be empty.
func (q *Queue) Bypass(n int) { q.sent += int64(n) }

// extend adds size bytes of the last buffer's room to the output, and returns them
// for the caller to fill.
func (q *Queue) extend(size int) []byte {
	last := q.last
	used := len(last.Data)
	last.Data = last.Data[:used+size]
	last.end += int64(size)
	return last.Data[used:]
}

// Append copies bytes of a stream to the queue. more is how many bytes the caller will
// append next, so that one buffer can be sized for all of them.
func (q *Queue) Append(c *Cache, p []byte, more int) {
	for len(p) > 0 {
		if last := q.last; last == nil || len(p) > last.room() {
			q.grow(c, len(p)+more)
		}
		p = p[copy(q.extend(min(len(p), q.last.room())), p):]
	}
}

// grow makes sure that the last entry has room for at least some of size more bytes.
func (q *Queue) grow(c *Cache, size int) {
	switch last := q.last; {
	case last == nil || last.buffer == nil:
		q.push(c.buffered(min(size, MaxChunk)), 0)
	case last.next == last && !last.pinned && last.capacity() < MaxChunk:
		// A short batch stays in one piece, which is cheaper to send than a vector.
		bigger := c.buffered(min(max(len(last.Data)+size, 2*last.capacity()), MaxChunk))
		bigger.Data, q.last = append(bigger.Data, last.Data...), nil
		q.push(bigger, int64(len(last.Data)))
		c.free(last)
	case last.room() == 0:
		q.push(c.buffered(min(max(size, 2*last.capacity()), MaxChunk)), 0)
	}
}

// Refer adds length positions that item supplies. If they lie in memory, data is
// those bytes, which must not change until item is released.
func (q *Queue) Refer(c *Cache, item Item, data []byte, length int64) {
	e := c.bare()
	e.Item, e.Data = item, data[:len(data):len(data)]
	q.push(e, length)
}

// AppendDatagram copies the parts of one datagram in.
func (q *Queue) AppendDatagram(c *Cache, item Item, parts [][]byte, size int) {
	e := c.buffered(size)
	for _, part := range parts {
		e.Data = append(e.Data, part...)
	}
	e.Item, e.Data = item, e.Data[:size:size] // Nothing may be added to it.
	q.push(e, 1)
}

func (q *Queue) push(e *Entry, length int64) {
	e.end, e.next, e.memoryBefore = q.Written()+length, e, 0
	if last := q.last; last != nil {
		e.next, last.next = last.next, e
		e.memoryBefore = last.memoryBefore + last.memory()
	}
	q.last = e
}

// Load is for a first entry whose bytes are not in memory, such as a file. It puts a buffer
// for the next size bytes in front of that entry, and returns the buffer for the caller to
// fill.
func (q *Queue) Load(c *Cache, size int) []byte {
	first, e := q.First(), c.buffered(size)
	e.Data, e.end = e.Data[:size], q.sent+int64(size)
	e.memoryBefore = first.memoryBefore - e.memory()
	e.next, q.last.next = first, e
	return e.Data
}

// Gather appends the pieces at the front that lie in memory to vector.
func (q *Queue) Gather(vector [][]byte) (_ [][]byte, size int) {
	for e := q.First(); e != nil && e.Data != nil && len(vector) < MaxVector && size < MaxOffer; e = q.After(e) {
		vector = append(vector, e.Data)
		size += len(e.Data)
	}
	return vector, size
}

// Left returns how many positions of the first entry are unsent.
func (q *Queue) Left() int64 { return q.last.next.end - q.sent }

// Consume moves the sent position on by n, and frees the entries that it passes.
// The queue must not be pinned.
func (q *Queue) Consume(c *Cache, n int) {
	q.sent += int64(n)
	for e := q.First(); e != nil; e = q.First() {
		if left := e.end - q.sent; left > 0 {
			if e.Data != nil && e.countsBytes() {
				e.Data = e.Data[len(e.Data)-int(left):]
			}
			return
		}
		c.free(q.pop())
	}
}

// Clear drops every entry. Their positions are never sent.
func (q *Queue) Clear(c *Cache) {
	for pinned := q.Pinned(); q.last != nil; {
		e := q.pop()
		if pinned {
			e.buffer = nil // The kernel may still be reading the buffer, so it must not go back to the pool.
		}
		c.free(e)
	}
}

func (q *Queue) pop() *Entry {
	first := q.last.next
	q.last.next = first.next
	if first == q.last {
		q.last = nil
	}
	return first
}
