// Package proxyprotocol reads the PROXY protocol's header, versions 1 and 2, by
// which a load balancer such as HAProxy tells a server who its client is.
//
// Put a [Receiver.Handler] first in the pipeline, before shaping and TLS. The
// handlers behind it hear OnActive only once the header has arrived, and from then
// on the channel's addresses are those of the client's own connection. TLS
// callbacks and package netconn see them too. The initializer runs earlier, and so
// still sees the balancer.
//
// Whoever may send a header may claim any address, so a receiver believes only
// the sources that it is told to.
package proxyprotocol

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/gyre/gyre/core"
)

// A channel that is refused closes with an error that matches one of these, or
// else [os.ErrDeadlineExceeded].
var (
	// ErrUntrusted means that the peer is not among the trusted sources.
	ErrUntrusted = errors.New("proxyprotocol: the peer is not a trusted proxy")
	// ErrBadHeader means that a trusted peer did not start with a valid header.
	ErrBadHeader = errors.New("proxyprotocol: bad PROXY header")
)

// A Receiver makes the handlers for any number of channels. Any goroutine may
// call its methods.
type Receiver struct {
	networks   []netip.Prefix
	trustsUnix bool
	config
}

// config is what the options set.
type config struct {
	directClients bool
	timeout       time.Duration
}

// An Option configures a [Receiver].
type Option func(*config) error

// WithHeaderTimeout limits the wait for the whole header. The default is 5 s.
func WithHeaderTimeout(timeout time.Duration) Option {
	return func(c *config) error {
		if timeout <= 0 {
			return fmt.Errorf("proxyprotocol: WithHeaderTimeout(%v): the timeout must be positive", timeout)
		}
		c.timeout = timeout
		return nil
	}
}

// WithDirectClients serves peers that are not trusted, under their own
// addresses. Nothing that they send is taken for a header. By default they are
// refused with [ErrUntrusted].
func WithDirectClients() Option {
	return func(c *config) error {
		c.directClients = true
		return nil
	}
}

// NewReceiver returns a receiver that requires a header of each trusted source. A source
// is an address such as "10.0.0.7", a network such as "10.0.0.0/8" or "fd00::/8",
// or "unix" for every peer on a Unix socket. An entry may list several, separated by
// commas or spaces, as a flag would.
func NewReceiver(trusted []string, options ...Option) (*Receiver, error) {
	r := &Receiver{config: config{timeout: 5 * time.Second}}
	for _, apply := range options {
		if apply == nil {
			return nil, errors.New("proxyprotocol: an option is nil")
		}
		if err := apply(&r.config); err != nil {
			return nil, err
		}
	}
	sources := strings.Fields(strings.ReplaceAll(strings.Join(trusted, " "), ",", " "))
	if len(sources) == 0 {
		return nil, errors.New("proxyprotocol: no source is trusted: give the addresses of your proxies")
	}
	for _, source := range sources {
		if strings.EqualFold(source, "unix") {
			r.trustsUnix = true
			continue
		}
		network, err := parseNetwork(source)
		if err != nil {
			return nil, fmt.Errorf(`proxyprotocol: the source %q is not an IP address, a network or "unix": %w`, source, err)
		}
		r.networks = append(r.networks, network)
	}
	return r, nil
}

// parseNetwork turns an IPv4-mapped IPv6 network into a plain IPv4 one, since trusts
// does the same with the peer's address.
func parseNetwork(source string) (netip.Prefix, error) {
	if !strings.Contains(source, "/") {
		addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(source, "["), "]"))
		if err != nil {
			return netip.Prefix{}, err
		}
		source = fmt.Sprintf("%v/%d", addr, addr.BitLen())
	}
	const mappedBits = 96
	network, err := netip.ParsePrefix(source)
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return network, err
}

func (r *Receiver) trusts(peer net.Addr) bool {
	switch peer := peer.(type) {
	case *net.UnixAddr:
		return r.trustsUnix
	case *net.TCPAddr:
		addr := peer.AddrPort().Addr().Unmap().WithZone("")
		return slices.ContainsFunc(r.networks, func(network netip.Prefix) bool { return network.Contains(addr) })
	}
	return false
}

// Handler returns the handler for one stream channel. It leaves the pipeline
// after the header.
//
// Some headers name no TCP client, such as those of a proxy's health checks. They
// leave the channel's addresses as they are.
func (r *Receiver) Handler() core.Handler { return &headerReader{receiver: r} }

// received is what a channel remembers of its header.
type received struct {
	header *proxyproto.Header
	proxy  net.Addr
}

var receivedKey = core.NewKey[received]("PROXY header")

// Header returns the header that a channel has received, or nil. Its TLVs carry
// what else the proxy knows, such as the server name that the client asked for.
// Any goroutine may call it, and none may alter the result.
func Header(ch *core.Channel) *proxyproto.Header {
	r, _ := receivedKey.Get(ch)
	return r.header
}

// ProxyAddr returns the address of the proxy that sent a channel's header, or nil.
func ProxyAddr(ch *core.Channel) net.Addr {
	r, _ := receivedKey.Get(ch)
	return r.proxy
}
