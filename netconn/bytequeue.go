package netconn

import "sync"

const blockSize = 16 << 10

type block struct {
	data       *[blockSize]byte
	start, end int
	next       *block
}

var blocks = sync.Pool{New: func() any { return &block{data: new([blockSize]byte)} }}

// A byteQueue holds only the pooled blocks that its bytes lie in.
type byteQueue struct {
	first, last *block
	size        int
}

func (q *byteQueue) add(p []byte) {
	q.size += len(p)
	for len(p) > 0 {
		if q.last == nil {
			q.first = blocks.Get().(*block)
			q.last = q.first
		} else if q.last.end == blockSize {
			q.last.next = blocks.Get().(*block)
			q.last = q.last.next
		}
		n := copy(q.last.data[q.last.end:], p)
		q.last.end += n
		p = p[n:]
	}
}

func (q *byteQueue) take(p []byte) (taken int) {
	for taken < len(p) && q.first != nil {
		b := q.first
		n := copy(p[taken:], b.data[b.start:b.end])
		taken += n
		if b.start += n; b.start == b.end {
			q.recycleFirst()
		}
	}
	q.size -= taken
	return taken
}

func (q *byteQueue) drop() {
	for q.first != nil {
		q.recycleFirst()
	}
	q.size = 0
}

func (q *byteQueue) recycleFirst() {
	b := q.first
	if q.first = b.next; q.first == nil {
		q.last = nil
	}
	*b = block{data: b.data}
	blocks.Put(b)
}
