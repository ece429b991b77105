// Package settings holds what http1's options set, so that other packages can read
// the limits and make options of their own.
package settings

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gyre/gyre/codec/internal/multiplex"
	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// A Role says whether a server, a client or one of the codecs is being configured.
type Role uint8

// These are the roles. An option names those that it applies to.
const (
	Server Role = 1 << iota
	Client
	ServerCodec
	ClientCodec
	Request // one request to a server
	Call    // one request of a client
)

// NoLimit is the MaxBody that any body fits.
const NoLimit = math.MaxInt64

// Settings are the limits of one server, client or codec. A timeout of zero
// never expires.
type Settings struct {
	Role Role

	MaxHead       int
	MaxFields     int
	MaxBody       int64
	MaxBodyChosen bool // MaxBody is not the default, which the reverse proxy lifts
	MaxPipelined  int
	MaxStreams    int // of one HTTP/2 connection

	HeadTimeout  time.Duration
	BodyTimeout  time.Duration
	IdleTimeout  time.Duration
	StallTimeout time.Duration

	// ServeHTTP2, unless nil, returns the handler that takes a server's place on a connection
	// whose client has chosen "h2" by ALPN, or has begun the preface in cleartext. That handler
	// reads the connection from its first byte.
	ServeHTTP2 func(server wire.Server, limits *Settings) core.Handler

	MaxConnections int
	MaxWaiting     int
	Secure         func(server string) core.Handler
	DialOptions    []core.ChannelOption
	// Multiplex, unless nil, lets a client speak HTTP/2.
	Multiplex multiplex.Start
}

// New returns the defaults of a role, changed by options.
func New[Option ~func(*Settings) error](role Role, options []Option) (*Settings, error) {
	s := &Settings{
		Role:    role,
		MaxHead: 32 << 10, MaxFields: 128, MaxBody: 8 << 20, MaxPipelined: 4096, MaxStreams: 250,
		HeadTimeout: 10 * time.Second, BodyTimeout: 30 * time.Second,
		IdleTimeout: 2 * time.Minute, StallTimeout: time.Minute,
	}
	if role&(Client|ClientCodec) != 0 {
		s.MaxHead, s.MaxFields, s.MaxBody = 64<<10, 256, NoLimit
		s.HeadTimeout, s.IdleTimeout = time.Minute, time.Minute
		s.MaxConnections, s.MaxWaiting, s.MaxStreams = 512, 4096, 1000
	}
	return Derive(s, role, options)
}

// Derive returns a copy of from for a role, changed by options.
func Derive[Option ~func(*Settings) error](from *Settings, role Role, options []Option) (*Settings, error) {
	s := new(*from)
	s.Role = role
	for _, option := range options {
		if option == nil {
			return nil, errors.New("http1: an option is nil")
		}
		if err := option(s); err != nil {
			return nil, fmt.Errorf("http1: %w", err)
		}
	}
	return s, nil
}

// StallFor returns the stall timeout that a channel has while it carries HTTP. That is HTTP's,
// unless the program has given the channel a stricter one of its own.
func StallFor(own, http time.Duration) time.Duration {
	if own > 0 && own != core.AcceptedStallTimeout && (http == 0 || own < http) {
		return own
	}
	return http
}
