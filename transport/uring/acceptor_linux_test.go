package uring

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// A door is an acceptor, and the link that records what it reports.
type door struct {
	core.ListenerLink
	*acceptor
	t        *testing.T
	peers    []string
	failures []error
	onAccept func()
}

func (h *harness) door(listener net.Listener) *door {
	d := &door{t: h.t}
	attached, err := h.AttachListener(listener, d)
	require.NoError(h.t, err)
	d.acceptor = attached.(*acceptor)
	h.t.Cleanup(func() {
		if !d.closed {
			assert.NoError(h.t, d.Close())
		}
	})
	d.SetAccepting(true)
	h.arm()
	return d
}

func (d *door) SocketOptions() core.SocketOptions { return core.SocketOptions{} }

func (d *door) AcceptFailed(err error) {
	d.failures = append(d.failures, err)
	d.SetAccepting(false)
}

func (d *door) Accepted(socket io.Closer) {
	assert.True(d.t, d.wanted, "a connection was reported during a pause")
	d.peers = append(d.peers, socket.(*sock.Socket).RemoteAddr().String())
	assert.NoError(d.t, socket.Close())
	if d.onAccept != nil {
		d.onAccept()
	}
}

// knock returns the addresses of new clients, once the listener has them all.
func (d *door) knock(count int) (clients []string) {
	for range count {
		clients = append(clients, dial(d.t, d.listener.Addr).LocalAddr().String())
	}
	require.Eventually(d.t, func() bool {
		info, err := unix.GetsockoptTCPInfo(d.listener.FD, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err == nil && int(info.Unacked) >= count // a listener's queue length
	}, patience, 100*time.Microsecond)
	return clients
}

func TestPausesOfAcceptingLoseNoConnection(t *testing.T) {
	h := newHarness(t, usual)
	d := h.door(listen(t))
	d.onAccept = func() { d.SetAccepting(false) }
	clients := d.knock(10)
	h.until(func() bool { return !d.wanted && h.inKernel == 0 })
	clients = append(clients, d.knock(10)...)
	assert.Zero(t, h.wait(0))

	for len(d.peers) < len(clients) {
		d.SetAccepting(true)
		h.until(func() bool { return !d.wanted })
	}
	assert.ElementsMatch(t, clients, d.peers)
}

func TestAFloodOfConnectionsIsSpreadOverTurns(t *testing.T) {
	h := newHarness(t, usual)
	d := h.door(listen(t))
	clients := d.knock(3 * sock.AcceptsPerTurn)
	h.turn(forever)
	assert.LessOrEqual(t, len(d.peers), sock.AcceptsPerTurn)
	h.until(func() bool { return len(d.peers) == len(clients) })
	clients = append(clients, d.knock(1)...)
	h.until(func() bool { return len(d.peers) == len(clients) })
	assert.ElementsMatch(t, clients, d.peers)
}

func TestClosingAListenerFreesItsPortAndUnreportedConnections(t *testing.T) {
	h := newHarness(t, usual)
	d := h.door(listen(t))
	client := dial(t, d.listener.Addr)
	h.until(func() bool { return h.wait(time.Millisecond) > 0 || len(d.peers) > 0 })
	require.NoError(t, d.Close())

	again, err := net.Listen("tcp", d.listener.Addr.String())
	require.NoError(t, err)
	require.NoError(t, again.Close())
	_, err = client.Read(make([]byte, 1))
	assert.ErrorIs(t, err, unix.ECONNRESET, "from the kernel, which still had it")
	h.turn(0)
	assert.Empty(t, d.peers)
}

func TestAConnectionResetBeforeItsAcceptKeepsItsAddress(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			h := newHarness(t, usual)
			listener, err := New().Listen(t.Context(), "tcp", address, core.SocketOptions{})
			if err != nil {
				t.Skip(err)
			}
			d := h.door(listener)
			client := dial(t, d.listener.Addr)
			require.NoError(t, client.SetLinger(0))
			require.NoError(t, client.Close())
			h.until(func() bool { return len(d.peers) > 0 })
			assert.Equal(t, []string{client.LocalAddr().String()}, d.peers)
		})
	}
}

func TestRunningOutOfDescriptorsNeitherSpinsNorLoses(t *testing.T) {
	inChild(t, func() {
		h := newHarness(t, usual)
		d := h.door(listen(t))
		d.SetAccepting(false)
		h.until(func() bool { return h.inKernel == 0 })
		clients := d.knock(5)

		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		lowestFree, err := unix.Dup(d.listener.FD)
		require.NoError(t, err)
		require.NoError(t, unix.Close(lowestFree))
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(lowestFree), Max: limit.Max}))
		d.SetAccepting(true)
		h.until(func() bool { return len(d.failures) > 0 })
		assert.Empty(t, d.peers)
		assert.Zero(t, h.wait(5*time.Millisecond))
		require.Len(t, d.failures, 1)
		assert.ErrorIs(t, d.failures[0], unix.EMFILE)

		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		d.SetAccepting(true)
		h.until(func() bool { return len(d.peers) == len(clients) })
		assert.ElementsMatch(t, clients, d.peers)
	})
}
