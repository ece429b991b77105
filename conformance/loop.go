package conformance

import (
	"runtime"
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
		must("Neither tasks nor I/O starve the other, and a busy channel does not starve its neighbours.",
			by("TasksDoNotStarveIO", tasksDoNotStarveIO), by("BusyChannelStarvesNothing", busyChannelStarvesNothing)),
		must("A panic in a task is logged with its stack, or fails the future of `Submit`, and the loop goes on.",
			by("TaskPanic", taskPanic)),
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

func tasksDoNotStarveIO(x *trial) {
	loop, far := x.servingLoop()
	var again func()
	again = func() {
		if x.ctx.Err() == nil {
			_ = loop.Execute(again) // refused only once the case is over
		}
	}
	again()
	for range 3 {
		far.ping()
	}
}

func busyChannelStarvesNothing(x *trial) {
	g := x.group()
	var swallowed atomic.Int64
	busy, firehose := x.accept(g, func(ch *core.Channel) error {
		return ch.Pipeline().AddFirst(&hooks{read: func(*core.Context, *core.Buffer) {
			swallowed.Add(1)
			time.Sleep(200 * time.Microsecond) // slower than the peer, so input never runs out
		}})
	})
	loop := busy.ch.Loop()
	_, neighbour := x.dial(g, with(echo()), core.OnLoop(loop))
	x.spawn(func() {
		for err := error(nil); err == nil; {
			_, err = firehose.Write(payload(256 * kib))
		}
	})
	x.eventually(func() bool { return swallowed.Load() > 2 }, "the busy channel to be read")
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
