//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
	"github.com/gyre/gyre/transport/internal/sock"
)

// These tests check what the socket layer takes on trust from each kernel.

// accepted returns a connection as a loop would accept it, and its peer.
func accepted(t *testing.T, options core.SocketOptions) (*sock.Socket, net.Conn) {
	opened, err := netsock.Network{}.Listen(context.Background(), "tcp", "127.0.0.1:0", options)
	require.NoError(t, err)
	listener, err := sock.TakeListener(opened, options)
	require.NoError(t, err)
	defer func() { assert.NoError(t, listener.Close()) }()
	peer, err := net.DialTimeout("tcp", listener.Addr.String(), patience)
	require.NoError(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	(&socket{t: t, fd: listener.FD}).await(unix.POLLIN)
	local, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, local.Close()) })
	return local, peer
}

// fill writes until the socket takes no more, and returns how much it took.
func fill(t *testing.T, s *sock.Socket) (sent int) {
	for chunk := make([]byte, 64<<10); ; {
		n, err := s.Write(chunk)
		if sent += n; err != nil {
			require.True(t, err == unix.EAGAIN || err == unix.ENOBUFS, err)
			return sent
		}
	}
}

func TestConnectionsInheritTheListenersOptions(t *testing.T) {
	const size = 24 << 10
	for _, on := range []bool{false, true} {
		local, _ := accepted(t, core.SocketOptions{
			NoDelay:    on,
			KeepAlive:  net.KeepAliveConfig{Enable: on, Idle: 42 * time.Second, Interval: 7 * time.Second, Count: 3},
			SendBuffer: size,
		})
		option := func(level, name int) int {
			value, err := unix.GetsockoptInt(int(local.FD), level, name)
			require.NoError(t, err)
			return value
		}
		assert.Equal(t, on, option(unix.IPPROTO_TCP, unix.TCP_NODELAY) != 0)
		assert.Equal(t, on, option(unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0)
		assert.GreaterOrEqual(t, option(unix.SOL_SOCKET, unix.SO_SNDBUF), size) // kernels round it up
		// TCP_KEEPIDLE, or TCP_KEEPALIVE, which x/sys names only where it exists.
		idle, known := map[string]int{"linux": 4, "freebsd": 0x100, "darwin": 0x10, "netbsd": 3}[runtime.GOOS]
		if on && known {
			assert.Equal(t, 42, option(unix.IPPROTO_TCP, idle))
		}
		_, err := local.Read(make([]byte, 1))
		assert.Equal(t, unix.EAGAIN, err, "it is non-blocking")
	}
}

func TestUnackedFollowsThePeer(t *testing.T) {
	local, peer := accepted(t, core.SocketOptions{})
	if _, err := local.Unacked(); errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this system does not tell")
	}
	unacked := func() int {
		n, err := local.Unacked()
		require.NoError(t, err)
		return n
	}
	assert.Zero(t, unacked())

	// The peer reads nothing, so its window closes on some of this.
	chunk, sent := make([]byte, 64<<10), 0
	for unacked() == 0 {
		sent += fill(t, local)
		require.Less(t, sent, 64<<20, "nothing is ever unacknowledged")
	}
	assert.LessOrEqual(t, unacked(), sent)

	require.NoError(t, peer.SetDeadline(time.Now().Add(patience)))
	for sent > 0 {
		n, err := peer.Read(chunk)
		require.NoError(t, err)
		sent -= n
	}
	assert.Eventually(t, func() bool { return unacked() == 0 }, patience, time.Millisecond)
}

func TestAResetIsNeitherAnAcknowledgementNorABrokenPipe(t *testing.T) {
	local, peer := accepted(t, core.SocketOptions{})
	fill(t, local)
	require.NoError(t, peer.(*net.TCPConn).SetLinger(0))
	require.NoError(t, peer.Close())
	(&socket{t: t, fd: int(local.FD)}).await(unix.POLLIN)

	n, err := local.Unacked()
	assert.True(t, n > 0 || err != nil, "the lost output counts as acknowledged")
	_, err = local.Write([]byte("x"))
	assert.Equal(t, unix.ECONNRESET, err)
}
