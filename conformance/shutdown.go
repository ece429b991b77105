package conformance

import (
	"context"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

func shutdownRules() []rule {
	return []rule{
		must("`Shutdown` stops accepting, tells each pipeline, waits for holds, closes the channels gracefully, runs the remaining tasks and hooks, and cancels timers, in that order. Timers, reads and dials work until the channels have closed.",
			by("Order", shutdownOrder).except(throughOffload)),
		must("A reader gets everything that was written before the shutdown, and the answers to input that had left the kernel and waited only on the read limit.",
			by("Drains", shutdownDrains), by("AnswersHeldInput", shutdownAnswersHeldInput)),
		must("When its context ends, `Shutdown` refuses tasks, ends the channels and returns the context's error, even if a task is stuck. Output given up at the close timeout is reported as `ErrStalled`.",
			by("Deadline", shutdownDeadline).except(behindCodec|defaultBuffers), by("StuckTask", shutdownWithStuckTask), by("Stalled", shutdownReportsStall)),
		must("An idle group ends at once, whatever timers it holds, and they report that they were cancelled.",
			by("Idle", shutdownIdle)),
		must("A task, write or dial that races a shutdown is either refused with an error or completes exactly once.",
			by("Race", shutdownRace)),
		must("A loop's five states only move forward. A terminated group refuses all work with `ErrShutdown`, and still runs callbacks, in the caller.",
			by("Afterwards", afterShutdown)),
		must("With `WithQuietPeriod`, a loop takes tasks until it has had none for that long, or until the context ends.",
			by("QuietPeriod", quietPeriod), by("EndlessTasks", shutdownWithEndlessTasks)),
		must("A handler that closes its own channel, or dials again whenever it is closed, does not hold a shutdown up.",
			by("HandlerCloses", handlerClosesAtShutdown), by("Redial", shutdownOutlastsRedialling)),
		must("Once the termination future completes, every channel is inactive and no goroutine or descriptor of the group remains.",
			by("LeavesNothing", shutdownLeavesNothing)),
	}
}

// shutDownBehind returns a channel for the result of a graceful shutdown.
func (x *trial) shutDownBehind(g *core.Group) <-chan error {
	result := make(chan error, 1)
	x.spawn(func() { result <- g.Shutdown(x.ctx) })
	return result
}

func shutdownOrder(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, with(echo()))
	near, far := s.connect()
	release := near.ch.Hold()
	loop := g.Next()
	timer := x.timer(loop.Schedule(time.Hour, func() {}))
	order := make(chan string, 2)
	for _, name := range []string{"first", "second"} {
		require.NoError(x, loop.AddShutdownHook(func() {
			assert.True(x, loop.InEventLoop() && near.count(inactive) == 1 && !timer.Cancelled(),
				"expected hooks on their loop, after the channels have closed and before timers are cancelled")
			order <- name
		}))
	}

	result := x.shutDownBehind(g)
	near.await(shutdown)
	require.True(x, isDone(s.Closed().Done()), "expected the listener to close before pipelines are told")
	_, err := x.transport.Dial(x.limited(), "tcp", s.Addr().String(), core.SocketOptions{})
	x.requireErrno(err, syscall.ECONNREFUSED, "a dial to a group that is shutting down")
	_, err = g.Listen(x.limited(), "tcp", anyPort, nil)
	require.ErrorIs(x, err, core.ErrShutdown)
	require.Equal(x, core.StateShuttingDown, loop.State())

	far.ping()
	x.timer(near.ch.Schedule(time.Millisecond, func() { assert.NoError(x, near.ch.Write("timer")) }))
	far.hear("timer")
	_, backend := x.dial(g, with(echo()))
	backend.ping()
	require.Empty(x, result, "expected Shutdown to wait for the hold")

	release()
	for _, each := range []*peer{far, backend} {
		each.expectEOF()
		each.hangUp()
	}
	require.NoError(x, receive(x, result, "Shutdown to return"))
	require.Equal(x, []event{shutdown, inactive}, near.story(shutdown, inactive))
	require.Equal(x, "first", receive(x, order, "a hook"))
	require.Equal(x, "second", receive(x, order, "a hook"))
	require.True(x, timer.Cancelled())
}

func shutdownDrains(x *trial) {
	g := x.group()
	near, far := x.accept(g, nil)
	sent := near.ch.Send(payload(2 * x.flood()))
	result := x.shutDownBehind(g)
	near.await(shutdown)
	x.staysPending(g.Terminated().Done(), "expected the group to wait for its backlog")
	far.expect(payload(2 * x.flood()))
	far.expectEOF()
	far.hangUp()
	require.NoError(x, receive(x, result, "Shutdown to return"))
	success(x, sent, "the write before Shutdown")
}

func shutdownAnswersHeldInput(x *trial) {
	g := x.group()
	near, far := x.accept(g, with(codec.LineDecoder(kib), &hooks{read: func(c *core.Context, _ *core.Buffer) { c.Write(payload(x.flood())) }}))
	far.say("first\nsecond\n")
	near.await(unwritable)
	result := x.shutDownBehind(g)
	near.await(shutdown)
	x.linger()
	far.expect(payload(x.flood()))
	far.expect(payload(x.flood()))
	far.expectEOF()
	far.hangUp()
	require.NoError(x, receive(x, result, "Shutdown to return"))
}

// shutDownTooSoon gives a shutdown that cannot finish a moment to try.
func (x *trial) shutDownTooSoon(g *core.Group) {
	ctx, cancel := context.WithTimeout(x.ctx, x.scaled(glance))
	defer cancel()
	require.ErrorIs(x, g.Shutdown(ctx), context.DeadlineExceeded)
}

func shutdownDeadline(x *trial) {
	for _, held := range []bool{false, true} {
		g := x.group()
		near, _ := x.accept(g, nil)
		if held {
			near.ch.Hold()
		}
		unsent := near.ch.Send(payload(x.flood()))
		x.shutDownTooSoon(g)
		success(x, g.Terminated(), "termination")
		require.Equal(x, 1, near.count(inactive), "inactive events before termination")
		near.closesWith(context.DeadlineExceeded)
		failure(x, unsent, net.ErrClosed, "the write that nobody read")
	}
}

func shutdownWithStuckTask(x *trial) {
	loop, far := x.servingLoop()
	g := loop.Group()
	release := x.block(loop)
	accepted := core.Submit(loop, func() (bool, error) { return true, nil })
	x.shutDownTooSoon(g)
	require.ErrorIs(x, loop.Execute(func() {}), core.ErrShutdown)
	require.Equal(x, core.StateShutDown, loop.State())
	require.False(x, isDone(g.Terminated().Done()), "expected no termination while a task runs")
	release()
	success(x, g.Terminated(), "termination")
	success(x, accepted, "the task that was accepted before the shutdown")
	far.expectEnd()
}

func shutdownReportsStall(x *trial) {
	g := x.group(core.WithCloseTimeout(x.scaled(glance)))
	near, _ := x.accept(g, nil)
	near.write(payload(x.flood()))
	require.ErrorIs(x, g.Shutdown(x.limited()), core.ErrStalled)
}

// shutdownIdle asks for one prompt shutdown in many, which load cannot prevent.
func shutdownIdle(x *trial) {
	x.eventually(func() bool {
		g := x.group(core.WithLoops(2))
		timer := x.timer(x.serve(g, nil).Loop().Schedule(time.Hour, func() {}))
		time.Sleep(2 * time.Millisecond) // for the loops to fall asleep
		start := time.Now()
		require.NoError(x, g.Shutdown(x.limited()))
		require.True(x, timer.Cancelled(), "expected the timer to be cancelled")
		return time.Since(start) < x.scaled(100*time.Millisecond)
	}, "an idle group to end in under 100ms")
}

func shutdownRace(x *trial) {
	for range 5 {
		g := x.group(core.WithLoops(2))
		s := x.serve(x.group(), nil)
		near := x.dialTo(g, s.Addr(), nil)
		var owed, paid atomic.Int64
		pay := func() { paid.Add(1) }
		race := []func(){
			func() {
				if err := g.Execute(pay); err == nil {
					owed.Add(1)
				} else {
					assert.ErrorIs(x, err, core.ErrShutdown)
				}
			},
			func() {
				owed.Add(2)
				near.ch.Send("x").OnComplete(func(struct{}, error) { pay() })
				near.ch.Closed().OnComplete(func(struct{}, error) { pay() })
			},
			func() {
				if ch, err := outcome(x, g.DialAsync(x.ctx, "tcp", s.Addr().String(), nil), "a dial"); err == nil {
					receive(x, ch.Close().Done(), "a close")
				}
			},
		}
		x.together(len(race)+1, func(i int) {
			if i == len(race) {
				require.NoError(x, g.Shutdown(x.limited()))
				return
			}
			// Bounded, since tasks that keep coming rightly keep a loop alive.
			for tries := 0; tries < 100 && !isDone(g.Terminated().Done()); tries++ {
				race[i]()
				runtime.Gosched()
			}
			receive(x, g.Terminated().Done(), "the group to terminate")
			race[i]()
		})
		require.Equal(x, owed.Load(), paid.Load(), "accepted tasks and callbacks, against those that ran")
	}
}

func afterShutdown(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, nil)
	near := x.dialTo(g, s.Addr(), nil)
	loops := slices.Collect(g.Loops())
	watched := x.spawn(func() {
		for last := core.StateNotStarted; last != core.StateTerminated && x.ctx.Err() == nil; time.Sleep(50 * time.Microsecond) {
			now := loops[0].State()
			require.GreaterOrEqual(x, now, last, "the loop's state")
			last = now
		}
	})
	x.together(2, func(int) { require.NoError(x, g.Shutdown(x.limited())) })
	require.NoError(x, g.Shutdown(x.limited()), "a repeated Shutdown")
	receive(x, watched, "the state Terminated")

	require.Empty(x, slices.Collect(g.Loops()))
	for _, loop := range loops {
		require.Equal(x, core.StateTerminated, loop.State())
		_, scheduleErr := loop.Schedule(0, func() {})
		_, tailErr := loop.AfterTurn(func() {})
		for _, err := range []error{loop.Execute(func() {}), loop.AddShutdownHook(func() {}), scheduleErr, tailErr} {
			require.ErrorIs(x, err, core.ErrShutdown)
		}
	}
	_, err := g.Listen(x.limited(), "tcp", anyPort, nil)
	require.ErrorIs(x, err, core.ErrShutdown, "Listen")
	_, err = g.Dial(x.limited(), "tcp", x.listenRaw().Addr().String(), nil)
	require.ErrorIs(x, err, core.ErrShutdown, "Dial")
	failure(x, near.ch.Send("x"), net.ErrClosed, "a write")

	calls := 0
	near.ch.Close().OnComplete(func(struct{}, error) { calls++ })
	g.Terminated().OnComplete(func(struct{}, error) { calls++ })
	require.Equal(x, 2, calls, "callbacks run in the caller")
}

func quietPeriod(x *trial) {
	quiet := x.scaled(2 * glance)
	g := x.group(core.WithQuietPeriod(quiet))
	lastTask := time.Now()
	result := x.shutDownBehind(g)
	// On a slow machine the loop may rightly end between two of these.
	for range 3 {
		time.Sleep(quiet / 4)
		if submitted := time.Now(); g.Execute(func() {}) == nil {
			lastTask = submitted
		} else {
			require.GreaterOrEqual(x, time.Since(lastTask), quiet, "the time from the last task to a refusal")
		}
	}
	require.NoError(x, receive(x, result, "Shutdown to return"))
	require.GreaterOrEqual(x, time.Since(lastTask), quiet, "the time from the last task to the end")
}

func shutdownWithEndlessTasks(x *trial) {
	g := x.group(core.WithQuietPeriod(time.Hour))
	x.keepBusy(g.Next())
	x.shutDownTooSoon(g)
	success(x, g.Terminated(), "termination")
}

func handlerClosesAtShutdown(x *trial) {
	g := x.group()
	near, far := x.accept(g, with(&hooks{shutdown: func(c *core.Context) {
		c.Channel().Hold()
		c.Write("goodbye")
		c.Close()
	}}))
	result := x.shutDownBehind(g)
	far.hear("goodbye")
	far.expectEOF()
	far.hangUp()
	require.NoError(x, receive(x, result, "Shutdown to return"))
	require.Equal(x, 1, near.count(inactive), "inactive events")
}

func shutdownLeavesNothing(x *trial) {
	for _, graceful := range []bool{true, false} {
		before := takeInventory()
		g := x.group(core.WithLoops(2))
		s := x.serve(g, with(echo()))
		var ends []*probe
		for range 4 {
			ends = append(ends, x.dialTo(g, s.Addr(), nil), s.next())
		}
		ends[0].write(payload(mib))
		if graceful {
			require.NoError(x, g.Shutdown(x.limited()))
		} else {
			x.stop(g)
		}
		require.Empty(x, before.newDescriptors(), "descriptors still open at termination")
		for _, end := range ends {
			require.Equal(x, 1, end.count(inactive), "inactive events before termination")
		}
	}
}
