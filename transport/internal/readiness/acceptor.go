//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

type acceptor struct {
	watch
	listener *sock.Listener
	link     core.ListenerLink
}

// AttachListener implements [core.Driver].
func (l *Loop) AttachListener(listener net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	taken, err := sock.TakeListener(listener, link.SocketOptions())
	if err != nil {
		return nil, err
	}
	a := &acceptor{watch: watch{fd: int32(taken.FD)}, listener: taken, link: link}
	l.add(a)
	return a, nil
}

func (a *acceptor) SetAccepting(on bool) {
	if err := a.set(Readable, on); err != nil {
		a.link.AcceptFailed(err)
	}
}

func (a *acceptor) serve(Interest) {
	a.listener.ReportConnections(a.link, a.loop.syscalls.Accept, a.reading)
}

func (a *acceptor) Close() error {
	a.remove(true)
	return a.listener.Close()
}
