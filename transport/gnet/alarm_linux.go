package gnet

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm makes a descriptor readable after a delay. It is a timerfd, since an
// idle Go runtime on Linux rounds its timers up to a millisecond.
type alarm struct{ fd int }

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	return &alarm{fd}, os.NewSyscallError("timerfd_create", err)
}

func (a *alarm) descriptor() int { return a.fd }

func (a *alarm) set(delay time.Duration) {
	// It fails only for a delay that is out of range.
	_ = unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(delay))}, nil)
}

func (a *alarm) close() error { return os.NewSyscallError("close", unix.Close(a.fd)) }
