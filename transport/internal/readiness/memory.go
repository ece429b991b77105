//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"sync"

	"github.com/gyre/gyre/transport/internal/sock"
)

type readBuffer [64 << 10]byte

var (
	readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}
	inboxes     = sync.Pool{New: func() any { return new(sock.Inbox) }}
)

// readMemory is what all of a loop's channels read into.
type readMemory struct {
	borrowed bool // for one turn at a time, by a loop that serves one channel
	buffer   *readBuffer
	inbox    *sock.Inbox
}

func (m *readMemory) forStreams() []byte {
	if m.buffer == nil {
		m.buffer = readBuffers.Get().(*readBuffer)
	}
	return m.buffer[:]
}

func (m *readMemory) forDatagrams() *sock.Inbox {
	if m.inbox == nil {
		m.inbox = inboxes.Get().(*sock.Inbox)
	}
	return m.inbox
}

func (m *readMemory) giveBack() {
	if m.buffer != nil {
		readBuffers.Put(m.buffer)
	}
	if m.inbox != nil {
		inboxes.Put(m.inbox)
	}
	m.buffer, m.inbox = nil, nil
}
