//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Read reads from a stream, and returns a bare errno.
func (s *Socket) Read(p []byte) (int, error) {
	n, _, err := unix.Recvfrom(int(s.FD), p, unix.MSG_DONTWAIT)
	return max(n, 0), err
}

// Write writes to a stream, and returns a bare errno.
func (s *Socket) Write(p []byte) (int, error) { return s.WriteVector([][]byte{p}) }

// WriteVector is Write for several chunks.
func (s *Socket) WriteVector(chunks [][]byte) (int, error) {
	if runtime.GOOS == "darwin" { // Its sends wait for room in spite of MSG_DONTWAIT.
		s.stopBlocking()
	}
	n, err := unix.SendmsgBuffers(int(s.FD), chunks, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	if err == unix.EPIPE {
		// These kernels say EPIPE even while they hold the cause, such as a reset.
		if cause, _ := unix.GetsockoptInt(int(s.FD), unix.SOL_SOCKET, unix.SO_ERROR); cause > 0 {
			err = unix.Errno(cause)
		}
	}
	return max(n, 0), err
}

func closeSocket(fd int) error { return unix.Close(fd) }

// AskForUnread reports false, since a read here does not say what it has left.
func (*Socket) AskForUnread() bool { return false }

// ReadToEnd is Read here.
func (s *Socket) ReadToEnd(p []byte) (n int, emptied bool, err error) {
	n, err = s.Read(p)
	return n, false, err
}

// Sever is PrepareClose here.
func (s *Socket) Sever(reset bool) { s.PrepareClose(reset) }
