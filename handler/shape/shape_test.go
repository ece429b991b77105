package shape_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/time/rate"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/shape"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

var patience = testenv.Scaled(20 * time.Second)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func fileOf(t *testing.T, data []byte) *os.File {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	return file
}

func with(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

func collect(into *[]byte) core.Handler {
	return core.OnMessage(func(_ *core.Context, in *core.Buffer) { *into = append(*into, in.Bytes()...) })
}

func done[T any](future *core.Future[T]) bool {
	select {
	case <-future.Done():
		return true
	default:
		return false
	}
}

func TestReadsKeepTheRateAndEOFComesLast(t *testing.T) {
	var got []byte
	ch := looptest.NewChannel(t, shape.Reads(shape.PerSecond(1000)), handler.ReadTimeout(50*time.Millisecond), collect(&got))
	data := noise(5100)
	ch.Feed(data[:3000], data[3000:])
	ch.FeedEOF()
	for second := range 5 {
		assert.InDelta(t, 100+1000*second, len(got), 100)
		assert.False(t, ch.Reading())
		ch.Loop().Advance(time.Second)
	}
	ch.Loop().Advance(time.Second)
	assert.True(t, bytes.Equal(data, got), "the bytes differ")
	assert.False(t, ch.Active())
	assert.NoError(t, ch.Err(), "the wait is not the peer's silence")
}

func TestReadsAreTheSameHoweverInputIsSplit(t *testing.T) {
	outcome := looptest.CheckSplits(t, []byte("one\ntwo\nthree\n"), func(ch *core.Channel) error {
		return ch.Pipeline().Add(shape.Reads(rate.NewLimiter(rate.Inf, 0)), codec.LineDecoder(16))
	})
	assert.Equal(t, []any{"one", "two", "three"}, outcome.Messages)
}

func TestReadsWaitOutAnotherHandlersPause(t *testing.T) {
	var got []byte
	ch := looptest.NewChannel(t, shape.Reads(shape.PerSecond(1000)), collect(&got))
	ch.Feed(noise(300))
	resume := ch.Pause()
	ch.Loop().Advance(time.Minute)
	assert.Len(t, got, 100)
	resume()
	ch.Loop().Advance(time.Second)
	assert.True(t, bytes.Equal(noise(300), got), "the bytes differ")
}

func TestWritesKeepTheRateTheirFuturesAndTheCloseBehindThem(t *testing.T) {
	data := noise(3100)
	file := fileOf(t, data)
	ch := looptest.NewLoop(t).NewChannel(with(shape.Writes(shape.PerSecond(1000))), core.WithWatermarks(100, 500), core.WithCloseTimeout(time.Second))
	futures := []*core.Future[struct{}]{
		ch.Send(data[:1100]), ch.Send(core.FileRegion{File: file, Offset: 1100, Length: 1000}), ch.Send(core.NewShared(data[2100:])),
	}
	assert.False(t, ch.Writable())
	ch.Close()
	ch.Loop().Advance(time.Millisecond)
	var got []byte
	for second, future := range futures {
		ch.Loop().Advance(900 * time.Millisecond)
		assert.False(t, done(future), "write %d before its last byte", second)
		assert.False(t, ch.OutputEnded())
		ch.Loop().Advance(100 * time.Millisecond)
		got = append(got, ch.Output()...)
		assert.Len(t, got, 1100+1000*second)
		require.True(t, done(future), "write %d after its last byte", second)
		_, err := future.Wait(t.Context())
		assert.NoError(t, err)
	}
	assert.True(t, bytes.Equal(data, got), "the bytes differ")
	assert.True(t, ch.OutputEnded())
	assert.NoError(t, ch.Err())
	assert.Zero(t, ch.Backlog())
}

func TestWhatWasWrittenBeforeAFailureIsStillSent(t *testing.T) {
	failing := core.OnMessage(func(c *core.Context, _ *core.Buffer) { c.Fail(io.ErrNoProgress) })
	listener, err := newGroup(t).Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return errors.Join(ch.Pipeline().Add(shape.Writes(rate.NewLimiter(100_000, 1000)), failing), ch.Write(noise(5000)))
	})
	require.NoError(t, err)
	conn := dial(t, listener.Addr())
	_, err = io.WriteString(conn, "bad")
	require.NoError(t, err)
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Len(t, got, 5000, "what was written before the failure")
}

func TestAWriterThatIgnoresWritabilityMeetsTheBacklogLimit(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(with(shape.Writes(shape.PerSecond(1000))), core.WithMaxBacklog(4000))
	first := ch.Send(noise(5000))
	assert.ErrorIs(t, ch.Write("more"), core.ErrBacklogFull)
	ch.Loop().Run()
	require.True(t, done(first))
	_, err := first.Wait(t.Context())
	assert.Error(t, err)
	assert.Zero(t, ch.Backlog())
}

func TestTheSentPartOfALargeWriteIsLetGo(t *testing.T) {
	const size = 8 << 20
	liveHeap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	ch := looptest.NewLoop(t).NewChannel(with(shape.Writes(rate.NewLimiter(size, 64<<10))))
	before := liveHeap()
	ch.LimitOutput(size - 256<<10)
	require.NoError(t, ch.Write(noise(size)))
	ch.Loop().Advance(2 * time.Second)
	require.True(t, bytes.Equal(noise(size)[:size-256<<10], ch.Output()), "the bytes differ")
	assert.EqualValues(t, 256<<10, ch.Backlog())
	assert.Less(t, liveHeap()-before, 1<<20, "the backlog and the budget count only what is unsent")
}

func TestChannelsShareALimitFairlyBesideTheirOwn(t *testing.T) {
	loop, all := looptest.NewLoop(t), shape.PerSecond(10_000)
	open := func(handlers ...core.Handler) *looptest.Channel {
		ch := loop.NewChannel(with(append([]core.Handler{shape.Writes(all)}, handlers...)...))
		require.NoError(t, ch.Write(noise(200_000)))
		return ch
	}
	first, second, capped, stuck := open(), open(), open(shape.Writes(shape.PerSecond(1000))), open()
	stuck.LimitOutput(0)
	loop.Advance(20 * time.Second)
	a, b, c := len(first.Output()), len(second.Output()), len(capped.Output())
	assert.InDelta(t, 200_000, a+b+c, 2000, "a peer that does not read takes no share")
	assert.InDelta(t, a, b, 2000)
	assert.Positive(t, c)
	assert.LessOrEqual(t, c, 20_100)
}

func TestChannelsThatLeaveGiveBackWhatTheyWaitedFor(t *testing.T) {
	loop, all := looptest.NewLoop(t), shape.PerSecond(1000)
	for range 100 {
		ch := loop.NewChannel(with(shape.Reads(all)))
		ch.Feed(noise(500))
		ch.Abort(nil)
		loop.Run()
	}
	assert.InDelta(t, 0, all.TokensAt(loop.Now()), 1)
}

func TestNobodyWaitsForChannelsThatHaveLeft(t *testing.T) {
	for _, staying := range []int{0, 1} {
		loop, all := looptest.NewLoop(t), shape.PerSecond(200_000)
		open := func() *looptest.Channel {
			ch := loop.NewChannel(with(shape.Writes(all)))
			require.NoError(t, ch.Write(noise(50_000)))
			return ch
		}
		var clients []*looptest.Channel
		for range 100 {
			clients = append(clients, open())
		}
		loop.Run()
		for _, ch := range clients[:100-staying] {
			ch.Abort(nil)
			loop.Run()
		}
		served := append(clients[100-staying:], open())
		loop.Advance(time.Duration(len(served)) * 260 * time.Millisecond)
		for _, ch := range served {
			assert.Len(t, ch.Output(), 50_000)
		}
	}
}

func TestALongLineSoonGetsPastABlockedLoop(t *testing.T) {
	all, live := shape.PerSecond(10<<20), looptest.NewLoop(t)
	require.NoError(t, looptest.NewChannel(t, shape.Writes(all)).Write(noise(2<<20)))
	for range 20 {
		require.NoError(t, looptest.NewChannel(t, shape.Writes(all)).Write(noise(16<<10)))
	}
	last := live.NewChannel(with(shape.Writes(all)))
	require.NoError(t, last.Write(noise(16<<10)))
	live.Advance(200 * time.Millisecond)
	assert.Equal(t, 16<<10, len(last.Output()))
}

func TestANewRateCountsAtOnce(t *testing.T) {
	for _, limit := range []*rate.Limiter{shape.PerSecond(0), shape.PerSecond(10), rate.NewLimiter(1, 64<<10)} {
		ch := looptest.NewChannel(t, shape.Writes(limit))
		require.NoError(t, ch.Write(noise(3_000_000)))
		ch.Loop().Advance(time.Second)
		ch.Output()
		limit.SetLimitAt(ch.Loop().Now(), 1_000_000)
		ch.Loop().Advance(time.Second)
		assert.InDelta(t, 1_000_000, len(ch.Output()), 150_000)
		assert.GreaterOrEqual(t, limit.Burst(), 64<<10)
		limit.SetLimitAt(ch.Loop().Now(), 0)
		ch.Loop().Advance(time.Second)
		assert.Zero(t, len(ch.Output()))
	}
}

func TestARateCanStopAndChange(t *testing.T) {
	limit := shape.PerSecond(0)
	ch := looptest.NewChannel(t, shape.Writes(limit))
	require.NoError(t, ch.Write("later"))
	ch.Loop().Advance(time.Minute)
	assert.Empty(t, ch.Output())
	limit.SetLimitAt(ch.Loop().Now(), rate.Inf)
	ch.Loop().Advance(time.Second)
	assert.Equal(t, "later", string(ch.Output()))
}

func TestRemovingTheHandlersLosesNothing(t *testing.T) {
	var got []byte
	reads, writes := shape.Reads(shape.PerSecond(10)), shape.Writes(shape.PerSecond(10))
	ch := looptest.NewChannel(t, reads, writes, collect(&got))
	ch.FeedString("first,", "second")
	require.NoError(t, ch.Write("first,"))
	require.NoError(t, ch.Write("second"))
	ch.Loop().Advance(time.Second / 4)
	ch.Pipeline().Context(reads).Remove()
	ch.Pipeline().Context(writes).Remove()
	ch.Loop().Run()
	assert.Equal(t, "first,second", string(got))
	assert.Equal(t, "first,second", string(ch.Output()))
	assert.Zero(t, ch.Backlog())
}

func TestANilLimiterIsNamed(t *testing.T) {
	ch := looptest.NewChannel(t)
	assert.ErrorContains(t, ch.Pipeline().Add(shape.Reads(nil)), "the limiter is nil")
	assert.ErrorContains(t, ch.Pipeline().Add(shape.Writes(nil)), "the limiter is nil")
}

func newGroup(t *testing.T) *core.Group {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(2), core.WithScribbling(true))
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	return group
}

func dial(t *testing.T, addr net.Addr) net.Conn {
	conn, err := net.Dial(addr.Network(), addr.String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

var echo = core.OnMessage(func(c *core.Context, msg any) { c.Write(msg) })

func TestAShapedTLSEchoIsWholeAndNoFasterThanItsLimit(t *testing.T) {
	const perSecond = 4 << 20
	ca := testcert.New(t)
	secure, err := handler.NewTLS(ca.Server())
	require.NoError(t, err)
	listener, err := newGroup(t).Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		// The first limiter's burst is smaller than a ClientHello.
		return ch.Pipeline().Add(shape.Reads(rate.NewLimiter(16*perSecond, 1000)), shape.Reads(shape.PerSecond(perSecond)),
			shape.Writes(shape.PerSecond(perSecond)), secure.Server(), echo)
	})
	require.NoError(t, err)
	conn, data, start := tls.Client(dial(t, listener.Addr()), ca.Client()), noise(perSecond/5), time.Now()
	go func() {
		_, _ = conn.Write(data) // the read shows a failure
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got))
	assert.GreaterOrEqual(t, time.Since(start), time.Second/10)
}

func TestAFileAndSharedBytesCrossTLSAndTheLimitBeforeTheClose(t *testing.T) {
	const size = 300_000
	ca, data, file := testcert.New(t), noise(2*size), fileOf(t, noise(size))
	secure, err := handler.NewTLS(ca.Server())
	require.NoError(t, err)
	listener, err := newGroup(t).Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		defer ch.Close()
		return errors.Join(ch.Pipeline().Add(shape.Writes(rate.NewLimiter(20*size, 10_000)), secure.Server()),
			ch.Write(core.FileRegion{File: file, Length: size}), ch.Write(core.NewShared(data[size:])))
	})
	require.NoError(t, err)
	conn := tls.Client(dial(t, listener.Addr()), ca.Client())
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got), "got %d bytes", len(got))
	assert.NoError(t, conn.Close())
}

func TestAFloodStaysInTheKernel(t *testing.T) {
	group, channels := newGroup(t), make(chan *core.Channel, 1)
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		channels <- ch
		return ch.Pipeline().Add(shape.Reads(shape.PerSecond(1000)))
	})
	require.NoError(t, err)
	conn := dial(t, listener.Addr())
	defer (<-channels).Abort(nil)
	require.NoError(t, conn.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	for chunk := noise(1 << 20); err == nil; {
		_, err = conn.Write(chunk)
	}
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.LessOrEqual(t, group.Stats().BytesRead, int64(2<<20), "the most that a transport reads ahead")
}

func TestDatagramsPassWholeAtTheRate(t *testing.T) {
	const count, size, perSecond = 6, 1000, 100_000
	for name, limit := range map[string]func(*rate.Limiter) core.Handler{"reads": shape.Reads, "writes": shape.Writes} {
		t.Run(name, func(t *testing.T) {
			ch, err := newGroup(t).ListenPacket(t.Context(), "udp", "127.0.0.1:0", with(limit(rate.NewLimiter(perSecond, size/2)), echo))
			require.NoError(t, err)
			conn, start := dial(t, ch.LocalAddr()), time.Now()
			for range count {
				_, err := conn.Write(noise(size))
				require.NoError(t, err)
			}
			for range count {
				got := make([]byte, 2*size)
				n, err := conn.Read(got)
				require.NoError(t, err)
				assert.Equal(t, noise(size), got[:n])
			}
			assert.GreaterOrEqual(t, time.Since(start), (count-2)*size*time.Second/perSecond)
		})
	}
}
