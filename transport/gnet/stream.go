//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/panjf2000/gnet/v2"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/yield"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// lendingRest is how long a stream that gnet could not keep stays away from it.
const lendingRest = time.Second

// socketEndpoint is a stream of the socket layer.
type socketEndpoint interface {
	core.Endpoint
	core.TrySender
	core.FileSender
	core.AckReporter
	core.UnreadReporter
	core.SocketController
}

// stream is a socket that the adapter owns and lends to gnet, to poll and read. gnet closes
// its duplicate at the peer's FIN or when told to, and the socket lives on.
//
// Writes do not pass through gnet. Its write(2) would block the loop if a copy of the
// socket were made blocking, and it does not say when what it has buffered is sent.
type stream struct {
	socketEndpoint
	loop *loop
	link core.Link
	fd   int

	conn    gnet.Conn // nil unless gnet holds the stream
	awaited bool      // the stream is being lent, and gnet has yet to answer
	reading bool
	closed  bool
	lendAt  time.Duration // the stream is not lent again before this time
}

// SetReading leaves a paused stream with gnet, since most pauses end before more input arrives.
func (s *stream) SetReading(on bool) {
	s.reading = on
	s.chooseReader()
}

// chooseReader has the socket layer read only when gnet cannot.
func (s *stream) chooseReader() {
	if s.closed {
		return
	}
	unread := s.reading && s.conn == nil && !s.awaited
	if unread && !s.loop.stranded && s.loop.now() >= s.lendAt {
		s.offer()
	}
	s.socketEndpoint.SetReading(unread && !s.awaited)
}

func (s *stream) offer() {
	if carrier, err := newCarrier(s.fd); err == nil {
		s.handOver(carrier)
	} else {
		s.lendAt = s.loop.now() + lendingRest
	}
}

// handOver lends the stream on a goroutine, since gnet's call waits for gnet's loop.
// The loop later hears the outcome in opened or refused.
func (s *stream) handOver(carrier net.Conn) {
	l := s.loop
	s.awaited = true
	eventLoop := l.signals[0].EventLoop()
	l.lending.Go(func() {
		if lend(l.client, carrier, s) == nil {
			return
		}
		// This fails only once gnet has stopped, which waits for this goroutine.
		_ = eventLoop.Execute(context.Background(), gnet.RunnableFunc(func(context.Context) error {
			s.refused()
			return nil
		}))
	})
	yield.NoteUrgent()
}

func (s *stream) refused() {
	s.awaited, s.lendAt = false, s.loop.now()+lendingRest
	s.chooseReader()
}

func (s *stream) opened(conn gnet.Conn) {
	s.conn, s.awaited = conn, false
	if s.closed || !s.reading {
		s.takeBack()
	}
}

func (s *stream) receive(p []byte) {
	if !s.reading {
		s.takeBack()
	}
	s.link.Received(p)
	s.link.BatchEnded()
}

// takeBack has gnet close its duplicate, which calls returned.
func (s *stream) takeBack() {
	if conn := s.conn; conn != nil {
		_ = conn.EventLoop().Close(conn) // the descriptor is gone whatever it says
	}
}

// returned runs as gnet lets go of the stream, with gnet's reason, or nil if it
// was told to.
func (s *stream) returned(reason error) {
	s.conn = nil
	if reason == nil {
		return
	}
	switch call, _ := errors.AsType[*os.SyscallError](reason); {
	case call == nil || sock.Transient(call.Err): // On a bare hang-up gnet reads no cause, so the socket layer must.
		s.refused()
	case call.Err == io.EOF:
		s.endInput(io.EOF)
	default:
		s.endInput(call)
	}
}

func (s *stream) endInput(err error) {
	s.reading = false
	s.link.ReadFailed(err)
}

func (s *stream) Close(reset bool) error {
	s.closed = true
	s.takeBack()
	delete(s.loop.streams, s.fd)
	return s.socketEndpoint.Close(reset)
}

// syscalls are the socket layer's calls.
type syscalls struct {
	readiness.System
	loop *loop
}

// Read is reached only by a stream that gnet could not take or keep. Input is the
// occasion to offer it again.
func (c syscalls) Read(socket *sock.Socket, p []byte) (int, error) {
	n, err := socket.Read(p)
	if n > 0 {
		c.loop.streams[int(socket.FD)].chooseReader()
	}
	return n, err
}
