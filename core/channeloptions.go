package core

// This file is the options of a channel, and changing them once it is open.

import (
	"errors"
	"fmt"
	"math"
	"net"
	"syscall"
	"time"
)

// A ChannelOption configures the channels of one Listen or Dial. Given to
// [NewGroup], it is the default for the whole group.
type ChannelOption func(*channelConfig) error

func (o ChannelOption) applyToGroup(c *groupConfig) error {
	if o == nil {
		return errNilOption
	}
	return o(&c.channel)
}

const (
	// byOrigin is the read limit and the stall timeout until an option sets them. It is later
	// replaced by the default for an accepted or a dialled channel.
	byOrigin          = -1
	acceptedReadLimit = 1 << 20

	// AcceptedStallTimeout is the default of [WithStallTimeout] for an accepted channel.
	AcceptedStallTimeout = 10 * time.Minute
)

// channelConfig is a channel's settings. All the channels of a listener share one, so
// Configure replaces it with a copy and never changes it.
type channelConfig struct {
	lowWater, highWater int64
	readLimit           int64
	maxBacklog          int64
	calmBacklog         int64 // the largest backlog that is within every limit
	deskRoom            int64 // how much of that the loop's desk may hold
	closeTimeout        time.Duration
	stallTimeout        time.Duration
	dialTimeout         time.Duration
	halfClose           bool
	accepted            bool
	replyAddrs          bool
	datagrams           bool
	network             string
	socket              SocketOptions
	named               namedOptions
	loop                *Loop
	servingGroup        *Group
	needs               Capability
}

func defaultChannelConfig() channelConfig {
	return channelConfig{
		lowWater:     32 << 10,
		highWater:    64 << 10,
		readLimit:    byOrigin,
		maxBacklog:   64 << 20,
		closeTimeout: 30 * time.Second,
		stallTimeout: byOrigin,
		dialTimeout:  30 * time.Second,
		socket:       SocketOptions{NoDelay: true, KeepAlive: net.KeepAliveConfig{Enable: true}},
	}
}

// channelConfig applies options over the group's defaults.
func (g *Group) channelConfig(network string, accepted bool, options []ChannelOption) (*channelConfig, error) {
	config := g.config.channel
	config.network = network
	config.accepted = config.accepted || accepted
	if err := config.apply(options); err != nil {
		return nil, err
	}
	switch network {
	case "unixgram":
		config.needs |= CapUnixDatagrams
		fallthrough
	case "udp", "udp4", "udp6":
		config.needs |= CapDatagrams
		config.datagrams, config.deskRoom = true, 0
	case "unixpacket", "ip", "ip4", "ip6":
		return nil, net.UnknownNetworkError(network)
	}
	if config.loop != nil && config.loop.group != g {
		return nil, errors.New("gyre: OnLoop: the loop belongs to another group")
	}
	return &config, g.info.require(config.needs)
}

// apply applies options, and works out what follows from them.
func (c *channelConfig) apply(options []ChannelOption) error {
	for _, option := range options {
		if option == nil {
			return errNilOption
		}
		if err := option(c); err != nil {
			return err
		}
	}
	if c.readLimit == byOrigin && c.accepted {
		c.readLimit = acceptedReadLimit
	} else if c.readLimit <= 0 {
		c.readLimit = math.MaxInt64
	}
	if c.stallTimeout == byOrigin && c.accepted {
		c.stallTimeout = AcceptedStallTimeout
	}
	c.stallTimeout = max(c.stallTimeout, 0)
	c.calmBacklog = min(c.highWater, c.readLimit, c.maxBacklog-1)
	if !c.datagrams {
		c.deskRoom = min(c.calmBacklog, deskSize)
	}
	return nil
}

// Configure changes the limits of an open channel, for instance once its peer has
// authenticated. It takes [WithWatermarks], [WithReadLimit], [WithMaxBacklog],
// [WithCloseTimeout], [WithStallTimeout] and [WithHalfClose]. After an error
// nothing has changed. Any goroutine may call it.
func (ch *Channel) Configure(options ...ChannelOption) error {
	for ch.Active() {
		old := ch.config()
		config, err := old.withLimits("Configure", options)
		if err != nil {
			return err
		}
		replaced := ch.settings.CompareAndSwap(old, config)
		if replaced {
			ch.onLoop(func() {
				ch.sender.clearDesk(ch) // Its room followed from the old limits.
				ch.in.applyHalfClose(ch)
				ch.service.notify(ch)
			})
			return nil
		}
	}
	return closedError(ch.Err())
}

// withLimits returns the settings with options applied, which may change only limits.
func (c *channelConfig) withLimits(call string, options []ChannelOption) (*channelConfig, error) {
	if len(options) == 0 {
		return c, nil
	}
	config := *c
	config.needs = 0
	if err := config.apply(options); err != nil {
		return nil, err
	}
	if config.needs != 0 || config.loop != c.loop || config.servingGroup != c.servingGroup ||
		config.dialTimeout != c.dialTimeout || config.accepted != c.accepted || config.replyAddrs != c.replyAddrs {
		return nil, fmt.Errorf("gyre: %s changes a channel's limits, not its socket, its loop or how it was opened", call)
	}
	return &config, nil
}

// slowAfter is how long an unwritable member of a ChannelSet may take nothing before it is
// slow. By default that is 5 s, which outlasts a few lost packets.
func (c *channelConfig) slowAfter() time.Duration { return max(c.closeTimeout/6, 1) }

// StallTimeout returns the channel's [WithStallTimeout], so that a protocol that
// changes it with [Channel.Configure] can put it back. Any goroutine may call it.
func (ch *Channel) StallTimeout() time.Duration { return ch.config().stallTimeout }

// AsAccepted gives a channel that is adopted, or made in a test, the defaults of
// one that a listener has accepted; see [WithReadLimit].
func AsAccepted() ChannelOption {
	return func(c *channelConfig) error {
		c.accepted = true
		return nil
	}
}

// OnLoop puts a dialled, bound or adopted channel, or a listener, on a given
// loop of the group. Channels that share a loop share state without locks.
func OnLoop(loop EventLoop) ChannelOption {
	return func(c *channelConfig) error {
		if loop != nil {
			c.loop = loop.pick()
		}
		return notNil("OnLoop", loop == nil)
	}
}

// ServeOn puts a listener's channels on another group of the same transport.
// The listener closes when either group shuts down.
func ServeOn(group *Group) ChannelOption {
	return func(c *channelConfig) error {
		c.servingGroup = group
		return notNil("ServeOn", group == nil)
	}
}

// WithWatermarks makes a channel unwritable above high unsent bytes, and
// writable again below low or when nothing is unsent. The defaults are 32 KiB
// and 64 KiB.
func WithWatermarks(low, high int) ChannelOption {
	return func(c *channelConfig) error {
		if low < 0 || high < low {
			return fmt.Errorf("gyre: WithWatermarks(%d, %d): need 0 <= low <= high", low, high)
		}
		c.lowWater, c.highWater = int64(max(low, 1)), int64(high)
		return nil
	}
}

// WithReadLimit stops a channel reading while more than that many bytes are
// unsent; zero never stops it. The default is 1 MiB for accepted channels and
// zero for others, since two ends that both stopped would deadlock.
func WithReadLimit(unsent int) ChannelOption {
	return func(c *channelConfig) error {
		c.readLimit = int64(unsent)
		return notNegative("WithReadLimit", unsent)
	}
}

// WithMaxBacklog fails a write with [ErrBacklogFull] if the channel already holds that many
// bytes which the kernel has refused. A stream is then aborted, so that it never has a
// hole. The default is 64 MiB.
func WithMaxBacklog(bytes int) ChannelOption {
	return func(c *channelConfig) error {
		c.maxBacklog = int64(bytes)
		return positive("WithMaxBacklog", bytes)
	}
}

// WithCloseTimeout is how long a closing channel's output may make no progress
// before it is given up with [ErrStalled]. The default is 30 s.
func WithCloseTimeout(timeout time.Duration) ChannelOption {
	return func(c *channelConfig) error {
		c.closeTimeout = timeout
		return positive("WithCloseTimeout", timeout)
	}
}

// WithStallTimeout is [WithCloseTimeout] for a channel that is still open; zero is no
// limit. The default is 10 min for accepted channels, and zero for others, whose peer the
// program has chosen.
func WithStallTimeout(timeout time.Duration) ChannelOption {
	return func(c *channelConfig) error {
		c.stallTimeout = timeout
		return notNegative("WithStallTimeout", timeout)
	}
}

// WithDialTimeout limits resolving and connecting. The default is 30 s; zero
// leaves it to the context.
func WithDialTimeout(timeout time.Duration) ChannelOption {
	return func(c *channelConfig) error {
		c.dialTimeout = timeout
		return notNegative("WithDialTimeout", timeout)
	}
}

// WithHalfClose keeps a channel open for writing after the peer's FIN, until it
// is closed or sends its own. By default the FIN closes it.
//
// Some handler must then answer every EOF, even one that comes before any
// request, or the channel stays open. To allow half-close in only one stage of
// a protocol, leave this off and have that stage's [EOFHandler] keep the EOF.
func WithHalfClose(allowed bool) ChannelOption {
	return func(c *channelConfig) error {
		c.halfClose = allowed
		return nil
	}
}

// socketOption is an option that only an operating system's socket has.
func socketOption(apply func(*SocketOptions) error) ChannelOption {
	return func(c *channelConfig) error {
		c.needs |= CapOSSockets
		return apply(&c.socket)
	}
}

// WithNoDelay sets TCP_NODELAY, which is on by default.
func WithNoDelay(on bool) ChannelOption {
	return func(c *channelConfig) error {
		c.needs |= CapOSSockets
		c.socket.NoDelay, c.named.noDelay = on, true
		return nil
	}
}

// WithKeepAlive configures TCP keep-alive. By default it is on, with package
// net's timing.
func WithKeepAlive(config net.KeepAliveConfig) ChannelOption {
	return func(c *channelConfig) error {
		c.needs |= CapOSSockets
		c.socket.KeepAlive, c.named.keepAlive = config, true
		return nil
	}
}

// WithReceiveBuffer sets SO_RCVBUF. Zero, the default, leaves it to the kernel.
func WithReceiveBuffer(bytes int) ChannelOption {
	return socketOption(func(s *SocketOptions) error {
		s.ReceiveBuffer = bytes
		return notNegative("WithReceiveBuffer", bytes)
	})
}

// WithSendBuffer sets SO_SNDBUF. Zero, the default, leaves it to the kernel.
func WithSendBuffer(bytes int) ChannelOption {
	return socketOption(func(s *SocketOptions) error {
		s.SendBuffer = bytes
		return notNegative("WithSendBuffer", bytes)
	})
}

// WithReusePort lets several sockets, in one process or many, bind one port.
// Linux, FreeBSD and DragonFly share the traffic among them.
func WithReusePort(on bool) ChannelOption {
	return socketOption(func(s *SocketOptions) error {
		s.ReusePort = on
		return nil
	})
}

// WithAcceptQueue sets how many connections may wait in the kernel for a
// listener. Zero, the default, is the system's maximum.
func WithAcceptQueue(length int) ChannelOption {
	return socketOption(func(s *SocketOptions) error {
		s.AcceptQueue = length
		return notNegative("WithAcceptQueue", length)
	})
}

// WithLocalAddr dials from an address, spelled as package net takes it.
func WithLocalAddr(address string) ChannelOption {
	return socketOption(func(s *SocketOptions) error {
		s.LocalAddr = address
		return nil
	})
}

// WithControl calls control on each socket before it binds or connects, as
// [net.Dialer] does, to set options that have no name here.
func WithControl(control func(network, address string, raw syscall.RawConn) error) ChannelOption {
	return socketOption(func(s *SocketOptions) error {
		s.Control = control
		return notNil("WithControl", control == nil)
	})
}
