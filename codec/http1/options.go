// This file owns the options of servers, clients and codecs.

package http1

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// An Option configures a [Server], a [Client] or a codec. Codecs have no timers, so
// giving one a timeout is an error.
type Option func(*settings.Settings) error

// A ClientOption configures a [Client]. Every [Option] is one.
type ClientOption interface{ forClient() Option }

func (o Option) forClient() Option { return o }

// clientOnly is an option that the compiler keeps from servers and codecs.
type clientOnly Option

func (o clientOnly) forClient() Option { return Option(o) }

func newClientOption(name string, set func(*settings.Settings) error) ClientOption {
	return clientOnly(newOption(name, settings.Client, set))
}

func clientSettings(options []ClientOption) (*settings.Settings, error) {
	plain := make([]Option, len(options))
	for i, option := range options {
		if option != nil { // settings.New reports a nil option.
			plain[i] = option.forClient()
		}
	}
	return settings.New(settings.Client, plain)
}

const (
	endpoints = settings.Server | settings.Client
	allRoles  = endpoints | settings.ServerCodec | settings.ClientCodec

	// largestCount keeps the offsets into a head within 32 bits.
	largestCount = 1 << 30
)

func newOption(name string, roles settings.Role, set func(*settings.Settings) error) Option {
	return func(s *settings.Settings) error {
		if s.Role&roles == 0 {
			return fmt.Errorf("%s does not apply here: see its documentation", name)
		}
		if err := set(s); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

func setCount(field *int, count int) error {
	if count < 1 || count > largestCount {
		return fmt.Errorf("the limit must be between 1 and %d, not %d", largestCount, count)
	}
	*field = count
	return nil
}

func setTimeout(field *time.Duration, timeout time.Duration) error {
	*field = max(timeout, 0)
	return nil
}

// WithMaxHead limits the bytes of a head, and those of the trailers. A server
// answers 431 past it, or 414 if the first line alone is too long. The default
// is 32 KiB for requests and 64 KiB for responses.
func WithMaxHead(bytes int) Option {
	return newOption("WithMaxHead", allRoles, func(s *settings.Settings) error { return setCount(&s.MaxHead, bytes) })
}

// WithMaxFields limits the fields of a head, and those of the trailers. A server
// answers 431 past it. The default is 128 for requests and 256 for responses.
func WithMaxFields(count int) Option {
	return newOption("WithMaxFields", allRoles, func(s *settings.Settings) error { return setCount(&s.MaxFields, count) })
}

// WithMaxBody limits the bytes of an inbound body, however it is read. A server answers 413
// past it, once the body is taken; see [Request.Configure]. Zero or less is no limit. The
// default is 8 MiB for requests, and no limit for responses.
func WithMaxBody(bytes int64) Option {
	return newOption("WithMaxBody", allRoles|settings.Request|settings.Call, func(s *settings.Settings) error {
		s.MaxBody, s.MaxBodyChosen = bytes, true
		if bytes <= 0 {
			s.MaxBody = settings.NoLimit
		}
		return nil
	})
}

// WithMaxPipelined limits the requests that may wait behind an unanswered one,
// on a server or its codec. The first one past it is answered 429, in its turn,
// and ends the connection. The default is 4,096.
func WithMaxPipelined(count int) Option {
	return newOption("WithMaxPipelined", settings.Server|settings.ServerCodec,
		func(s *settings.Settings) error { return setCount(&s.MaxPipelined, count) })
}

// WithHeadTimeout limits the wait for a head, which is the first line and the header
// fields. A server counts from the first byte and answers 408; its default is 10 s. A
// client counts from the end of its request; its default is 1 min. A client's wait for
// a free connection has the same limit. Zero or less is no limit.
func WithHeadTimeout(timeout time.Duration) Option {
	return newOption("WithHeadTimeout", endpoints|settings.Call, func(s *settings.Settings) error { return setTimeout(&s.HeadTimeout, timeout) })
}

// WithBodyTimeout limits the wait for an inbound body. A server must receive each 16
// KiB within that time, or it answers 408. A client must receive at least a byte. Time
// in which the program is not reading does not count. The default is 30 s, and zero or
// less is no limit.
func WithBodyTimeout(timeout time.Duration) Option {
	return newOption("WithBodyTimeout", endpoints|settings.Request|settings.Call, func(s *settings.Settings) error { return setTimeout(&s.BodyTimeout, timeout) })
}

// WithIdleTimeout closes a connection that has had no request for that long. The
// default is 2 min on a server and 1 min on a client. Zero or less is no limit.
func WithIdleTimeout(timeout time.Duration) Option {
	return newOption("WithIdleTimeout", endpoints, func(s *settings.Settings) error { return setTimeout(&s.IdleTimeout, timeout) })
}

// WithStallTimeout resets a connection with [core.ErrStalled] when its peer takes
// none of the waiting output for that long. The default is 1 min, and zero or less is no
// limit. The channel's own [core.WithStallTimeout] applies after an upgrade, and also
// before if the program has set a stricter one.
func WithStallTimeout(timeout time.Duration) Option {
	return newOption("WithStallTimeout", endpoints|settings.Request|settings.Call, func(s *settings.Settings) error { return setTimeout(&s.StallTimeout, timeout) })
}

// WithPoolLimit limits the connections that a client has from one loop to
// one server, and the requests that may wait for one of them. Further requests
// fail with [core.ErrQueueFull]. The defaults are 512 and 4,096. On a transport
// with a loop for each channel, the limits hold for all loops together.
func WithPoolLimit(open, waiting int) ClientOption {
	return newClientOption("WithPoolLimit", func(s *settings.Settings) error {
		s.MaxWaiting = max(waiting, 0)
		return setCount(&s.MaxConnections, open)
	})
}

// WithTLS sets how a client secures its https connections. The default verifies servers
// by the system's roots. The client chooses the protocols to offer. A server takes no such
// option: add [handler.TLS.Server] to the pipeline before [Server.Serve].
func WithTLS(secure *handler.TLS) ClientOption {
	return newClientOption("WithTLS", func(s *settings.Settings) error {
		if secure == nil {
			return errors.New("the TLS is nil")
		}
		s.Secure = secure.Client
		return nil
	})
}

// WithDialOptions gives options to each channel that a client dials.
func WithDialOptions(options ...core.ChannelOption) ClientOption {
	return newClientOption("WithDialOptions", func(s *settings.Settings) error {
		s.DialOptions = slices.Concat(s.DialOptions, options)
		return nil
	})
}
