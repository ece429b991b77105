//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// Package waker ends a poller's wait from another goroutine, by making a
// descriptor readable.
package waker

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/sock"
)

// Waker is two ends that never block. They may be one descriptor.
type Waker struct{ Reader, Writer int }

// OpenPipe returns a Waker on a pipe.
func OpenPipe() (Waker, error) {
	ends, err := sock.Pipe()
	if err != nil {
		return Waker{}, err
	}
	return Over(ends)
}

// Over makes a Waker of two connected descriptors. After an error they are closed.
func Over(ends [2]int) (Waker, error) {
	w := Waker{Reader: ends[0], Writer: ends[1]}
	if err := errors.Join(unix.SetNonblock(w.Reader, true), unix.SetNonblock(w.Writer, true)); err != nil {
		return Waker{}, errors.Join(os.NewSyscallError("fcntl", err), w.Close())
	}
	return w, nil
}

// Wake makes Reader readable. Any goroutine may call it.
func (w Waker) Wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(w.Writer, one[:]) // one that is full is readable already
}

// Drain uses up the wakes of a Reader, or the expiries of a timerfd. A poller
// that reports edges does not need it.
func Drain(reader int) {
	var wakes [512]byte
	for {
		if n, _ := unix.Read(reader, wakes[:]); n < len(wakes) {
			return
		}
	}
}

// Close closes both ends.
func (w Waker) Close() error {
	var err error
	if w.Writer != w.Reader {
		err = unix.Close(w.Writer)
	}
	return os.NewSyscallError("close", errors.Join(err, unix.Close(w.Reader)))
}
