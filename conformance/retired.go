package conformance

// This file owns the cases about a loop whose channel has closed, which with
// LoopPerChannel gives up its goroutine.

import (
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// abandoned returns the context of a channel that its peer has reset, once its
// loop has had the chance to retire.
func (x *trial) abandoned() *core.Context {
	near, far := x.pair(x.group(), nil)
	c := x.contextOf(near.ch, near)
	far.ch.Abort(nil)
	receive(x, near.ch.Closed().Done(), "the reset channel to close")
	x.awaitRetirement(c.Loop())
	return c
}

func (x *trial) awaitRetirement(loop core.EventLoop) {
	if x.info.LoopPerChannel {
		x.eventually(func() bool { return !slices.Contains(slices.Collect(loop.Group().Loops()), loop) }, "the loop to retire")
	}
}

func retiredLoopTakesWork(x *trial) {
	loop := x.abandoned().Loop()
	require.Equal(x, core.StateStarted, loop.State())
	ran := make(chan bool, 1)
	note := func() { ran <- loop.InEventLoop() }
	for _, start := range []func(){
		func() { require.NoError(x, loop.Execute(note)) },
		func() { x.timer(loop.Schedule(time.Millisecond, note)) },
		func() {
			_, err := loop.AfterTurn(note)
			require.NoError(x, err)
		},
	} {
		start()
		require.True(x, receive(x, ran, "work on the loop of a closed channel"), "expected it to run on that loop")
		x.awaitRetirement(loop)
	}
	future, _ := core.NewPromise[int](loop)
	require.True(x, future.Loop() == loop, "expected a future to name the same loop after that was revived")
	require.NoError(x, loop.AddShutdownHook(note))
	require.NoError(x, loop.Group().Shutdown(x.limited()))
	require.True(x, receive(x, ran, "the shutdown hook"), "expected it to run on its loop")
	require.Equal(x, core.StateTerminated, loop.State())
	require.ErrorIs(x, loop.Execute(note), core.ErrShutdown)
}

func callbackAfterRetirement(x *trial) {
	c := x.abandoned()
	var mu sync.Mutex
	done := make(chan struct{})
	mu.Lock()
	added := x.spawn(func() {
		c.Channel().Closed().OnComplete(func(struct{}, error) {
			mu.Lock()
			defer mu.Unlock()
			assert.True(x, c.Loop().InEventLoop(), "expected the callback on its loop")
			close(done)
		})
	})
	returned := holdsWithin(x.scaled(patience), func() bool { return isDone(added) })
	mu.Unlock()
	require.True(x, returned, "expected OnComplete to return without running its callback")
	receive(x, done, "the callback")
}

func contextAfterRetirement(x *trial) {
	c := x.abandoned()
	future, complete := core.NewPromise[string](c.Loop())
	done := make(chan struct{})
	future.OnComplete(func(answer string, _ error) {
		c.Write(answer)
		close(done)
	})
	x.awaitRetirement(c.Loop())
	complete("too late", nil)
	receive(x, done, "the callback's write to be dropped")
}

// orderAcrossRetirement adds callbacks with growing pauses, so that some find the loop
// running, some retiring and some retired.
func orderAcrossRetirement(x *trial) {
	const count = 200
	closed := x.abandoned().Channel().Closed()
	order := make(chan int, count)
	for i := range count {
		closed.OnComplete(func(struct{}, error) { order <- i })
		if i%10 == 0 {
			time.Sleep(time.Duration(i) * time.Microsecond)
		}
	}
	for want := range count {
		require.Equal(x, want, receive(x, order, "a callback"), "the callback to run next")
	}
}
