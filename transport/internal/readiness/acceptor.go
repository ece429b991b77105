//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"net"
	"os"
	"syscall"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// acceptsPerTurn keeps a flood of connections from starving the open ones.
const acceptsPerTurn = 16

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
	for accepts := 0; accepts < acceptsPerTurn && a.interest != 0; accepts++ {
		switch socket, err := a.loop.syscalls.Accept(a.listener); {
		case err == nil:
			a.link.Accepted(socket)
		case err == syscall.EAGAIN:
			return
		case !sock.ConnectionLost(err):
			a.link.AcceptFailed(os.NewSyscallError("accept", err))
			return
		}
	}
}

func (a *acceptor) Close() error {
	a.remove()
	return a.listener.Close()
}
