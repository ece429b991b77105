//go:build unix

package conformance

import (
	"net"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// socketOf finds a TCP channel's descriptor by its ports, as no API reveals it.
func (x *trial) socketOf(ch *core.Channel) (found int) {
	hasPort := func(name func(int) (unix.Sockaddr, error), fd int, want net.Addr) bool {
		addr, _ := name(fd)
		inet, ok := addr.(*unix.SockaddrInet4)
		return ok && inet.Port == want.(*net.TCPAddr).Port
	}
	x.eventually(func() bool {
		for _, found = range openDescriptors() {
			if hasPort(unix.Getsockname, found, ch.LocalAddr()) && hasPort(unix.Getpeername, found, ch.RemoteAddr()) {
				return true
			}
		}
		return false
	}, "a descriptor with the channel's addresses")
	return found
}

func (x *trial) socketOption(fd, level, name int) int {
	value, err := unix.GetsockoptInt(fd, level, name)
	require.NoError(x, err)
	return value
}

// hasOptions returns a check of an echoing channel's no-delay and keep-alive,
// and of its buffers unless their size is zero.
func (x *trial) hasOptions(on bool, buffer int) func(*probe, *peer) {
	return func(near *probe, far *peer) {
		far.ping()
		fd := x.socketOf(near.ch)
		assert.Equal(x, on, x.socketOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY) != 0, "TCP_NODELAY")
		assert.Equal(x, on, x.socketOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0, "SO_KEEPALIVE")
		if buffer != 0 {
			for name, option := range map[string]int{"SO_RCVBUF": unix.SO_RCVBUF, "SO_SNDBUF": unix.SO_SNDBUF} {
				// Linux doubles a size, and the BSDs round it up to whole segments.
				size := x.socketOption(fd, unix.SOL_SOCKET, option)
				assert.True(x, buffer <= size && size <= 2*buffer, "expected %s to be about %d, not %d", name, buffer, size)
			}
		}
	}
}

// unusualBuffer is above every system's default and its least size for loopback, and below
// the most that it allows by default.
const unusualBuffer = 200 * kib

func unusualOptions() []core.ChannelOption {
	return []core.ChannelOption{
		core.WithNoDelay(false), core.WithKeepAlive(net.KeepAliveConfig{}),
		core.WithReceiveBuffer(unusualBuffer), core.WithSendBuffer(unusualBuffer), core.WithAcceptQueue(8),
	}
}

func socketOptions(x *trial) {
	before := takeInventory()
	g := x.groupOn(x.transport, core.WithLoops(1))
	x.bothWays(g, with(echo()), x.hasOptions(true, 0))
	x.bothWays(g, with(echo()), x.hasOptions(false, unusualBuffer), unusualOptions()...)
	for _, fd := range before.newDescriptors() {
		// A kqueue needs no flag, and gnet's has none: fork does not copy it.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && !isKqueue(fd) {
			assert.NotZero(x, flags&unix.FD_CLOEXEC, "expected descriptor %d to be close-on-exec", fd)
		}
	}
}

// adoptWaiting adopts a listener in which a connection waits, and returns that.
func (x *trial) adoptWaiting(g *core.Group, socket net.Listener, options ...core.ChannelOption) (*probe, *peer) {
	near, far := x.newProbe(), x.dialRaw(socket.Addr())
	x.adopt(g, socket, near.before(with(echo())), options...)
	near.await(active)
	return near, far
}

func optionsOfWaitingConnections(x *trial) {
	g := x.groupOn(x.transport, core.WithLoops(1))
	x.hasOptions(true, 0)(x.adoptWaiting(g, x.listenNet()))
	// This listener was made with no-delay on, which its waiting connection has inherited.
	x.hasOptions(false, unusualBuffer)(x.adoptWaiting(g, x.listenRaw(), unusualOptions()...))
}

func (x *trial) setLinger(fd uintptr) {
	assert.NoError(x, unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: 3}))
}

// doesNotLinger looks at the option, since a close that blocks could be told
// from a slow machine only by waiting for seconds.
func (x *trial) doesNotLinger(near *probe, far *peer) {
	far.ping()
	linger, err := unix.GetsockoptLinger(x.socketOf(near.ch), unix.SOL_SOCKET, unix.SO_LINGER)
	require.NoError(x, err)
	require.Zero(x, linger.Onoff, "expected SO_LINGER to be off, or close would block the loop")
}

func lingeringSockets(x *trial) {
	g := x.group()
	linger := func(_, _ string, raw syscall.RawConn) error { return raw.Control(x.setLinger) }
	x.bothWays(g, with(echo()), x.doesNotLinger, core.WithControl(linger))

	socket, err := x.transport.Listen(x.limited(), "tcp", anyPort, core.SocketOptions{Control: linger})
	require.NoError(x, err)
	near, far := x.newProbe(), x.dialNet(socket.Addr())
	success(x, g.AdoptAsync(x.acceptRaw(socket).Conn, near.before(with(echo()))), "Adopt")
	x.doesNotLinger(near, far)
	x.doesNotLinger(x.adoptWaiting(g, socket))
}
