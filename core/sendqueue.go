package core

const (
	// maxVector is well below every system's IOV_MAX.
	maxVector = 64
	// maxOffer bounds what one send may keep in the transport's hands.
	maxOffer = 256 << 10
)

// sendQueue is a channel's unsent output. Positions count bytes on a stream,
// and datagrams otherwise.
type sendQueue struct {
	first, last *chunk
	written     int64
	sent        int64
}

func (q *sendQueue) push(c *chunk) {
	if q.last == nil {
		q.first = c
	} else {
		q.last.next = c
	}
	q.last = c
}

func (q *sendQueue) pop() *chunk {
	c := q.first
	if q.first = c.next; q.first == nil {
		q.last = nil
	}
	return c
}

// append copies p in. movable says that the transport holds none of the queue.
func (q *sendQueue) append(s *scratch, p []byte, movable bool) {
	q.written += int64(len(p))
	if last := q.last; last != nil && len(p) <= cap(last.data)-len(last.data) {
		last.data = append(last.data, p...)
		return
	}
	for len(p) > 0 {
		last := q.last
		if last == nil || len(p) > cap(last.data)-len(last.data) {
			last = q.grow(s, len(p), movable)
		}
		n := min(len(p), cap(last.data)-len(last.data))
		last.data, p = append(last.data, p[:n]...), p[n:]
	}
}

// grow returns a last chunk with room for some of size more bytes.
func (q *sendQueue) grow(s *scratch, size int, movable bool) *chunk {
	last := q.last
	switch {
	case last == nil:
		q.push(s.newChunk(max(size, s.answerSize)))
	case movable && last == q.first && last.file == nil && cap(last.data) < maxChunkSize:
		// A short batch stays in one piece, which is cheaper to send than a vector.
		bigger := s.newChunk(max(len(last.data)+size, 2*cap(last.data)))
		bigger.data = append(bigger.data, last.data[last.sent:]...)
		s.freeChunk(q.pop())
		q.push(bigger)
	case len(last.data) == cap(last.data):
		q.push(s.newChunk(max(size, 2*cap(last.data))))
	}
	return q.last
}

// gather appends the bytes at the front, up to the first file, to vector.
func (q *sendQueue) gather(vector [][]byte) (_ [][]byte, size int) {
	for c := q.first; c != nil && c.file == nil && len(vector) < maxVector && size < maxOffer; c = c.next {
		vector = append(vector, c.data[c.sent:])
		size += len(c.data) - c.sent
	}
	return vector, size
}

// consume drops n bytes of a stream, and returns by how much the backlog fell.
func (q *sendQueue) consume(s *scratch, n int) (freed int64) {
	q.sent += int64(n)
	if c := q.first; c != nil && c.file != nil {
		return q.consumeFile(n)
	}
	for left := n; left > 0; {
		c := q.first
		taken := min(left, len(c.data)-c.sent)
		c.sent += taken
		left -= taken
		if c.sent == len(c.data) {
			s.freeChunk(q.pop())
		}
	}
	return int64(n)
}

func (q *sendQueue) consumeFile(n int) (freed int64) {
	region := q.first.file
	region.Offset += int64(n)
	if region.Length -= int64(n); region.Length > 0 {
		return 0
	}
	q.pop()
	return fileRegionSize
}

// clear empties the queue of a stream, and returns by how much the backlog fell.
func (q *sendQueue) clear() (freed int64) {
	for q.first != nil {
		if c := q.pop(); c.file != nil {
			freed += fileRegionSize
		} else {
			freed += int64(len(c.data) - c.sent)
		}
	}
	return freed
}

func (q *sendQueue) pushFront(c *chunk) {
	if c.next = q.first; q.first == nil {
		q.last = c
	}
	q.first = c
}
