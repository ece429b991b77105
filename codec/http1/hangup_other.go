//go:build !linux

package http1

import "syscall"

// hungUp reports whether a socket has been reset, behind input that is unread. A FIN shows
// only once a keep-alive probe has drawn a reset.
func hungUp(fd uintptr) bool { return fails(syscall.Getpeername, fd) }

// fails is generic because Windows has another type for a socket.
func fails[Socket ~int | ~uintptr](call func(Socket) (syscall.Sockaddr, error), fd uintptr) bool {
	_, err := call(Socket(fd))
	return err != nil
}
