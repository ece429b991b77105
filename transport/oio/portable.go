package oio

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
)

// portableLoop needs only the blocking calls of package net. It serves the
// systems without non-blocking ones, Windows among them, and is built on all so
// that any can test it.
type portableLoop struct {
	*core.Loop
	sleeper sleeper
	done    []*call
	streams []*streamEndpoint // some may have closed
}

func newPortableLoop(base *core.Loop) (core.Driver, error) { return &portableLoop{Loop: base}, nil }

// maxDueWaits bounds how often one Wait waits a millisecond for input that seems to have arrived.
const maxDueWaits = 100

// Wait with a zero timeout still waits for a read whose input has arrived. Otherwise
// core would take the peer for silent while another goroutine fetches its bytes.
func (l *portableLoop) Wait(timeout time.Duration) (int, error) {
	l.done = l.sleeper.wait(timeout)
	for waits := 0; timeout == 0 && len(l.done) == 0 && waits < maxDueWaits; waits++ {
		due := slices.IndexFunc(l.streams, (*streamEndpoint).inputIsDue)
		if due < 0 {
			break
		}
		if waits > 0 {
			l.streams[due].read.recall() // It may have been woken for nothing, and now be blocked.
		}
		l.done = l.sleeper.wait(time.Millisecond)
	}
	return len(l.done), nil
}

func (l *portableLoop) Dispatch() {
	for _, c := range l.done {
		c.report()
	}
}

func (l *portableLoop) Wake() { l.sleeper.wake() }

func (l *portableLoop) Release() error {
	l.sleeper.release()
	return nil
}

func (l *portableLoop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	if conn, ok := socket.(datagramConn); ok && link.Datagrams() {
		return newDatagramEndpoint(&l.sleeper, conn, link), nil
	}
	if conn, ok := socket.(streamConn); ok && !link.Datagrams() {
		e := newStreamEndpoint(&l.sleeper, conn, link)
		l.streams = append(slices.DeleteFunc(l.streams, func(old *streamEndpoint) bool { return old.closed }), e)
		return e, nil
	}
	return nil, notASocket(socket)
}

func notASocket(socket io.Closer) error {
	return fmt.Errorf("gyre: a %T is not a socket of package net: %w", socket, errors.ErrUnsupported)
}

type deadlineListener interface {
	net.Listener
	syscall.Conn
	SetDeadline(time.Time) error
}

func (l *portableLoop) AttachListener(socket net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	listener, ok := socket.(deadlineListener)
	if !ok {
		return nil, notASocket(socket)
	}
	if err := listener.SetDeadline(time.Time{}); err != nil {
		return nil, err
	}
	a := &acceptor{sleeper: &l.sleeper, listener: listener, closeListener: netsock.Closer(socket), link: link, options: link.SocketOptions()}
	if err := netsock.WithDescriptor(listener, func(fd uintptr) error { return netsock.TuneListener(fd, a.options) }); err != nil {
		return nil, err
	}
	a.accept = call{block: a.block, report: a.report}
	return a, nil
}

type acceptor struct {
	sleeper       *sleeper
	listener      deadlineListener
	closeListener func() error
	link          core.ListenerLink
	options       core.SocketOptions
	accept        call

	// conn and err belong to the loop once the accept call has come back.
	conn    net.Conn
	err     error
	running sync.Mutex // held throughout an accept
}

func stopBlocking(fd uintptr) error {
	netsock.StopBlocking(fd)
	return nil
}

func (a *acceptor) block() bool {
	a.running.Lock()
	defer a.running.Unlock()
	if a.conn != nil {
		return true // This connection arrived just as accepting stopped, and has not been reported.
	}
	_ = netsock.WithDescriptor(a.listener, stopBlocking) // A closed listener fails the accept too.
	a.conn, a.err = a.listener.Accept()
	if a.err == nil {
		netsock.Tune(a.conn, a.options)
		// The connection may have been waiting since before the listener had its options.
		if socket, ok := a.conn.(syscall.Conn); ok {
			_ = netsock.WithDescriptor(socket, func(fd uintptr) error { return netsock.SetBuffers(fd, a.options) })
		}
	}
	return true
}

func (a *acceptor) report() {
	switch {
	case !a.accept.wanted:
	case a.err != nil:
		a.link.AcceptFailed(a.err)
	default:
		conn := a.conn
		a.conn = nil
		a.link.Accepted(conn)
	}
}

func (a *acceptor) SetAccepting(on bool) { a.sleeper.want(&a.accept, on) }

func (a *acceptor) Close() error {
	wasAccepting := a.accept.wanted
	a.SetAccepting(false)
	err := a.closeListener()
	a.running.Lock() // the close has ended the accept
	defer a.running.Unlock()
	switch {
	case a.conn == nil:
	case wasAccepting:
		// The connection cannot be put back for a process that takes the listener over,
		// so it is served. It gets a loop of its own, so no handler runs inside this call.
		a.link.Accepted(a.conn)
	default:
		_ = a.conn.Close()
	}
	return err
}
