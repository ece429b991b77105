package core_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestTimersRunAtTheirInstantAndTiesInOrder(t *testing.T) {
	for seed := range uint64(30) {
		random, loop := rand.New(rand.NewPCG(seed, 0)), looptest.NewLoop(t)
		type run struct {
			at time.Duration
			id int
		}
		var want, got []run
		var timers []*core.Timer
		start := loop.Now()
		for id := range 300 {
			delay := time.Duration(random.IntN(50)) * time.Microsecond
			timer, err := loop.Schedule(delay, func() { got = append(got, run{loop.Now().Sub(start), id}) })
			require.NoError(t, err)
			timers, want = append(timers, timer), append(want, run{delay, id})
		}
		want = slices.DeleteFunc(want, func(r run) bool { return random.IntN(10) < int(seed%10) && timers[r.id].Cancel() })
		slices.SortStableFunc(want, func(a, b run) int { return cmp.Compare(a.at, b.at) })
		loop.Advance(time.Millisecond)
		require.Equal(t, want, got, "seed %d", seed)
		assert.False(t, timers[got[0].id].Cancel(), "it has run")
	}
}

func TestPeriodicTimerSurvivesPanicAndCancelsItself(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	var timer *core.Timer
	runs := 0
	timer, err := loop.ScheduleAtFixedRate(0, time.Second, func() {
		if runs++; runs == 1 {
			panic("first run")
		} else if runs == 3 {
			assert.True(t, timer.Cancel())
		}
	})
	require.NoError(t, err)
	loop.Advance(time.Minute)
	assert.Equal(t, 3, runs)
	assert.True(t, timer.Cancelled())
	assert.Contains(t, logs.String(), "first run")
}

func TestTimerArguments(t *testing.T) {
	loop := looptest.NewLoop(t)
	_, err := loop.ScheduleWithFixedDelay(0, 0, func() {})
	require.ErrorContains(t, err, "period must be positive")
	_, err = loop.Schedule(0, nil)
	require.ErrorContains(t, err, "nil")

	loop.Advance(time.Hour)
	var ran []string
	_, err = loop.Schedule(math.MaxInt64, func() { ran = append(ran, "never") })
	require.NoError(t, err)
	require.NoError(t, loop.Execute(func() { ran = append(ran, "task") }))
	_, err = loop.Schedule(-time.Hour, func() { ran = append(ran, "negative") })
	require.NoError(t, err)
	loop.Advance(1000 * time.Hour)
	assert.Equal(t, []string{"task", "negative"}, ran)
}

func TestTimerFromAnotherGoroutine(t *testing.T) {
	loop := looptest.NewLoop(t)
	var ran []string
	elsewhere(func() {
		_, _ = loop.Schedule(time.Second, func() { ran = append(ran, "kept") })
		dropped, _ := loop.Schedule(time.Second, func() { ran = append(ran, "dropped") })
		assert.True(t, dropped.Cancel())
	})
	loop.Advance(time.Second)
	assert.Equal(t, []string{"kept"}, ran)
}

func TestChannelTimersEndWithIt(t *testing.T) {
	ch := looptest.NewChannel(t)
	runs := 0
	var timers []*core.Timer
	for range 3 {
		timer, err := ch.ScheduleAtFixedRate(time.Second, time.Second, func() { runs++ })
		require.NoError(t, err)
		timers = append(timers, timer)
	}
	timers[1].Cancel()
	ch.Loop().Advance(time.Second)
	ch.Abort(nil)
	ch.Loop().Advance(time.Minute)
	assert.Equal(t, 2, runs)
	assert.True(t, timers[0].Cancelled() && timers[2].Cancelled())
	_, err := ch.Schedule(0, func() {})
	assert.ErrorIs(t, err, net.ErrClosed)
}
