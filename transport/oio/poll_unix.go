//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
)

// threadPoller is a [readiness.Poller] on poll(2). The first descriptor is its
// waker, and usually only one follows.
type threadPoller struct {
	waker  waker
	fds    []unix.PollFd
	tokens []int32 // parallel to fds
	next   int     // where the last report ran out of room
}

func newThreadPoller() (*threadPoller, error) {
	waker, err := openWaker()
	if err != nil {
		return nil, os.NewSyscallError(wakerSyscall, err)
	}
	return &threadPoller{waker: waker, fds: []unix.PollFd{pollFD(waker.read, readiness.Readable)}, tokens: []int32{-1}}, nil
}

func pollFD(fd int, interest readiness.Interest) unix.PollFd {
	entry := unix.PollFd{Fd: int32(fd)}
	if interest&readiness.Readable != 0 {
		entry.Events |= unix.POLLIN
	}
	if interest&readiness.Writable != 0 {
		entry.Events |= unix.POLLOUT
	}
	return entry
}

func (p *threadPoller) Watch(fd int, token int32, from, to readiness.Interest) error {
	switch at := slices.Index(p.tokens, token); {
	case from == 0:
		p.fds, p.tokens = append(p.fds, pollFD(fd, to)), append(p.tokens, token)
	case to == 0: // an empty mask would still report a hang-up, for ever
		p.fds, p.tokens = slices.Delete(p.fds, at, at+1), slices.Delete(p.tokens, at, at+1)
	default:
		p.fds[at] = pollFD(fd, to)
	}
	return nil
}

func (p *threadPoller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	if n, err := poll(p.fds, timeout); n == 0 || err == unix.EINTR {
		return 0, nil
	} else if err != nil {
		return 0, os.NewSyscallError("poll", err)
	}
	if p.fds[0].Revents != 0 {
		p.waker.drain()
	}
	count := 0
	for i := range p.fds {
		at := (p.next + i) % len(p.fds)
		happened := p.fds[at].Revents
		if at == 0 || happened == 0 {
			continue
		}
		if count == len(events) {
			p.next = at
			break
		}
		events[count] = readiness.Event{Token: p.tokens[at]}
		if happened&^unix.POLLOUT != 0 {
			events[count].Ready |= readiness.Readable
		}
		if happened&^unix.POLLIN != 0 {
			events[count].Ready |= readiness.Writable
		}
		count++
	}
	return count, nil
}

func (p *threadPoller) Wake() { p.waker.ring() }

func (p *threadPoller) Close() error {
	defer threads.give()
	return os.NewSyscallError("close", p.waker.close())
}

// A waker is a descriptor that other threads can make readable.
type waker struct{ read, write int }

func (w waker) ring() {
	one := [8]byte{1}
	_, _ = unix.Write(w.write, one[:]) // if it is full, it is readable
}

func (w waker) drain() {
	var rings [64]byte
	_, _ = unix.Read(w.read, rings[:]) // any that are left end the next wait
}

func (w waker) close() error {
	if w.write != w.read {
		_ = unix.Close(w.write)
	}
	return unix.Close(w.read)
}
