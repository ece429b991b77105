// This file owns Server, which is package http2's server around an http.Handler.

package nethttp

import (
	"net/http"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
)

// A Server serves an [http.Handler] on any number of channels, over HTTP/1.1 and HTTP/2.
// Under TLS a client chooses HTTP/2 by "h2", which the [crypto/tls.Config] must list in its
// NextProtos. In cleartext it does so by sending HTTP/2's preface.
type Server struct{ both *http2.Server }

// NewServer returns a server for h, or for [http.DefaultServeMux] if that is nil. The
// options are those of [http2.NewServer].
func NewServer(h http.Handler, options ...http1.Option) (*Server, error) {
	both, err := http2.NewServer(Handler(h), options...)
	if err != nil {
		return nil, err
	}
	return &Server{both}, nil
}

// Serve adds the server at the tail of a channel's pipeline, and returns at once. It
// is a [core.Initializer]: give it to Listen, or call it from an initializer that has
// added TLS or other handlers.
func (s *Server) Serve(ch *core.Channel) error { return s.both.Serve(ch) }
