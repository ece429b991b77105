package uring

import (
	"encoding/binary"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// acceptsPerTurn keeps a flood of connections from starving the open ones.
const acceptsPerTurn = 16

type acceptor struct {
	watch
	listener  *sock.Listener
	link      core.ListenerLink
	accepting bool
	// waiting is what the kernel accepted ahead of a pause or of the turn's
	// share. It is asked for no more until these have been reported.
	waiting  []int32
	reminded bool
}

// AttachListener implements [core.Driver].
func (l *loop) AttachListener(listener net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	taken, err := sock.TakeListener(listener, link.SocketOptions())
	if err != nil {
		return nil, err
	}
	a := &acceptor{listener: taken, link: link}
	l.add(&a.watch, a, taken.FD)
	return a, nil
}

func (a *acceptor) inputRequest() sqe {
	return sqe{opcode: opAccept, modes: acceptMultishot, opFlags: unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC}
}

func (a *acceptor) SetAccepting(on bool) {
	a.accepting = on
	a.sync()
}

func (a *acceptor) sync() {
	a.wantInput(a.accepting && len(a.waiting) == 0)
	if a.accepting && len(a.waiting) > 0 && !a.reminded {
		// A listener has no output, so that kind is free to mean "next turn".
		a.reminded = true
		a.loop.completed = append(a.loop.completed, completion{watch: &a.watch, kind: kindOutput})
	}
}

func (a *acceptor) complete(c completion) {
	if a.closed {
		return
	}
	var failure syscall.Errno
	switch {
	case c.kind == kindOutput:
		a.reminded = false
	case c.result >= 0:
		a.waiting = append(a.waiting, c.result)
	default:
		failure = syscall.Errno(-c.result)
	}
	// Those accepted before a failure need not sit out the rest that it brings.
	if !c.followed {
		a.report()
	}
	if failure != 0 && failure != unix.ECANCELED && failure != unix.EAGAIN && !sock.ConnectionLost(failure) && !a.closed {
		a.link.AcceptFailed(os.NewSyscallError("accept", failure))
	}
}

func (a *acceptor) report() {
	defer a.sync()
	for count := 0; count < acceptsPerTurn && a.accepting && len(a.waiting) > 0; count++ {
		fd := int(a.waiting[0])
		a.waiting = a.waiting[1:]
		a.link.Accepted(a.listener.Connection(fd, peerOf(fd)))
	}
}

// peerOf asks for what a multishot accept has no place to put.
func peerOf(fd int) syscall.Sockaddr {
	if peer, err := syscall.Getpeername(fd); err == nil {
		return peer
	}
	// getpeername forgets a peer that has reset the connection. SO_PEERNAME does
	// not, but refuses more room than the address needs.
	var name [unix.SizeofSockaddrInet6]byte
	for _, size := range [...]uint32{unix.SizeofSockaddrInet6, unix.SizeofSockaddrInet4} {
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERNAME,
			uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)), 0)
		switch port := int(binary.BigEndian.Uint16(name[2:])); {
		case errno != 0:
		case size == unix.SizeofSockaddrInet4:
			return &syscall.SockaddrInet4{Port: port, Addr: [4]byte(name[4:])}
		default:
			return &syscall.SockaddrInet6{Port: port, Addr: [16]byte(name[8:]), ZoneId: binary.NativeEndian.Uint32(name[24:])}
		}
	}
	return nil
}

func (a *acceptor) closeSocket() error { return a.listener.Close() }

func (a *acceptor) Close() error {
	a.accepting = false
	err := a.closeAndWait()
	for _, c := range a.loop.undispatched() {
		if c.watch == &a.watch && c.kind == kindInput && c.result >= 0 {
			a.waiting = append(a.waiting, c.result)
		}
	}
	for _, fd := range a.waiting {
		_ = unix.Close(int(fd))
	}
	a.waiting = nil
	return err
}
