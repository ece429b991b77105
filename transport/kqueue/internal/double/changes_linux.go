package double

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

const modelledFlags = kevent.Add | kevent.Delete | kevent.Enable | kevent.Disable | kevent.Clear | kevent.Receipt

type key struct{ ident, filter int }

// A note is one registration.
type note struct {
	key
	inode     uint64 // tells a descriptor from a later one with its number
	clear     bool
	enabled   bool
	triggered bool
}

// applyAll applies changes in order, and returns how many entries of events it
// filled with errors and receipts.
func (q *queue) applyAll(changes, events []kevent.Event) (n int, _ error) {
	for _, change := range changes {
		errno := q.apply(change)
		switch {
		case errno == 0 && change.Flags&kevent.Receipt == 0:
		case n < len(events):
			change.Flags, change.Data = kevent.Error, int64(errno)
			events[n] = change
			n++
		case errno != 0:
			return -1, errno
		default:
			q.kernel.violate("a receipt had no slot, and systems differ on the changes after it")
			return n, nil
		}
	}
	return n, nil
}

func (q *queue) apply(change kevent.Event) unix.Errno {
	if unknown := change.Flags &^ modelledFlags; unknown != 0 {
		q.kernel.violate("flags %#x are not modelled", unknown)
	}
	id := key{int(change.Ident), int(change.Filter)}
	inode, errno := q.identify(id)
	if errno != 0 {
		return errno
	}
	n := q.notes[id]
	if n != nil && n.inode != inode {
		q.drop(n) // it was closed behind the double's back
		n = nil
	}
	switch {
	case n == nil && change.Flags&kevent.Add == 0:
		return unix.ENOENT
	case n == nil:
		n = &note{key: id, inode: inode, clear: change.Flags&kevent.Clear != 0, enabled: true}
		q.notes[id] = n
		if id.filter == kevent.FilterUser {
			q.userNotes = append(q.userNotes, n)
		}
	case change.Flags&kevent.Add != 0:
		q.checkSecondAdd(n, change)
	}
	if change.Flags&kevent.Delete != 0 {
		q.drop(n)
		return 0
	}
	n.enabled = change.Flags&kevent.Enable != 0 || n.enabled && change.Flags&kevent.Disable == 0
	n.triggered = n.triggered || n.filter == kevent.FilterUser && change.Fflags&kevent.Trigger != 0
	return q.arm(n)
}

// identify checks that a registration could exist, and returns its inode.
func (q *queue) identify(id key) (inode uint64, _ unix.Errno) {
	switch id.filter {
	case kevent.FilterRead, kevent.FilterWrite:
	case kevent.FilterUser:
		if q.kernel.profile.UserFilter {
			return 0, 0
		}
		q.kernel.violate("this system has no EVFILT_USER")
		return 0, unix.EINVAL
	default:
		return 0, unix.EINVAL
	}
	var stat unix.Stat_t
	if unix.Fstat(id.ident, &stat) != nil {
		return 0, unix.EBADF
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFSOCK && kind != unix.S_IFIFO {
		q.kernel.violate("descriptor %d is neither a socket nor a pipe", id.ident)
		return 0, unix.EINVAL
	}
	return stat.Ino, 0
}

func (q *queue) checkSecondAdd(n *note, change kevent.Event) {
	if n.clear != (change.Flags&kevent.Clear != 0) {
		q.kernel.violate("adding %v again does not change its EV_CLEAR", n.key)
	}
	if !n.enabled && change.Flags&(kevent.Enable|kevent.Disable) == 0 {
		q.kernel.violate("adding %v again does not enable it everywhere", n.key)
	}
}

// arm has a note's condition tested afresh.
func (q *queue) arm(n *note) unix.Errno {
	if n.filter == kevent.FilterUser {
		q.ring()
		return 0
	}
	q.disarm(n)
	if !n.enabled {
		return 0
	}
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLRDHUP, Fd: int32(n.ident)}
	if n.filter == kevent.FilterWrite {
		event.Events = unix.EPOLLOUT
	}
	if n.clear {
		event.Events |= unix.EPOLLET
	}
	errno, _ := unix.EpollCtl(q.epolls[n.filter], unix.EPOLL_CTL_ADD, n.ident, &event).(unix.Errno)
	return errno
}

func (q *queue) disarm(n *note) {
	if n.filter != kevent.FilterUser {
		_ = unix.EpollCtl(q.epolls[n.filter], unix.EPOLL_CTL_DEL, n.ident, nil) // it may not be armed
	}
}

func (q *queue) drop(n *note) {
	q.disarm(n)
	delete(q.notes, n.key)
	q.userNotes = slices.DeleteFunc(q.userNotes, func(other *note) bool { return other == n })
}
