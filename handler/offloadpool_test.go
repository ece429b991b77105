package handler_test

// These tests are about how jobs reach executors, and what may happen while they wait.

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

func TestOffloadGivesEveryBlockedJobAnExecutor(t *testing.T) {
	const executors = 20
	offloader, _ := newOffloader(t, executors)
	loop := looptest.NewLoop(t)
	var arrived sync.WaitGroup
	arrived.Add(executors)
	var channels []*looptest.Channel
	for range executors {
		ch := open(loop, handler.Offload(offloader, func(ch *core.Channel, in *core.Buffer) error {
			arrived.Done()
			arrived.Wait()
			return answer(ch, in)
		}))
		ch.FeedString("x")
		channels = append(channels, ch)
	}
	for _, ch := range channels {
		assert.Equal(t, "x", awaitOutput(ch, 1))
	}
}

func TestOffloadWakesFewExecutorsForABurstOfShortJobs(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const jobs = 64
	offloader, executors := newOffloader(t, jobs)
	loop := looptest.NewLoop(t)
	var channels []*looptest.Channel
	for range jobs {
		channels = append(channels, open(loop, handler.Offload(offloader, answer)))
	}
	for _, ch := range channels {
		ch.FeedString("x")
	}
	for _, ch := range channels {
		assert.Equal(t, "x", awaitOutput(ch, 1))
	}
	assert.Less(t, executors.Stats().Wakeups, int64(jobs/2))
}

func TestOffloadDoesNotWaitForAnExecutorThatHasOtherWork(t *testing.T) {
	for blocked := range 2 {
		offloader, executors := newOffloader(t, 2)
		gate := make(chan struct{})
		for i := range 2 {
			if executor := executors.Next(); i == blocked {
				require.NoError(t, executor.Execute(func() { <-gate }))
			}
		}
		loop := looptest.NewLoop(t)
		first, second := open(loop, handler.Offload(offloader, answer)), open(loop, handler.Offload(offloader, answer))
		first.FeedString("a")
		second.FeedString("b")
		assert.Equal(t, "a", awaitOutput(first, 1))
		assert.Equal(t, "b", awaitOutput(second, 1))
		close(gate)
	}
}

// closeDeferrer keeps every close to itself.
type closeDeferrer struct{}

func (closeDeferrer) OnClose(*core.Context) {}

// inFront is a handler between the socket and Offload, which lends its context to the test.
type inFront struct{ context *core.Context }

func (h *inFront) OnAdded(c *core.Context) { h.context = c }

func TestOffloadStartsNoWaitingJobOnceACloseIsAsked(t *testing.T) {
	for name, ask := range map[string]func(*core.Context){
		"by a handler in front": (*core.Context).Close,
		"by a failure":          func(c *core.Context) { c.Fail(errors.New("failed")) },
		"by a goroutine": func(c *core.Context) {
			var asking sync.WaitGroup
			asking.Go(func() { c.Channel().Close() })
			asking.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			offloader, _ := newOffloader(t, 1)
			loop := looptest.NewLoop(t, quiet)
			work, proceed := stuck(t)
			open(loop, handler.Offload(offloader, work)).FeedString("occupies the executor")
			var ran atomic.Int32
			front := &inFront{}
			ch := open(loop, front, handler.Offload(offloader, func(*core.Channel, *core.Buffer) error {
				ran.Add(1)
				return nil
			}))
			ch.FeedString("waits for the executor", "waits behind that")
			passed := make(chan bool, 1)
			open(loop, handler.Offload(offloader, func(*core.Channel, *core.Buffer) error {
				passed <- true
				return nil
			})).FeedString("last in line")

			ask(front.context)
			proceed()
			receive(t, passed) // the loop has not run meanwhile
			awaitClosed(ch)
			assert.Zero(t, ran.Load())
		})
	}
}

func TestOffloadGoesOnWhileALaterHandlerDefersTheClose(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	loop := looptest.NewLoop(t, quiet)
	work, proceed := stuck(t)
	open(loop, handler.Offload(offloader, work)).FeedString("occupies the executor")
	got := make(chan string, 2)
	ch := open(loop, handler.Offload(offloader, func(_ *core.Channel, in *core.Buffer) error {
		got <- in.String()
		return nil
	}), closeDeferrer{})
	ch.FeedString("a", "b")
	ch.Close()
	proceed()
	loop.Await(func() bool { return len(got) == 2 })
	assert.Equal(t, []string{"a", "b"}, []string{<-got, <-got})
	ch.Abort(nil)
}

func TestOffloadLetsAFailureOvertakeItsQueue(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	work, _ := stuck(t)
	front, after := &inFront{}, &witness{}
	ch := open(looptest.NewLoop(t, quiet), front, handler.Offload(offloader, work), after)
	ch.FeedString("a", "b")
	cause := errors.New("failed")
	front.context.Fail(cause)
	ch.Loop().Run()
	assert.Equal(t, []error{cause}, after.errs, "in time for a last message")
}

func TestOffloadCountsItsQueueAsHeldInput(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	work, proceed := stuck(t)
	ch := looptest.NewChannel(t, handler.Offload(offloader, work))
	held := func() int64 { return ch.Channel.Loop().Group().MemoryStats().InputHeld }
	ch.Feed(make([]byte, 10_000), make([]byte, 10_000))
	assert.InDelta(t, 20_000, held(), 1000)
	proceed()
	ch.Loop().Await(func() bool { return held() == 0 })
	assert.Len(t, awaitOutput(ch, 20_000), 20_000)
}

func TestOffloadedWorkCannotWaitForItsGroupsShutdown(t *testing.T) {
	offloader, executors := newOffloader(t, 1)
	group, result := newGroup(t), make(chan error, 1)
	conn := dial(t, listen(t, group, func(ch *core.Channel) error {
		return ch.Pipeline().Add(handler.Offload(offloader, func(*core.Channel, *core.Buffer) error {
			result <- group.Shutdown(bounded(t))
			return nil
		}))
	}))
	_, err := conn.Write([]byte("x"))
	require.NoError(t, err)
	assert.ErrorIs(t, receive(t, result), core.ErrOnLoop)

	require.NoError(t, conn.Close())
	_, err = core.Submit(executors, func() (bool, error) { return true, group.Shutdown(bounded(t)) }).Wait(bounded(t))
	assert.NoError(t, err, "the executor's other tasks may")
}

func TestOffloadAllocatesOnlyTheCopyThatWorkKeeps(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector makes pools drop things")
	}
	offloader, _ := newOffloader(t, 2)
	conn := dial(t, listen(t, newGroup(t), func(ch *core.Channel) error {
		return ch.Pipeline().Add(handler.Offload(offloader, answer))
	}))
	message := make([]byte, 64)
	assert.LessOrEqual(t, testing.AllocsPerRun(200, func() {
		_, err := conn.Write(message)
		require.NoError(t, err)
		_, err = conn.Read(message)
		require.NoError(t, err)
	}), 2+2*testenv.AllocsPerWake())
}
