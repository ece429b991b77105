//go:build unix && !linux && !darwin

package netsock

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// FIONWRITE, which x/sys does not define, is _IOR('f', n, int) in sys/filio.h.
const (
	fionwriteFreeBSD = 0x40046677
	fionwriteNetBSD  = 0x40046679
)

func sendQueueLength(fd int) (int, error) {
	switch runtime.GOOS {
	case "freebsd":
		return unix.IoctlGetInt(fd, fionwriteFreeBSD)
	case "netbsd":
		return unix.IoctlGetInt(fd, fionwriteNetBSD)
	default:
		return 0, errors.ErrUnsupported
	}
}
