//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/waker"
)

// threadPoller is a [readiness.Poller] on poll(2). The first descriptor is its
// waker, and usually only one follows.
type threadPoller struct {
	waker  waker.Waker
	fds    []unix.PollFd
	tokens []int32 // parallel to fds
	next   int     // where the last report ran out of room
}

func newThreadPoller() (*threadPoller, error) {
	w, err := waker.Open()
	if err != nil {
		return nil, err
	}
	return &threadPoller{waker: w, fds: []unix.PollFd{pollFD(w.Reader, readiness.Readable)}, tokens: []int32{-1}}, nil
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
	if n, err := poll(p.fds, timeout); n == 0 && err == nil || err == unix.EINTR {
		return 0, err
	} else if err != nil {
		return 0, os.NewSyscallError("poll", err)
	}
	if p.fds[0].Revents != 0 {
		waker.Drain(p.waker.Reader)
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

func (p *threadPoller) Wake() { p.waker.Wake() }

func (p *threadPoller) Close() error {
	defer threads.give()
	return p.waker.Close()
}
