package conformance

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// receive waits for a value, or for from to close.
func receive[T any](x *trial, from <-chan T, what string) (value T) {
	select {
	case value = <-from:
	case <-time.After(x.scaled(patience)):
		require.FailNowf(x, "timed out", "expected %s within %v", what, x.scaled(patience))
	}
	return value
}

// outcome waits for a future, which may succeed or fail.
func outcome[T any](x *trial, future *core.Future[T], what string) (T, error) {
	receive(x, future.Done(), what+" to complete")
	return future.Wait(context.Background())
}

// success waits for a future that must succeed.
func success[T any](x *trial, future *core.Future[T], what string) T {
	value, err := outcome(x, future, what)
	require.NoError(x, err, "expected %s to succeed", what)
	return value
}

// failure waits for a future that must fail with want.
func failure[T any](x *trial, future *core.Future[T], want error, what string) {
	_, err := outcome(x, future, what)
	require.ErrorIs(x, err, want, "expected %s to fail", what)
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// holdsWithin polls condition, often at first.
func holdsWithin(limit time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 50 * time.Microsecond; !condition(); pause = min(2*pause, 5*time.Millisecond) {
		if time.Now().After(deadline) {
			return condition()
		}
		time.Sleep(pause)
	}
	return true
}

func (x *trial) eventually(condition func() bool, what string) {
	require.True(x, holdsWithin(x.scaled(patience), condition), "expected %s within %v", what, x.scaled(patience))
}

// linger gives something that must not happen the time to.
func (x *trial) linger() { time.Sleep(x.scaled(glance)) }

// staysPending requires that done does not close for a while.
func (x *trial) staysPending(done <-chan struct{}, why string) {
	x.linger()
	require.False(x, isDone(done), why)
}

// on runs step on a loop, and waits for it.
func (x *trial) on(loop core.Executor, step func()) {
	success(x, core.Submit(loop, func() (struct{}, error) {
		step()
		return struct{}{}, nil
	}), "a task")
}

// block holds a loop in a task until release is called, and then runs last in
// that same task.
func (x *trial) block(loop core.EventLoop, last ...func()) (release func()) {
	ctx, release := context.WithCancel(x.ctx)
	entered := make(chan struct{})
	require.NoError(x, loop.Execute(func() {
		close(entered)
		<-ctx.Done()
		for _, step := range last {
			step()
		}
	}))
	receive(x, entered, "a task to start")
	return release
}

// idles requires that the group soon sleeps: for a while, its loops take no
// turn and the process uses next to no CPU. The longer it has been busy the
// longer it must sleep, since on a loaded machine even a spinning loop has gaps.
func (x *trial) idles(g *core.Group, when string) {
	window := max(x.scaled(glance), glance)
	var busy, cpu time.Duration // of the last window that was not quiet
	for quiet, noisy, deadline := 0, 0, x.deadline(); quiet <= noisy/2; {
		require.True(x, quiet > 0 || time.Now().Before(deadline),
			"expected the loops to sleep %s, but in %v they worked for %v and the process used %v of CPU", when, window, busy, cpu)
		busyBefore, cpuBefore := g.Stats().Busy, processCPU()
		time.Sleep(window)
		if worked, used := g.Stats().Busy-busyBefore, processCPU()-cpuBefore; worked == 0 && used < window/5 {
			quiet++
		} else {
			busy, cpu, quiet, noisy = worked, used, 0, min(noisy+1, maxNoisyWindows)
		}
	}
}

// maxNoisyWindows bounds how long idles may ask a group to sleep.
const maxNoisyWindows = 32
