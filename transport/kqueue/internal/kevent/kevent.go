//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// Package kevent is kqueue(2) as an interface, spelled alike on the five systems
// that have it and on Linux, where a double plays the kernel.
package kevent

import "golang.org/x/sys/unix"

// The flags of an [Event], which every system numbers alike.
const (
	Add     = 0x0001
	Delete  = 0x0002
	Enable  = 0x0004
	Disable = 0x0008
	Clear   = 0x0020
	Receipt = 0x0040
	Error   = 0x4000
	EOF     = 0x8000
)

// Trigger, in the Fflags of a change, fires a [FilterUser].
const Trigger = 0x01000000

// A Kernel has the calls of kqueue(2). Its errors are bare errnos.
type Kernel interface {
	Kqueue() (queue int, err error)
	Kevent(queue int, changes, events []Event, timeout *unix.Timespec) (int, error)
	// Close closes a queue, or a descriptor that one may be watching.
	Close(fd int) error
	// HasUserFilter reports whether [FilterUser] may be used.
	HasUserFilter() bool
}
