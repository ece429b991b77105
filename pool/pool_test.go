package pool_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/pool"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/transport/oio"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var (
	patience   = testenv.Scaled(30 * time.Second)
	errRefused = errors.New("refused")
)

// A fixture is a pool, and a server that accepts its channels.
type fixture struct {
	*pool.Pool
	t        *testing.T
	ctx      context.Context
	group    *core.Group
	accepted core.ChannelSet
	dials    atomic.Int32
	// beforeDial may delay or fail the nth dial, and afterDial sees its channel.
	beforeDial func(ctx context.Context, n int32) error
	afterDial  func(*core.Channel)
}

func newFixture(t *testing.T, options ...pool.Option) *fixture {
	return newFixtureOn(t, transport.Default(), options...)
}

func newFixtureOn(t *testing.T, on core.Transport, options ...pool.Option) *fixture {
	group, err := core.NewGroup(on, core.WithLoops(2))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	f := &fixture{t: t, ctx: ctx, group: group}
	t.Cleanup(func() {
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		f.accepted.Add(ch)
		return nil
	})
	require.NoError(t, err)
	f.Pool, err = pool.New(group, func(ctx context.Context) (*core.Channel, error) {
		if n := f.dials.Add(1); f.beforeDial != nil {
			if err := f.beforeDial(ctx, n); err != nil {
				return nil, err
			}
		}
		ch, err := group.Dial(ctx, "tcp", listener.Addr().String(), nil)
		if err == nil && f.afterDial != nil {
			f.afterDial(ch)
		}
		return ch, err
	}, options...)
	require.NoError(t, err)
	return f
}

func (f *fixture) acquire() *core.Channel {
	f.t.Helper()
	ch, err := f.Acquire(f.ctx)
	require.NoError(f.t, err)
	return ch
}

func (f *fixture) ask(ctx context.Context) *core.Future[*core.Channel] {
	future, complete := core.NewPromise[*core.Channel](f.group.Next())
	f.AcquireAsync(ctx, nil, complete)
	return future
}

func (f *fixture) await(future *core.Future[*core.Channel]) *core.Channel {
	f.t.Helper()
	ch, err := future.Wait(f.ctx)
	require.NoError(f.t, err)
	return ch
}

func (f *fixture) awaitClose(ch *core.Channel) {
	f.t.Helper()
	_, _ = ch.Closed().Wait(f.ctx)
	require.False(f.t, ch.Active())
}

func TestAReleasedChannelIsLentAgainWithoutAllocating(t *testing.T) {
	f := newFixture(t)
	assert.Nil(t, f.TryAcquire())
	ch := f.acquire()
	assert.Nil(t, f.TryAcquire())
	f.Release(ch)
	assert.Zero(t, testing.AllocsPerRun(100, func() { f.Release(f.TryAcquire()) }))
	assert.Panics(t, func() { f.Release(ch) })
	assert.Same(t, ch, f.acquire())
}

func TestUsersWaitInOrderAndWithinALimit(t *testing.T) {
	f := newFixture(t, pool.WithLimit(1, 3))
	ch := f.acquire()
	impatient, cancel := context.WithCancelCause(f.ctx)
	first, gone, second := f.ask(f.ctx), f.ask(impatient), f.ask(f.ctx)
	_, err := f.Acquire(f.ctx)
	assert.ErrorIs(t, err, core.ErrQueueFull)
	cancel(errRefused)
	_, err = gone.Wait(f.ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, errRefused)

	f.Release(ch)
	assert.Nil(t, f.TryAcquire())
	assert.Same(t, ch, f.await(first))
	ch.Close()
	f.Release(ch)
	assert.NotSame(t, ch, f.await(second))
}

func TestAcquireDoesNotWaitOnALoop(t *testing.T) {
	f := newFixture(t)
	_, err := core.Submit(f.group, func() (*core.Channel, error) { return f.Acquire(f.ctx) }).Wait(f.ctx)
	assert.ErrorIs(t, err, core.ErrOnLoop)
	assert.Zero(t, f.dials.Load())
}

func TestIdleChannelsExpire(t *testing.T) {
	f := newFixture(t, pool.WithIdleTimeout(20*time.Millisecond))
	busy, early, late := f.acquire(), f.acquire(), f.acquire()
	f.Release(early)
	f.awaitClose(early)
	f.Release(late)
	f.awaitClose(late)
	assert.True(t, busy.Active())
}

func TestAChannelThatTheServerClosesIsReplaced(t *testing.T) {
	f := newFixture(t, pool.WithLimit(1, 1))
	ch := f.acquire()
	waiting := f.ask(f.ctx)
	require.Eventually(t, func() bool { return f.accepted.Len() == 1 }, patience, time.Millisecond)
	f.accepted.Close()
	assert.NotSame(t, ch, f.await(waiting), "even if its user has yet to release it")
	f.Release(ch)
	assert.Nil(t, f.TryAcquire())
}

func TestRemoveMakesRoomAndLeavesTheChannelOpen(t *testing.T) {
	f := newFixture(t, pool.WithLimit(1, 1))
	ch := f.acquire()
	f.Remove(ch)
	assert.NotSame(t, ch, f.acquire())
	f.Close()
	assert.NoError(t, ch.WriteErr())
}

func TestHealthCheck(t *testing.T) {
	verdicts := make(chan error, 2)
	f := newFixture(t, pool.WithLimit(1, 0), pool.WithHealthCheck(0, func(context.Context, *core.Channel) error { return <-verdicts }))
	ch := f.acquire()
	f.Release(ch)
	assert.Nil(t, f.TryAcquire())
	verdicts <- nil
	assert.Same(t, ch, f.acquire())
	f.Release(ch)
	verdicts <- errRefused
	assert.NotSame(t, ch, f.acquire())
	f.awaitClose(ch)
	assert.ErrorIs(t, ch.Err(), errRefused)

	f = newFixture(t, pool.WithHealthCheck(time.Hour, func(context.Context, *core.Channel) error { return errRefused }))
	ch = f.acquire()
	f.Release(ch)
	assert.Same(t, ch, f.TryAcquire())
}

func TestRedialBacksOffOneDialAtATime(t *testing.T) {
	const first = 8 * time.Millisecond
	f := newFixture(t, pool.WithRedial(4, first, 2*first))
	f.beforeDial = func(_ context.Context, n int32) error {
		if n <= 5 {
			return errRefused
		}
		return nil
	}
	start := time.Now()
	_, err := f.Acquire(f.ctx)
	assert.ErrorIs(t, err, errRefused)
	assert.EqualValues(t, 4, f.dials.Load())
	assert.GreaterOrEqual(t, time.Since(start), 5*first*3/4)

	_, err = f.Acquire(f.ctx)
	assert.ErrorIs(t, err, errRefused, "a server that stays down costs each user one attempt")
	f.acquire()
}

func TestGivingUpNamesTheLastFailure(t *testing.T) {
	f := newFixture(t, pool.WithRedial(1000, time.Millisecond, time.Millisecond))
	ctx, cancel := context.WithCancel(f.ctx)
	f.beforeDial = func(_ context.Context, n int32) error {
		if n == 2 {
			cancel()
		}
		return errRefused
	}
	_, err := f.Acquire(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, errRefused)
}

func TestNobodyWaitsForAnAbandonedDial(t *testing.T) {
	f := newFixture(t, pool.WithLimit(1, 1))
	ctx, cancel := context.WithCancel(f.ctx)
	f.beforeDial = func(dial context.Context, n int32) error {
		if n == 1 {
			cancel()
			<-dial.Done()
		}
		return dial.Err()
	}
	_, err := f.Acquire(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	f.acquire()
}

func TestSharing(t *testing.T) {
	f := newFixture(t, pool.WithSharing(3))
	futures := []*core.Future[*core.Channel]{f.ask(f.ctx), f.ask(f.ctx), f.ask(f.ctx)}
	ch := f.await(futures[0])
	assert.Same(t, ch, f.await(futures[1]))
	assert.Same(t, ch, f.await(futures[2]))
	assert.EqualValues(t, 1, f.dials.Load())
	assert.Nil(t, f.TryAcquire())
	f.Share(ch, 4)
	assert.Same(t, ch, f.TryAcquire())

	f.Share(ch, 0)
	for range 4 {
		assert.NoError(t, ch.WriteErr())
		f.Release(ch)
		assert.Nil(t, f.TryAcquire())
	}
	f.awaitClose(ch)
}

func TestADialMayFindThatItsChannelCannotBeShared(t *testing.T) {
	f := newFixture(t, pool.WithSharing(100))
	f.afterDial = func(ch *core.Channel) { f.Share(ch, 1) }
	one, other := f.ask(f.ctx), f.ask(f.ctx)
	assert.NotSame(t, f.await(one), f.await(other))

	f = newFixture(t, pool.WithRedial(2, 0, 0))
	f.afterDial = func(ch *core.Channel) { f.Share(ch, 0) }
	_, err := f.Acquire(f.ctx)
	assert.ErrorContains(t, err, "before its first use")
}

func TestClose(t *testing.T) {
	f := newFixture(t)
	busy, idle := f.acquire(), f.acquire()
	f.beforeDial = func(ctx context.Context, _ int32) error { <-ctx.Done(); return nil }
	waiting := f.ask(f.ctx)
	f.Close()
	_, err := waiting.Wait(f.ctx)
	assert.ErrorIs(t, err, net.ErrClosed)
	f.Release(idle)
	f.awaitClose(idle)
	assert.NoError(t, busy.WriteErr())
	_, err = f.Acquire(f.ctx)
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestAShutdownEndsEveryWait(t *testing.T) {
	f := newFixture(t, pool.WithLimit(1, 1), pool.WithRedial(1000, time.Millisecond, time.Millisecond))
	f.acquire()
	waiting := f.ask(f.ctx)
	require.NoError(t, f.group.Shutdown(f.ctx))
	_, err := waiting.Wait(f.ctx)
	assert.ErrorIs(t, err, core.ErrShutdown)
}

func TestBadOptions(t *testing.T) {
	f := newFixture(t)
	dial := func(context.Context) (*core.Channel, error) { return nil, errRefused }
	for _, option := range []pool.Option{nil, pool.WithLimit(0, 0), pool.WithSharing(0), pool.WithHealthCheck(0, nil), pool.WithRedial(0, 0, 0), pool.WithRedial(1, 2, 1)} {
		_, err := pool.New(f.group, dial, option)
		assert.Error(t, err)
	}
	_, err := pool.New(f.group, nil)
	assert.Error(t, err)
}

func TestRandomUsersStayWithinTheLimits(t *testing.T) {
	const channels, sharing = 3, 2
	for _, on := range []core.Transport{transport.Default(), oio.New()} {
		f := newFixtureOn(t, on, pool.WithLimit(channels, 99), pool.WithSharing(sharing), pool.WithIdleTimeout(time.Millisecond),
			pool.WithHealthCheck(100*time.Microsecond, func(context.Context, *core.Channel) error { return nil }))
		var mu sync.Mutex
		users := map[*core.Channel]int{}
		use := func(ch *core.Channel, change int) {
			mu.Lock()
			defer mu.Unlock()
			users[ch] += change
			if users[ch] == 0 {
				delete(users, ch)
			}
			assert.LessOrEqual(t, users[ch], sharing)
			assert.LessOrEqual(t, len(users), channels)
		}
		var running sync.WaitGroup
		for seed := range uint64(16) {
			running.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 100 {
					ctx, cancel := context.WithTimeout(f.ctx, []time.Duration{50 * time.Microsecond, patience}[random.IntN(2)])
					ch, err := f.Acquire(ctx)
					cancel()
					if err != nil {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
						continue
					}
					use(ch, 1)
					if random.IntN(20) == 0 {
						f.Share(ch, 0)
					}
					use(ch, -1)
					f.Release(ch)
				}
			})
		}
		running.Wait()
		require.NoError(t, f.ctx.Err())
		require.Eventually(t, func() bool { return f.group.Stats().Channels == 0 }, patience, time.Millisecond)
	}
}
