package netsock

import "golang.org/x/sys/unix"

func sendQueueLength(fd int) (int, error) {
	return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
}
