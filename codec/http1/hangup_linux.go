package http1

import "golang.org/x/sys/unix"

// hungUp reports whether a socket's peer has sent FIN or a reset, behind input that is unread.
func hungUp(fd uintptr) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
	return err == nil && ready > 0
}
