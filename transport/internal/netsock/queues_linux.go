package netsock

import "golang.org/x/sys/unix"

// Unread returns how many bytes of input wait in the kernel.
func Unread(fd uintptr) (int, error) {
	n, err := unix.IoctlGetUint32(int(fd), unix.SIOCINQ)
	return int(n), err
}

// Unacked returns how much of a TCP socket's output its peer has yet to acknowledge.
func Unacked(fd uintptr) (int, error) { return unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }
