package core_test

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func newTimeout(t *testing.T, options ...core.ChannelOption) (*looptest.Channel, *core.Context, *core.Timeout, *int) {
	j, expired := &journal{}, 0
	ch := looptest.NewLoop(t).NewChannel(with(j), options...)
	return ch, j.c, j.c.NewInputTimeout(func() { expired++ }), &expired
}

func TestTimeoutExpiresOnceAtItsLatestSetting(t *testing.T) {
	ch, _, timeout, expired := newTimeout(t)
	for _, settings := range [][]time.Duration{{5}, {2, 5}, {9, 5}} {
		*expired = 0
		for _, after := range settings {
			timeout.Reset(after * time.Second)
		}
		ch.Loop().Advance(5*time.Second - 1)
		require.Zero(t, *expired, "%v", settings)
		ch.Loop().Advance(1)
		require.Equal(t, 1, *expired, "%v", settings)
		ch.Loop().Advance(time.Hour)
		require.Equal(t, 1, *expired, "%v", settings)
	}
	timeout.Reset(time.Second)
	timeout.Stop()
	ch.Loop().Advance(time.Hour)
	assert.Equal(t, 1, *expired)
}

func TestTimeoutsPausesAndHoldsOfAHandlerAllocateNothing(t *testing.T) {
	ch, c, timeout, _ := newTimeout(t)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		timeout.Reset(time.Second)
		c.SetPaused(true)
		c.SetHeld(true)
		timeout.Stop()
		c.SetPaused(false)
		c.SetHeld(false)
	}))
	c.SetPaused(true)
	c.SetHeld(true)
	ch.FeedEOF()
	c.Remove()
	assert.True(t, ch.OutputEnded(), "the pause and the hold leave with their handler")
}

func TestOnlyAnOutputTimeoutRunsDuringAPause(t *testing.T) {
	ch, c, input, expired := newTimeout(t)
	input.Reset(time.Second)
	c.NewOutputTimeout(func() { *expired += 10 }).Reset(time.Second)
	resume := ch.Pause()
	ch.Loop().Advance(time.Minute)
	require.Equal(t, 10, *expired)
	resume()
	ch.Loop().Advance(time.Second)
	assert.Equal(t, 11, *expired)
}

func TestTimeoutSeesPastTheReadLimit(t *testing.T) {
	ch, _, timeout, expired := newTimeout(t, core.WithReadLimit(10))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write(make([]byte, 1000)))
	timeout.Reset(time.Second)
	for _, signOfLife := range []func(){func() { ch.LimitOutput(1) }, func() { ch.FeedString("x") }} {
		for range 10 {
			ch.Loop().Advance(700 * time.Millisecond)
			signOfLife()
		}
		require.Zero(t, *expired)
	}
	ch.Loop().Advance(2 * time.Second)
	assert.Equal(t, 1, *expired)
}

func TestAwaitEndsOnceInEachWay(t *testing.T) {
	type ending func(ch *looptest.Channel, complete func(int, error), cancel func())
	for name, way := range map[string]struct {
		end  ending
		want []error
	}{
		"outcome": {func(_ *looptest.Channel, complete func(int, error), _ func()) { complete(1, nil) }, []error{nil}},
		"timeout": {func(ch *looptest.Channel, _ func(int, error), _ func()) { ch.Loop().Advance(time.Second) }, []error{os.ErrDeadlineExceeded}},
		"close":   {func(ch *looptest.Channel, _ func(int, error), _ func()) { ch.Abort(nil) }, []error{net.ErrClosed}},
		"cancel":  {func(_ *looptest.Channel, _ func(int, error), cancel func()) { elsewhere(cancel) }, nil},
	} {
		ch := looptest.NewChannel(t)
		future, complete := core.NewPromise[int](ch.Loop())
		var got []error
		cancel := core.Await(ch.Channel, future, time.Second, func(_ int, err error) { got = append(got, err) })
		ch.FeedEOF()
		require.True(t, ch.Active(), "%s: the FIN waits for the answer", name)
		way.end(ch, complete, cancel)
		ch.Loop().Run()
		complete(2, nil)
		ch.Loop().Advance(time.Hour)
		require.Len(t, got, len(way.want), name)
		for i, want := range way.want {
			assert.ErrorIs(t, got[i], want, name)
		}
		assert.False(t, ch.Active(), name)
	}
}

func TestATimeoutThatRunsOutDuringAPauseSleeps(t *testing.T) {
	j, expiries := &journal{}, 0
	ch := looptest.NewChannel(t, j)
	resume := ch.Pause()
	j.c.NewInputTimeout(func() { expiries++ }).Reset(0)
	ch.Loop().Run() // This would never return if the loop spun.
	assert.Zero(t, expiries)
	resume()
	ch.Loop().Run()
	assert.Equal(t, 1, expiries)
}

func TestWaitingForTellsThePeersDelayFromOurs(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	expect := func(who core.Party, still time.Duration) {
		t.Helper()
		ch.Loop().Run()
		gotWho, gotStill := j.c.WaitingFor()
		assert.Equal(t, who, gotWho)
		assert.Equal(t, still, min(gotStill, time.Hour))
	}
	j.c.Write("straight through")
	expect(core.Nobody, time.Hour)
	resume := ch.Pause()
	expect(core.Ourselves, time.Hour)
	resume()

	open := j.c.PauseWrites()
	require.NoError(t, ch.Write("abc"))
	expect(core.Ourselves, 0)
	ch.Loop().Advance(3 * time.Second)
	expect(core.Ourselves, 3*time.Second)
	ch.LimitOutput(1)
	open()
	expect(core.Peer, 0)
	ch.Loop().Advance(2 * time.Second)
	expect(core.Peer, 2*time.Second)
	ch.LimitOutput(-1)
	expect(core.Nobody, 0)
	ch.Loop().Advance(time.Second)
	j.c.Write("straight through")
	expect(core.Nobody, time.Second)
}

func TestAnAnswerTimeoutRunsFromWhenThePeerHasTheQuestion(t *testing.T) {
	j, expired := &journal{}, false
	ch := looptest.NewChannel(t, j)
	open := j.c.PauseWrites()
	require.NoError(t, ch.Write("0123456789?"))
	j.c.NewAnswerTimeout(func() { expired = true }).Reset(5 * time.Second)
	ch.Loop().Advance(time.Minute)
	ch.LimitOutput(0)
	open()
	for range 11 {
		ch.Loop().Advance(4 * time.Second)
		ch.LimitOutput(1)
	}
	ch.LimitOutput(-1)
	for second := range 10 {
		require.False(t, expired && second < 5)
		j.c.Write("a trickle, which the kernel of a hung peer takes too")
		ch.Loop().Advance(time.Second)
	}
	assert.True(t, expired, "it may be up to one period late")
}

func TestAClientThatNeverReadsIsGivenUpButAServerIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		options []core.ChannelOption
		stalls  bool
	}{
		"accepted":                {[]core.ChannelOption{core.AsAccepted()}, true},
		"accepted, with no limit": {[]core.ChannelOption{core.AsAccepted(), core.WithStallTimeout(0)}, false},
		"dialled":                 {nil, false},
	} {
		for _, size := range []int{1, 2 << 20} {
			ch := looptest.NewLoop(t).NewChannel(with(errorHook(func(*core.Context) {})), c.options...)
			ch.LimitOutput(0)
			require.NoError(t, ch.Write(make([]byte, size)))
			ch.Loop().Advance(10*time.Minute - time.Second)
			assert.True(t, ch.Active(), name)
			ch.Loop().Advance(10 * time.Second)
			assert.Equal(t, c.stalls, errors.Is(ch.Err(), core.ErrStalled), name)
			ch.Abort(nil)
		}
	}
}

func TestAJoinedClientThatNeverReadsFreesItsBackend(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	front, back := loop.NewChannel(nil, core.AsAccepted()), loop.NewChannel(nil)
	require.NoError(t, core.Join(front.Channel, back.Channel))
	front.LimitOutput(0)
	back.Feed(make([]byte, 100<<10))
	back.FeedEOF()
	loop.Advance(11 * time.Minute)
	assert.ErrorIs(t, back.Err(), core.ErrStalled)
}
