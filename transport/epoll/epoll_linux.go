package epoll

import (
	"errors"
	"math"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/waker"
)

// New returns the transport. Any goroutine may call it.
func New() core.Transport {
	return readiness.Transport{Name: "epoll", NewPoller: newPoller, Syscalls: readiness.System{}, Splices: true}
}

const wakeToken = -1

type poller struct {
	epoll  int
	waker  waker.Waker
	events [readiness.MaxEvents]unix.EpollEvent
}

func newPoller() (readiness.Poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	w, err := waker.Open()
	if err != nil {
		return nil, errors.Join(err, unix.Close(epoll))
	}
	p := &poller{epoll: epoll, waker: w}
	// Each write is an edge, so the counter never has to be read.
	if err := p.control(unix.EPOLL_CTL_ADD, w.Reader, wakeToken, unix.EPOLLIN|unix.EPOLLET); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *poller) Watch(fd int, token int32, from, to readiness.Interest) error {
	var events uint32
	if to&readiness.Readable != 0 {
		events |= unix.EPOLLIN
	}
	if to&readiness.Writable != 0 {
		events |= unix.EPOLLOUT
	}
	switch {
	case from == 0:
		return p.control(unix.EPOLL_CTL_ADD, fd, token, events)
	case to == 0: // an empty mask would still report a hang-up, for ever
		return p.control(unix.EPOLL_CTL_DEL, fd, token, events)
	default:
		return p.control(unix.EPOLL_CTL_MOD, fd, token, events)
	}
}

func (p *poller) control(op, fd int, token int32, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, op, fd, &unix.EpollEvent{Events: events, Fd: token}))
}

func (p *poller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	n, err := p.wait(min(len(events), len(p.events)), timeout)
	if err == unix.EINTR {
		return 0, err
	} else if err != nil {
		return 0, os.NewSyscallError("epoll_wait", err)
	}
	count := 0
	for _, event := range p.events[:n] {
		if event.Fd == wakeToken {
			continue
		}
		var ready readiness.Interest
		if event.Events&(unix.EPOLLIN|unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			ready |= readiness.Readable
		}
		if event.Events&(unix.EPOLLOUT|unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			ready |= readiness.Writable
		}
		events[count] = readiness.Event{Token: event.Fd, Ready: ready}
		count++
	}
	return count, nil
}

func (p *poller) wait(limit int, timeout time.Duration) (int, error) {
	switch {
	case timeout < 0:
		return unix.EpollWait(p.epoll, p.events[:limit], -1)
	case timeout >= time.Millisecond:
		// Rounded down: the next wait serves the rest, more finely.
		return unix.EpollWait(p.epoll, p.events[:limit], int(min(timeout.Milliseconds(), math.MaxInt32)))
	case timeout > 0:
		// ppoll counts nanoseconds, as epoll does only from Linux 5.11.
		span, self := unix.NsecToTimespec(int64(timeout)), [1]unix.PollFd{{Fd: int32(p.epoll), Events: unix.POLLIN}}
		if n, err := unix.Ppoll(self[:], &span, nil); n <= 0 {
			return 0, err
		}
	}
	// This cannot block, so it skips the scheduler's bookkeeping.
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&p.events)), uintptr(limit), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (p *poller) Wake() { p.waker.Wake() }

func (p *poller) Close() error {
	return errors.Join(p.waker.Close(), os.NewSyscallError("close", unix.Close(p.epoll)))
}
