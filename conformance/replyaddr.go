// This file holds the cases for WithReplyAddrs.

package conformance

import (
	"errors"
	"net"
	"net/netip"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func portOf(ch *core.Channel) int { return ch.LocalAddr().(*net.UDPAddr).Port }

// bindReplying binds an echo to the wildcard address.
func (x *trial) bindReplying(network string) *probe {
	near := x.newProbe()
	_, err := x.group().ListenPacket(x.limited(), network, ":0", near.before(echoDatagrams()), core.WithReplyAddrs(true))
	if errors.Is(err, errors.ErrUnsupported) {
		x.skipOnThisTransport("has no WithReplyAddrs here")
	}
	require.NoError(x, err)
	return near
}

// answersFrom asks at each address in turn, and then has every question
// answered again, late and from another goroutine.
func (x *trial) answersFrom(near *probe, far *correspondent, addresses ...string) {
	before := near.count(read)
	var asked []*net.UDPAddr
	for _, address := range addresses {
		at := net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), uint16(portOf(near.ch))))
		far.send([]byte(address), at)
		require.Equal(x, at.String(), far.expect([]byte(address)).String(), "the answer's sender")
		asked = append(asked, at)
	}
	for i, d := range look(near, &near.datagrams)[before:] {
		require.Equal(x, core.ReplyAddr{Peer: netip.MustParseAddrPort(far.LocalAddr().String()), Local: netip.MustParseAddr(addresses[i])}, d.Addr)
		near.write(&d)
		require.Equal(x, asked[i].String(), far.expect(d.Data).String(), "the late answer's sender")
	}
}

func replyFromAskedIPv4(x *trial) {
	x.answersFrom(x.bindReplying("udp4"), x.correspondent(), "127.0.0.2", "127.0.0.1", "127.0.0.3")
}

func replyFromAskedDualStack(x *trial) {
	x.needIPv6()
	near := x.bindReplying("udp")
	x.answersFrom(near, x.correspondent(), "127.0.0.2", "127.0.0.1")
	x.answersFrom(near, x.correspondentAt("udp6", "[::1]:0"), "::1")
}

func replyFromAskedLinkLocal(x *trial) {
	far := x.correspondentAt("udp6", x.linkLocal())
	x.answersFrom(x.bindReplying("udp6"), far, far.LocalAddr().(*net.UDPAddr).AddrPort().Addr().String())
}

func sendersAreUDPAddrsByDefault(x *trial) {
	near, far := x.bindAt(x.group(), "udp4", ":0", nil), x.correspondent()
	far.send(nil, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: portOf(near.ch)})
	near.await(read)
	require.Equal(x, far.LocalAddr(), look(near, &near.datagrams)[0].Addr)
}
