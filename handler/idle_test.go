package handler_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/looptest"
)

const second = time.Second

func idleEvents(kind handler.IdleKind, counts ...int) (events []any) {
	for _, count := range counts {
		events = append(events, handler.IdleEvent{Kind: kind, Count: count})
	}
	return events
}

func TestIdleIsPostponedByItsOwnKindOfTraffic(t *testing.T) {
	read := func(ch *looptest.Channel) { ch.FeedString("x") }
	write := func(ch *looptest.Channel) { _ = ch.Write("x") }
	for _, test := range []struct {
		kind    handler.IdleKind
		traffic func(*looptest.Channel)
		counts  bool
	}{
		{handler.ReadIdle, read, true}, {handler.ReadIdle, write, false},
		{handler.WriteIdle, read, false}, {handler.WriteIdle, write, true},
		{handler.AllIdle, read, true}, {handler.AllIdle, write, true},
	} {
		w := &witness{}
		ch := looptest.NewChannel(t, handler.Idle(test.kind, 10*second), w)
		ch.Loop().Advance(4 * second)
		test.traffic(ch)
		left := 6 * second
		if test.counts {
			left = 10 * second
		}
		ch.Loop().Advance(left - 1)
		assert.Empty(t, w.events, test.kind)
		ch.Loop().Advance(1)
		assert.Equal(t, idleEvents(test.kind, 1), w.events)
	}
}

func TestIdleCountsPeriodsInARow(t *testing.T) {
	w := &witness{}
	ch := looptest.NewChannel(t, handler.Idle(handler.ReadIdle, second), w)
	ch.Loop().Advance(3 * second)
	ch.FeedString("x")
	ch.Loop().Advance(2 * second)
	assert.Equal(t, idleEvents(handler.ReadIdle, 1, 2, 3, 1, 2), w.events)
	assert.True(t, ch.Active())
}

func TestIdleStopsOnRemovalAndClose(t *testing.T) {
	loop, w := looptest.NewLoop(t), &witness{}
	h := handler.Idle(handler.AllIdle, second)
	open(loop, h, w).Pipeline().Context(h).Remove()
	open(loop, handler.Idle(handler.AllIdle, second), w).FeedEOF()
	open(loop, handler.Idle(handler.AllIdle, 0), handler.ReadTimeout(0), w)
	loop.Advance(time.Hour)
	assert.Empty(t, w.events)
	assert.Empty(t, w.errs)
}

func TestIdleTakesASlowDrainForTraffic(t *testing.T) {
	w := &witness{}
	ch := looptest.NewChannel(t, handler.Idle(handler.AllIdle, 2*second), w)
	ch.LimitOutput(0)
	require.NoError(t, ch.Write(make([]byte, 100)))
	for range 20 {
		ch.Loop().Advance(second)
		ch.LimitOutput(1)
	}
	assert.Empty(t, w.events)
	ch.Loop().Advance(4 * second)
	assert.Equal(t, idleEvents(handler.AllIdle, 1), w.events, "a stalled peer is idle")
}

func TestTimersCostAMessageNoAllocation(t *testing.T) {
	loop := looptest.NewLoop(t, core.WithScribbling(false))
	ch := open(loop, handler.Idle(handler.AllIdle, second), handler.ReadTimeout(second), handler.WriteTimeout(second), echo)
	message := []byte("ping")
	assert.Zero(t, testing.AllocsPerRun(200, func() { ch.Feed(message) }))
}

func TestSharingAStatefulHandlerClosesTheSecondChannelOnly(t *testing.T) {
	loop, w := looptest.NewLoop(t, quiet), &witness{}
	h := handler.Idle(handler.ReadIdle, second)
	open(loop, h, w)
	assert.ErrorContains(t, open(loop, h).Err(), "added twice")
	loop.Advance(second)
	assert.Len(t, w.events, 1)
}

func TestIdleRefusesAnUnknownKind(t *testing.T) {
	assert.ErrorContains(t, looptest.NewChannel(t).Pipeline().Add(handler.Idle(9, second)), "IdleKind(9)")
}

func TestReadTimeoutIsNotPutOffByATrickle(t *testing.T) {
	w := &witness{}
	ch := open(looptest.NewLoop(t, quiet), codec.LineDecoder(100), handler.ReadTimeout(3*second), w)
	ch.Loop().Advance(2 * second)
	ch.FeedString("whole\n")
	require.NoError(t, ch.Write("owed"))
	for range 3 {
		require.NoError(t, ch.Err())
		ch.FeedString("x")
		ch.Loop().Advance(second)
	}
	ch.Loop().Advance(second)
	assert.ErrorIs(t, outcome(t, ch.Closed()), handler.ErrReadTimeout)
	assert.ErrorIs(t, ch.Err(), os.ErrDeadlineExceeded)
	assert.Equal(t, []error{ch.Err()}, w.errs)
	assert.Equal(t, "owed", string(ch.Output()))
}

func TestReadTimeoutSparesPausesAndHalfClose(t *testing.T) {
	loop := looptest.NewLoop(t, quiet)
	paused := open(loop, handler.ReadTimeout(10*second))
	ended := loop.NewChannel(pipeline(handler.ReadTimeout(10*second)), core.WithHalfClose(true))
	resume := paused.Pause()
	ended.FeedEOF()
	loop.Advance(55 * second)
	resume()
	loop.Advance(10*second - 1)
	assert.NoError(t, paused.Err())
	loop.Advance(1)
	assert.ErrorIs(t, paused.Err(), handler.ErrReadTimeout)
	assert.True(t, ended.Writable())
}

func TestWriteTimeoutCutsOffASlowReader(t *testing.T) {
	w := &witness{}
	ch := looptest.NewChannel(t, handler.WriteTimeout(8*second), w)
	require.NoError(t, ch.Write("taken"))
	ch.Loop().Advance(time.Minute + second/2)
	ch.LimitOutput(0)
	sent := ch.Send(make([]byte, 100))
	for range 7 {
		ch.Loop().Advance(second)
		ch.LimitOutput(1)
	}
	ch.Loop().Advance(second - 1)
	assert.True(t, ch.Active())
	ch.Loop().Advance(second)
	assert.ErrorIs(t, outcome(t, sent), handler.ErrWriteTimeout)
	assert.Equal(t, []error{ch.Err()}, w.errs)
}

func TestWriteTimeoutAllowsABacklogThatKeepsMoving(t *testing.T) {
	ch := looptest.NewChannel(t, handler.WriteTimeout(8*second))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write(make([]byte, 50)))
	for range 100 {
		require.NoError(t, ch.Write(make([]byte, 10)))
		ch.Loop().Advance(second)
		ch.LimitOutput(10)
	}
	assert.NoError(t, ch.Err())
	ch.Loop().Advance(9 * second)
	assert.ErrorIs(t, ch.Err(), handler.ErrWriteTimeout)
}
