//go:build !windows

package oio

import "golang.org/x/sys/unix"

// inputIsWaiting checks the socket before a wait, since Go's poller reports only changes.
func inputIsWaiting(fd uintptr) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); err != unix.EINTR {
			return n != 0 // After a failure the read has to find out.
		}
	}
}

// commonError returns err as the other transports spell it.
func commonError(err error) error { return err }
