//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// This file owns listening descriptors, and the options of what they accept.

package sock

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
)

// AcceptsPerTurn keeps a flood of connections from starving the open ones.
const AcceptsPerTurn = 16

// Listener is a non-blocking listening descriptor.
type Listener struct {
	FD   int
	Addr net.Addr
	// closeOriginal is set for a Unix socket. Its listener of package net stays
	// open, since that knows whether closing should remove the file.
	closeOriginal func() error
	options       core.SocketOptions
	// hasEarlyConnections is set until the connections that were waiting before
	// the listener got its options have all been accepted.
	hasEarlyConnections bool
	lastLocal           *net.TCPAddr // where the last connection came in, if Addr is a wildcard
	private             bool         // no copy of it can be made blocking
	queue               acceptQueue
}

// TakeListener is Take for a listener.
func TakeListener(listener net.Listener, options core.SocketOptions) (*Listener, error) {
	fd, err := duplicate(listener)
	if err != nil {
		return nil, err
	}
	taken := &Listener{FD: fd, Addr: listener.Addr(), options: options}
	_, taken.private = listener.(netsock.PrivateListener)
	if err := netsock.TuneListener(uintptr(fd), options); err != nil {
		return nil, errors.Join(err, taken.Close())
	}
	waiting, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	taken.hasEarlyConnections = waiting != 0 // a failure gives -1, and counts as yes
	if _, ok := taken.Addr.(*net.UnixAddr); ok {
		taken.closeOriginal = netsock.Closer(listener)
	} else {
		_ = listener.Close()
	}
	return taken, nil
}

// ReportConnections gives a link one turn's share of the waiting connections.
// It takes each from the kernel only while accepting returns true, so those that
// it leaves are still there for another process that shares the listener.
func (l *Listener) ReportConnections(link core.ListenerLink, accept func(*Listener) (*Socket, error), accepting func() bool) {
	if !l.private {
		netsock.StopBlocking(uintptr(l.FD))
	}
	l.queue.beginRun()
	for accepts := 0; accepts < AcceptsPerTurn && accepting(); accepts++ {
		switch socket, err := accept(l); {
		case err == nil:
			link.Accepted(socket)
		case err == syscall.EAGAIN:
			l.hasEarlyConnections = false
			return
		case !connectionLost(err):
			link.AcceptFailed(os.NewSyscallError("accept", err))
			return
		}
	}
}

// Accept returns a waiting connection, or a bare errno. After EAGAIN the caller must wait
// for a poller that reports levels, since more may be waiting all the same.
func (l *Listener) Accept() (*Socket, error) {
	fd, peer, err := l.queue.take(l)
	if err != nil {
		return nil, err
	}
	s := &Socket{FD: int32(fd), Local: l.Addr, Remote: peer}
	if bound, ok := l.Addr.(*net.TCPAddr); ok && bound.IP.IsUnspecified() {
		s.Local = l.localAddrOf(fd)
	}
	// The kernel copies a listener's options to a connection at its handshake,
	// and Linux copies none to a Unix socket.
	if l.hasEarlyConnections || s.isUnix() {
		_ = netsock.SetBuffers(uintptr(fd), l.options) // the listener has shown them to be valid
	}
	if l.hasEarlyConnections {
		netsock.StopLingering(uintptr(fd))
		inherit(l.FD, fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		inherit(l.FD, fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
		inherit(l.FD, fd, unix.IPPROTO_TCP, keepAliveTimes...)
	}
	return s, nil
}

// localAddrOf returns where a connection to a wildcard came in. Connections in a row that
// came in at the same address share its memory.
func (l *Listener) localAddrOf(fd int) net.Addr {
	name, err := syscall.Getsockname(fd)
	if err != nil {
		return l.Addr
	}
	var ip net.IP
	switch name := name.(type) {
	case *syscall.SockaddrInet4:
		ip = name.Addr[:]
	case *syscall.SockaddrInet6:
		ip = name.Addr[:]
	}
	if last := l.lastLocal; last == nil || last.Zone != "" || !last.IP.Equal(ip) {
		l.lastLocal, _ = netAddr("tcp", name).(*net.TCPAddr)
	}
	return l.lastLocal
}

// acceptAny takes a connection of any family from the kernel.
func (l *Listener) acceptAny() (fd int, peer net.Addr, err error) {
	fd, address, err := accept(l.FD)
	if err != nil {
		return 0, nil, err
	}
	return fd, peerAddr(l.Addr.Network(), address), nil
}

// inherit copies options from a listener to one of its connections. Failures are
// dropped: they mean a Unix socket, or a reset that the first read reports.
func inherit(listener, fd, level int, options ...int) {
	for _, option := range options {
		value, err := unix.GetsockoptInt(listener, level, option)
		if err != nil {
			return
		}
		_ = unix.SetsockoptInt(fd, level, option, value)
	}
}

// Close closes the listener.
func (l *Listener) Close() error {
	err := os.NewSyscallError("close", unix.Close(l.FD))
	if l.closeOriginal != nil {
		err = errors.Join(err, l.closeOriginal())
	}
	return err
}

// connectionLost reports whether an error of accept concerns only the
// connection that was waiting, so that the next accept may follow at once.
func connectionLost(err error) bool {
	switch err {
	case unix.EINTR, unix.ECONNABORTED, unix.ECONNRESET, unix.EPROTO, unix.ENETDOWN,
		unix.ENETUNREACH, unix.EHOSTDOWN, unix.EHOSTUNREACH, unix.ETIMEDOUT:
		return true
	}
	return false
}
