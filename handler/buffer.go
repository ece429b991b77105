package handler

import "sync"

// bufferSizes fit a small message, a medium one, a whole TLS record and four.
var bufferSizes = [...]int{1 << 10, 4 << 10, 18 << 10, 72 << 10}

var bufferPools [len(bufferSizes)]sync.Pool

// buffer is pooled bytes. Nil is an empty one, so idle channels hold none.
type buffer struct {
	data []byte
	read int // how much of data has been consumed
}

func newBuffer(capacity int) *buffer {
	for class, size := range bufferSizes {
		if capacity <= size {
			if b, ok := bufferPools[class].Get().(*buffer); ok {
				return b
			}
			return &buffer{data: make([]byte, 0, size)}
		}
	}
	return &buffer{data: make([]byte, 0, 2*capacity)}
}

func (b *buffer) bytes() []byte {
	if b == nil {
		return nil
	}
	return b.data[b.read:]
}

func (b *buffer) len() int { return len(b.bytes()) }

// append returns the buffer to use in place of b.
func (b *buffer) append(p []byte) *buffer {
	if len(p) == 0 {
		return b
	}
	if b == nil || len(p) > cap(b.data)-len(b.data) {
		larger := newBuffer(b.len() + len(p))
		larger.data = append(larger.data, b.bytes()...)
		b.free()
		b = larger
	}
	b.data = append(b.data, p...)
	return b
}

// keepLast consumes all but n bytes, and returns the buffer to use in place of b.
func (b *buffer) keepLast(n int) *buffer {
	if n == 0 {
		b.free()
		return nil
	}
	b.read = len(b.data) - n
	return b
}

func (b *buffer) free() {
	if b == nil {
		return
	}
	b.data, b.read = b.data[:0], 0
	for class, size := range bufferSizes {
		if cap(b.data) == size {
			bufferPools[class].Put(b)
			return
		}
	}
}

// take empties a field that holds a buffer.
func take(field **buffer) *buffer {
	b := *field
	*field = nil
	return b
}
