// This file owns Server, and how one of its connections goes from request to request.

package http1

import (
	"bytes"
	"errors"
	"io"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// A Handler serves a request. It runs on the connection's loop as soon as the head
// has arrived, and must not block. It answers through w before it returns, or
// later from any goroutine. A panic is answered 500, and ends that connection.
type Handler func(w ResponseWriter, r *Request)

// A Server serves HTTP/1.1 on any number of channels, within limits that make it
// safe with no options. A connection's requests reach the handler one at a time, so
// their answers are in order. When the group shuts down, requests in flight are
// answered and idle connections are closed.
type Server struct {
	handler Handler
	limits  *settings.Settings
}

// NewServer returns a server that gives each request to handler.
func NewServer(handler Handler, options ...Option) (*Server, error) {
	if handler == nil {
		return nil, errors.New("http1: NewServer: the handler is nil")
	}
	limits, err := settings.New(settings.Server, options)
	if err != nil {
		return nil, err
	}
	return &Server{handler: handler, limits: limits}, nil
}

// Serve adds the server at the tail of a channel's pipeline, and returns at once. It
// is a [core.Initializer]: give it to Listen, or call it from an initializer that
// has added TLS or other handlers.
func (s *Server) Serve(ch *core.Channel) error { return ch.Pipeline().Add(&serverConn{server: s}) }

// serverConn is all that an idle connection holds of HTTP. It belongs to the loop.
type serverConn struct {
	server  *Server
	c       *core.Context
	current *exchange // the request that is being read or answered
	timeout *core.Timeout
	in      input
	parser  parser

	// These enforce WithMaxPipelined. queued is how many bytes of the held input arrived
	// behind an unanswered request, and waited is how many requests those have yielded.
	queued, waited int32

	awaiting awaited
	paused   bool
	draining bool // the group is shutting down
	skipping bool // a body was left unread, so the rest of the input is dropped
	closed   bool
	watched  bool // the channel has been given the stall timeout
}

func (s *serverConn) OnActive(c *core.Context) {
	s.c, s.timeout = c, c.NewInputTimeout(s.expired)
	s.settle()
}

func (s *serverConn) OnRead(c *core.Context, msg any) {
	if read, ok := msg.(*core.Buffer); ok {
		s.in.run(c, read.Bytes(), s)
	} else {
		c.FireRead(msg)
	}
}

func (s *serverConn) OnEOF(*core.Context) {
	s.in.ended = true
	s.advance()
}

func (s *serverConn) OnResume(*core.Context) { s.advance() }

func (s *serverConn) OnWritability(_ *core.Context, writable bool) {
	if !writable {
		s.watchOutput()
	} else if s.current != nil {
		s.current.becameWritable()
	}
}

func (s *serverConn) OnShutdown(c *core.Context) {
	s.draining = true
	c.SetHeld(true)
	if x := s.current; x != nil {
		x.mu.Lock()
		x.terms.close = true
		x.mu.Unlock()
	}
	s.advance()
}

// OnError tells the request in flight as soon as the channel has failed.
func (s *serverConn) OnError(c *core.Context, err error) {
	refusePlaintext(c, err)
	if c.FireError(err); c.Closing() {
		// An encoder's error arrives inside the write, while the answer's lock is held.
		later(c.Loop(), func() { s.drop(closedError(c.Channel())) })
	}
}

func (s *serverConn) OnRemoved(c *core.Context) {
	if !c.Channel().Active() {
		s.drop(closedError(c.Channel()))
	}
	s.in.leave(c)
}

// advance goes on with the held input.
func (s *serverConn) advance() {
	if !s.closed {
		s.in.run(s.c, nil, s)
	}
}

func (s *serverConn) consume(p []byte) (n int) {
	var spare *exchange // reused for each request of p that is answered inside its handler
	defer func() {
		if value := recover(); value != nil {
			s.fail(panicError(value))
			n = len(p)
		} else if spare != nil {
			spare.release()
		}
	}()
	for ch := s.c.Channel(); ; {
		if s.current != nil {
			s.review()
		}
		if s.in.removed {
			return n
		}
		if s.closed || s.skipping {
			return len(p)
		}
		if n == len(p) || ch.Paused() || s.current != nil && !s.parser.inBody() {
			return n
		}
		var used int
		if s.current != nil {
			used = s.readBody(p[n:])
		} else {
			if spare == nil {
				spare = exchanges.Get().(*exchange)
			}
			used, spare = s.readRequest(p[n:], spare)
		}
		if used == 0 && !s.closed {
			return n
		}
		n += used
		s.queued = max(s.queued-int32(min(used, largestCount)), 0)
	}
}

// readRequest calls the handler if p starts with a whole head. It returns x as spare
// if x can be reused for another request.
func (s *serverConn) readRequest(p []byte, x *exchange) (n int, spare *exchange) {
	limits := s.server.limits
	n, done, err := s.parser.readRequest(p, &x.request.head, limits)
	if s.queued == 0 {
		s.waited = 0
	} else if done {
		if s.waited++; int(s.waited) > limits.MaxPipelined {
			err = tooManyPipelined(limits.MaxPipelined)
		}
	}
	if err != nil {
		asked := terms{headOnly: bytes.HasPrefix(p, []byte("HEAD "))}
		s.c.WriteBytes(appendRefusal(nil, err.Status, err.Reason, asked, dateLine(s.c.Loop().Now())))
		s.closed = true
		s.c.Fail(err)
		return n, x
	}
	if !done {
		return n, x
	}
	x.begin(s)
	s.current, s.awaiting, x.inHandler = x, awaitingNothing, true
	s.server.handler(ResponseWriter{x, x.loop, x.generation.Load()}, &x.request)
	x.inHandler = false
	if !x.answered {
		return n, nil
	}
	if x.body != nil || x.disturbed {
		return n, nil
	}
	s.current = nil
	if x.reset(); s.c.Scribbling() {
		return n, nil // x is not reused, so that a handler that has kept the Request panics
	}
	return n, x
}

func (s *serverConn) readBody(p []byte) int {
	x := s.current
	var trailer Header
	n, piece, err := s.parser.readBody(p, &trailer, s.server.limits)
	if err != nil {
		s.fail(err)
		return n
	}
	if x.progress += len(piece); x.progress >= bodyStride {
		x.progress, s.awaiting = 0, awaitingNothing
	}
	if len(piece) > 0 {
		x.body.push(piece)
	}
	if !s.parser.inBody() {
		x.body.finish(io.EOF, trailer)
	}
	return n
}

// review acts on what the program has done with the current exchange. It fails the
// connection or hands it over if that was asked for, and ends the exchange once both the
// request and the answer are over.
func (s *serverConn) review() {
	x := s.current
	var next *handOver
	closing := s.draining
	if x.disturbed {
		x.mu.Lock()
		cause := x.cause
		next, closing = x.handOver, x.terms.close
		x.mu.Unlock()
		if cause != nil {
			s.fail(cause)
			return
		}
	}
	if next != nil && next.atOnce {
		s.leave(next)
		return
	}
	if s.parser.inBody() && !s.reviewBody(closing && next == nil) {
		return
	}
	switch {
	case !x.answered:
	case next != nil && !s.skipping:
		s.leave(next)
	case closing || s.skipping:
		s.close()
	default:
		s.endExchange()
	}
}

// reviewBody pauses reading while the program is behind with a body that is still arriving.
// It gives up a body that nobody wants if that is too long to discard, or if the connection
// is closing anyway, and reports whether it has.
func (s *serverConn) reviewBody(closing bool) (abandoned bool) {
	x := s.current
	state := x.body.state()
	if x.answered && !state.streamed {
		_ = x.body.Close()
		state.full = false
	}
	s.setPaused(state.full)
	if state.closed && state.pushed > maxDiscard || x.answered && !state.streamed && closing {
		s.skipping, s.parser = true, parser{}
		x.mu.Lock()
		x.terms.close = true
		x.mu.Unlock()
	}
	return s.skipping
}

func (s *serverConn) endExchange() {
	if body := s.current.body; body != nil {
		body.disown()
	}
	s.current, s.awaiting = nil, awaitingNothing
	s.setPaused(false)
}

func (s *serverConn) setPaused(paused bool) {
	if paused != s.paused {
		s.paused = paused
		s.c.SetPaused(paused)
	}
}

// settle deals with the end of the input and with shutdown, and sets the timeout.
func (s *serverConn) settle() {
	x, held := s.current, s.in.held.Len()
	answering := x != nil && !s.parser.inBody()
	switch {
	case s.closed:
		return
	case answering:
		if s.setPaused(held >= maxReadAhead); s.queued == 0 {
			s.queued, s.waited = int32(held), 0
		}
		if s.in.ended && held == 0 {
			x.mu.Lock()
			x.endContext(errClientGone)
			x.mu.Unlock()
		}
	case x == nil && held == 0 && (s.in.ended || s.draining):
		s.close()
		return
	case s.in.ended && !s.c.Channel().Paused():
		s.fail(truncated())
		return
	}
	s.await()
}
