//go:build unix && !linux

package netsock

import "golang.org/x/sys/unix"

// Unread returns how many bytes of input wait in the kernel.
func Unread(fd uintptr) (int, error) {
	const fionread = 0x4004667f // _IOR('f', 127, int), which x/sys does not define
	return unix.IoctlGetInt(int(fd), fionread)
}

// Unacked returns how much of a TCP socket's output its peer has yet to acknowledge.
func Unacked(fd uintptr) (int, error) {
	n, err := sendQueueLength(int(fd))
	if n == 0 && err == nil {
		// A reset empties the queue too, and must not pass for an acknowledgement.
		_, err = unix.Getpeername(int(fd))
	}
	return n, err
}
