package waker

import (
	"os"

	"golang.org/x/sys/unix"
)

// Open returns the system's cheapest Waker: an eventfd.
func Open() (Waker, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return Waker{Reader: fd, Writer: fd}, os.NewSyscallError("eventfd", err)
}
