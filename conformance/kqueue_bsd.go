//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package conformance

import "golang.org/x/sys/unix"

// isKqueue makes a call that changes nothing, and that only a kqueue accepts.
func isKqueue(fd int) bool {
	_, err := unix.Kevent(fd, nil, nil, &unix.Timespec{})
	return err == nil
}
