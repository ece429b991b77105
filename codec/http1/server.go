// This file owns Server, and how one of its connections goes from request to request.

package http1

import (
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// A Handler serves a request. It runs on the connection's loop as soon as the head
// has arrived, and must not block. It answers through w before it returns, or
// later from any goroutine. A panic is logged, and answered 500.
type Handler func(w ResponseWriter, r *Request)

// A Server serves HTTP/1.1 on any number of channels, within limits that make it
// safe with no options. A connection's requests reach the handler one at a time, so
// their answers are in order. When the group shuts down, requests in flight are
// answered and idle connections are closed.
type Server struct {
	handler Handler
	limits  *settings.Settings
	parsing settings.Settings // the same with no limit on a body, which is for its exchange to judge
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
	s := &Server{handler: handler, limits: limits, parsing: *limits}
	s.parsing.MaxBody = settings.NoLimit
	return s, nil
}

// Serve adds the server at the tail of a channel's pipeline, and returns at once. It
// is a [core.Initializer]: give it to Listen, or call it from an initializer that
// has added TLS or other handlers.
func (s *Server) Serve(ch *core.Channel) error {
	return ch.Pipeline().Add(&serverConn{serverMachine: serverMachine{limits: &s.parsing}, server: s})
}

// serverConn drives the machine for a Server. It begins an exchange for each request, one at a
// time, and is that exchange's stream. It is all that an idle connection holds of HTTP.
type serverConn struct {
	serverMachine
	server  *Server
	current *exchange
	timeout *core.Timeout
	scratch *scratch // nil unless input is being consumed

	// These enforce WithMaxPipelined. queued is how many bytes of the held input arrived
	// behind an unanswered request, and waited is how many requests those have yielded.
	queued, waited int32

	awaiting expectation
	stalls   stallLimit
	paused   bool
	lookout  lookout
	wanted   bool // the current exchange has asked for its body
	chosen   bool // the client is known not to speak HTTP/2
}

func (s *serverConn) OnActive(c *core.Context) {
	s.c, s.timeout = c, c.NewAnswerTimeout(s.expired)
	s.settle()
}

func (s *serverConn) OnRead(c *core.Context, msg any) { s.in.read(c, msg, s) }
func (s *serverConn) OnEOF(c *core.Context)           { s.in.end(c, s) }
func (s *serverConn) OnResume(*core.Context)          { s.advance() }

func (s *serverConn) OnWritability(_ *core.Context, writable bool) {
	switch {
	case !writable && s.usable():
		s.watchOutput()
	case writable && s.current != nil:
		s.current.Drained()
	}
}

func (s *serverConn) OnShutdown(c *core.Context) {
	s.draining = true
	c.SetHeld(true)
	if s.current != nil {
		s.current.Shutdown()
	}
	s.advance()
}

// OnError tells the request in flight as soon as the channel has failed.
func (s *serverConn) OnError(c *core.Context, err error) {
	refusePlaintext(c, err)
	c.FireError(err)
	if c.Closing() {
		s.lose(closedError(c.Channel()))
		s.resetIfUnframed(err)
	}
}

// OnClose tells the request in flight at once, as the close may take a while. What the
// program has written before it closed goes first.
func (s *serverConn) OnClose(c *core.Context) {
	if s.current != nil && s.current.busy() {
		core.Post(c.Loop(), func() { s.OnClose(c) })
		return
	}
	s.lose(net.ErrClosed)
	s.resetIfUnframed(net.ErrClosed)
	c.Close()
}

func (s *serverConn) OnRemoved(c *core.Context) {
	s.lose(closedError(c.Channel()))
	s.in.leave(c)
}

// lose ends the server's work on a channel that takes no more of its output.
func (s *serverConn) lose(cause error) {
	s.stage = connClosed
	if s.timeout != nil {
		s.timeout.Stop()
	}
	if s.current != nil {
		s.current.Abort(cause)
	}
}

// advance goes on with the held input.
func (s *serverConn) advance() {
	if s.stage != connClosed {
		s.pace()
		s.in.run(s.c, nil, s)
	}
}

// wake follows a call by the exchange. A task goes on with any held input, so that the program
// is never given a request, or a piece of one, inside its own call.
func (s *serverConn) wake() {
	switch {
	case s.in.busy:
	case s.in.held.Len() > 0 || s.in.ended:
		core.Post(s.c.Loop(), s.advance)
	default:
		s.settle()
	}
}

func (s *serverConn) consume(p []byte) (n int) {
	if !s.chosen && !s.chooseVersion(p) {
		return 0
	}
	s.scratch = scratches.Get().(*scratch)
	s.scratch.input = p
	for ch := s.c.Channel(); n < len(p) && s.stage != connClosed && !ch.Paused(); {
		var used int
		if s.current == nil {
			used = s.readRequest(p[n:])
		} else if s.takesBody() {
			used = s.readBody(p[n:])
		}
		if used == 0 {
			break
		}
		n += used
		s.queued = max(s.queued-int32(min(used, largestCount)), 0)
	}
	s.scratch.input, s.scratch.date = nil, nil
	scratches.Put(s.scratch)
	s.scratch = nil
	if s.stage == connClosed && !s.in.removed {
		return len(p)
	}
	return n
}

// chooseVersion reports whether a connection that starts with p speaks HTTP/1.1. It gives one
// that speaks HTTP/2 to the handler for that.
func (s *serverConn) chooseVersion(p []byte) bool {
	const preface = "PRI * HTTP/2.0"
	start, serve := string(p[:min(len(p), len(preface))]), s.limits.ServeHTTP2
	state, secured := handler.TLSState(s.c.Channel())
	switch {
	case serve == nil:
		s.chosen = true
	case len(p) == 0:
	case state != nil && state.NegotiatedProtocol == "h2", !secured && start == preface:
		s.c.FireError(s.c.Replace(serve((*exchanges)(s.server), s.server.limits)))
	default:
		s.chosen = secured || start != preface[:len(start)]
	}
	return s.chosen
}

// readRequest begins an exchange if p starts with a whole head.
func (s *serverConn) readRequest(p []byte) int {
	if s.queued == 0 {
		s.waited = -1
	}
	var h head
	h.header.fields = s.scratch.fields[:0]
	n, done := s.readHead(p, &h, int(s.waited)+1)
	if !done {
		return n
	}
	x := newExchange(s.server, s.c, s, len(h.header.text), len(h.header.fields))
	fields := &x.request.header
	fields.text, fields.fields = append(fields.text, h.header.text...), append(fields.fields, h.header.fields...)
	x.request.headFacts = h.headFacts
	s.current, s.awaiting, s.wanted = x, expectNothing, false
	s.waited++
	if s.stalls == requestsStallLimit {
		s.limitStalls(serversStallLimit, s.limits.StallTimeout)
	}
	s.scratch.behind = len(p) - n
	x.Serve()
	s.scratch.behind = 0
	if s.draining {
		x.Shutdown()
	}
	return n
}

// takesBody reports whether the next input goes to the current exchange. Chunks stay as they
// came until the body is wanted, since a handler that hijacks the connection needs them so.
func (s *serverConn) takesBody() bool {
	return s.parser.inBody() && (s.wanted || s.parser.body == inSizedBody) && !s.current.full()
}

func (s *serverConn) readBody(p []byte) int {
	x := s.current
	var trailer Header
	n, piece, err := s.parser.readBody(p, &trailer, s.limits)
	if err != nil {
		x.Refuse(err)
		return 0
	}
	whole := !s.parser.inBody()
	if len(piece) > 0 {
		x.Data(piece)
	}
	if whole {
		x.End(fieldsOf(new(trailer)))
	}
	return n
}

// pace stops reading while enough input waits for the current exchange, or behind it.
func (s *serverConn) pace() {
	x := s.current
	paused := x != nil && !s.in.ended && s.lookout != sawHangUp && (x.full() || s.in.held.Len() >= maxReadAhead && !s.takesBody())
	if paused != s.paused {
		s.paused = paused
		s.c.SetPaused(paused)
	}
	if paused && s.lookout == notLooking {
		s.lookout = looking
		_, _ = s.c.Channel().Schedule(lookoutPeriod, s.lookForHangUp) // only a closed channel refuses
	}
}

// A lookout asks the kernel whether the client has gone, which a paused channel does not hear.
// If it has, reading goes on to the end, since the kernel holds all that there will be.
type lookout uint8

const (
	notLooking lookout = iota
	looking
	sawHangUp

	lookoutPeriod = time.Second
)

func (s *serverConn) lookForHangUp() {
	s.lookout = notLooking
	if socket, err := s.c.Channel().SyscallConn(); err == nil && s.paused {
		_ = socket.Control(func(fd uintptr) { // only a closed channel refuses
			if hungUp(fd) {
				s.lookout = sawHangUp
			}
		})
		s.advance()
	}
}

// settle deals with the end of the input, and sets the timeout.
func (s *serverConn) settle() {
	if s.stage == connClosed {
		return
	}
	s.pace()
	x, held := s.current, s.in.held.Len()
	switch {
	case x != nil && !s.takesBody():
		if s.queued == 0 && !s.parser.inBody() {
			s.queued, s.waited = int32(held), 0
		}
	case x == nil && held == 0 && s.draining && s.c.Channel().Paused():
		s.close() // no last request can be read
	case !s.in.ended || s.c.Channel().Paused():
	case x != nil:
		x.Refuse(truncated())
	case held > 0:
		s.refuseHead(s.in.held.Bytes(), truncated())
	default:
		s.close()
	}
	if s.in.ended && s.current != nil && s.usable() {
		s.current.Left()
	}
	s.await()
}

// An expectation is what a connection's timeout is running for. An exchange times its own body.
type expectation uint8

const (
	expectNothing expectation = iota
	expectRequest
	expectHead
	// expectLastRequest lets the loop look once more for a request when a shutdown begins.
	expectLastRequest
	// expectAnswer times the handler, once the client has sent FIN. Without it, a
	// handler that never answers would keep a dead connection for ever.
	expectAnswer
)

// await starts the timeout if what the connection waits for has changed. While it waits for
// nothing, the timeout runs on and its expiry is ignored, which is cheaper than stopping it.
func (s *serverConn) await() {
	want, limit := expectRequest, s.limits.IdleTimeout
	switch {
	case s.stage == connClosed || s.current != nil && !s.in.ended:
		want = expectNothing
	case s.current != nil:
		want = expectAnswer
	case s.c.Channel().Paused(): // what is held may be whole requests, which wait for us
	case s.in.held.Len() > 0:
		want, limit = expectHead, s.limits.HeadTimeout
	case s.draining:
		want, limit = expectLastRequest, 0
	}
	if want != s.awaiting && want != expectNothing && (limit > 0 || want == expectLastRequest) {
		s.timeout.Reset(limit)
	} else if want != s.awaiting {
		want = expectNothing
	}
	s.awaiting = want
}

// expired acts on the timeout, according to what the connection was waiting for.
func (s *serverConn) expired() {
	was := s.awaiting
	s.awaiting = expectNothing
	switch written, sent := s.c.Progress(); {
	case was == expectNothing || s.stage == connClosed:
	case was == expectHead:
		s.refuseHead(s.in.held.Bytes(), timedOut(408, "the request's head"))
	case was != expectLastRequest && written > sent && s.limits.StallTimeout > 0: // the client is still being answered
		s.watchOutput()
		s.await()
	case was == expectAnswer:
		s.current.Refuse(timedOut(503, "the answer, after the client's FIN"))
	default:
		// No status is sent, since a client could take it for the answer to a request
		// that is on its way.
		s.close()
	}
}

// refusePlaintext answers 400 if err is a TLS handshake that failed because the client
// sent a plain request. The error holds the connection under TLS for that purpose.
func refusePlaintext(c *core.Context, err error) {
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	if !ok || record.Conn == nil {
		return
	}
	start := record.RecordHeader[:]
	if method := span(start, &tokenBytes); method == len(start) || method > 0 && start[method] == ' ' {
		fault, asked := malformed("this port speaks HTTPS, not plain HTTP"), terms{headOnly: string(start) == "HEAD "}
		_, _ = record.Conn.Write(appendRefusal(nil, fault, asked, c.Loop().Now())) // it only buffers, and cannot fail
		c.Flush()
	}
}
