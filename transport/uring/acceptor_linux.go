package uring

import (
	"net"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// acceptor uses the ring only to poll, and then calls accept4. A multishot accept
// would take every waiting connection at once. That would overrun a pause, use a
// descriptor for each, and leave none for a process that takes the listener over.
type acceptor struct {
	watch
	listener *sock.Listener
	link     core.ListenerLink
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

func (a *acceptor) inputRequest() sqe    { return pollRequest(unix.POLLIN) }
func (a *acceptor) SetAccepting(on bool) { a.wantInput(on) }
func (a *acceptor) closeSocket() error   { return a.listener.Close() }
func (a *acceptor) Close() error         { return a.closeAndWait() }

func (a *acceptor) complete(completion) {
	if a.wanted {
		a.listener.ReportConnections(a.link, (*sock.Listener).Accept, a.wantsInput)
	}
}
