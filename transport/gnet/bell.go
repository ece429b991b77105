//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// bell makes a descriptor readable, from any goroutine.
type bell struct{ heard, rung int }

func newBell() (*bell, error) {
	pair, err := socketPair()
	if err != nil {
		return nil, err
	}
	b := &bell{heard: pair[0], rung: pair[1]}
	if err := errors.Join(unix.SetNonblock(b.heard, true), unix.SetNonblock(b.rung, true)); err != nil {
		return nil, errors.Join(os.NewSyscallError("fcntl", err), b.close())
	}
	return b, nil
}

// ring drops its error, since a bell that is full is ringing already.
func (b *bell) ring() {
	var stroke [1]byte
	_, _ = unix.Write(b.rung, stroke[:])
}

func (b *bell) close() error {
	return os.NewSyscallError("close", errors.Join(unix.Close(b.rung), unix.Close(b.heard)))
}

// drain silences a bell or an alarm that gnet does not read.
func drain(fd int) {
	var strokes [64]byte
	_, _ = unix.Read(fd, strokes[:])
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
