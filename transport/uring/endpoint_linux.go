package uring

import (
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// endpoint is what streams and datagram sockets have in common.
type endpoint struct {
	watch
	socket sock.Socket
	link   core.Link
}

// Attach implements [core.Driver].
func (l *loop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	taken, err := sock.Take(socket)
	if err != nil {
		return nil, err
	}
	if link.Datagrams() {
		if l.inbox == nil {
			l.inbox = new(sock.Inbox)
		}
		d := &datagrams{endpoint: endpoint{socket: *taken, link: link}}
		d.DatagramPort = sock.DatagramPort{Socket: &d.socket, Guard: &d.guard, Link: link, Calls: sock.SystemDatagrams{}}
		l.add(&d.watch, d, int(taken.FD))
		return d, nil
	}
	l.needBuffers()
	s := &stream{endpoint: endpoint{socket: *taken, link: link}}
	l.add(&s.watch, s, int(taken.FD))
	return s, nil
}

func (e *endpoint) LocalAddr() net.Addr  { return e.socket.Local }
func (e *endpoint) RemoteAddr() net.Addr { return e.socket.RemoteAddr() }
func (e *endpoint) SetReading(on bool)   { e.wantInput(on) }
func (e *endpoint) CloseWrite() error    { return e.socket.CloseWrite() }
func (e *endpoint) closeSocket() error   { return e.socket.Close() }
func (e *endpoint) Unread() (int, error) { return e.socket.Unread() }

func (e *endpoint) Control(use func(fd uintptr)) error { return e.guard.Control(int(e.fd), use) }

// awaitRoom polls for writability. completeWait then tells the link, by a Sent of no bytes.
func (e *endpoint) awaitRoom() { e.request(kindOutput, pollRequest(unix.POLLOUT)) }

// completeWait handles the result of awaitRoom. Once the peer has sent FIN, the kernel
// completes every plain poll at once to report it. So from then on the wait uses a
// multishot poll, which reports only changes.
func (e *endpoint) completeWait(c completion) {
	onlyFIN := c.result > 0 && c.result&(unix.POLLOUT|unix.POLLERR|unix.POLLHUP) == 0
	switch ended := c.flags&cqeMore == 0; {
	case ended && onlyFIN:
		request := pollRequest(unix.POLLOUT)
		request.length = pollMultishot
		e.request(kindOutput, request)
	case ended:
		e.link.Sent(0, writeError(c.failure()))
	case !onlyFIN:
		e.cancel(kindOutput)
	}
}

func writeError(err error) error { return os.NewSyscallError("write", lasting(err)) }
