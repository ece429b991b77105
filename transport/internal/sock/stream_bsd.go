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
	return max(n, 0), err
}
