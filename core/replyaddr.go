// This file declares ReplyAddr, which lets a UDP channel that is bound to a wildcard
// address answer from the address at which it was asked.

package core

import (
	"errors"
	"fmt"
	"net/netip"
)

// A ReplyAddr is a UDP peer together with the local address that it sent to. A
// [Datagram] that is written to one leaves from that address. It is used as a
// value, so it can be kept, compared and made a map's key.
type ReplyAddr struct {
	Peer netip.AddrPort
	// Local is zero where the kernel is to choose, as after an IPv6 multicast. After
	// an IPv4 broadcast or multicast it is the receiving interface's address.
	Local netip.Addr
}

// Network returns "udp".
func (ReplyAddr) Network() string { return "udp" }

// String spells the peer as a [net.UDPAddr] does.
func (a ReplyAddr) String() string { return a.Peer.String() }

// WithReplyAddrs makes each Addr that a UDP channel receives a [ReplyAddr], in
// place of a *net.UDPAddr. A server that is bound to a wildcard address needs it
// on a host with several addresses: the kernel would otherwise choose an answer's
// source by its routes, and a client drops an answer from an address that it did
// not ask.
//
// It needs Linux. Elsewhere the channel fails to open, with [errors.ErrUnsupported];
// bind a channel to each address there. It has no effect on other networks.
func WithReplyAddrs(on bool) ChannelOption {
	return func(c *channelConfig) error {
		c.replyAddrs = on
		return nil
	}
}

// ReplyAddrReporter is a UDP [Endpoint] that can serve [WithReplyAddrs].
type ReplyAddrReporter interface {
	// ReportReplyAddrs makes each sender that is reported a [ReplyAddr]. It is
	// called before reading starts.
	ReportReplyAddrs() error
}

func reportReplyAddrs(endpoint Endpoint) error {
	err := errors.ErrUnsupported
	if reporter, ok := endpoint.(ReplyAddrReporter); ok {
		err = reporter.ReportReplyAddrs()
	}
	if err != nil {
		return fmt.Errorf("gyre: WithReplyAddrs: %w", err)
	}
	return nil
}
