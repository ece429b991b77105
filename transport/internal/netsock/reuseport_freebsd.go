package netsock

import "golang.org/x/sys/unix"

// Plain SO_REUSEPORT would give one listener every connection.
func setReusePort(fd uintptr) error { return setSocketOption(fd, unix.SO_REUSEPORT_LB, 1) }
