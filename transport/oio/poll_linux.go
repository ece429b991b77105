package oio

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
)

func poll(fds []unix.PollFd, timeout time.Duration) (int, error) {
	if timeout < 0 {
		return unix.Ppoll(fds, nil, nil)
	}
	// An hour fits a 32-bit timespec, and a wait may end early.
	span := unix.NsecToTimespec(int64(min(timeout, time.Hour)))
	return unix.Ppoll(fds, &span, nil)
}

// isReady errs towards true. It cannot block, so it skips the scheduler's
// bookkeeping.
func isReady(fd int, direction readiness.Interest) bool {
	entry, now := pollFD(fd, direction), unix.Timespec{}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&entry)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}
