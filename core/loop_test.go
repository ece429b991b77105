package core_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

func TestTailTasksFollowTheTurnsTasks(t *testing.T) {
	loop := looptest.NewLoop(t)
	var ran []string
	note := func(name string) func() { return func() { ran = append(ran, name) } }
	_, err := loop.AfterTurn(note("tail"))
	require.NoError(t, err)
	removed, err := loop.AfterTurn(note("removed"))
	require.NoError(t, err)
	require.NoError(t, loop.Execute(note("task")))
	require.True(t, removed.Cancel())
	loop.Run()
	assert.Equal(t, []string{"task", "tail"}, ran)
}

func TestBoundedQueueAsksThePolicyOnlyOffTheLoop(t *testing.T) {
	var attempts []int
	loop := looptest.NewLoop(t, core.WithMaxTasks(1), core.WithRejectionPolicy(func(_ core.EventLoop, attempt int) bool {
		attempts = append(attempts, attempt)
		return attempt < 3
	}))
	ch := loop.NewChannel(nil)
	require.NoError(t, loop.Execute(func() {}))
	require.ErrorIs(t, loop.Execute(func() {}), core.ErrQueueFull)
	assert.Empty(t, attempts)
	elsewhere(func() {
		assert.ErrorIs(t, loop.Execute(func() {}), core.ErrQueueFull)
		assert.NoError(t, ch.Write("not a task"))
	})
	assert.Equal(t, []int{1, 2, 3}, attempts)
	assert.EqualValues(t, 1, loop.Stats().QueuedTasks)
	assert.Equal(t, "not a task", string(ch.Output()))
	assert.NoError(t, loop.Execute(func() {}))
}

func TestOnlyASleepingLoopIsWoken(t *testing.T) {
	loop := looptest.NewLoop(t)
	before := loop.Stats().Wakeups
	for range 100 {
		require.NoError(t, loop.Execute(func() { _ = loop.Execute(func() {}) }))
	}
	loop.Run()
	assert.Equal(t, before+1, loop.Stats().Wakeups)
}

func TestQuietPeriodCountsFromTheLastTask(t *testing.T) {
	loop := looptest.NewLoop(t, core.WithQuietPeriod(time.Second))
	hooked := false
	require.NoError(t, loop.AddShutdownHook(func() { hooked = true }))
	ticker, err := loop.ScheduleAtFixedRate(0, 100*time.Millisecond, func() {})
	require.NoError(t, err)
	loop.Shutdown()
	loop.Await(func() bool { return hooked })
	for range 5 {
		loop.Advance(900 * time.Millisecond)
		require.NoError(t, loop.Execute(func() {}))
	}
	loop.Advance(time.Second - 1)
	assert.Equal(t, core.StateShuttingDown, loop.State())
	loop.Advance(1)
	assert.ErrorIs(t, loop.Execute(func() {}), core.ErrShutdown)
	assert.True(t, ticker.Cancelled())
}

func TestFutureCallbacks(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	future, complete := core.NewPromise[int](loop)
	var got []int
	future.OnComplete(func(v int, _ error) { got = append(got, v) })
	future.OnComplete(func(int, error) { panic("in a callback") })
	require.ErrorIs(t, outcome(future), core.ErrOnLoop)
	elsewhere(func() { complete(1, nil); complete(2, errors.New("late")) })
	future.OnComplete(func(v int, _ error) { got = append(got, v*10) })
	assert.Empty(t, got, "callbacks belong on the loop")
	loop.Run()
	assert.Equal(t, []int{1, 10}, got)
	assert.Contains(t, logs.String(), "in a callback")

	loop.Shutdown()
	loop.Await(func() bool { return loop.State() == core.StateTerminated })
	future.OnComplete(func(v int, _ error) { got = append(got, v*100) })
	assert.Equal(t, []int{1, 10, 100}, got)
}

func TestSubmitReportsAPanic(t *testing.T) {
	logs, cause := &logBuffer{}, errors.New("boom")
	_, err := core.Submit(newExecutors(t, logs.option()), func() (int, error) { panic(cause) }).Wait(patient(t))
	var panicked *core.PanicError
	require.ErrorAs(t, err, &panicked)
	assert.ErrorIs(t, err, cause)
	assert.Contains(t, string(panicked.Stack), "TestSubmitReportsAPanic")
	assert.Contains(t, logs.String(), "boom")
}

func TestLoopOutlivesGoexit(t *testing.T) {
	logs := &logBuffer{}
	loop := newExecutors(t, logs.option()).Next()
	require.NoError(t, loop.Execute(runtime.Goexit))
	onLoop, err := core.Submit(loop, func() (bool, error) { return loop.InEventLoop(), nil }).Wait(patient(t))
	require.NoError(t, err)
	assert.True(t, onLoop)
	assert.Contains(t, logs.String(), "Goexit")
}

func TestExecutorGroupRunsBlockingWorkSideBySide(t *testing.T) {
	group := newExecutors(t, core.WithLoops(4))
	var arrived sync.WaitGroup
	arrived.Add(4)
	var futures []*core.Future[int]
	for range 4 {
		futures = append(futures, core.Submit(group, func() (int, error) {
			arrived.Done()
			arrived.Wait()
			return 0, nil
		}))
	}
	for _, future := range futures {
		_, err := future.Wait(patient(t))
		require.NoError(t, err)
	}
	_, err := group.Listen(patient(t), "tcp", "127.0.0.1:0", nil)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestChooserIndexIsTakenModulo(t *testing.T) {
	group := newExecutors(t, core.WithLoops(3), core.WithChooser(func([]core.EventLoop) int { return 5 }))
	assert.Same(t, slices.Collect(group.Loops())[2], group.Next())
}

func blockUntil(release <-chan struct{}) { <-release }

func TestWatchdogLogsTheBlockedStack(t *testing.T) {
	logs, release := &logBuffer{}, make(chan struct{})
	group := newExecutors(t, logs.option(), core.WithLoops(1), core.WithWatchdog(20*time.Millisecond))
	defer close(release)
	require.NoError(t, group.Execute(func() { blockUntil(release) }))
	assert.Eventually(t, func() bool { return strings.Contains(logs.String(), "blockUntil") }, 30*time.Second, time.Millisecond)
}

func TestShutdownReturnsThoughATaskIsStuck(t *testing.T) {
	group, release := newExecutors(t, core.WithLoops(1)), make(chan struct{})
	require.NoError(t, group.Execute(func() { blockUntil(release) }))
	accepted := core.Submit(group, func() (int, error) { return 7, nil })
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	require.ErrorIs(t, group.Shutdown(ctx), context.DeadlineExceeded)
	assert.ErrorIs(t, group.Execute(func() {}), core.ErrShutdown)
	close(release)
	value, err := accepted.Wait(patient(t))
	require.NoError(t, err)
	assert.Equal(t, 7, value)
}

func TestBadOptionsAreNamed(t *testing.T) {
	for name, option := range map[string]core.Option{
		"WithLoops(-1)":          core.WithLoops(-1),
		"WithIORatio(101)":       core.WithIORatio(101),
		"WithMaxTasks(-1)":       core.WithMaxTasks(-1),
		"WithBacklogBudget(0)":   core.WithBacklogBudget(0),
		"WithQuietPeriod(-1s)":   core.WithQuietPeriod(-time.Second),
		"WithLogger":             core.WithLogger(nil),
		"WithChooser":            core.WithChooser(nil),
		"WithWatermarks(9, 1)":   core.WithWatermarks(9, 1),
		"WithCloseTimeout(0s)":   core.WithCloseTimeout(0),
		"WithSendBuffer(-1)":     core.WithSendBuffer(-1),
		"OnLoop":                 core.OnLoop(looptest.NewLoop(t)),
		"option is nil":          nil,
		"lacks select strategy:": core.WithSelectStrategy(func(bool) core.SelectAction { return core.SelectPoll }),
	} {
		_, err := core.NewExecutorGroup(option)
		assert.ErrorContains(t, err, name)
	}
}

func TestTimersThatRunBehindDoNotHoldShutdownOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := newExecutors(t, core.WithLoops(1))
		for range 100 {
			_, err := group.Next().ScheduleAtFixedRate(0, time.Millisecond, func() { time.Sleep(time.Millisecond) })
			require.NoError(t, err)
		}
		time.Sleep(time.Second)
		assert.NoError(t, group.Shutdown(patient(t)))
	})
}

func TestChannelOutlivesGoexitInItsHandler(t *testing.T) {
	group, err := core.NewGroup(transport.Default(), (&logBuffer{}).option())
	require.NoError(t, err)
	listener, err := group.Listen(patient(t), "tcp", "127.0.0.1:0", with(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
		c.Close()
		runtime.Goexit()
	})))
	require.NoError(t, err)
	ch, err := group.Dial(patient(t), "tcp", listener.Addr().String(), nil)
	require.NoError(t, err)
	require.NoError(t, ch.Write("go"))
	_, err = ch.Closed().Wait(patient(t))
	assert.NoError(t, err)
	assert.NoError(t, group.Shutdown(patient(t)))
}
