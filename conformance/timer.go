package conformance

import (
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func timerRules() []rule {
	return []rule{
		must("A timer runs on its loop, and never early. One that is due sooner wakes a loop that sleeps towards another.",
			by("NeverEarly", timersAreNeverEarly)),
		must("Timers run in the order of their deadlines, and ties in the order made. A negative delay counts as zero.",
			by("Order", timersKeepOrder)),
		must("Timers are finer than a millisecond.",
			by("Resolution", timerResolution)),
		must("A fixed rate makes up the runs that it missed. A fixed delay counts from the end of each run. A period must be positive.",
			by("FixedRate", fixedRate), by("FixedDelay", fixedDelay)),
		must("`Cancel` prevents further runs, from any goroutine and from the timer's own task. The longest delay neither overflows nor fires.",
			by("Cancel", timerCancel)),
		must("A fast timer wakes its loop in proportion to its runs, and not at all once cancelled.",
			by("NoSpin", fastTimerDoesNotSpin)),
		must("Timers run although the task queue is never empty.",
			by("UnderLoad", timersUnderLoad)),
		must("A channel's own timers end with it.",
			by("EndWithChannel", timersEndWithChannel)),
	}
}

// timer returns the result of a Schedule that must succeed, on any goroutine.
func (x *trial) timer(t *core.Timer, err error) *core.Timer {
	assert.NoError(x, err, "expected a timer to be accepted")
	return t
}

func timersAreNeverEarly(x *trial) {
	loop, _ := x.servingLoop()
	x.timer(loop.Schedule(time.Hour, func() {}))
	for _, delay := range []time.Duration{0, 50 * time.Microsecond, 900 * time.Microsecond, 1500 * time.Microsecond, 12 * time.Millisecond} {
		took, start := make(chan time.Duration, 1), time.Now()
		x.timer(loop.Schedule(delay, func() {
			assert.True(x, loop.InEventLoop(), "expected the timer on its loop")
			took <- time.Since(start)
		}))
		require.GreaterOrEqual(x, receive(x, took, "the timer to fire"), delay, "the time until the timer fired")
	}
}

func timersKeepOrder(x *trial) {
	const ties = 200
	loop, _ := x.servingLoop()
	order := make(chan int, ties+1)
	x.on(loop, func() {
		for i := range ties {
			x.timer(loop.Schedule(-time.Duration(i)*time.Hour, func() { order <- i }))
		}
		x.timer(loop.Schedule(time.Millisecond, func() { order <- ties }))
	})
	for want := range ties + 1 {
		require.Equal(x, want, receive(x, order, "a timer to fire"), "the next timer to fire")
	}
}

// timerResolution asks for one streak of prompt runs, which load cannot prevent
// and luck cannot supply.
func timerResolution(x *trial) {
	const delay, wanted = 100 * time.Microsecond, 5
	loop, _ := x.servingLoop()
	prompt := make(chan struct{})
	streak := 0
	var try func()
	try = func() {
		start := time.Now()
		_, _ = loop.Schedule(delay, func() { // refused only once the case is over
			if streak++; time.Since(start) > max(x.scaled(9*delay), 9*delay) {
				streak = 0
			}
			if streak == wanted {
				close(prompt)
			} else if x.ctx.Err() == nil {
				try()
			}
		})
	}
	x.on(loop, try)
	receive(x, prompt, "five 100µs timers in a row to fire in under a millisecond each")
}

func fixedRate(x *trial) {
	const period, missed = time.Millisecond, 20
	loop, _ := x.servingLoop()
	_, err := loop.ScheduleAtFixedRate(0, 0, func() {})
	require.ErrorContains(x, err, "period")

	runs, caughtUp := 0, make(chan int, 1)
	var ticker *core.Timer
	x.on(loop, func() {
		start := time.Now()
		ticker = x.timer(loop.ScheduleAtFixedRate(0, period, func() {
			assert.GreaterOrEqual(x, time.Since(start), time.Duration(runs)*period, "the time of a run")
			runs++
		}))
		time.Sleep(missed * period)
		// Each missed run takes a turn, as does each link of this chain.
		var chain func(left int)
		chain = func(left int) {
			if left == 0 {
				caughtUp <- runs
				return
			}
			x.timer(loop.Schedule(0, func() { chain(left - 1) }))
		}
		chain(2 * missed)
	})
	require.GreaterOrEqual(x, receive(x, caughtUp, "the timers to run"), missed, "runs made up after a stall")
	require.True(x, ticker.Cancel())
}

func fixedDelay(x *trial) {
	const gap = 2 * time.Millisecond
	loop, _ := x.servingLoop()
	_, err := loop.ScheduleWithFixedDelay(0, -gap, func() {})
	require.ErrorContains(x, err, "period")

	var runs atomic.Int32
	var ended time.Time
	ticker := x.timer(loop.ScheduleWithFixedDelay(0, gap, func() {
		assert.GreaterOrEqual(x, time.Since(ended), gap, "the gap after the last run's end")
		time.Sleep(gap)
		ended = time.Now()
		runs.Add(1)
	}))
	x.eventually(func() bool { return runs.Load() >= 4 }, "the timer to repeat")
	require.True(x, ticker.Cancel())
}

func timerCancel(x *trial) {
	loop, _ := x.servingLoop()
	forbidden := func() { x.Errorf("expected a cancelled or endless timer not to run") }
	endless := x.timer(loop.Schedule(math.MaxInt64, forbidden))

	release := x.block(loop)
	due := x.timer(loop.Schedule(0, forbidden))
	require.True(x, due.Cancel(), "expected Cancel to stop a timer that has yet to run")
	require.False(x, due.Cancel(), "expected a second Cancel to report nothing done")
	require.True(x, due.Cancelled())
	release()

	var runs atomic.Int32
	var periodic, once *core.Timer
	x.on(loop, func() {
		once = x.timer(loop.Schedule(0, func() {}))
		periodic = x.timer(loop.ScheduleAtFixedRate(0, 100*time.Microsecond, func() {
			if runs.Add(1) == 3 {
				assert.True(x, periodic.Cancel(), "expected a periodic timer to cancel itself")
			}
		}))
	})
	x.eventually(periodic.Cancelled, "the periodic timer to run three times")
	x.linger()
	require.EqualValues(x, 3, runs.Load(), "runs of the timer that cancelled itself")
	require.False(x, once.Cancel() || once.Cancelled(), "expected a timer that has run to be past cancelling")
	require.True(x, endless.Cancel())
}

func fastTimerDoesNotSpin(x *trial) {
	var turns, runs atomic.Int64
	var options []core.Option
	if x.has(core.CapSelectStrategy) {
		options = append(options, core.WithSelectStrategy(func(bool) core.SelectAction {
			turns.Add(1)
			return core.SelectBlock
		}))
	}
	loop, _ := x.servingLoop(options...)
	before := turns.Load()
	ticker := x.timer(loop.ScheduleWithFixedDelay(0, 100*time.Microsecond, func() { runs.Add(1) }))
	x.eventually(func() bool { return runs.Load() >= 30 }, "the timer to repeat")
	ticker.Cancel()
	x.idles(loop.Group(), "once the timer is cancelled")
	require.LessOrEqual(x, turns.Load()-before, 5*runs.Load(), "turns of the loop, against five for each run")
}

func timersUnderLoad(x *trial) {
	loop, _ := x.servingLoop()
	x.keepBusy(loop)
	fired := make(chan struct{})
	x.timer(loop.Schedule(time.Millisecond, func() { close(fired) }))
	receive(x, fired, "a timer to fire on a loop that always has a task")
}

func timersEndWithChannel(x *trial) {
	near, far := x.accept(x.group(), nil)
	var runs atomic.Int32
	distant := x.timer(near.ch.Schedule(time.Hour, func() {}))
	ticker := x.timer(near.ch.ScheduleAtFixedRate(0, time.Millisecond, func() {
		assert.Zero(x, near.count(inactive), "expected no timer of a channel after inactive")
		runs.Add(1)
	}))
	x.eventually(func() bool { return runs.Load() > 1 }, "the channel's timer to repeat")
	far.hangUp()
	near.closesCleanly()
	require.True(x, distant.Cancelled() && ticker.Cancelled(), "expected the close to cancel the channel's timers")
	_, err := near.ch.Schedule(0, func() {})
	require.ErrorIs(x, err, net.ErrClosed)
}
