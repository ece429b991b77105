package uring

// bufferSkew keeps the buffers' first bytes, which are all that small messages
// use, from competing for the same few cache sets.
const bufferSkew = 9 * 64

// buffer returns one of the buffers that a loop's streams receive into. They
// are on the heap, so a handler that wrongly keeps lent bytes cannot fault.
func (l *loop) buffer(id uint16) []byte {
	start := int(id) * (l.sizes.bufferSize + bufferSkew)
	return l.buffers[start : start+l.sizes.bufferSize]
}

// needBuffers spares a loop that has no streams their memory.
func (l *loop) needBuffers() {
	if l.buffers == nil {
		l.buffers = make([]byte, l.sizes.buffers*(l.sizes.bufferSize+bufferSkew))
		l.offerIdleBuffers()
	}
}

// offerIdleBuffers stocks a new ring with all but the undispatched input.
func (l *loop) offerIdleBuffers() {
	filled := make([]bool, l.sizes.buffers)
	for _, c := range l.undispatched() {
		if id, ok := c.buffer(); ok {
			filled[id] = true
		}
	}
	for id := range filled {
		if !filled[id] {
			l.ring.offer(uint16(id), l.buffer(uint16(id)))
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
