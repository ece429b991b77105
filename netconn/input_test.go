package netconn_test

import (
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
	"github.com/gyre/gyre/transport"
)

// eofWatcher hands the channel over, and passes the FIN on.
type eofWatcher chan *core.Channel

func (w eofWatcher) OnEOF(c *core.Context) {
	c.FireEOF()
	w <- c.Channel()
}

func TestWrapAfterThePeersFINReadsEOF(t *testing.T) {
	ended := make(eofWatcher, 1)
	listener, err := newGroup(t).Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(ended)
	}, core.WithHalfClose(true))
	require.NoError(t, err)
	peer := dialPlain(t, listener.Addr())
	require.NoError(t, peer.CloseWrite())
	ch := <-ended
	conn, err := core.Submit(ch.Loop(), func() (*netconn.Conn, error) { return netconn.Wrap(ch) }).Wait(patient(t))
	require.NoError(t, err)
	closeLater(t, conn)

	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Read(make([]byte, 1))
	assert.Equal(t, io.EOF, err)
	_, err = conn.Write([]byte("bye"))
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	answer, err := io.ReadAll(peer)
	require.NoError(t, err)
	assert.Equal(t, "bye", string(answer))
}

func TestUnreadBytesCountAsHeldInput(t *testing.T) {
	group := newGroup(t)
	conn, peer := accepted(t, group, nil)
	_, err := peer.Write(noise(10_000))
	require.NoError(t, err)
	eventually(t, func() bool { return group.MemoryStats().InputHeld >= 10_000 }, "the input is counted")
	_, err = io.ReadFull(conn, make([]byte, 4000))
	require.NoError(t, err)
	assert.InDelta(t, 7500, group.MemoryStats().InputHeld, 1500, "the memory that holds 6000 bytes")
	require.NoError(t, conn.Close())
	assert.Zero(t, group.MemoryStats().InputHeld)
}

func TestAConnectionClosedForTheInputBudgetKeepsNoBytes(t *testing.T) {
	group := newGroupOn(t, transport.Default(), core.WithInputBudget(32<<10), core.WithLogger(slog.New(slog.DiscardHandler)))
	conn, peer := accepted(t, group, nil)
	_, err := peer.Write(noise(48 << 10))
	require.NoError(t, err)
	_, err = conn.Channel().Closed().Wait(patient(t))
	require.ErrorIs(t, err, core.ErrOverInputBudget)
	n, err := conn.Read(make([]byte, 1))
	assert.Zero(t, n)
	assert.ErrorIs(t, err, core.ErrOverInputBudget)
}

func TestReadersThatWaitTogetherGetEachByteOnce(t *testing.T) {
	conn, peer := accepted(t, newGroup(t), nil)
	sent := noise(256 << 10)
	var got, want [256]atomic.Int64
	var readers sync.WaitGroup
	for _, size := range []int{7, 100, 4096, 100_000} {
		readers.Go(func() {
			for p := make([]byte, size); ; {
				n, err := conn.Read(p)
				for _, b := range p[:n] {
					got[b].Add(1)
				}
				if err != nil {
					assert.Equal(t, io.EOF, err)
					return
				}
			}
		})
	}
	for rest := sent; len(rest) > 0; {
		n, err := peer.Write(rest[:min(len(rest), 1+3*int(rest[0]))])
		require.NoError(t, err)
		rest = rest[n:]
	}
	require.NoError(t, peer.CloseWrite())
	readers.Wait()
	for _, b := range sent {
		want[b].Add(1)
	}
	assert.Equal(t, &want, &got)
}
