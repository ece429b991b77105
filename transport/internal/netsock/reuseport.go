//go:build linux || darwin || dragonfly || netbsd || openbsd

package netsock

import "golang.org/x/sys/unix"

func setReusePort(fd uintptr) error { return setSocketOption(fd, unix.SO_REUSEPORT, 1) }
