package core_test

import (
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestCloseGivesUpOnlyWithoutProgress(t *testing.T) {
	ch := looptest.NewChannel(t)
	ch.LimitOutput(0)
	sent := ch.Send("0123456789")
	closed := ch.Close()
	require.ErrorIs(t, ch.Write("late"), net.ErrClosed)
	for range 5 {
		ch.Loop().Advance(25 * time.Second)
		ch.LimitOutput(1)
	}
	ch.Loop().Advance(29 * time.Second)
	require.True(t, ch.Active())
	ch.Loop().Advance(3 * time.Second)
	assert.ErrorIs(t, outcome(closed), core.ErrStalled)
	assert.ErrorIs(t, outcome(sent), core.ErrStalled)
}

func TestStallTimeoutSparesAnIdleChannel(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(nil, core.WithStallTimeout(time.Second))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write("a"))
	ch.Loop().Advance(time.Second / 2)
	ch.LimitOutput(1)
	ch.Loop().Advance(time.Hour)
	require.True(t, ch.Active())
	require.NoError(t, ch.Write("b"))
	ch.Loop().Advance(time.Second)
	assert.ErrorIs(t, ch.Err(), core.ErrStalled)
}

func TestHoldDefersTheCloseThatFINCauses(t *testing.T) {
	ch := looptest.NewChannel(t)
	release := ch.Hold()
	ch.FeedEOF()
	require.True(t, ch.Active())
	elsewhere(func() {
		assert.NoError(t, ch.Write("answer"))
		release()
	})
	assert.Equal(t, "answer", string(ch.Output()))
	assert.NoError(t, outcome(ch.Closed()))
}

func TestHalfClosedChannelEndsWhenBothSidesHave(t *testing.T) {
	for _, peerFirst := range []bool{true, false} {
		ch := looptest.NewLoop(t).NewChannel(nil, core.WithHalfClose(true))
		steps := []func(){ch.CloseWrite, ch.FeedEOF}
		if peerFirst {
			slices.Reverse(steps)
		}
		steps[0]()
		ch.Loop().Advance(time.Hour)
		require.True(t, ch.Active())
		steps[1]()
		ch.Loop().Run()
		assert.NoError(t, outcome(ch.Closed()))
	}
}

type farewell struct{ asked int }

func (f *farewell) OnClose(c *core.Context) {
	f.asked++
	_, _ = c.Channel().Schedule(time.Second, func() {
		c.Write("bye")
		c.Close()
	})
}

func TestHandlerCanDeferAClose(t *testing.T) {
	f := &farewell{}
	ch := looptest.NewChannel(t, f)
	ch.Close()
	ch.Close()
	require.False(t, ch.OutputEnded())
	ch.Loop().Advance(2 * time.Second)
	assert.Equal(t, "bye", string(ch.Output()))
	assert.NoError(t, outcome(ch.Closed()))
	assert.Equal(t, 1, f.asked)
}

func TestShutdownKeepsEveryChannelOpenWhileOneIsHeld(t *testing.T) {
	synctest.Test(t, shutdownKeepsEveryChannelOpen)
}

func shutdownKeepsEveryChannelOpen(t *testing.T) {
	loop, j := looptest.NewLoop(t), &journal{}
	front, backend := loop.NewChannel(nil), loop.NewChannel(with(j))
	release := front.Hold()
	loop.Shutdown()
	loop.Await(func() bool { return slices.Contains(j.events, "shutdown") })
	synctest.Wait()
	loop.Advance(time.Hour)
	require.False(t, backend.OutputEnded(), "the answer may have to come from it")
	release()
	loop.Await(func() bool { return front.OutputEnded() && backend.OutputEnded() })
	loop.Advance(time.Second)
	loop.Await(func() bool { return loop.State() == core.StateTerminated })
	assert.NoError(t, front.Err())
}

type deaf struct{}

func (deaf) OnError(*core.Context, error) {}

func TestFailCannotBeOverruled(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	j := &journal{}
	ch := loop.NewChannel(with(&farewell{}, j, deaf{}))
	j.take()
	j.c.Write("alert")
	j.c.Fail(os.ErrDeadlineExceeded)
	loop.Advance(time.Minute)
	assert.Equal(t, "alert", string(ch.Output()))
	written, sent := j.c.Progress()
	assert.Equal(t, []int64{5, 5}, []int64{written, sent})
	assert.Equal(t, []string{"error", "inactive", "removed"}, j.events)
	assert.ErrorIs(t, outcome(ch.Closed()), os.ErrDeadlineExceeded)
	assert.Empty(t, logs.String())
}

func TestShutdownAnswersInputThatTheReadLimitHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := looptest.NewLoop(t)
		reader, deaf := loop.NewChannel(with(echo), core.WithReadLimit(1)), loop.NewChannel(with(echo), core.WithReadLimit(1))
		for _, ch := range []*looptest.Channel{reader, deaf} {
			ch.LimitOutput(0)
			ch.FeedString("first,", "second,", "third")
		}
		loop.Shutdown()
		for range 2 { // telling the pipelines, and closing
			synctest.Wait()
			loop.Run()
		}
		reader.LimitOutput(-1)
		assert.Equal(t, "first,second,third", string(reader.Output()))
		loop.Advance(time.Minute)
		assert.NoError(t, outcome(reader.Closed()))
		assert.ErrorIs(t, outcome(deaf.Closed()), core.ErrStalled)
	})
}

func TestTurningHalfCloseOffClosesAChannelWhosePeerHasFinished(t *testing.T) {
	loop := looptest.NewLoop(t)
	ch := loop.NewChannel(nil, core.WithHalfClose(true))
	ch.FeedEOF()
	require.NoError(t, ch.Configure(core.WithMaxBacklog(1<<20)))
	loop.Run()
	require.True(t, ch.Active())
	require.NoError(t, ch.Configure(core.WithHalfClose(false)))
	loop.Run()
	assert.False(t, ch.Active())
	assert.NoError(t, ch.Err())
}
