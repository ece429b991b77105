package sock

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/internal/netsock"
)

func TestAcceptTakesEveryWaitingConnectionAndThenStops(t *testing.T) {
	bound, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener, err := TakeListener(bound, core.SocketOptions{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, listener.Close()) }()
	for _, count := range []int{0, 1, 9, 0, 2, 9} {
		var want, got []string
		for range count {
			conn, err := net.Dial("tcp", listener.Addr.String())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, conn.Close()) })
			want = append(want, conn.LocalAddr().String())
		}
		require.Eventually(t, func() bool { return queueLength(listener.FD) == uint32(count) }, testenv.Scaled(10*time.Second), time.Millisecond)
		for turns := 1; len(got) < count; {
			socket, err := listener.Accept()
			if err == syscall.EAGAIN {
				turns++
				require.LessOrEqual(t, turns, maxBlindRuns+1)
				continue
			}
			require.NoError(t, err)
			got = append(got, socket.RemoteAddr().String())
			require.NoError(t, socket.Close())
		}
		assert.ElementsMatch(t, want, got)
		_, err := listener.Accept()
		assert.Equal(t, syscall.EAGAIN, err)
	}
}

func TestADatagramAllocatesOnlyItsSender(t *testing.T) {
	bound, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	socket, err := Take(bound)
	require.NoError(t, err)
	defer func() { assert.NoError(t, socket.Close()) }()
	in, batch := new(Inbox), []core.Datagram{{Data: []byte("ping"), Addr: socket.Local}}
	var arrivals []Arrival
	assert.EqualValues(t, 1, testing.AllocsPerRun(100, func() {
		_, err = socket.WriteDatagrams(batch)
		for arrivals = nil; len(arrivals) == 0 && (err == nil || err == syscall.EAGAIN); {
			arrivals, _, err = socket.ReadDatagrams(in)
		}
	}))
	require.NoError(t, err)
	assert.Equal(t, socket.Local, arrivals[0].From)
}

func TestConnectionsToAWildcardShareTheAddressThatTheyCameInAt(t *testing.T) {
	bound, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener, err := TakeListener(bound, core.SocketOptions{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, listener.Close()) }()
	localAddr := func(address string) net.Addr {
		socket, err := net.Listen("tcp", address)
		require.NoError(t, err)
		defer func() { assert.NoError(t, socket.Close()) }()
		var local net.Addr
		require.NoError(t, netsock.WithDescriptor(socket.(syscall.Conn), func(fd uintptr) error {
			local = listener.localAddrOf(int(fd))
			return nil
		}))
		assert.Equal(t, socket.Addr().(*net.TCPAddr).IP, local.(*net.TCPAddr).IP)
		return local
	}
	first := localAddr("127.0.0.1:0")
	assert.Same(t, first, localAddr("127.0.0.1:0"))
	assert.NotSame(t, first, localAddr("127.0.0.2:0"))
}
