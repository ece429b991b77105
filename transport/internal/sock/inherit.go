//go:build darwin || netbsd

package sock

import "golang.org/x/sys/unix"

// inherit copies TCP options that this system does not pass from a listener to
// its connections. Failures are dropped: they mean a Unix socket, or a reset
// that the first read reports.
func inherit(listener, fd int, options ...int) {
	for _, option := range options {
		value, err := unix.GetsockoptInt(listener, unix.IPPROTO_TCP, option)
		if err != nil {
			return
		}
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, value)
	}
}
