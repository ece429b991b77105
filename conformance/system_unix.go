//go:build unix

package conformance

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// descriptorsScanned is enough because the kernel gives out the lowest number.
const descriptorsScanned = 512

func openDescriptors() (open []int) {
	for fd := range descriptorsScanned {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			open = append(open, fd)
		}
	}
	return open
}

// startRuntimePoller has Go open the descriptors that it keeps for ever.
func startRuntimePoller() {
	if r, w, err := os.Pipe(); err == nil {
		_, _ = r.Close(), w.Close()
	}
}

func processCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func isErrno(err error, want syscall.Errno) bool { return errors.Is(err, want) }
