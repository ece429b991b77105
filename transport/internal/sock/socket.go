//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// Package sock is sockets as bare descriptors, and the syscalls on them, for
// the transports that do their own waiting. No call here blocks.
package sock

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/netsock"
)

// Socket is a non-blocking descriptor that Go's own poller does not watch.
type Socket struct {
	Local net.Addr
	// Remote may be in a compact form; users are shown RemoteAddr.
	Remote   net.Addr
	FD       int32
	foreign  bool // it came from package net, so the program may have a copy of it
	wasReset bool // a read has reported the peer's reset
}

// Take returns the Socket behind what [core.Driver.Attach] is given. A socket
// of package net is duplicated and closed; after an error it is left open.
func Take(socket io.Closer) (*Socket, error) {
	if own, ok := socket.(*Socket); ok {
		return own, nil
	}
	conn, ok := socket.(net.Conn)
	if !ok {
		return nil, notASocket(socket)
	}
	fd, err := duplicate(socket)
	if err != nil {
		return nil, err
	}
	netsock.StopLingering(uintptr(fd))
	taken := &Socket{FD: int32(fd), Local: conn.LocalAddr(), Remote: conn.RemoteAddr(), foreign: true}
	_ = conn.Close()
	return taken, nil
}

func notASocket(socket io.Closer) error {
	return fmt.Errorf("gyre: a %T is not a socket of package net: %w", socket, errors.ErrUnsupported)
}

func duplicate(socket io.Closer) (fd int, err error) {
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return 0, notASocket(socket)
	}
	err = netsock.WithDescriptor(conn, func(original uintptr) error {
		if err := unix.SetNonblock(int(original), true); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		fd, err = netsock.Duplicate(original)
		return err
	})
	return fd, err
}

// LocalAddr implements [core.Endpoint].
func (s *Socket) LocalAddr() net.Addr { return s.Local }

// RemoteAddr implements [core.Endpoint].
func (s *Socket) RemoteAddr() net.Addr {
	if peer, ok := s.Remote.(*tcpPeer); ok {
		return peer.expand()
	}
	return s.Remote
}

// Close closes the descriptor.
func (s *Socket) Close() error {
	// FreeBSD reports a reset from close too, though the descriptor is gone.
	if err := closeSocket(int(s.FD)); err != unix.EINTR && err != unix.ECONNRESET {
		return os.NewSyscallError("close", err)
	}
	return nil
}

func (s *Socket) isUnix() bool {
	_, ok := s.Local.(*net.UnixAddr)
	return ok
}

// Foreign reports whether the socket came from package net, so that the program may have a copy.
func (s *Socket) Foreign() bool { return s.foreign }

// stopBlocking comes before a call that cannot be told not to wait.
func (s *Socket) stopBlocking() {
	if s.foreign {
		netsock.StopBlocking(uintptr(s.FD))
	}
}

// errReadReset is made once, since many clients end every connection with a reset.
var errReadReset = os.NewSyscallError("read", unix.ECONNRESET)

// ReadError returns what to tell a link about a read that failed with a bare errno.
func (s *Socket) ReadError(errno error) error {
	if errno == unix.ECONNRESET {
		s.wasReset = true
		return errReadReset
	}
	return os.NewSyscallError("read", errno)
}

// CloseWrite sends FIN.
func (s *Socket) CloseWrite() error {
	// ENOTCONN means that the peer has gone, and reading tells how.
	if err := unix.Shutdown(int(s.FD), unix.SHUT_WR); err != unix.ENOTCONN && err != unix.ECONNRESET {
		return os.NewSyscallError("shutdown", err)
	}
	return nil
}

// Unacked implements [core.AckReporter].
func (s *Socket) Unacked() (int, error) {
	if s.isUnix() {
		return 0, nil // what was sent is in the peer's queue already
	}
	return netsock.Unacked(uintptr(s.FD))
}

// Unread returns how many bytes of input wait in the kernel.
func (s *Socket) Unread() (int, error) { return netsock.Unread(uintptr(s.FD)) }

// PrepareClose makes the next Close send a reset if reset is true. Otherwise it keeps
// that Close from looking like a reset to the peer.
func (s *Socket) PrepareClose(reset bool) {
	switch {
	case s.wasReset: // Nothing reaches the peer any more.
	case reset:
		_ = unix.SetsockoptLinger(int(s.FD), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	case s.isUnix() && s.Local.Network() == "unix":
		s.discardInput()
	}
}

// discardInput lets the peer of a Unix stream read EOF: Linux gives it a reset
// instead if input is left unread, even after our FIN.
func (s *Socket) discardInput() {
	// No more can arrive after this, so the socket's buffer bounds the loop.
	if unix.Shutdown(int(s.FD), unix.SHUT_RD) != nil {
		return
	}
	var discard [4 << 10]byte
	for {
		if n, _ := s.Read(discard[:]); n <= 0 {
			return
		}
	}
}

// SendFile sends part of a file. Its errors are those of [core.FileSender], or
// bare errnos.
func (s *Socket) SendFile(file *os.File, offset int64, length int) (n int, err error) {
	s.stopBlocking()
	err = netsock.WithDescriptor(file, func(fd uintptr) (err error) {
		n, err = unix.Sendfile(int(s.FD), int(fd), &offset, length)
		return err
	})
	switch n = max(n, 0); {
	case n > 0 && (err == unix.EAGAIN || err == unix.EINTR):
		return n, nil
	case n == 0 && err == nil:
		return 0, io.EOF
	case n == 0 && (err == unix.EINVAL || err == unix.ENOTSOCK):
		return 0, errors.ErrUnsupported // as ENOSYS and EOPNOTSUPP already match
	}
	return n, err
}

// Transient reports whether a call that gave this bare errno should be tried again
// once the socket is ready.
func Transient(err error) bool {
	return err == unix.EAGAIN || err == unix.EINTR || err == unix.ENOBUFS
}
