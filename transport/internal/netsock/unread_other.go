//go:build unix && !linux

package netsock

import "golang.org/x/sys/unix"

// Unread returns how many bytes of input wait in the kernel.
func Unread(fd uintptr) (int, error) {
	const fionread = 0x4004667f // _IOR('f', 127, int), which x/sys does not define
	return unix.IoctlGetInt(int(fd), fionread)
}
