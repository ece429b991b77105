package load

import (
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFanOutCountsEachDeliveryAndMissesNone(t *testing.T) {
	const members, size = 5, 32
	for _, reached := range []int{members, members - 1} {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		require.NoError(t, err)
		var mu sync.Mutex
		var conns []net.Conn
		var delivered int64
		relay := func(from net.Conn, message []byte, joined bool) {
			mu.Lock()
			defer mu.Unlock()
			to := []net.Conn{from}
			if joined {
				to, delivered = conns[:reached], delivered+int64(reached)
			} else {
				conns = append(conns, from)
			}
			for _, conn := range to {
				_, _ = conn.Write(message)
			}
		}
		var running sync.WaitGroup
		running.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				running.Go(func() {
					defer func() { _ = conn.Close() }()
					for message, joined := make([]byte, size), false; ; joined = true {
						if _, err := io.ReadFull(conn, message); err != nil {
							return
						}
						relay(conn, message, joined)
					}
				})
			}
		})

		cfg := Config{Addr: netip.MustParseAddrPort(listener.Addr().String()), Busy: members, Size: size, Fanout: true}
		client, err := Dial(t.Context(), cfg)
		require.NoError(t, err)
		if reached < members {
			client.lanes[0].engine.(*epollEngine).cfg.Stall = 50 * time.Millisecond
		}
		result, err := client.Run(t.Context(), Turn{Length: 5 * time.Millisecond})
		client.Close()
		require.NoError(t, listener.Close())
		running.Wait()
		if reached < members {
			assert.ErrorIs(t, err, ErrStalled)
		} else {
			require.NoError(t, err)
			assert.Equal(t, delivered, result.Requests)
			assert.Positive(t, delivered)
		}
	}
}
