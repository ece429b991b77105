package oio

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
)

// readSize holds any UDP datagram, and one byte more to show a longer one.
const readSize = 64<<10 + 1

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// socket is a connection of package net.
type socket interface {
	net.Conn
	syscall.Conn
}

// endpoint is what portable streams and datagram sockets share. While the read or the
// write call runs on another goroutine, the fields listed with it belong to that goroutine.
type endpoint struct {
	sleeper       *sleeper
	conn          socket
	local, remote net.Addr
	link          core.Link
	closed        bool

	read     call
	buffer   *[readSize]byte
	received int
	readErr  error

	// These are kept so that Unread allocates nothing.
	raw         syscall.RawConn
	countUnread func(fd uintptr)
	unread      int
	unreadErr   error

	// A write is never interrupted, since Windows may then not say how much of it
	// has gone.
	write    call
	sent     int
	writeErr error
}

func (e *endpoint) init(s *sleeper, conn socket, link core.Link) {
	e.sleeper, e.conn, e.link = s, conn, link
	e.raw, _ = conn.SyscallConn() // It fails only for a nil connection.
	e.countUnread = func(fd uintptr) { e.unread, e.unreadErr = netsock.Unread(fd) }
	e.local, e.remote = conn.LocalAddr(), conn.RemoteAddr()
	e.read.setDeadline, e.write.report = conn.SetReadDeadline, e.reportSent
	_ = conn.SetDeadline(time.Time{}) // An adopted socket may have a deadline.
	_ = e.Control(func(uintptr) {})   // It may also have SO_LINGER, which this turns off.
}

// Control turns a positive SO_LINGER off after use, since it would make a close block the loop.
func (e *endpoint) Control(use func(fd uintptr)) error {
	return netsock.WithDescriptor(e.conn, func(fd uintptr) error {
		defer netsock.StopLingering(fd)
		use(fd)
		return nil
	})
}

func (e *endpoint) Unread() (int, error) {
	if err := e.raw.Control(e.countUnread); err != nil {
		return 0, err
	}
	return e.unread, e.unreadErr
}

func (e *endpoint) LocalAddr() net.Addr  { return e.local }
func (e *endpoint) RemoteAddr() net.Addr { return e.remote }

func (e *endpoint) SetReading(on bool) { e.sleeper.want(&e.read, on) }

// fill makes one read, and returns false if a deadline ended it with no input.
func (e *endpoint) fill(read func(p []byte) (int, error)) bool {
	e.buffer = readBuffers.Get().(*[readSize]byte)
	e.received, e.readErr = read(e.buffer[:])
	if e.received == 0 && errors.Is(e.readErr, os.ErrDeadlineExceeded) {
		e.returnBuffer()
		return false
	}
	return true
}

func (e *endpoint) returnBuffer() {
	readBuffers.Put(e.buffer)
	e.buffer = nil
}

// startWrite does not wait for the next turn, so that a flush sends now.
func (e *endpoint) startWrite() { e.sleeper.sendAway(&e.write) }

func (e *endpoint) reportSent() {
	if !e.closed {
		e.link.Sent(e.sent, e.writeErr)
	}
}

func (e *endpoint) Close(reset bool) error {
	e.closed = true
	e.SetReading(false)
	if tcp, ok := e.conn.(*net.TCPConn); ok && reset {
		_ = tcp.SetLinger(0) // it fails only if the connection is gone already
	}
	return e.conn.Close()
}

type streamConn interface {
	socket
	CloseWrite() error
}

type streamEndpoint struct {
	endpoint
	awaitInput func() error
	taking     atomic.Bool // input is on its way from the kernel to the loop
	chunks     [][]byte
	unsent     net.Buffers
}

func newStreamEndpoint(s *sleeper, conn streamConn, link core.Link) *streamEndpoint {
	e := &streamEndpoint{}
	e.init(s, conn, link)
	e.awaitInput = inputWaiter(e.raw)
	e.read.block, e.read.report, e.write.block = e.receive, e.reportReceived, e.send
	return e
}

// inputWaiter returns a wait for input that needs no buffer.
func inputWaiter(raw syscall.RawConn) func() error {
	var waited bool
	ready := func(fd uintptr) bool {
		if waited {
			return true
		}
		waited = true
		return inputIsWaiting(fd)
	}
	return func() error {
		waited = false
		return raw.Read(ready)
	}
}

// inputIsDue reports whether input has arrived that the loop has yet to be given. It asks
// the kernel before it looks at taking, which is set before the bytes leave the kernel.
// In the other order it could miss bytes that move in between.
func (e *streamEndpoint) inputIsDue() bool {
	if !e.read.wanted {
		return false
	}
	unread, _ := e.Unread() // After an error, the read reports it in its own time.
	return unread > 0 || e.taking.Load()
}

func (e *streamEndpoint) receive() bool {
	if err := e.awaitInput(); err != nil {
		return e.fill(func([]byte) (int, error) { return 0, err })
	}
	e.taking.Store(true)
	took := e.fill(e.conn.Read)
	e.taking.Store(took)
	return took
}

func (e *streamEndpoint) reportReceived() {
	e.taking.Store(false)
	defer e.returnBuffer()
	if !e.closed && e.received > 0 {
		e.link.Received(e.buffer[:e.received])
	}
	if !e.closed && e.readErr != nil && !errors.Is(e.readErr, os.ErrDeadlineExceeded) {
		e.SetReading(false)
		e.link.ReadFailed(commonError(e.readErr))
	}
	e.link.BatchEnded()
}

func (e *streamEndpoint) Send(chunks [][]byte) (int, error) {
	e.chunks = append(e.chunks[:0], chunks...)
	e.startWrite()
	return 0, nil
}

func (e *streamEndpoint) send() bool {
	e.unsent = e.chunks
	n, err := e.unsent.WriteTo(e.conn)
	e.sent, e.writeErr = int(n), commonError(err)
	clear(e.chunks)
	return true
}

func (e *streamEndpoint) CloseWrite() error {
	// Without a connection the peer has gone, and reading tells how.
	err := commonError(e.conn.(streamConn).CloseWrite())
	if errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	return err
}

type datagramConn interface {
	socket
	net.PacketConn
}

type datagramEndpoint struct {
	endpoint
	socket   datagramConn
	from     net.Addr
	outgoing core.Datagram
}

func newDatagramEndpoint(s *sleeper, conn datagramConn, link core.Link) *datagramEndpoint {
	e := &datagramEndpoint{socket: conn}
	e.init(s, conn, link)
	e.read.block, e.read.report, e.write.block = e.receive, e.reportReceived, e.send
	return e
}

func (e *datagramEndpoint) receive() bool {
	return e.fill(func(p []byte) (n int, err error) {
		n, e.from, err = e.socket.ReadFrom(p)
		return n, err
	})
}

func (e *datagramEndpoint) reportReceived() {
	defer e.returnBuffer()
	switch {
	case e.closed:
	case e.readErr != nil:
		e.link.ReadFailed(commonError(e.readErr))
	case e.received == readSize:
		e.link.ReadFailed(os.NewSyscallError("read", syscall.EMSGSIZE))
	case e.from == nil: // an unbound Unix socket sent it
		e.link.ReceivedDatagram(e.buffer[:e.received], &net.UnixAddr{Net: e.local.Network()})
	default:
		e.link.ReceivedDatagram(e.buffer[:e.received], e.from)
	}
	e.link.BatchEnded()
}

// SendDatagrams takes only the first. In a batch, one that blocked would hold up
// the futures of those that had gone before it.
func (e *datagramEndpoint) SendDatagrams(batch []core.Datagram) (int, error) {
	e.outgoing = batch[0]
	e.startWrite()
	return 0, nil
}

func (e *datagramEndpoint) send() bool {
	var err error
	if d := e.outgoing; d.Addr == nil {
		_, err = e.socket.Write(d.Data)
	} else {
		_, err = e.socket.WriteTo(d.Data, d.Addr)
	}
	e.outgoing, e.sent, e.writeErr = core.Datagram{}, 0, commonError(err)
	if err == nil {
		e.sent = 1
	}
	return true
}

func (e *datagramEndpoint) Send([][]byte) (int, error) { return 0, errors.ErrUnsupported }

func (e *datagramEndpoint) CloseWrite() error { return nil }
