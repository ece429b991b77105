// This file owns what users see of TLS: its options, its constructors and its event.

package handler

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gyre/gyre/core"
)

// ErrTLSTruncated closes a channel whose peer sent FIN without close_notify, so
// that what it sent may have been cut short. It also matches
// [io.ErrUnexpectedEOF].
var ErrTLSTruncated = fmt.Errorf("gyre: the TLS stream ended without close_notify: %w", io.ErrUnexpectedEOF)

var errNoTLS = errors.New("gyre: the channel has no TLS handler")

// TLS makes handlers that secure channels with package crypto/tls. Put one first
// in a pipeline, and those behind it read and write plaintext.
//
// The handshake starts when the channel is active, even a paused one. It runs
// on a goroutine, so the callbacks of the [tls.Config] may block; their context
// ends with the channel. Writes wait for the handshake, and fail if it fails.
// Afterwards records are handled on the loop, with no goroutine. TLS 1.3 sends
// session tickets only then, so a ClientSessionCache must not block.
//
// Close and CloseWrite send close_notify. The peer's close_notify is the EOF,
// and a FIN without it is [ErrTLSTruncated], unless a protocol accepts the
// [TLSBareFIN]. Any failure of TLS closes the channel, and reaches OnError before
// OnInactive. A channel that fails sends no close_notify, so its peer can tell.
//
// A [core.FileRegion] or a large [core.Shared] is encrypted piece by piece as the
// peer takes it, so a slow peer costs no whole copy.
//
// For STARTTLS, write the last plaintext and then [core.Context.Replace] the
// decoder with the TLS handler and a new decoder. Bytes that the old one had not
// decoded are then taken for TLS, so none can pose as protected. Removing a TLS
// handler aborts its channel.
type TLS struct {
	config *tls.Config
	tlsLimits
	slots slots
}

// A TLSOption configures a [TLS].
type TLSOption func(*tlsLimits) error

type tlsLimits struct {
	handshakeTimeout time.Duration
	maxHandshakes    int
	closeWait        time.Duration
	bareFIN          bool
}

// WithHandshakeTimeout closes a channel with [ErrHandshakeTimeout] if its
// handshake takes longer, including any wait under [WithMaxHandshakes]. However
// long the loop is blocked, that uses up at most an eighth of the time. The default
// is 10 s.
func WithHandshakeTimeout(timeout time.Duration) TLSOption {
	return func(t *tlsLimits) error {
		t.handshakeTimeout = timeout
		return positive("WithHandshakeTimeout", timeout)
	}
}

// WithMaxHandshakes is how many handshakes may compute or be in a callback at
// once. The default is 64. Others wait their turn, those under way first.
//
// A handshake that waits for its peer does not count, so silent peers keep
// nobody out. A server starts a handshake's goroutine only once the client's
// first whole record has arrived. That goroutine is parked whenever it waits.
func WithMaxHandshakes(count int) TLSOption {
	return func(t *tlsLimits) error {
		t.maxHandshakes = count
		return positive("WithMaxHandshakes", count)
	}
}

// WithCloseNotifyWait has Close wait up to that long for the peer to answer
// close_notify with its own or with FIN, discarding what else arrives. By
// default Close does not wait.
func WithCloseNotifyWait(limit time.Duration) TLSOption {
	return func(t *tlsLimits) error {
		t.closeWait = limit
		return positive("WithCloseNotifyWait", limit)
	}
}

// WithOptionalCloseNotify takes a FIN between two records for a clean EOF, as
// [tls.Conn] does. It suits protocols that mark the ends of their own messages,
// whose clients often leave close_notify out. Gyre's HTTP and WebSocket do not
// need it; see [TLSBareFIN].
func WithOptionalCloseNotify() TLSOption {
	return func(t *tlsLimits) error {
		t.bareFIN = true
		return nil
	}
}

// NewTLS returns a TLS for any number of channels. config must not be changed
// afterwards; nil is the default one. Renegotiation is not supported.
func NewTLS(config *tls.Config, options ...TLSOption) (*TLS, error) {
	if config == nil {
		config = &tls.Config{}
	}
	if config.Renegotiation != tls.RenegotiateNever {
		return nil, fmt.Errorf("gyre: NewTLS: renegotiation would block the loop: %w", errors.ErrUnsupported)
	}
	t := &TLS{config: config, tlsLimits: tlsLimits{handshakeTimeout: 10 * time.Second, maxHandshakes: 64}}
	if err := apply(&t.tlsLimits, options); err != nil {
		return nil, err
	}
	t.slots.free = t.maxHandshakes
	return t, nil
}

// Server returns a handler for the server's end of one channel.
func (t *TLS) Server() core.Handler {
	return &session{settings: t, handshake: &handshake{config: t.config}}
}

// Client returns a handler for the client's end of one channel. server is the
// host, or "host:port", to ask for and verify, unless the config has a
// ServerName.
func (t *TLS) Client(server string) core.Handler {
	config := t.config
	if config.ServerName == "" && server != "" {
		if host, _, err := net.SplitHostPort(server); err == nil {
			server = host
		}
		config = config.Clone()
		config.ServerName = server
	}
	return &session{settings: t, handshake: &handshake{config: config, client: true}}
}

// OfferProtocols lets the library's clients choose ALPN for each connection, in place of
// the config's NextProtos. Call it before the handler is added.
func (s *session) OfferProtocols(protocols ...string) {
	s.handshake.config = s.handshake.config.Clone()
	s.handshake.config.NextProtos = protocols
}

// TLSEstablished is the user event that follows a successful handshake. It
// comes before any plaintext, in time to add handlers for the negotiated
// protocol.
type TLSEstablished struct {
	// State holds the protocol, the server name and the peer's certificates.
	State tls.ConnectionState
}

// A *TLSBareFIN is the user event for a FIN that came between two records, without
// close_notify. Anyone on the path could have sent that FIN, so the channel fails with
// [ErrTLSTruncated] unless a handler calls Accept in its OnEvent.
type TLSBareFIN struct{ accepted bool }

// Accept has the FIN passed on as EOF, and leaves the output open. It is for a protocol
// that marks the ends of its own messages. The caller must itself report
// [ErrTLSTruncated] for anything that only the end of the stream would complete.
func (e *TLSBareFIN) Accept() { e.accepted = true }

var sessionKey = core.NewKey[*session]("TLS session")

// TLSHandshake returns the outcome of the channel's handshake, which fails if
// the channel has no TLS handler or closes first. From [TLSEstablished] on it is
// complete, so that Wait returns at once, on the loop too.
func TLSHandshake(ch *core.Channel) *core.Future[tls.ConnectionState] {
	if s, ok := sessionKey.Get(ch); ok {
		return s.future()
	}
	// A handler that another goroutine has added may still be on its way.
	future, complete := core.NewPromise[tls.ConnectionState](ch.Loop())
	core.Post(ch.Loop(), func() {
		if s, ok := sessionKey.Get(ch); ok {
			s.future().OnComplete(complete)
		} else {
			complete(tls.ConnectionState{}, errNoTLS)
		}
	})
	return future
}

func (s *session) future() *core.Future[tls.ConnectionState] {
	if outcome := s.outcome.Load(); outcome != nil {
		return outcome
	}
	future, complete := core.NewPromise[tls.ConnectionState](s.wire.ch.Loop())
	complete(s.conn.ConnectionState(), nil)
	return future
}
