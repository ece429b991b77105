package uring

// A loop's streams receive into two pools of buffers. A multishot receive saves asking
// again after each message, but it fills every buffer that it can before the loop is able
// to stop it. So it gets only the small pool, whose whole size is one stream's share of a
// turn. A stream that brings more than small messages takes one large buffer at a time.
const (
	largePool = iota
	smallPool
	pools
)

type poolSize struct{ buffers, bufferSize int }

// bufferSkew keeps the buffers' first bytes, which are all that small messages
// use, from competing for the same few cache sets.
const bufferSkew = 9 * 64

// A bufferID is a buffer's place in its pool, and in the lowest bit which pool that is.
type bufferID uint16

func newBufferID(pool, index int) bufferID { return bufferID(index*pools + pool) }

func (id bufferID) pool() int  { return int(id % pools) }
func (id bufferID) index() int { return int(id / pools) }

// buffer returns one of the buffers. They are on the heap, so a handler that
// wrongly keeps lent bytes cannot fault.
func (l *loop) buffer(id bufferID) []byte {
	size := l.sizes.pools[id.pool()].bufferSize
	start := id.index() * (size + bufferSkew)
	return l.buffers[id.pool()][start : start+size]
}

func (l *loop) hasBuffers() bool { return l.buffers[largePool] != nil }

// needBuffers spares a loop that has no streams their memory.
func (l *loop) needBuffers() {
	if l.hasBuffers() {
		return
	}
	for pool, size := range l.sizes.pools {
		l.buffers[pool] = make([]byte, size.buffers*(size.bufferSize+bufferSkew))
	}
	l.offerIdleBuffers()
}

// offerIdleBuffers stocks a new ring with all but the undispatched input.
func (l *loop) offerIdleBuffers() {
	filled := map[bufferID]bool{}
	for _, c := range l.undispatched() {
		if id, ok := c.buffer(); ok {
			filled[id] = true
		}
	}
	for pool, size := range l.sizes.pools {
		for index := range size.buffers {
			if id := newBufferID(pool, index); !filled[id] {
				l.ring.offer(id, l.buffer(id))
			}
		}
	}
}

// takeInput returns the bytes of a completion, and their buffer to the ring.
// They last until the ring's offers are published, which no handler can cause.
func (l *loop) takeInput(c completion) []byte {
	id, ok := c.buffer()
	if !ok {
		return nil
	}
	buffer, n := l.buffer(id), max(c.result, 0)
	l.ring.offer(id, buffer)
	return buffer[:n:n]
}
