package conformance

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func loopRules() []rule {
	return []rule{
		must("Tasks run once each, first in, first out. `Execute` queues even when called on the loop.",
			by("FIFO", tasksRunInOrder), by("ExecuteAlwaysQueues", executeAlwaysQueues)),
		must("A task wakes a sleeping loop, whenever it arrives. Only a sleeping loop is woken.",
			by("NoLostWakeup", noLostWakeup), by("WakeupElision", wakeupElision)),
		must("A loop with nothing to do sleeps.",
			by("IdleSleeps", idleSleeps)),
		must("Neither tasks nor I/O starve the other, and a busy channel does not starve its neighbours: a batch of reads is at most 2 MiB.",
			by("TasksDoNotStarveIO", tasksDoNotStarveIO), by("BusyChannelStarvesNothing", busyChannelStarvesNothing)),
		must("A panic in a task is logged with its stack, or fails the future of `Submit`, and the loop goes on.",
			by("TaskPanic", taskPanic)),
		must("A tail task runs once, after the tasks of its turn, unless it is cancelled.",
			by("TailTasks", tailTasks)),
		must("Past `WithMaxTasks` a task goes to the rejection policy, which by default refuses it with `ErrQueueFull`. Timers and operations on channels are never refused for that.",
			by("BoundedQueue", boundedQueue), by("RejectionPolicy", rejectionPolicy)),
		must("A future completes once. Its callbacks run once each, in the order added, on its loop. Giving up a wait does not cancel the work.",
			by("Futures", futures)),
		must("Calls that wait fail at once with `ErrOnLoop` on any loop of their own group.",
			by("NoWaitingOnLoop", noWaitingOnLoop)),
		must("`WithLockOSThread` changes nothing that a handler can see.",
			by("LockedThread", lockedThread)),
		must("`WithWatchdog` logs the stack of a blocked loop, and a loop's goroutine carries pprof labels.",
			by("Watchdog", watchdogLogsStack), by("ProfileLabels", profileLabels)),
	}
}

// servingLoop returns the loop of an echoing channel, and the channel's far
// end. Such a loop may be waiting on I/O, which a group's own loop is not.
func (x *trial) servingLoop(options ...core.Option) (core.EventLoop, *peer) {
	near, far := x.accept(x.group(options...), with(echo()))
	return near.ch.Loop(), far
}

func tasksRunInOrder(x *trial) {
	const producers, each = 4, 1000
	loop, _ := x.servingLoop()
	var next [producers]int
	misplaced := 0
	x.together(producers, func(producer int) {
		for i := range each {
			require.NoError(x, loop.Execute(func() {
				if next[producer] != i {
					misplaced++
				}
				next[producer]++
			}))
		}
	})
	x.on(loop, func() {})
	require.Zero(x, misplaced, "tasks that ran out of their submitter's order")
	require.Equal(x, [producers]int{each, each, each, each}, next, "tasks run for each submitter")
}

func executeAlwaysQueues(x *trial) {
	loop, _ := x.servingLoop()
	order := make(chan string, 3)
	release := x.block(loop, func() {
		assert.NoError(x, loop.Execute(func() { order <- "inner" }))
		order <- "outer"
	})
	require.NoError(x, loop.Execute(func() { order <- "waiting" }))
	release()
	for _, want := range []string{"outer", "waiting", "inner"} {
		require.Equal(x, want, receive(x, order, "a task to run"))
	}
}

func noLostWakeup(x *trial) {
	serving, _ := x.servingLoop()
	for _, loop := range []core.EventLoop{serving, x.group().Next()} {
		ran := make(chan struct{}, 1)
		for i := range 300 {
			// Tasks arrive before, as and after the loop falls asleep.
			switch {
			case i%50 == 0:
				time.Sleep(time.Millisecond)
			case i%2 == 0:
				runtime.Gosched()
			}
			require.NoError(x, loop.Execute(func() { ran <- struct{}{} }))
			receive(x, ran, "Execute to wake the loop and the task to run")
		}
	}
}

func wakeupElision(x *trial) {
	loop, _ := x.servingLoop()
	release := x.block(loop)
	before := loop.Stats().Wakeups
	for range 100 {
		require.NoError(x, loop.Execute(func() {}))
	}
	// A Host that is in a handler may have announced its sleep already.
	require.LessOrEqual(x, loop.Stats().Wakeups-before, int64(1), "wakeups of a loop that was awake")
	require.EqualValues(x, 100, loop.Stats().QueuedTasks)
	release()
}

func idleSleeps(x *trial) {
	loop, far := x.servingLoop()
	far.echoes(payload(flood))
	_, err := loop.Schedule(time.Hour, func() {})
	require.NoError(x, err)
	x.idles(loop.Group(), "with a listener, a silent channel and a distant timer")
	far.ping()
}

// keepBusy sees to it that the loop always has a task, until the case ends.
func (x *trial) keepBusy(loop core.EventLoop) {
	var again func()
	again = func() {
		if x.ctx.Err() == nil {
			_ = loop.Execute(again) // refused only once the case is over
		}
	}
	again()
}

func tasksDoNotStarveIO(x *trial) {
	loop, far := x.servingLoop()
	x.keepBusy(loop)
	for range 3 {
		far.ping()
	}
}

func busyChannelStarvesNothing(x *trial) {
	const largestBatch = 2 * mib
	var options []core.Option
	if x.has(core.CapOSSockets) && runtime.GOOS == "linux" { // where too large a size is cut down, not refused
		options = append(options, core.WithReceiveBuffer(2*largestBatch))
	}
	g := x.group(options...)
	var swallowed, batch atomic.Int64
	busy, firehose := x.accept(g, func(ch *core.Channel) error {
		return ch.Pipeline().AddFirst(&hooks{
			read: func(_ *core.Context, in *core.Buffer) {
				swallowed.Add(int64(in.Len()))
				batch.Add(int64(in.Len()))
				time.Sleep(200 * time.Microsecond) // slower than the peer, so input never runs out
			},
			readComplete: func(*core.Context) {
				assert.LessOrEqual(x, batch.Swap(0), int64(largestBatch), "bytes read from one channel in one batch")
			},
		})
	})
	loop := busy.ch.Loop()
	_, neighbour := x.dial(g, with(echo()), core.OnLoop(loop))
	release := x.block(loop)
	firehose.sendEndlessly()
	x.linger() // for the connection to fill
	release()
	x.eventually(func() bool { return swallowed.Load() > 2*largestBatch }, "the busy channel to be read")
	for range 2 {
		neighbour.ping()
		x.on(loop, func() {})
	}
}

func taskPanic(x *trial) {
	loop, far := x.servingLoop()
	require.NoError(x, loop.Execute(func() { panic("task-boom") }))
	_, err := outcome(x, core.Submit(loop, func() (int, error) { panic("submit-boom") }), "Submit")
	var recovered *core.PanicError
	require.ErrorAs(x, err, &recovered)
	require.Equal(x, "submit-boom", recovered.Value)
	far.ping()
	require.Equal(x, 1, x.log.count("task-boom"), "log lines about the panic")
	require.NotZero(x, x.log.count("conformance.taskPanic"), "expected the panic's stack in the log")
}

func tailTasks(x *trial) {
	loop, _ := x.servingLoop()
	order := make(chan string, 8)
	note := func(what string) func() { return func() { order <- what } }
	x.on(loop, func() {
		_, err := loop.AfterTurn(note("tail"))
		assert.NoError(x, err)
		cancelled, err := loop.AfterTurn(note("cancelled"))
		assert.NoError(x, err)
		assert.True(x, cancelled.Cancel())
		assert.NoError(x, loop.Execute(note("task")))
	})
	require.Equal(x, "task", receive(x, order, "the task to run"))
	require.Equal(x, "tail", receive(x, order, "the tail task to run"))
	_, err := loop.AfterTurn(note("from outside"))
	require.NoError(x, err)
	require.Equal(x, "from outside", receive(x, order, "a tail task to wake its loop"))
	x.on(loop, func() {})
	require.Empty(x, order, "tail tasks that ran twice or after Cancel")
}

func boundedQueue(x *trial) {
	const limit = 4
	near, far := x.accept(x.group(core.WithMaxTasks(limit)), nil)
	loop := near.ch.Loop()
	release := x.block(loop)
	var ran atomic.Int32
	count := func() { ran.Add(1) }
	for range limit {
		require.NoError(x, loop.Execute(count))
	}
	require.ErrorIs(x, loop.Execute(count), core.ErrQueueFull)
	_, err := loop.Schedule(0, count)
	require.NoError(x, err, "expected a timer to ignore the bound")
	near.write("bye")
	near.ch.Close()
	release()
	far.hear("bye")
	far.hangUp()
	near.closesCleanly()
	x.eventually(func() bool { return ran.Load() == limit+1 }, "the accepted tasks and the timer, and no others, to run")
}

func rejectionPolicy(x *trial) {
	var attempts []int
	var release func()
	loop := x.group(core.WithMaxTasks(1), core.WithRejectionPolicy(func(loop core.EventLoop, attempt int) bool {
		if attempts = append(attempts, attempt); len(attempts) == 4 {
			release()
			x.eventually(func() bool { return loop.Stats().QueuedTasks == 0 }, "the queue to drain")
		}
		return attempt < 3
	})).Next()
	release = x.block(loop)
	require.NoError(x, loop.Execute(func() {}))
	require.ErrorIs(x, loop.Execute(func() {}), core.ErrQueueFull)
	x.on(loop, func() {})
	require.Equal(x, []int{1, 2, 3, 1}, attempts, "the attempts that the policy was asked about")
}

func futures(x *trial) {
	loop, _ := x.servingLoop()
	release := x.block(loop)
	future := core.Submit(loop, func() (int, error) { return 42, nil })
	order := make(chan int, 4)
	listen := func(id int) {
		future.OnComplete(func(value int, err error) {
			assert.True(x, loop.InEventLoop(), "expected the callback on the future's loop")
			order <- value + id
		})
	}
	listen(0)
	listen(1)
	_, err := future.Wait(endedContext())
	require.ErrorIs(x, err, context.Canceled)
	release()
	require.Equal(x, 42, success(x, future, "the task whose wait was given up"))
	listen(2)
	for id := range 3 {
		require.Equal(x, 42+id, receive(x, order, "a callback"))
	}

	promised, complete := core.NewPromise[int](loop)
	complete(1, nil)
	complete(2, errTest)
	require.Equal(x, 1, success(x, promised, "a promise that was completed twice"))
}

func noWaitingOnLoop(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, nil)
	near, _ := s.connect()
	ctx := x.limited()
	for loop := range g.Loops() {
		x.on(loop, func() {
			_, err := g.Listen(ctx, "tcp", anyPort, nil)
			assert.ErrorIs(x, err, core.ErrOnLoop, "Listen")
			_, err = g.Dial(ctx, "tcp", s.Addr().String(), nil)
			assert.ErrorIs(x, err, core.ErrOnLoop, "Dial")
			_, err = g.ListenPacket(ctx, "udp", anyPort, nil)
			assert.ErrorIs(x, err, core.ErrOnLoop, "ListenPacket")
			_, err = near.ch.Closed().Wait(ctx)
			assert.ErrorIs(x, err, core.ErrOnLoop, "Wait")
			assert.ErrorIs(x, near.ch.WriteContext(ctx, "x"), core.ErrOnLoop, "WriteContext")
			assert.ErrorIs(x, g.Shutdown(ctx), core.ErrOnLoop, "Shutdown")
		})
		require.Equal(x, core.StateStarted, loop.State(), "expected a refused Shutdown to do nothing")
	}
}

func lockedThread(x *trial) {
	loop, far := x.servingLoop(core.WithLockOSThread(true))
	far.echoes(payload(64 * kib))
	x.on(loop, func() { assert.True(x, loop.InEventLoop()) })
}

func watchdogLogsStack(x *trial) {
	loop, far := x.servingLoop(core.WithWatchdog(x.scaled(glance)))
	// A loop that is slow to start the task is reported once, with another stack.
	x.eventually(func() bool {
		defer x.block(loop)()
		return holdsWithin(x.scaled(10*glance), func() bool { return x.log.count("conformance.(*trial).block") > 0 })
	}, "the blocked task's stack in the log")
	far.ping()
}

func profileLabels(x *trial) {
	loop, _ := x.servingLoop()
	defer x.block(loop)()
	for stack := range strings.SplitSeq(goroutineDump(), "\n\n") {
		if strings.Contains(stack, "conformance.(*trial).block.func") {
			require.Regexp(x, `# labels: .*gyre`, stack, "expected pprof labels on the loop's goroutine")
			return
		}
	}
	require.Fail(x, "expected the blocked loop in the goroutine profile")
}
