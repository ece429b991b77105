//go:build unix

package conformance

import (
	"net"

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

func socketOptions(x *trial) {
	before := takeInventory()
	g := x.groupOn(x.transport, core.WithLoops(1))
	check := func(on bool, buffer int) func(*probe, *peer) {
		return func(near *probe, far *peer) {
			far.ping()
			fd := x.socketOf(near.ch)
			option := func(level, name int) int {
				value, err := unix.GetsockoptInt(fd, level, name)
				require.NoError(x, err)
				return value
			}
			assert.Equal(x, on, option(unix.IPPROTO_TCP, unix.TCP_NODELAY) != 0, "TCP_NODELAY")
			assert.Equal(x, on, option(unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0, "SO_KEEPALIVE")
			if buffer != 0 {
				// Linux doubles a size, and the BSDs round it up to whole segments.
				assert.InDelta(x, 2*buffer, option(unix.SOL_SOCKET, unix.SO_RCVBUF), float64(buffer), "SO_RCVBUF")
				assert.InDelta(x, 2*buffer, option(unix.SOL_SOCKET, unix.SO_SNDBUF), float64(buffer), "SO_SNDBUF")
			}
		}
	}
	x.bothWays(g, with(echo()), check(true, 0))
	x.bothWays(g, with(echo()), check(false, 20*kib), core.WithNoDelay(false), core.WithKeepAlive(net.KeepAliveConfig{}),
		core.WithReceiveBuffer(20*kib), core.WithSendBuffer(20*kib), core.WithAcceptQueue(8))
	for _, fd := range before.newDescriptors() {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			assert.NotZero(x, flags&unix.FD_CLOEXEC, "expected descriptor %d to be close-on-exec", fd)
		}
	}
}
