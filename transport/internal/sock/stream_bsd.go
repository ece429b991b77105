//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import "golang.org/x/sys/unix"

// Read reads from a stream, and returns a bare errno.
func (s *Socket) Read(p []byte) (int, error) {
	n, err := unix.Read(s.FD, p)
	return max(n, 0), err
}

// Write writes to a stream, and returns a bare errno.
func (s *Socket) Write(p []byte) (int, error) { return s.WriteVector([][]byte{p}) }

// WriteVector is Write for several chunks.
func (s *Socket) WriteVector(chunks [][]byte) (int, error) {
	n, err := unix.SendmsgBuffers(s.FD, chunks, nil, nil, unix.MSG_NOSIGNAL)
	if err == unix.EPIPE {
		// These kernels say EPIPE even while they hold the cause, such as a reset.
		if cause, _ := unix.GetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_ERROR); cause > 0 {
			err = unix.Errno(cause)
		}
	}
	return max(n, 0), err
}

func unacked(fd int) (int, error) {
	n, err := sendQueueLength(fd)
	if n == 0 && err == nil {
		// A reset empties the queue too, and must not pass for an acknowledgement.
		_, err = unix.Getpeername(fd)
	}
	return n, err
}

func closeSocket(fd int) error { return unix.Close(fd) }
