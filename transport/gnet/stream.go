//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/yield"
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

// stream is a socket that the adapter owns and lends to gnet. gnet closes its
// duplicate at the peer's FIN or when told to, and the socket lives on.
type stream struct {
	socketEndpoint
	loop *loop
	link core.Link
	fd   int

	conn    gnet.Conn // nil unless gnet holds the stream
	awaited bool      // the stream is being lent, and gnet has yet to answer
	reading bool
	blocked bool // the last write fell short
	closed  bool
	lendAt  time.Duration // the stream is not lent again before this time
	// ahead is how much of the channel's queue gnet has been given beyond what
	// was reported as sent. Those bytes are in gnet's buffer or in the kernel.
	ahead   int
	failure error // the error that every later write returns
	// readsFirst makes the next write fall short instead of returning failure, so that
	// what the peer sent is read before the channel fails.
	readsFirst bool
}

// SetReading leaves a paused stream with gnet, since most pauses end before more input
// arrives. A stream whose output is blocked will stay paused, so it is taken back.
func (s *stream) SetReading(on bool) {
	s.reading = on
	if !on && s.blocked {
		s.takeBack()
	}
	s.chooseReader()
}

// chooseReader has the socket layer read only when gnet cannot.
func (s *stream) chooseReader() {
	if s.closed {
		return
	}
	unread := s.reading && s.conn == nil && !s.awaited
	if unread && s.failure == nil && !s.loop.stranded && s.loop.now() >= s.lendAt {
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
	conn := s.conn
	s.conn = nil // gnet would write to whatever reuses its descriptor's number
	if err := s.recallOutput(conn); err != nil {
		s.failure = err
	}
	if reason == nil {
		return
	}
	call, _ := errors.AsType[*os.SyscallError](reason)
	switch {
	case call == nil:
		// On a bare hang-up gnet drops its buffer uncounted, and reads no cause.
		if s.ahead > 0 {
			s.failure = syscall.EPIPE
		}
		s.refused()
	case call.Err == syscall.EINTR || call.Err == syscall.ENOBUFS:
		s.refused()
	case call.Err == io.EOF:
		s.link.ReadFailed(io.EOF)
	case call.Syscall == "read":
		s.failure = call.Err
		s.link.ReadFailed(call)
	default:
		// gnet writes before it reads, so input from the peer may still be unread.
		s.failure, s.readsFirst = call.Err, s.reading
		s.chooseReader()
	}
}

func (s *stream) Close(reset bool) error {
	s.closed = true
	s.takeBack()
	delete(s.loop.streams, s.fd)
	return s.socketEndpoint.Close(reset)
}
