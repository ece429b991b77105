package websocket

// This file owns the options and their defaults.

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// An Option configures a [Server], a [Dial] or a codec.
type Option func(*config) error

// A ServerOption configures a [Server]. Every [Option] is one.
type ServerOption interface{ applyToServer(*Server) error }

// A DialOption configures a [Dial]. Every [Option] is one.
type DialOption interface{ applyToDial(*dialing) error }

var errNilOption = errors.New("websocket: an option is nil")

func (o Option) applyToServer(s *Server) error { return o.apply(&s.config) }
func (o Option) applyToDial(d *dialing) error  { return o.apply(d.config) }

func (o Option) apply(c *config) error {
	if o == nil {
		return errNilOption
	}
	return o(c)
}

// config is shared by all the connections of a server.
type config struct {
	maxMessage   uint64
	maxStream    uint64 // zero if messages are passed on whole
	heartbeat    time.Duration
	closeTimeout time.Duration
	subprotocols []string
	client       bool
	deflate      bool
	takeover     bool
}

func defaultConfig(client bool) config {
	return config{client: client, maxMessage: 1 << 20, heartbeat: 30 * time.Second, closeTimeout: 5 * time.Second}
}

// maxContent is the most that a message may hold, once it is inflated.
func (c *config) maxContent() uint64 {
	if c.maxStream > 0 {
		return c.maxStream
	}
	return c.maxMessage
}

// maxPacked is the limit of a message while it is compressed. It is above maxMessage,
// since some content grows in being compressed.
func (c *config) maxPacked() uint64 { return min(c.maxMessage+c.maxMessage/8+1024, math.MaxInt) }

// WithMaxMessage limits a message from the peer, counting all its fragments and
// after inflating. A larger one closes the channel with [ErrTooBig]. The default
// is 1 MiB.
func WithMaxMessage(bytes int) Option {
	return func(c *config) error {
		c.maxMessage = uint64(bytes)
		return positive("WithMaxMessage", bytes)
	}
}

// WithStreaming has handlers get each message as it arrives, as [*Piece] values
// in place of a [*Message], and limits it to maxBytes. A compressed message is
// inflated only once it has arrived, so [WithMaxMessage] limits its compressed size.
func WithStreaming(maxBytes int64) Option {
	return func(c *config) error {
		c.maxStream = uint64(maxBytes)
		return positive("WithStreaming", maxBytes)
	}
}

// WithHeartbeat sets how often a peer is checked. A peer that has been silent since the
// last check is pinged. If it is still silent at the next, it is closed with
// [ErrTimeout]. Time does not count while the peer is reading earlier output, the
// channel is paused, or a handler holds output back.
// The default is 30 s; zero turns the checks off.
func WithHeartbeat(period time.Duration) Option {
	return func(c *config) error {
		c.heartbeat = period
		if period < 0 {
			return fmt.Errorf("websocket: WithHeartbeat(%v): the period must not be negative", period)
		}
		return nil
	}
}

// WithCloseTimeout limits how long the peer may hold up the closing handshake. Time does
// not count while it is reading earlier output, or while this end is at work. The default
// is 5 s.
func WithCloseTimeout(timeout time.Duration) Option {
	return func(c *config) error {
		c.closeTimeout = timeout
		return positive("WithCloseTimeout", timeout)
	}
}

// WithDeflate has a client offer permessage-deflate, and a server accept it.
// Each message is compressed on its own, so an idle connection holds no memory for
// it. The exception is a client whose server uses context takeover, which keeps up to
// 32 KiB. Messages under 128 bytes are sent as they are.
//
// The size of a compressed message can betray a secret in it to someone who
// controls other parts of it.
func WithDeflate() Option {
	return func(c *config) error {
		c.deflate = true
		return nil
	}
}

// WithContextTakeover is [WithDeflate] with messages that may refer to earlier ones, if
// the peer agrees. That shrinks short messages that are alike. Each connection then
// keeps up to 32 KiB of history for each direction, and each message is slower because
// that history is loaded first.
func WithContextTakeover() Option {
	return func(c *config) error {
		c.deflate, c.takeover = true, true
		return nil
	}
}

// WithSubprotocols names the subprotocols that this end speaks, the best first.
// A server takes its best among those that the client offers. With none in
// common the connection has no subprotocol; see [Subprotocol].
func WithSubprotocols(names ...string) Option {
	names = slices.Clone(names)
	return func(c *config) error {
		for i, name := range names {
			if !isToken(name) || slices.Contains(names[:i], name) {
				return fmt.Errorf("websocket: WithSubprotocols: %q is repeated or is not one HTTP token: give each name as an argument of its own", name)
			}
		}
		c.subprotocols = names
		return nil
	}
}

func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

func positive[T ~int | ~int64](option string, value T) error {
	if value <= 0 {
		return fmt.Errorf("websocket: %s(%v): the value must be positive", option, value)
	}
	return nil
}
