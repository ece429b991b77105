//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Pipe returns the reading and the writing end of a pipe.
func Pipe() ([2]int, error) {
	return openPair("pipe", func() (ends [2]int, err error) {
		err = unix.Pipe(ends[:])
		return ends, err
	})
}

// Pair returns two connected Unix stream sockets.
func Pair() ([2]int, error) {
	return openPair("socketpair", func() ([2]int, error) { return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0) })
}

// openPair keeps both descriptors from child processes. macOS has neither pipe2
// nor SOCK_CLOEXEC, so the lock keeps a fork out of the gap.
func openPair(name string, open func() ([2]int, error)) ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := open()
	if err != nil {
		return ends, os.NewSyscallError(name, err)
	}
	unix.CloseOnExec(ends[0])
	unix.CloseOnExec(ends[1])
	return ends, nil
}
