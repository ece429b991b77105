//go:build unix

// This file holds the cases for Channel.SyscallConn.

package conformance

import (
	"errors"
	"net"
	"runtime"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

func withSocket(ch *core.Channel, use func(fd int)) error {
	raw, err := ch.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { use(int(fd)) })
}

// needSyscallConn skips a transport that does not offer the optional interface.
func (x *trial) needSyscallConn(ch *core.Channel) {
	if _, err := ch.SyscallConn(); errors.Is(err, errors.ErrUnsupported) {
		x.skipOnThisTransport("has no SyscallConn")
	}
}

func optionsOfOpenChannel(x *trial) {
	x.bothWays(x.group(), with(echo()), func(near *probe, far *peer) {
		x.needSyscallConn(near.ch)
		release := x.block(near.ch.Loop())
		require.NoError(x, withSocket(near.ch, func(fd int) {
			require.NoError(x, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 0))
			require.NoError(x, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0))
			x.setLinger(uintptr(fd))
		}), "expected Control not to wait for the loop")
		release()
		x.hasOptions(false, 0)(near, far)
		x.doesNotLinger(near, far)
		x.on(near.ch.Loop(), func() {
			assert.NoError(x, withSocket(near.ch, func(fd int) {
				assert.Zero(x, x.socketOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY))
			}))
		})
		raw, err := near.ch.SyscallConn()
		require.NoError(x, err)
		x.requireUnsupported(raw.Read(nil), "reading past the pipeline")
		x.requireUnsupported(raw.Write(nil), "writing past the pipeline")
	})
}

// controlOutlivesClose has new connections take any number that the close frees.
func controlOutlivesClose(x *trial) {
	s := x.serve(x.group(), with(echo()))
	near, far := s.connect()
	x.needSyscallConn(near.ch)
	raw, err := near.ch.SyscallConn()
	require.NoError(x, err)
	require.NoError(x, raw.Control(func(fd uintptr) {
		near.ch.Abort(nil)
		near.closesWith(core.ErrAborted)
		for range 4 {
			x.dialRaw(s.Addr()).ping()
		}
		peer, err := unix.Getpeername(int(fd))
		require.NoError(x, err)
		require.Equal(x, far.LocalAddr().(*net.TCPAddr).Port, peer.(*unix.SockaddrInet4).Port, "the port of the descriptor's peer")
	}))
	near.closesWith(core.ErrAborted)
	far.expectEnd()
	err = raw.Control(func(uintptr) { x.Errorf("expected Control not to run on a closed channel") })
	require.ErrorIs(x, err, net.ErrClosed)
	require.IsType(x, &net.OpError{}, err)
}

func joinMulticast(x *trial) {
	if runtime.GOOS != "linux" {
		x.skipOnThisMachine("may have no multicast route on its loopback")
	}
	loopback, group := [4]byte{127, 0, 0, 1}, [4]byte{239, 255, 77, 1}
	g := x.group()
	member, sender := x.bindAt(g, "udp4", ":0", nil), x.bindAt(g, "udp4", anyPort, nil)
	x.needSyscallConn(member.ch)
	require.NoError(x, withSocket(member.ch, func(fd int) {
		require.NoError(x, unix.SetsockoptIPMreq(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreq{Multiaddr: group, Interface: loopback}))
	}))
	// Its source address keeps the datagram on the loopback, and no hop is allowed.
	require.NoError(x, withSocket(sender.ch, func(fd int) {
		require.NoError(x, unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_TTL, 0))
	}))
	sender.write(&core.Datagram{Data: []byte("all"), Addr: &net.UDPAddr{IP: group[:], Port: portOf(member.ch)}})
	member.expectDatagrams(sender.ch.LocalAddr(), []byte("all"))
}

func adoptedSocketsTakeNamedOptions(x *trial) {
	g, listener := x.groupOn(x.transport, core.WithLoops(1)), x.listenNet()
	adopt := func(prepare func(*net.TCPConn), options ...core.ChannelOption) (*probe, *peer) {
		near, far := x.newProbe(), x.dialNet(listener.Addr())
		conn := x.acceptRaw(listener).Conn.(*net.TCPConn)
		prepare(conn)
		success(x, g.AdoptAsync(conn, near.before(with(echo())), options...), "Adopt")
		return near, far
	}
	turnOff := func(conn *net.TCPConn) {
		require.NoError(x, errors.Join(conn.SetNoDelay(false), conn.SetKeepAlive(false)))
	}
	x.hasOptions(false, unusualBuffer)(adopt(func(*net.TCPConn) {}, unusualOptions()...))
	x.hasOptions(false, 0)(adopt(turnOff))
	x.hasOptions(true, 0)(adopt(turnOff, core.WithNoDelay(true), core.WithKeepAlive(net.KeepAliveConfig{Enable: true})))
}
