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

	// Package net's Close waits for each Control to return, so the last of those closes.
	mu       sync.Mutex
	closed   bool // only the loop sets it, and so may read it without mu
	controls int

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
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return net.ErrClosed
	}
	e.controls++
	e.mu.Unlock()
	defer e.endControl()
	return netsock.WithDescriptor(e.conn, func(fd uintptr) error {
		defer netsock.StopLingering(fd)
		use(fd)
		return nil
	})
}

func (e *endpoint) endControl() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.controls--
	if e.closed && e.controls == 0 {
		_ = e.conn.Close() // The channel has gone, so nobody is left to tell.
	}
}

// stopBlocking comes before each call that may wait. One that waited in the kernel, and not
// in Go's poller, would heed neither a deadline nor a close.
func (e *endpoint) stopBlocking() { _ = e.raw.Control(netsock.StopBlocking) }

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
	e.stopBlocking()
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
	e.SetReading(false)
	if tcp, ok := e.conn.(*net.TCPConn); ok && reset {
		_ = tcp.SetLinger(0) // it fails only if the connection is gone already
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	if e.controls > 0 {
		return e.conn.SetDeadline(longAgo) // That ends the read and the write, as the close would.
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
	piece      [][]byte
	unsent     net.Buffers
	unreported atomic.Int32 // how much of the write under way the kernel has taken
}

func newStreamEndpoint(s *sleeper, conn streamConn, link core.Link) *streamEndpoint {
	e := &streamEndpoint{}
	e.init(s, conn, link)
	e.awaitInput = inputWaiter(e.raw)
	e.read.block, e.read.report, e.write.block, e.write.report = e.receive, e.reportReceived, e.send, e.reportSent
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

// A blocking write shows no progress until all of it has gone. So an offer is written in
// pieces of writePiece, and once that has taken writeTime, core hears how much has gone.
const (
	writePiece = 32 << 10
	writeTime  = 5 * time.Millisecond
)

func (e *streamEndpoint) send() bool {
	defer clear(e.chunks)
	e.stopBlocking()
	e.sent, e.writeErr = 0, nil
	for rest, start := e.chunks, time.Now(); len(rest) > 0; {
		e.piece, rest = cutPiece(e.piece[:0], rest)
		e.unsent = e.piece
		n, err := e.unsent.WriteTo(e.conn)
		clear(e.piece)
		e.sent, e.writeErr = e.sent+int(n), commonError(err)
		e.unreported.Store(int32(e.sent))
		if err != nil || time.Since(start) > writeTime {
			break
		}
	}
	return true
}

// cutPiece moves up to writePiece bytes from the front of chunks to piece.
func cutPiece(piece, chunks [][]byte) (_, rest [][]byte) {
	for room := writePiece; len(chunks) > 0 && room > 0; {
		n := min(room, len(chunks[0]))
		piece, chunks[0], room = append(piece, chunks[0][:n]), chunks[0][n:], room-n
		if len(chunks[0]) == 0 {
			chunks = chunks[1:]
		}
	}
	return piece, chunks
}

func (e *streamEndpoint) reportSent() {
	e.unreported.Store(0)
	e.endpoint.reportSent()
}

// Unacked counts only output that has been reported as sent.
func (e *streamEndpoint) Unacked() (n int, err error) {
	if _, isTCP := e.conn.(*net.TCPConn); !isTCP {
		return 0, nil // What was sent is in the peer's queue already.
	}
	unreported := int(e.unreported.Load())
	err = netsock.WithDescriptor(e.conn, func(fd uintptr) (err error) {
		n, err = netsock.Unacked(fd)
		return err
	})
	return max(n-unreported, 0), err
}

func (e *streamEndpoint) CloseWrite() error {
	// Without a connection the peer has gone, and reading tells how.
	err := commonError(e.conn.(streamConn).CloseWrite())
	if errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	return err
}
