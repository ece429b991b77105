//go:build servers && linux

// Command bare is an echo server on bare epoll loops. It does the least that a
// correct server can, and so shows what Go's runtime allows any library.
package main

import (
	"errors"
	"log"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func listen(spec served.Spec) (served.Server, error) {
	if spec.Program != served.Echo {
		return served.Server{}, spec.Unsupported()
	}
	addr := must(netip.ParseAddrPort(spec.Addr))
	listener := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0))
	check(unix.SetsockoptInt(listener, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)) // Connections inherit it.
	check(unix.Bind(listener, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
	check(unix.Listen(listener, unix.SOMAXCONN))
	port := must(unix.Getsockname(listener)).(*unix.SockaddrInet4).Port

	loops := make([]*loop, spec.Loops)
	for i := range loops {
		loops[i] = &loop{epoll: must(unix.EpollCreate1(0)), listener: listener, group: loops, unsent: map[int][]byte{}}
	}
	loops[0].watch(unix.EPOLL_CTL_ADD, listener, unix.EPOLLIN)
	for _, l := range loops {
		go l.run()
	}
	return served.Server{Addr: netip.AddrPortFrom(addr.Addr(), uint16(port)).String(), Stop: func() error { return errors.ErrUnsupported }}, nil
}

// A loop makes raw system calls wherever they cannot block, so that the scheduler has no work.
type loop struct {
	epoll, listener int
	group           []*loop // The first loop accepts, and deals connections out in turn.
	accepted        int
	unsent          map[int][]byte // A connection reads nothing more until these have gone.
	events          [256]unix.EpollEvent
	buffer          [64 << 10]byte
}

func (l *loop) run() {
	for ready := 0; ; {
		ready = l.wait(ready > 1)
		for _, event := range l.events[:ready] {
			switch fd := int(event.Fd); {
			case fd == l.listener:
				l.acceptAll()
			case len(l.unsent) > 0 && l.unsent[fd] != nil:
				l.sendRest(fd)
			default:
				l.echo(fd)
			}
		}
	}
}

// wait returns how many events are ready. A busy loop looks without sleeping.
func (l *loop) wait(busy bool) int {
	if !busy {
		ready, _ := unix.EpollWait(l.epoll, l.events[:], -1) // Only a signal makes it fail.
		return max(ready, 0)
	}
	ready, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.epoll), uintptr(unsafe.Pointer(&l.events)), uintptr(len(l.events)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(ready)
}

func (l *loop) watch(op, fd int, events uint32) {
	check(unix.EpollCtl(l.epoll, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}

func (l *loop) acceptAll() {
	for {
		fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(l.listener), 0, 0, unix.SOCK_NONBLOCK, 0, 0)
		if errno != 0 {
			return
		}
		l.accepted++
		l.group[l.accepted%len(l.group)].watch(unix.EPOLL_CTL_ADD, int(fd), unix.EPOLLIN)
	}
}

func (l *loop) echo(fd int) {
	got, errno := transfer(unix.SYS_RECVFROM, fd, l.buffer[:], 0)
	if errno == unix.EAGAIN {
		return
	}
	if got == 0 {
		l.hangUp(fd)
		return
	}
	rest, ok := offer(fd, l.buffer[:got])
	if !ok {
		l.hangUp(fd)
	} else if len(rest) > 0 {
		l.unsent[fd] = append([]byte(nil), rest...)
		l.watch(unix.EPOLL_CTL_MOD, fd, unix.EPOLLOUT)
	}
}

func (l *loop) sendRest(fd int) {
	switch rest, ok := offer(fd, l.unsent[fd]); {
	case !ok:
		l.hangUp(fd)
	case len(rest) > 0:
		l.unsent[fd] = rest
	default:
		delete(l.unsent, fd)
		l.watch(unix.EPOLL_CTL_MOD, fd, unix.EPOLLIN)
	}
}

func (l *loop) hangUp(fd int) {
	delete(l.unsent, fd)
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
}

// offer returns what the kernel did not take, and false if the connection has failed.
func offer(fd int, p []byte) (rest []byte, ok bool) {
	sent, errno := transfer(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL)
	return p[sent:], errno == 0 || errno == unix.EAGAIN
}

func transfer(call uintptr, fd int, p []byte, flags int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
