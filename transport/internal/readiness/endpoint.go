//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"io"
	"net"
	"os"
	"syscall"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// readsPerTurn keeps one busy channel from starving its neighbours.
const readsPerTurn = 4

type endpoint struct {
	watch
	socket sock.Socket
	link   core.Link
}

// Attach implements [core.Driver].
func (l *Loop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	taken, err := sock.Take(socket)
	if err != nil {
		return nil, err
	}
	e := &endpoint{watch: watch{fd: taken.FD}, socket: *taken, link: link}
	if link.Datagrams() {
		d := &datagramEndpoint{e, sock.DatagramPort{Socket: &e.socket, Guard: &e.guard, Link: link, Calls: l.syscalls}}
		l.add(d)
		return d, nil
	}
	l.add(e)
	return e, nil
}

func (e *endpoint) LocalAddr() net.Addr  { return e.socket.Local }
func (e *endpoint) RemoteAddr() net.Addr { return e.socket.RemoteAddr() }

func (e *endpoint) SetReading(on bool) {
	if !on {
		e.ignoreInput()
		return
	}
	err := e.set(Readable, true)
	if err != nil {
		e.link.ReadFailed(err)
	}
}

func (e *endpoint) reportRoom() {
	_ = e.set(Writable, false)
	e.link.Sent(0, nil)
}

// serve stops at a short read rather than spend a call on finding EAGAIN.
func (e *endpoint) serve(ready Interest) {
	if ready&Writable != 0 {
		e.reportRoom()
	}
	if ready&Readable == 0 {
		return
	}
	buffer := e.loop.memory.forStreams()
	for reads := 0; reads < readsPerTurn && e.reading(); reads++ {
		if e.splicing && e.readToPipe() {
			break // A pipe takes a whole turn's share.
		}
		n, err := e.loop.syscalls.Read(&e.socket, buffer)
		switch {
		case n > 0:
			e.link.Received(buffer[:n])
		case err == nil:
			e.link.ReadFailed(io.EOF)
		case !sock.Transient(err):
			e.link.ReadFailed(e.socket.ReadError(err))
		}
		if n < len(buffer) {
			break
		}
	}
	e.link.BatchEnded()
}

func (e *endpoint) TrySend(p []byte) (int, error) {
	n, err := e.loop.syscalls.Write(&e.socket, p)
	return n, writeError(err)
}

func (e *endpoint) Send(chunks [][]byte) (n int, err error) {
	offered := len(chunks[0])
	if len(chunks) == 1 {
		n, err = e.loop.syscalls.Write(&e.socket, chunks[0])
	} else {
		n, err = e.loop.syscalls.WriteVector(&e.socket, chunks)
		for _, chunk := range chunks[1:] {
			offered += len(chunk)
		}
	}
	return n, e.awaitRoom(n < offered, writeError(err))
}

func (e *endpoint) SendFile(file *os.File, offset int64, length int) (int, error) {
	n, err := e.loop.syscalls.SendFile(&e.socket, file, offset, length)
	return n, e.awaitRoom(n < length, writeError(err))
}

func (e *endpoint) awaitRoom(short bool, err error) error {
	if short && err == nil {
		return e.set(Writable, true)
	}
	return err
}

func writeError(err error) error {
	switch {
	case err == nil || sock.Transient(err):
		return nil
	case err == syscall.EPROTOTYPE: // macOS, when the write races the peer's close
		err = syscall.ECONNRESET
	case err == syscall.ENOTCONN: // sendfile on macOS, once the peer has gone
		err = syscall.EPIPE
	}
	return os.NewSyscallError("write", err)
}

func (e *endpoint) Unacked() (int, error) { return e.loop.syscalls.Unacked(&e.socket) }

func (e *endpoint) Unread() (int, error) { return e.loop.syscalls.Unread(&e.socket) }

func (e *endpoint) Control(use func(fd uintptr)) error { return e.guard.Control(int(e.fd), use) }

func (e *endpoint) CloseWrite() error { return e.loop.syscalls.CloseWrite(&e.socket) }

func (e *endpoint) Close(reset bool) error {
	e.remove(e.socket.Foreign())
	return e.loop.syscalls.Close(&e.socket, reset)
}
