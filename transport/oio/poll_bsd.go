//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
)

func poll(fds []unix.PollFd, timeout time.Duration) (int, error) {
	switch {
	case timeout < 0:
		return unix.Poll(fds, -1)
	case timeout > 0 && timeout < time.Millisecond:
		// poll counts milliseconds, and select's set cannot hold every descriptor,
		// so the rest of a timer's wait is slept in slices with a look after each.
		span := unix.NsecToTimeval(int64(min(timeout, 100*time.Microsecond)))
		_, _ = unix.Select(0, nil, nil, nil, &span)
	}
	// Rounded down: the next wait serves the rest, more finely.
	return unix.Poll(fds, int(min(timeout, time.Hour).Milliseconds()))
}

// isReady errs towards true.
func isReady(fd int, direction readiness.Interest) bool {
	entry := [1]unix.PollFd{pollFD(fd, direction)}
	n, err := unix.Poll(entry[:], 0)
	return n != 0 || err != nil
}
