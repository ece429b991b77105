// This file owns Server, which gives a connection to HTTP/1.1 or to net/http's HTTP/2.

package nethttp

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/netconn"
)

// A Server serves an [http.Handler] on any number of channels. HTTP/1.1 runs on the
// loops. A TLS client that chooses "h2", which the [tls.Config] must list in its
// NextProtos, is handed to net/http's HTTP/2 on the same channel.
type Server struct {
	handler http.Handler
	http1   *http1.Server
	limits  *settings.Settings
}

// NewServer returns a server for h, or for [http.DefaultServeMux] if that is nil.
// HTTP/2 gets the limits on the size of a head and of a body, and the idle and stall
// timeouts. The head timeout limits the wait for its preface.
func NewServer(h http.Handler, options ...http1.Option) (*Server, error) {
	if h == nil {
		h = http.DefaultServeMux
	}
	limits, err := settings.New(settings.Server, options)
	if err != nil {
		return nil, err
	}
	onLoops, err := http1.NewServer(Handler(h), options...)
	if err != nil {
		return nil, err
	}
	return &Server{handler: h, http1: onLoops, limits: limits}, nil
}

// Serve adds the server at the tail of a channel's pipeline, and returns at once. It
// is a [core.Initializer]: give it to Listen, or call it from an initializer that has
// added TLS or other handlers.
func (s *Server) Serve(ch *core.Channel) error {
	state, secured := handler.TLSState(ch)
	switch {
	case secured && state == nil:
		return ch.Pipeline().Add(chooser{s})
	case secured && state.NegotiatedProtocol == "h2":
		return s.serveHTTP2(ch, state)
	}
	return s.http1.Serve(ch)
}

// chooser stands in for the server until the handshake has settled the protocol.
type chooser struct{ server *Server }

func (h chooser) OnEvent(c *core.Context, event any) {
	established, ok := event.(handler.TLSEstablished)
	if c.FireEvent(event); !ok {
		return
	}
	if established.State.NegotiatedProtocol == "h2" {
		c.FireError(h.server.serveHTTP2(c.Channel(), &established.State))
	} else {
		c.FireError(h.server.http1.Serve(c.Channel()))
	}
	c.Remove()
}

// OnError leaves a failed handshake to the HTTP/1.1 server, which tells a client that
// has sent a plain request about its mistake.
func (h chooser) OnError(c *core.Context, err error) {
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		_ = h.server.http1.Serve(c.Channel()) // The channel is failing anyway.
	}
	c.FireError(err)
}

// serveHTTP2 gives the connection an http.Server of its own, so that no goroutine or state
// outlives the connection. That server sees plaintext, since TLS stays on the loop.
func (s *Server) serveHTTP2(ch *core.Channel, state *tls.ConnectionState) error {
	limited := s.handler
	if s.limits.MaxBody != settings.NoLimit {
		limited = http.MaxBytesHandler(limited, s.limits.MaxBody)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.TLS = state
			limited.ServeHTTP(w, r)
		}),
		MaxHeaderBytes:    s.limits.MaxHead,
		ReadHeaderTimeout: s.limits.HeadTimeout,
		IdleTimeout:       s.limits.IdleTimeout,
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: s.limits.StallTimeout},
		Protocols:         new(http.Protocols),
	}
	server.Protocols.SetUnencryptedHTTP2(true)
	ending := &goAway{server: server}
	server.ConnState = ending.noteState
	if err := ch.Pipeline().Add(ending); err != nil {
		return err
	}
	conn, err := netconn.Wrap(ch)
	if err != nil {
		return err
	}
	go func() {
		listener := &onlyConn{conn: conn}
		_ = server.Serve(listener) // it always ends with the listener's error
		if !listener.accepted {
			_ = conn.Close()
		}
	}()
	return nil
}

// goAway has HTTP/2 finish its streams and close when the group shuts down.
//
// net/http sends GOAWAY only on a connection whose HTTP/2 has started, which needs the
// client's preface. A connection that has not come so far is closed as an idle one is.
type goAway struct {
	server *http.Server

	first   sync.Once // decides whether HTTP/2 or the shutdown came first
	started bool
}

// noteState hears from net/http that HTTP/2 has started, before any request is served.
func (h *goAway) noteState(conn net.Conn, state http.ConnState) {
	if state != http.StateActive {
		return
	}
	if h.first.Do(func() { h.started = true }); !h.started {
		_ = conn.Close()
	}
}

func (h *goAway) OnShutdown(c *core.Context) {
	if h.first.Do(func() {}); !h.started {
		c.Close()
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.Channel().Closed().OnComplete(func(struct{}, error) { cancel() })
	go func() { _ = h.server.Shutdown(ctx) }() // the group reports how the channel closed
}

// onlyConn is a listener that has one connection.
type onlyConn struct {
	conn     net.Conn
	accepted bool
}

func (l *onlyConn) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *onlyConn) Close() error   { return nil }
func (l *onlyConn) Addr() net.Addr { return l.conn.LocalAddr() }
