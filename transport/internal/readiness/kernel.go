//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// Package readiness is the socket layer of the transports whose kernels report
// readiness. Each brings only a [Poller].
package readiness

import (
	"os"
	"time"

	"github.com/gyre/gyre/transport/internal/sock"
)

// Interest is a set of directions.
type Interest uint8

// The directions. A listener is readable when a connection waits.
const (
	Readable Interest = 1 << iota
	Writable
)

// Event says that a watched descriptor may be ready.
type Event struct {
	Token int32
	Ready Interest
}

// A Poller is level-triggered. Its events are only hints, since the truth comes
// from the read or write that follows: they may be spurious, stale or repeated,
// and an error or hang-up is reported as readiness. Only Wake is called off the
// loop.
type Poller interface {
	// Watch changes a descriptor's interest, at once. With none it is not
	// watched at all, and it has none by the time it is closed. The token is
	// not negative, and stays the same for as long as there is an interest.
	Watch(fd int, token int32, from, to Interest) error
	// Wait fills events. Timeouts and EINTR are those of [core.Poller]. It may
	// return early with nothing, as it does for Wake.
	Wait(events []Event, timeout time.Duration) (int, error)
	// Wake ends the current Wait, or else the next.
	Wake()
	Close() error
}

// A Forgetter is a [Poller] whose kernel stops watching a descriptor when its last copy is closed.
type Forgetter interface {
	// Forget replaces the last Watch of a descriptor that is about to be closed, and of
	// which this process has no other copy. It makes no system call.
	Forget(token int32)
}

// Syscalls are the calls on sockets, as an interface so that a test can replace the
// kernel. The methods are those of package sock, and return bare errnos.
type Syscalls interface {
	Accept(l *sock.Listener) (*sock.Socket, error)
	Read(s *sock.Socket, p []byte) (int, error)
	Write(s *sock.Socket, p []byte) (int, error)
	WriteVector(s *sock.Socket, chunks [][]byte) (int, error)
	SendFile(s *sock.Socket, file *os.File, offset int64, length int) (int, error)
	sock.DatagramCalls
	Unread(s *sock.Socket) (int, error)
	Unacked(s *sock.Socket) (int, error)
	CloseWrite(s *sock.Socket) error
	Close(s *sock.Socket, reset bool) error
}

// System is the real [Syscalls].
type System struct{ sock.SystemDatagrams }

// Accept implements [Syscalls].
func (System) Accept(l *sock.Listener) (*sock.Socket, error) { return l.Accept() }

// Read implements [Syscalls].
func (System) Read(s *sock.Socket, p []byte) (int, error) { return s.Read(p) }

// Write implements [Syscalls].
func (System) Write(s *sock.Socket, p []byte) (int, error) { return s.Write(p) }

// WriteVector implements [Syscalls].
func (System) WriteVector(s *sock.Socket, chunks [][]byte) (int, error) { return s.WriteVector(chunks) }

// SendFile implements [Syscalls].
func (System) SendFile(s *sock.Socket, file *os.File, offset int64, length int) (int, error) {
	return s.SendFile(file, offset, length)
}

// Unread implements [Syscalls].
func (System) Unread(s *sock.Socket) (int, error) { return s.Unread() }

// Unacked implements [Syscalls].
func (System) Unacked(s *sock.Socket) (int, error) { return s.Unacked() }

// CloseWrite implements [Syscalls].
func (System) CloseWrite(s *sock.Socket) error { return s.CloseWrite() }

// Close implements [Syscalls].
func (System) Close(s *sock.Socket, reset bool) error {
	s.PrepareClose(reset)
	return s.Close()
}
