//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"errors"
	"syscall"

	"github.com/panjf2000/gnet/v2"

	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// maxWrite is the most that gnet is given at once, and so the most that it
// copies into its own buffer when the socket is full.
const maxWrite = 64 << 10

var errOutputKept = errors.New("gyre: gnet kept output of a stream that it gave back")

// syscalls sends the socket layer's writes through gnet.
type syscalls struct {
	readiness.System
	loop *loop
}

func (c syscalls) Write(socket *sock.Socket, p []byte) (int, error) {
	return c.WriteVector(socket, [][]byte{p})
}

func (c syscalls) WriteVector(socket *sock.Socket, chunks [][]byte) (int, error) {
	s, offered := c.loop.streams[socket.FD], 0
	for _, chunk := range chunks {
		offered += len(chunk)
	}
	n, err := s.write(socket, chunks, offered)
	s.blocked = n < offered
	return n, err
}

// Read is reached only by a stream that gnet could not take or keep.
func (c syscalls) Read(socket *sock.Socket, p []byte) (int, error) {
	s := c.loop.streams[socket.FD]
	n, err := socket.Read(p)
	if n > 0 {
		s.chooseReader()
	} else if err == nil && s.failure != syscall.EPIPE {
		// Once gnet has taken the socket's error, a reset reads as FIN. After EPIPE
		// the FIN is real.
		err = s.failure
	}
	return n, err
}

// write counts only what has reached the kernel. gnet keeps the rest of a short
// write and sends it unannounced, so when the socket has room and core offers
// those bytes again, they are counted instead of written.
func (s *stream) write(socket *sock.Socket, chunks [][]byte, offered int) (n int, err error) {
	if s.ahead > 0 && s.conn != nil {
		_ = s.conn.Flush() // an error reaches returned
	}
	for s.failure == nil {
		if s.ahead > 0 {
			sent := min(s.ahead-s.buffered(), offered-n)
			n, s.ahead = n+sent, s.ahead-sent
		}
		if n == offered || s.ahead > 0 {
			break
		}
		if s.conn == nil {
			sent, err := socket.WriteVector(s.loop.window(chunks, n, offered))
			clear(s.loop.vector)
			return n + sent, err
		}
		s.give(s.loop.window(chunks, n, maxWrite))
		clear(s.loop.vector)
	}
	if s.readsFirst {
		s.readsFirst = false
		return n, nil
	}
	return n, s.failure
}

func (s *stream) buffered() int {
	if s.conn == nil {
		return 0
	}
	return s.conn.OutboundBuffered()
}

// give has gnet write. After an error gnet has returned the stream.
func (s *stream) give(chunks [][]byte) {
	var n int
	var err error
	if len(chunks) == 1 {
		n, err = s.conn.Write(chunks[0])
	} else {
		n, err = s.conn.Writev(chunks)
	}
	if err == nil {
		s.ahead = n
	}
}

// window returns up to limit bytes of chunks from an offset, in the loop's own
// vector, which gnet alters.
func (l *loop) window(chunks [][]byte, offset, limit int) [][]byte {
	l.vector = l.vector[:0]
	for _, chunk := range chunks {
		skipped := min(offset, len(chunk))
		taken := min(limit, len(chunk)-skipped)
		if taken > 0 {
			l.vector = append(l.vector, chunk[skipped:skipped+taken])
		}
		offset, limit = offset-skipped, limit-taken
	}
	return l.vector
}

// recallOutput empties the buffer of a connection that gnet is closing, which
// would next write an untold part of it. The channel still has those bytes, so
// gnet writes them to the null device instead.
func (s *stream) recallOutput(conn gnet.Conn) error {
	unsent := conn.OutboundBuffered()
	if unsent == 0 {
		return nil
	}
	s.ahead -= unsent
	if err := overwrite(conn.Fd(), int(s.loop.null.Fd())); err != nil {
		return err
	}
	var err error
	// Flush ends by changing the poller's interest, which fails on this device.
	if _ = conn.Flush(); conn.OutboundBuffered() > 0 {
		err = errOutputKept
	}
	// epoll forgets a socket only when asked through a descriptor of that socket.
	return errors.Join(err, overwrite(conn.Fd(), s.fd))
}
