package conformance

import (
	"net"
	"runtime"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// A correspondent is the far end of a datagram channel.
type correspondent struct {
	net.PacketConn
	x *trial
}

func (x *trial) correspondentAt(network, address string) *correspondent {
	conn, err := net.ListenPacket(network, address)
	require.NoError(x, err)
	x.closeAtEnd(conn)
	return &correspondent{conn, x}
}

func (x *trial) correspondent() *correspondent { return x.correspondentAt("udp", anyPort) }

func (c *correspondent) send(data []byte, to net.Addr) {
	_, err := c.WriteTo(data, to)
	require.NoError(c.x, err)
}

func (c *correspondent) expect(want []byte) (from net.Addr) {
	require.NoError(c.x, c.SetReadDeadline(c.x.deadline()))
	got := make([]byte, len(want)+kib)
	n, from, err := c.ReadFrom(got)
	require.NoError(c.x, err, "expected the peer to receive a datagram of %d bytes", len(want))
	c.x.sameBytes(want, got[:n], "the peer's next datagram")
	return from
}

// echoes requires that datagrams of several sizes come back from addr.
func (c *correspondent) echoes(addr net.Addr) {
	for _, size := range []int{1, 0, 1400} {
		c.send(payload(size), addr)
		require.Equal(c.x, addr.String(), c.expect(payload(size)).String(), "the answer's sender")
	}
}

func (x *trial) bindAt(g *core.Group, network, address string, initialize core.Initializer, options ...core.ChannelOption) *probe {
	p := x.newProbe()
	_, err := g.ListenPacket(x.limited(), network, address, p.before(initialize), options...)
	require.NoError(x, err, "expected ListenPacket to succeed")
	return p
}

func (x *trial) bind(initialize core.Initializer, options ...core.ChannelOption) *probe {
	return x.bindAt(x.group(), "udp", anyPort, initialize, options...)
}

func echoDatagrams() core.Initializer {
	return with(core.OnMessage(func(c *core.Context, d *core.Datagram) { c.Write(d) }))
}

// expectDatagrams waits until the channel has received exactly want, from one sender.
func (p *probe) expectDatagrams(from net.Addr, want ...[]byte) {
	p.awaitCount(read, len(want))
	got := look(p, &p.datagrams)
	require.Len(p.x, got, len(want), "the datagrams received")
	for i, d := range got {
		p.x.sameBytes(want[i], d.Data, "datagram "+strconv.Itoa(i))
		require.Equal(p.x, from.String(), d.Addr.String(), "the sender of datagram %d", i)
	}
}

func (x *trial) needUnixDatagrams() {
	if runtime.GOOS == "windows" {
		x.skipOnThisMachine("has no Unix datagram sockets")
	}
}
