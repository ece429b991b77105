//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package kevent

import "golang.org/x/sys/unix"

// Event is the system's struct kevent. The types of its fields vary.
type Event = unix.Kevent_t

// The filters on descriptors. Zero is one of them on NetBSD.
const (
	FilterRead  = unix.EVFILT_READ
	FilterWrite = unix.EVFILT_WRITE
)

// Change makes an entry of a change list.
func Change(ident, filter, flags int) (change Event) {
	unix.SetKevent(&change, ident, filter, flags)
	return change
}

// System is the real [Kernel].
type System struct{}

// Kqueue implements [Kernel].
func (System) Kqueue() (int, error) { return unix.Kqueue() }

// Kevent implements [Kernel].
func (System) Kevent(queue int, changes, events []Event, timeout *unix.Timespec) (int, error) {
	return unix.Kevent(queue, changes, events, timeout)
}

// Close implements [Kernel].
func (System) Close(fd int) error { return unix.Close(fd) }

// HasUserFilter implements [Kernel].
func (System) HasUserFilter() bool { return hasUserFilter }
