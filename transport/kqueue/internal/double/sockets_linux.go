package double

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// Sockets returns Linux's socket calls, with the BSDs' ways if the profile is
// unruly.
func (k *Kernel) Sockets() readiness.Syscalls { return sockets{kernel: k} }

type sockets struct {
	readiness.System
	kernel *Kernel
}

func (c sockets) misbehaves(oneIn int) bool {
	c.kernel.mu.Lock()
	defer c.kernel.mu.Unlock()
	return c.kernel.misbehaves(oneIn)
}

// lacksBuffers reports whether to inject ENOBUFS. It does so only on a socket that has
// been full, so that a test can rely on a write that fits in an empty socket.
func (c sockets) lacksBuffers(fd int) bool {
	c.kernel.mu.Lock()
	defer c.kernel.mu.Unlock()
	return c.kernel.wasFull[fd] && c.kernel.misbehaves(8)
}

func (c sockets) noteFull(fd int) {
	c.kernel.mu.Lock()
	defer c.kernel.mu.Unlock()
	c.kernel.wasFull[fd] = true
}

func (c sockets) violate(format string, args ...any) {
	c.kernel.mu.Lock()
	defer c.kernel.mu.Unlock()
	c.kernel.violate(format, args...)
}

func (c sockets) Accept(l *sock.Listener) (*sock.Socket, error) {
	if c.misbehaves(16) {
		return nil, unix.ECONNABORTED // as if one more had been reset while it waited
	}
	return l.Accept()
}

func (c sockets) Write(s *sock.Socket, p []byte) (int, error) { return c.WriteVector(s, [][]byte{p}) }

func (c sockets) WriteVector(s *sock.Socket, chunks [][]byte) (int, error) {
	offered := 0
	for _, chunk := range chunks {
		offered += len(chunk)
	}
	if offered == 0 {
		c.violate("an empty vector was written to descriptor %d", s.FD)
	}
	if c.lacksBuffers(int(s.FD)) {
		return 0, unix.ENOBUFS
	}
	n, err := 0, error(unix.EAGAIN)
	if admitted := c.kernel.admit(int(s.FD), chunks); len(admitted) > 0 {
		n, err = s.WriteVector(admitted)
		c.kernel.noteUndelivered(int(s.FD), n)
	}
	if n < offered {
		c.noteFull(int(s.FD))
	}
	if err == unix.EPIPE && c.misbehaves(2) {
		err = unix.EPROTOTYPE
	}
	return n, err
}

func (c sockets) SendFile(s *sock.Socket, file *os.File, offset int64, length int) (int, error) {
	switch {
	case length == 0:
		c.violate("sendfile takes a length of 0 for the rest of the file")
	case c.misbehaves(16):
		return 0, unix.ENOSYS // as NetBSD and OpenBSD always answer
	case c.misbehaves(2):
		length = (length + 1) / 2
	}
	n, err := s.SendFile(file, offset, length)
	if err == unix.EPIPE {
		err = unix.ENOTCONN // as macOS answers
	}
	return n, err
}

// WriteDatagrams sends one to a call, as there is no sendmmsg.
func (c sockets) WriteDatagrams(s *sock.Socket, batch []core.Datagram) (int, error) {
	return s.WriteDatagrams(batch[:1])
}

func (c sockets) Close(s *sock.Socket, reset bool) error {
	c.kernel.mu.Lock()
	delete(c.kernel.wasFull, int(s.FD))
	delete(c.kernel.undelivered, int(s.FD))
	if c.kernel.forget(int(s.FD)) {
		// The kernel would not mind, but the poller would keep a stale token.
		c.kernel.violate("descriptor %d was closed while it was watched", s.FD)
	}
	c.kernel.mu.Unlock()
	return c.System.Close(s, reset)
}
