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

// A child process has a copy of every descriptor until it calls exec, and so keeps a
// forgotten one in the epoll set. maxStaleTime is how long that passes for a signal. After
// it core sees a poller that spins, and rebuilds it.
const maxStaleTime = 100 * time.Millisecond

type poller struct {
	epoll int
	waker waker.Waker
	// generations counts, for each token, the descriptors that were forgotten. An event
	// carries the count from when its descriptor was added, which shows if it is stale.
	generations []int32
	staleSince  time.Time // zero unless the last wait found stale events
	events      [readiness.MaxEvents]unix.EpollEvent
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
	if err := p.control(unix.EPOLL_CTL_ADD, w.Reader, unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: wakeToken}); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *poller) Watch(fd int, token int32, from, to readiness.Interest) error {
	for len(p.generations) <= int(token) {
		p.generations = append(p.generations, 0)
	}
	event := unix.EpollEvent{Fd: token, Pad: p.generations[token]}
	if to&readiness.Readable != 0 {
		event.Events |= unix.EPOLLIN
	}
	if to&readiness.Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	switch {
	case from == 0:
		return p.control(unix.EPOLL_CTL_ADD, fd, event)
	case to == 0: // an empty mask would still report a hang-up, for ever
		return p.control(unix.EPOLL_CTL_DEL, fd, event)
	default:
		return p.control(unix.EPOLL_CTL_MOD, fd, event)
	}
}

func (p *poller) control(op, fd int, event unix.EpollEvent) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, op, fd, &event))
}

// Forget implements [readiness.Forgetter].
func (p *poller) Forget(token int32) { p.generations[token]++ }

func (p *poller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	n, err := p.wait(min(len(events), len(p.events)), timeout)
	if err == unix.EINTR {
		return 0, err
	} else if err != nil {
		return 0, os.NewSyscallError("epoll_wait", err)
	}
	count, stale := 0, 0
	for _, event := range p.events[:n] {
		if event.Fd == wakeToken {
			continue
		}
		if event.Pad != p.generations[event.Fd] {
			stale++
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
	if stale == 0 {
		p.staleSince = time.Time{}
	} else if count == 0 && p.excuseStale() {
		return 0, unix.EINTR
	}
	return count, nil
}

func (p *poller) excuseStale() bool {
	if p.staleSince.IsZero() {
		p.staleSince = time.Now()
	}
	return time.Since(p.staleSince) < maxStaleTime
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
