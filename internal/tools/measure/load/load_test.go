package load

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fake is a server that answers each request with what reply makes of it, or hangs up on nil.
type fake struct {
	addr               netip.AddrPort
	accepted, requests atomic.Int64
}

func serve(t *testing.T, size int, reply func(n int64, request []byte) []byte) *fake {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	require.NoError(t, err)
	f := &fake{addr: netip.MustParseAddrPort(listener.Addr().String())}
	var running sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			f.accepted.Add(1)
			running.Go(func() {
				defer func() { _ = conn.Close() }()
				for request := make([]byte, size); ; {
					if _, err := io.ReadFull(conn, request); err != nil {
						return
					}
					answer := reply(f.requests.Add(1), request)
					if answer == nil {
						return
					}
					_, _ = conn.Write(answer)
				}
			})
		}
	})
	return f
}

func echo(_ int64, request []byte) []byte { return request }

type connect func(Config) *Client

func onEachEngine(t *testing.T, test func(*testing.T, connect)) {
	for name, newEngine := range map[string]func(Config, func() dialogue) engine{"native": newNativeEngine, "goroutines": newGoroutineEngine} {
		t.Run(name, func(t *testing.T) {
			test(t, func(cfg Config) *Client {
				client, err := dial(t.Context(), cfg, newEngine)
				require.NoError(t, err)
				t.Cleanup(client.Close)
				return client
			})
		})
	}
}

func TestCountsWhatTheServerSaw(t *testing.T) {
	for name, cfg := range map[string]Config{
		"one":   {Busy: 1, Size: 1},
		"idle":  {Busy: 5, Idle: 100, Size: 512, Loops: 2},
		"large": {Busy: 1, Size: 6 << 20},
		"churn": {Busy: 3, Size: 64, Churn: true},
	} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, connect connect) {
				server := serve(t, cfg.Size, echo)
				cfg.Addr = server.addr
				client := connect(cfg)
				opened := int64(cfg.Busy + cfg.Idle)
				require.Equal(t, opened, server.accepted.Load())

				result, err := client.Run(t.Context(), Turn{Length: 10 * time.Millisecond})
				require.NoError(t, err)
				assert.GreaterOrEqual(t, result.Requests, int64(cfg.Busy))
				assert.Equal(t, server.requests.Load()-opened, result.Requests)
				if cfg.Churn {
					opened += result.Requests
				}
				assert.Equal(t, opened, server.accepted.Load())
				assert.Positive(t, client.Latency().P50)
				client.ResetLatency()
				assert.Zero(t, client.Latency())
			})
		})
	}
}

func TestCatchesABadServer(t *testing.T) {
	var previous []byte
	for name, c := range map[string]struct {
		spoil func([]byte) []byte
		want  error
	}{
		"flipped bit": {func(p []byte) []byte { p[len(p)-1] ^= 1; return p }, ErrWrongReply},
		"extra byte":  {func(p []byte) []byte { return append(p, 0) }, ErrWrongReply},
		"stale reply": {func([]byte) []byte { return previous }, ErrWrongReply},
		"lost byte":   {func(p []byte) []byte { return p[:len(p)-1] }, ErrStalled},
		"hangs up":    {func([]byte) []byte { return nil }, ErrHungUp},
	} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, connect connect) {
				server := serve(t, 100, func(n int64, p []byte) []byte {
					if n == 5 {
						return c.spoil(p)
					}
					previous = bytes.Clone(p)
					return p
				})
				client := connect(Config{Addr: server.addr, Busy: 1, Size: 100, Stall: 500 * time.Millisecond})
				_, err := client.Run(t.Context(), Turn{Length: time.Minute})
				assert.ErrorIs(t, err, c.want)
			})
		})
	}
}

func TestFixedRateDoesNotHideAStall(t *testing.T) {
	const length = 40 * time.Millisecond
	for name, stall := range map[string]time.Duration{"caught up": length, "abandoned": 3 * length} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, connect connect) {
				server := serve(t, 8, func(n int64, p []byte) []byte {
					if n == 2 {
						time.Sleep(stall)
					}
					return p
				})
				client := connect(Config{Addr: server.addr, Busy: 1, Size: 8})
				result, err := client.Run(t.Context(), Turn{Length: length, Rate: 1000})
				require.NoError(t, err)
				assert.EqualValues(t, 40, result.Requests+result.Missed)
				assert.Equal(t, server.requests.Load()-1, result.Requests)
				// Only one request met the stall, but all the others were due during it.
				assert.GreaterOrEqual(t, client.Latency().P50, stall-length*3/4)
				if stall > 2*length {
					assert.GreaterOrEqual(t, result.Missed, int64(39))
				}
			})
		})
	}
}

func TestTheShortestTurnUsesEveryConnection(t *testing.T) {
	onEachEngine(t, func(t *testing.T, connect connect) {
		result, err := connect(Config{Addr: serve(t, 8, echo).addr, Busy: 50, Size: 8}).Run(t.Context(), Turn{})
		require.NoError(t, err)
		assert.EqualValues(t, 50, result.Requests)
	})
}

func TestCancelEndsATurn(t *testing.T) {
	onEachEngine(t, func(t *testing.T, connect connect) {
		ctx, cancel := context.WithCancel(t.Context())
		server := serve(t, 8, func(n int64, p []byte) []byte {
			if n == 10 {
				cancel()
			}
			return p
		})
		_, err := connect(Config{Addr: server.addr, Busy: 2, Size: 8}).Run(ctx, Turn{Length: time.Hour})
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestRequestsAreWholeLines(t *testing.T) {
	s := newScript(96, 32, 0)
	for n := range uint64(2 * variants) {
		lines := bytes.SplitAfter(s.request(n), []byte("\n"))
		require.Equal(t, []int{32, 32, 32, 0}, []int{len(lines[0]), len(lines[1]), len(lines[2]), len(lines[3])})
	}
}

func TestRefusesABadConfig(t *testing.T) {
	local := netip.MustParseAddrPort("127.0.0.1:0")
	for want, cfg := range map[string]Config{
		"loopback":    {Busy: 1, Size: 1},
		"0 busy":      {Addr: local, Size: 1},
		"0 bytes":     {Addr: local, Busy: 1},
		"whole lines": {Addr: local, Busy: 1, Size: 10, Line: 3},
	} {
		assert.ErrorContains(t, cfg.check(), want)
	}
}
