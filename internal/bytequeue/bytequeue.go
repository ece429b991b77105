// Package bytequeue is the library's one queue of bytes that lie in one piece.
package bytequeue

import (
	"math"

	"github.com/gyre/gyre/internal/bytepool"
)

// A Queue holds bytes in a pooled buffer. The zero value is empty, and an empty
// queue holds no buffer. Its buffer grows with what is appended, to at most 1.5
// times the content or [bytepool.MinSize].
type Queue struct {
	buffer *bytepool.Buffer
	start  int // how much of the buffer has been discarded
}

// Bytes returns the content, which lasts until the queue is next changed.
func (q *Queue) Bytes() []byte {
	if q.buffer == nil {
		return nil
	}
	return q.buffer.Data[q.start:]
}

// Len returns the size of the content.
func (q *Queue) Len() int { return len(q.Bytes()) }

// Cap returns how much memory the queue holds.
func (q *Queue) Cap() int {
	if q.buffer == nil {
		return 0
	}
	return cap(q.buffer.Data)
}

// Append copies p to the end.
func (q *Queue) Append(p []byte) { q.AppendWithin(p, math.MaxInt) }

// AppendWithin is Append for content that is not expected to pass largest
// bytes, so that no room is reserved beyond that.
func (q *Queue) AppendWithin(p []byte, largest int) {
	if len(p) == 0 {
		return
	}
	if q.buffer == nil {
		q.buffer = bytepool.Copy(p)
		return
	}
	if data := q.buffer.Data; len(p) > cap(data)-len(data) {
		size := q.Len() + len(p)
		q.move(max(size, min(withRoom(size), largest)), p)
		return
	}
	q.buffer.Data = append(q.buffer.Data, p...)
}

// Reserve makes room for n more bytes, at least doubling the buffer if it must
// grow. It is for a queue that is filled quickly and emptied soon, as it may
// leave more room than Append would.
func (q *Queue) Reserve(n int) {
	if q.buffer == nil || n > cap(q.buffer.Data)-len(q.buffer.Data) {
		q.move(max(q.Len()+n, 2*q.Len()), nil)
	}
}

// Discard drops the first n bytes, or as many as there are. It does not move
// the rest, so call Trim before the queue is left to wait.
func (q *Queue) Discard(n int) {
	if n >= q.Len() {
		q.Reset()
	} else if n > 0 {
		q.start += n
	}
}

// Trim moves the content to a smaller buffer if it fills less than two thirds
// of this one.
func (q *Queue) Trim() {
	if size := q.Len(); q.Cap() > max(size+size/2, bytepool.MinSize) {
		q.move(withRoom(size), nil)
	}
}

// Reset empties the queue, and gives its buffer back.
func (q *Queue) Reset() {
	q.buffer.Release()
	*q = Queue{}
}

// Take returns the content as a queue of its own, and leaves q empty.
func (q *Queue) Take() Queue {
	taken := *q
	*q = Queue{}
	return taken
}

// move puts the content and then p in a new buffer.
func (q *Queue) move(capacity int, p []byte) {
	moved := bytepool.Get(capacity)
	moved.Data = append(append(moved.Data, q.Bytes()...), p...)
	q.buffer.Release()
	*q = Queue{buffer: moved}
}

// withRoom returns the capacity to ask for. The room keeps the cost of moving
// linear. It stays short of a half even after the pool has rounded it up, or
// growing and trimming could alternate.
func withRoom(size int) int {
	if size > bytepool.MaxSize {
		return size + size/3
	}
	return min(size+size/6, bytepool.MaxSize)
}
