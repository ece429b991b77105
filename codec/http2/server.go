// This file owns Server, and the stream under each of its exchanges.

package http2

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// A Server serves HTTP/2 and HTTP/1.1 on any number of channels, within limits that make it
// safe with no options. A client gets HTTP/2 if it chooses "h2" by ALPN, which the TLS
// configuration must list in its NextProtos, or if it starts with the [Preface] in cleartext.
//
// The requests of one HTTP/2 connection reach the handler as they arrive, without waiting
// for each other's answers. What would end a connection of HTTP/1.1, such as a timeout or a
// panic, ends only that stream.
type Server struct{ both *http1.Server }

// NewServer returns a server that gives each request to handler. The options of package
// http1 hold for both versions.
func NewServer(handler http1.Handler, options ...http1.Option) (*Server, error) {
	both, err := http1.NewServer(handler, append(slices.Clip(options), func(s *settings.Settings) error {
		s.ServeHTTP2 = serve
		return nil
	})...)
	if err != nil {
		return nil, err
	}
	return &Server{both}, nil
}

// Serve adds the server at the tail of a channel's pipeline, and returns at once. It is a
// [core.Initializer]: give it to Listen, or call it from an initializer that has added TLS
// or other handlers.
func (s *Server) Serve(ch *core.Channel) error { return s.both.Serve(ch) }

func serve(server wire.Server, limits *settings.Settings) core.Handler {
	n := newConn(limits)
	n.accept = func(n *conn, id uint32, w *workspace) *Error {
		s := w.unused
		if s == nil {
			s = new(serverStream)
		}
		w.unused = nil
		s.conn, s.consumer, s.server, s.stall, s.work = n, s, server, n.limits.StallTimeout, w
		n.add(&s.stream, id)
		fault := s.receiveHead(&w.message)
		s.work = nil
		// Nothing calls the stream of a whole request that was answered at once, so it serves again.
		if s.over && s.gone && w.message.ends && s.child == nil {
			*s, w.unused = serverStream{}, s
		}
		return fault
	}
	return n
}

// A serverStream carries one exchange. It has no channel unless its answer has to wait for
// the client, or it becomes a tunnel.
type serverStream struct {
	stream
	server   wire.Server
	exchange wire.Exchange
	backlog  *backlog // nil until the stream needs a channel
	stall    time.Duration
	work     *workspace // holds the request while its head is handled
	over     bool       // the exchange has made its last call
	hasBody  bool
}

func (s *serverStream) head(m *message) {
	m.forExchange(&s.work.spare)
	r := &s.work.request
	r.Method, r.Target, r.Host, r.Fields, r.Length = m.method, m.path, m.authority, m, m.length
	if m.path == nil {
		r.Target = m.authority
	}
	if m.ends {
		r.Length = 0
	}
	s.hasBody = r.Length != 0
	s.exchange = s.server.Begin(s.conn.c, s, r)
	s.conn.exchanges++
	s.exchange.Serve()
	if s.conn.shutdown {
		s.exchange.Shutdown()
	}
}

func (s *serverStream) data(p []byte) { s.exchange.Data(p) }

func (s *serverStream) end(trailer *message) {
	switch {
	case !s.hasBody:
	case trailer == nil:
		s.exchange.End(nil)
	default:
		s.exchange.End(trailer)
	}
}

func (s *serverStream) abort(cause error) {
	if s.child != nil {
		s.child.c.Channel().Abort(cause)
	}
	s.exchange.Abort(closedBy(cause))
}

// closedBy makes an error match [net.ErrClosed], as it does when a client of HTTP/1.1 has gone.
func closedBy(cause error) error {
	if cause == nil || errors.Is(cause, net.ErrClosed) {
		return cmp.Or(cause, net.ErrClosed)
	}
	return fmt.Errorf("%w: %w", net.ErrClosed, cause)
}

func (s *serverStream) shutdown() { s.exchange.Shutdown() }

// SendHead implements [wire.ServerStream].
func (s *serverStream) SendHead(head wire.Response, body []byte, end bool) {
	if s.gone {
		return
	}
	w := newWorkspace()
	addNumber(&w.block, hpack.Status, int64(head.Status))
	addFields(&w.block, head.Fields)
	if head.Length >= 0 {
		addNumber(&w.block, hpack.ContentLength, head.Length)
	}
	if head.Date != nil {
		hpack.AddKnown(&w.block, hpack.Date, head.Date)
	}
	s.headSent = head.Status >= 200
	s.appendBlock(w, s.headSent && end && len(body) == 0)
	s.sendBody(w, body, end)
}

// SendData implements [wire.Stream].
func (s *serverStream) SendData(p []byte) {
	if !s.gone {
		s.sendBody(newWorkspace(), p, false)
	}
}

// sendBody sends p behind the frames in w. What cannot go at once waits in a child channel,
// which gives the stream its own watermarks, stall timeout and share of the budget.
func (s *serverStream) sendBody(w *workspace, p []byte, end bool) {
	if s.child == nil {
		p = s.sendAtOnce(w, p, end)
	}
	s.finishWrite(w)
	if len(p) == 0 || s.gone || !s.needChild() {
		return
	}
	s.backlog.write(p)
	if end {
		s.SendEnd(nil)
	}
}

// needChild opens the stream's channel unless it has one. It reports false if that has
// failed, and the exchange has been told.
func (s *serverStream) needChild() bool {
	if s.child != nil {
		return true
	}
	b := &backlog{exchange: s.exchange}
	s.backlog = b
	err := b.open(&s.stream, b, func(ch *core.Channel) error { return ch.Pipeline().Add(backlogHandler{b}) })
	if err != nil {
		s.child, s.backlog = nil, nil
		s.exchange.Abort(closedBy(err))
	} else if s.stall != s.conn.limits.StallTimeout {
		s.SetStallTimeout(s.stall)
	}
	return err == nil
}

// SendFile implements [wire.ServerStream]. Frames must be cut into a file, so sendfile cannot serve.
func (s *serverStream) SendFile(core.FileRegion) *core.Future[struct{}] { return nil }

// SendEnd implements [wire.Stream].
func (s *serverStream) SendEnd(trailer wire.Fields) {
	var block *hpack.Block
	if trailer != nil && trailer.Len() > 0 {
		block = new(hpack.Block)
		addFields(block, trailer)
	}
	if s.child == nil {
		s.sendEnd(block)
	} else {
		s.backlog.finish(block)
	}
}

// Writable implements [wire.Stream].
func (s *serverStream) Writable() bool { return s.child == nil || s.child.c.Channel().Writable() }

// SetStallTimeout implements [wire.Stream].
func (s *serverStream) SetStallTimeout(timeout time.Duration) {
	s.stall = timeout
	if s.child != nil {
		_ = s.child.c.Channel().Configure(s.conn.stallOption(timeout)) // Only a closed channel refuses.
	}
}

// Taken implements [wire.Stream].
func (s *serverStream) Taken(n int) { s.taken(n) }

// HoldsBack implements [wire.Stream].
func (s *serverStream) HoldsBack() bool { return s.receiveWindow < maxPayload }

// Discards implements [wire.ServerStream]. An unwanted body is stopped by a reset instead.
func (s *serverStream) Discards() bool { return false }

var errNoTunnel = fmt.Errorf("http2: a stream cannot be taken over before its answer has begun: %w", errors.ErrUnsupported)

// HandOver implements [wire.Stream].
func (s *serverStream) HandOver(initialize core.Initializer, unread []byte, done func(*core.Channel, error)) {
	defer s.endExchange()
	if !s.headSent {
		s.release(&Error{Code: CodeHTTP11Required})
		done(nil, errNoTunnel)
		return
	}
	if s.gone || !s.needChild() {
		done(nil, net.ErrClosed)
		return
	}
	e, ch := s.child, s.child.c.Channel()
	s.consumer, e.whole, s.backlog.tunnel = e, true, true
	_ = ch.Configure(core.WithStallTimeout(s.conn.ownStall)) // Only a closed channel refuses.
	err := e.c.Replace(childHandler{e})
	if err == nil {
		err = initialize(ch)
	}
	if err != nil {
		e.c.FireError(err) // to have it logged
		ch.Abort(err)
		done(nil, err)
		return
	}
	e.data(unread)
	if s.endDelivered {
		e.end(nil)
	}
	done(ch, nil)
}

// Close implements [wire.Stream].
func (s *serverStream) Close(cause error) {
	switch {
	case s.outputEnded && s.backlog == nil:
		s.release(nil) // A refusal is a whole answer too.
	case s.backlog == nil || s.gone && !s.outputEnded:
		s.release(cause)
	default:
		s.backlog.abandon(cause)
	}
	s.endExchange()
}

func (s *serverStream) endExchange() {
	s.over = true
	s.conn.exchanges--
	s.conn.review()
}
