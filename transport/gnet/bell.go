//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/waker"
)

// newBell returns a waker on sockets, since gnet polls nothing else.
func newBell() (waker.Waker, error) {
	pair, err := socketPair()
	if err != nil {
		return waker.Waker{}, err
	}
	return waker.Over(pair)
}

func socketPair() ([2]int, error) {
	// macOS has no SOCK_CLOEXEC, so the lock keeps a fork out of the gap.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return pair, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(pair[0])
	unix.CloseOnExec(pair[1])
	return pair, nil
}
