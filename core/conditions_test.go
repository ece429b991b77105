package core_test

// Each test here is what one condition of the write, close and pause paths is for.

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// flushJournal is a journal that also notes its flushes.
type flushJournal struct{ journal }

func (j *flushJournal) OnFlush(*core.Context) { j.note("flush") }

func TestAFlushFromElsewhereReachesTheHandlers(t *testing.T) {
	j := &flushJournal{}
	ch := looptest.NewChannel(t, j)
	j.take()
	elsewhere(ch.Flush)
	ch.Loop().Run()
	assert.Contains(t, j.take(), "flush")
}

func TestAHandlerIsNotFlushedInItsOwnCloseNorOnceItOrItsChannelHasGone(t *testing.T) {
	closer := &flushJournal{}
	looptest.NewChannel(t, closer)
	closer.take()
	closer.c.Close()
	assert.NotContains(t, closer.take(), "flush")

	for name, leave := range map[string]func(c *core.Context){
		"removed": (*core.Context).Remove,
		"aborted": func(c *core.Context) { c.Channel().Abort(nil) },
	} {
		gate := &flushJournal{}
		ch := looptest.NewChannel(t, gate)
		resume, flushes := gate.c.PauseWrites(), 0
		core.Post(ch.Loop(), func() {
			ch.Send("x")
			resume()
			leave(gate.c)
			flushes = count(gate.events, "flush")
		})
		ch.Loop().Run()
		assert.Equal(t, flushes, count(gate.events, "flush"), name)
		assert.Equal(t, "removed", gate.events[len(gate.events)-1], name)
	}
}

func TestAChannelThatIsAboutToBeAbortedHasNoBacklogAndNoEvents(t *testing.T) {
	loop, _ := newLoggedLoop(t, core.WithMaxBacklog(100<<10))
	j := &journal{}
	doomed := loop.NewChannel(with(j))
	j.c.CountQueued(100 << 10)
	require.ErrorIs(t, doomed.Write("x"), core.ErrBacklogFull)
	assert.Zero(t, doomed.Backlog())
	assert.True(t, j.c.Closing())
	loop.Run()
	assert.NotContains(t, j.take(), "writable false")

	aborted := loop.NewChannel(with(j))
	j.c.CountQueued(10)
	aborted.Abort(nil)
	assert.Zero(t, aborted.Backlog())

	closing := loop.NewChannel(with(j))
	closing.LimitOutput(0)
	require.NoError(t, closing.Write(make([]byte, 90<<10)))
	closing.Close()
	closing.LimitOutput(-1)
	assert.NotContains(t, j.take(), "writable true")
}

func TestWritersAreServedInTheOrderInWhichTheyCame(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			ch := looptest.NewChannel(t)
			ch.LimitOutput(0)
			require.NoError(t, ch.Write(make([]byte, 100<<10)))
			write := func(text string) { assert.NoError(t, ch.WriteContext(context.Background(), text)) }
			go write("1")
			synctest.Wait()
			ch.LimitOutput(-1)
			go write("2")
			synctest.Wait()
			assert.Equal(t, "12", string(ch.Output()[100<<10:]))
		})
	}
}

func TestNothingFollowsAHoleInTheStream(t *testing.T) {
	for name, end := range map[string]func(first *core.Context){
		"while it is open":    func(*core.Context) {},
		"while it is closing": (*core.Context).Close,
	} {
		first, gate := &journal{}, &journal{}
		loop, _ := newLoggedLoop(t)
		heard := &journal{}
		client, server := loop.NewPair(with(heard), with(first, gate))
		resume := gate.c.PauseWrites()
		require.NoError(t, server.Write(1.5))
		loop.Run()
		resume()
		elsewhere(func() { assert.NoError(t, server.Write("behind the hole")) })
		end(first.c)
		loop.Advance(time.Minute)
		assert.NotContains(t, heard.take(), "read behind the hole", name)
		assert.ErrorIs(t, client.Err(), syscall.ECONNRESET, name)
	}
}

func TestAnEncoderThatHasEndedFailsLaterFuturesAndIsAnErrorOnlyOnAnOpenChannel(t *testing.T) {
	for _, sealed := range []bool{false, true} {
		gate, writer := &journal{}, &journal{}
		loop, _ := newLoggedLoop(t)
		ch := loop.NewChannel(with(gate, encoder(func(c *core.Context, msg any) error {
			if msg == 1 {
				return net.ErrClosed
			}
			c.Write(msg)
			return nil
		}), writer))
		if sealed {
			writer.c.EndWrites()
		}
		writer.c.Write(1)
		gate.c.PauseWrites()()
		loop.Run()
		assert.Equal(t, sealed, ch.Err() == nil)
		assert.ErrorIs(t, settled(loop, writer.c.Send("next")), net.ErrClosed)
	}
}

func settled(loop *looptest.Loop, future *core.Future[struct{}]) error {
	loop.Run()
	return outcome(future)
}

func TestAChannelWriteInOnCloseGoesAtOnceIfNothingWaits(t *testing.T) {
	last := &journal{}
	ch := looptest.NewChannel(t, &closeHook{onClose: func(c *core.Context) {
		assert.NoError(t, c.Channel().Write("1"))
		c.Write("2")
	}}, last)
	last.c.Close()
	assert.Equal(t, "12", string(ch.Output()))
}

func TestACloseOnTheLoopFollowsWhatOtherGoroutinesHaveWritten(t *testing.T) {
	ch := looptest.NewChannel(t, &closeHook{onClose: func(c *core.Context) { c.Write(" bye") }})
	elsewhere(func() { assert.NoError(t, ch.Write("accepted")) })
	ch.Close()
	assert.Equal(t, "accepted bye", string(ch.Output()))
}

func TestACloseThatIsDeferredStopsInputAndWritesOnlyUntilThen(t *testing.T) {
	j := &closeHook{}
	ch := looptest.NewChannel(t, j)
	j.take()
	elsewhere(func() { ch.Close() })
	assert.True(t, ch.Paused())
	j.c.Write("still sent")
	assert.Equal(t, "still sent", string(ch.Output()))
	assert.Equal(t, []string{"resume"}, j.take())
}

func TestACloseFromTheLastQueuedOperationTakesEffectAtOnce(t *testing.T) {
	ch, closing := looptest.NewChannel(t), false
	elsewhere(func() {
		assert.NoError(t, ch.Pipeline().Add(onActive(func(c *core.Context) {
			c.Close()
			closing = c.Closing()
		})))
	})
	ch.Loop().Run()
	assert.True(t, closing)
}

type onActive func(c *core.Context)

func (a onActive) OnActive(c *core.Context) { a(c) }

func TestAnEncodersOwnChannelWritesAreBoundedButDoNotMakeItUnwritable(t *testing.T) {
	loop, _ := newLoggedLoop(t, core.WithMaxBacklog(1<<20))
	var err error
	written, piece := 0, make([]byte, 1<<20)
	ch := loop.NewChannel(with(core.OnWrite(func(c *core.Context, _ int) error {
		for ; err == nil && written < 80; written++ {
			assert.True(t, c.Channel().Writable())
			err = c.Channel().Write(piece)
		}
		return nil
	})))
	require.NoError(t, ch.Write(1))
	assert.ErrorIs(t, err, core.ErrBacklogFull)
	assert.Greater(t, written, 60)
}

func TestARefusedWriteOnAStreamIsNoErrorOfItsOwn(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	ch.CloseWrite()
	j.c.Write("dropped")
	j.c.CountQueued(1)
	ch.Loop().Run()
	assert.NotContains(t, j.take(), "error")
	assert.NoError(t, ch.Err())
}

func TestAHandlerWithAGateWritesNothingOnceItsChannelHasClosed(t *testing.T) {
	meter, gate := &turnMeter{}, &journal{}
	ch := looptest.NewChannel(t, meter, gate)
	gate.c.PauseWrites()
	ch.Abort(nil)
	gate.c.Write("x")
	assert.Zero(t, meter.all)
}

func TestAnEncoderThatLeavesInMidMessageFinishesItBeforeItsGateEmpties(t *testing.T) {
	var resume func()
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, msg any) error {
		if resume == nil {
			resume = c.PauseWrites()
			return nil
		}
		c.PauseWrites()
		c.Write("[")
		c.Remove()
		c.Write(msg)
		c.Write("]")
		return nil
	}))
	for _, msg := range []string{"shut", "a", "b"} {
		require.NoError(t, ch.Write(msg))
	}
	resume()
	assert.Equal(t, "[a]b", string(ch.Output()))
}

func TestOnErrorDoesNotWriteIntoTheMiddleOfAMessage(t *testing.T) {
	ch := looptest.NewChannel(t, errorHook(func(c *core.Context) { c.Write("!") }), bracket)
	require.NoError(t, ch.Write(1.5))
	assert.Equal(t, "[]!", string(ch.Output()))
}

func TestAHandlerThatKeepsWritingToItselfLetsTasksRun(t *testing.T) {
	behind, writes, writesBeforeTask := &journal{}, 0, 0
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, _ any) error {
		writes++
		if writes == 10 {
			core.Post(c.Loop(), func() { writesBeforeTask = writes })
		}
		if writes < 100 {
			behind.c.Write("again")
		}
		return nil
	}), behind)
	require.NoError(t, ch.Write("x"))
	ch.Loop().Run()
	assert.Equal(t, [2]int{10, 100}, [2]int{writesBeforeTask, writes})
}

func TestOnlyOnWriteCanDeferAFuture(t *testing.T) {
	ch := looptest.NewChannel(t, flushFunc(func(c *core.Context) { c.DeferWrite() }))
	assert.NoError(t, settled(ch.Loop(), ch.Send("x")))
}

func TestADeferredPieceDuringAClose(t *testing.T) {
	for _, want := range []error{nil, io.ErrNoProgress} {
		first := &journal{}
		var finish func()
		ch := looptest.NewChannel(t, first, encoder(func(c *core.Context, _ any) error {
			done, resume := c.DeferWrite(), c.PauseWrites()
			finish = func() {
				if want != nil {
					c.Channel().Abort(nil)
				}
				c.Write("piece")
				done(want)
				resume()
			}
			return nil
		}))
		sent := ch.Send("x")
		first.c.Close()
		finish()
		assert.ErrorIs(t, settled(ch.Loop(), sent), want)
	}
}

func TestAClosingChannelWaitsForAGateOnlyIfThatCanHelp(t *testing.T) {
	for name, c := range map[string]struct {
		prepare     func(first, gate, writer *core.Context)
		waits, lost bool
	}{
		"only a close and a late write": {func(_, _, writer *core.Context) { writer.Close(); writer.Write("late") }, true, false},
		"bytes that the handler keeps":  {func(_, gate, _ *core.Context) { gate.CountQueued(1) }, true, true},
		"a handshake":                   {func(_, gate, writer *core.Context) { gate.KeepReading(); writer.Write("x") }, false, true},
		"a hole":                        {func(first, _, writer *core.Context) { writer.Write("x"); first.Write(1.5) }, false, true},
	} {
		first, gate, writer := &journal{}, &journal{}, &journal{}
		loop, _ := newLoggedLoop(t)
		ch := loop.NewChannel(with(first, gate, writer))
		gate.c.PauseWrites()
		c.prepare(first.c, gate.c, writer.c)
		first.c.Close()
		loop.Advance(500 * time.Millisecond)
		assert.Equal(t, c.waits, !ch.OutputEnded(), name)
		loop.Advance(time.Minute)
		assert.Equal(t, c.lost, ch.Err() != nil, name)
	}
}

func TestAnOutputThatIsEndingHasTheCloseTimeout(t *testing.T) {
	for _, gated := range []bool{false, true} {
		first, gate := &journal{}, &journal{}
		loop, _ := newLoggedLoop(t)
		ch := loop.NewChannel(with(first, gate))
		ch.LimitOutput(0)
		require.NoError(t, ch.Write("x"))
		if gated {
			gate.c.PauseWrites()
		}
		first.c.CloseWrite()
		loop.Advance(time.Minute)
		assert.ErrorIs(t, ch.Err(), core.ErrStalled)
	}
}

func TestFailLogsAPanic(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	j := &journal{}
	loop.NewChannel(with(j))
	j.c.Fail(&core.PanicError{Value: "elsewhere"})
	assert.Contains(t, logs.String(), "elsewhere")
}

func TestOnlyACloseEndsTheChildren(t *testing.T) {
	mux := &journal{}
	parent := looptest.NewChannel(t, mux)
	child, err := mux.c.OpenChild(&strand{parent: mux.c}, nil)
	require.NoError(t, err)
	assert.NoError(t, settled(parent.Loop(), parent.Send("x")))
	assert.True(t, child.Channel().Active())
}

func TestAChannelThatCannotHearWaitsForOurselves(t *testing.T) {
	mux, stream := &journal{}, &journal{}
	parent := looptest.NewLoop(t).NewChannel(with(mux), core.WithReadLimit(10))
	_, err := mux.c.OpenChild(&strand{parent: mux.c}, with(stream))
	require.NoError(t, err)
	who, _ := stream.c.WaitingFor()
	assert.Equal(t, core.Nobody, who)
	mux.c.CountQueued(100)
	require.True(t, parent.OverReadLimit())
	who, _ = stream.c.WaitingFor()
	assert.Equal(t, core.Ourselves, who)
}

func TestReadingGoesOnWhenABacklogComesAndGoesWithinABatch(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(with(onRead(func(c *core.Context, _ any) {
		c.CountQueued(200)
		c.CountQueued(-200)
		c.Write(make([]byte, 200))
	})), core.WithReadLimit(100))
	ch.FeedString("x")
	assert.True(t, ch.Reading())
}

func TestAHandlerBehindAGateIsPausedByItsOwnClose(t *testing.T) {
	gate, paused := &journal{}, false
	ch := looptest.NewChannel(t, gate, onRead(func(c *core.Context, _ any) {
		c.Close()
		paused = c.Channel().Paused()
	}))
	gate.c.PauseWrites()
	ch.FeedString("x")
	assert.True(t, paused)
}

type onEvent func(event any)

func (e onEvent) OnEvent(_ *core.Context, event any) { e(event) }

func TestAPostponedUserEventIsPassedOnAsItIsWhateverElseWaits(t *testing.T) {
	first, buffer := &journal{}, core.NewBuffer([]byte("mine"))
	datagram := &core.Datagram{Data: []byte("mine")}
	var heard []any
	ch := looptest.NewChannel(t, first, onEvent(func(event any) {
		heard = append(heard, event)
		if event == "start" {
			first.c.FireEvent(buffer)
			first.c.FireEvent(datagram)
		}
	}))
	resume := ch.Pause()
	ch.FeedString("held")
	first.c.FireEvent("start")
	first.c.FireEvent("later")
	require.Len(t, heard, 4)
	assert.Same(t, buffer, heard[1])
	assert.Same(t, datagram, heard[2])
	resume()
	ch.Loop().Run()
	assert.Empty(t, core.Leftovers(ch.Channel))
}

func TestAChannelKeepsNothingOfAHandshakeOrOfInputThatItNeverHandled(t *testing.T) {
	gate := &journal{}
	ch := looptest.NewChannel(t, gate)
	assert.NoError(t, settled(ch.Loop(), ch.Send("x")))
	gate.c.PauseWrites()()
	ch.Loop().Run()
	assert.Empty(t, core.Leftovers(ch.Channel))
	ch.Pause()
	ch.FeedString("held")
	ch.Abort(nil)
	ch.Loop().Run()
	assert.NotContains(t, core.Leftovers(ch.Channel), "an inbox")
}

// closesOnKeep is a message whose copying lets a close overtake its write.
type closesOnKeep struct{ ch *core.Channel }

func (m closesOnKeep) Keep() any { m.ch.Close(); return "kept" }

func TestAWriteThatLosesTheRaceWithACloseIsRefusedAndUncounted(t *testing.T) {
	ch := looptest.NewChannel(t)
	elsewhere(func() { assert.ErrorIs(t, ch.Write(closesOnKeep{ch.Channel}), net.ErrClosed) })
	assert.Empty(t, ch.Output())
	assert.Zero(t, ch.Loop().Group().MemoryStats().OutputHeld)
}

func TestAMemberThatOnlyGetsBroadcastsIsWatchedToo(t *testing.T) {
	loop, _ := newLoggedLoop(t, core.WithStallTimeout(time.Second))
	room := new(core.ChannelSet)
	member := fillRoom(loop, room, 1)[0]
	member.LimitOutput(0)
	require.NoError(t, room.Broadcast("x", nil))
	loop.Advance(2 * time.Second)
	assert.ErrorIs(t, member.Err(), core.ErrStalled)
}

func TestTheBudgetSparesAnOlderBacklogThatIsMoving(t *testing.T) {
	loop, _ := newLoggedLoop(t, core.WithBacklogBudget(1<<20))
	moving, stuck, last := loop.NewChannel(nil), loop.NewChannel(nil), loop.NewChannel(nil)
	for _, ch := range []*looptest.Channel{moving, stuck, last} {
		moving.LimitOutput(1)
		ch.LimitOutput(0)
		require.NoError(t, ch.Write(make([]byte, 400<<10)))
		loop.Advance(300 * time.Millisecond)
	}
	assert.NoError(t, moving.Err())
	assert.ErrorIs(t, stuck.Err(), core.ErrOverBudget)
}

func TestOnErrorCanExplainAFailureThroughTheChannel(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j, errorHook(func(c *core.Context) { assert.NoError(t, c.Channel().Write("why")) }))
	j.c.Fail(io.ErrNoProgress)
	assert.Equal(t, "why", string(ch.Output()))
}

func TestACloseInOnErrorFollowsTheWritesThatCouldNotRunYet(t *testing.T) {
	j := &closeHook{onClose: func(c *core.Context) { c.Write(" bye") }}
	ch := looptest.NewChannel(t, j, errorHook(func(c *core.Context) {
		elsewhere(func() { assert.NoError(t, c.Channel().Write("accepted")) })
		c.Close()
	}))
	j.c.FireError(io.ErrNoProgress)
	assert.Equal(t, "accepted bye", string(ch.Output()))
}

func TestTheFINWaitsForAWriteBehindAnErrorThatIsDealtWith(t *testing.T) {
	last := &journal{}
	ch := looptest.NewChannel(t, errorHook(func(*core.Context) {}), bracket, &closeHook{onClose: func(c *core.Context) {
		elsewhere(func() { assert.NoError(t, errors.Join(c.Channel().Write(1.5), c.Channel().Write("a"))) })
		c.Close()
	}}, last)
	last.c.Close()
	assert.Equal(t, "[][a]", string(ch.Output()))
	assert.True(t, ch.OutputEnded())
}

func TestAPanicAfterTheEndDoesNotChangeTheCause(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	ch := loop.NewChannel(nil)
	ch.FeedEOF()
	core.Await(ch.Channel, ch.Closed(), 0, func(struct{}, error) { panic("late") })
	loop.Run()
	assert.Contains(t, logs.String(), "late")
	assert.NoError(t, ch.Err())
}

func TestInputThatWaitedForADeferredCloseIsABatchOfItsOwn(t *testing.T) {
	var heard []string
	ch := looptest.NewChannel(t, &closeHook{}, onRead(func(c *core.Context, msg any) {
		elsewhere(func() { c.Channel().Close() })
		c.FireRead(msg)
	}), onRead(func(*core.Context, any) { heard = append(heard, "read") }), readComplete(func() { heard = append(heard, "complete") }))
	ch.FeedString("x")
	assert.Equal(t, []string{"complete", "read", "complete"}, heard)
}

func TestAMemberThatEndsDoesNotRunTheRoomsBroadcastsOutOfTurn(t *testing.T) {
	loop, room, meter := looptest.NewLoop(t), new(core.ChannelSet), &turnMeter{}
	leaver := fillRoom(loop, room, 100, meter)[0]
	for range 1000 {
		require.NoError(t, room.Broadcast("x", nil))
	}
	elsewhere(leaver.Flush)
	leaver.Abort(nil)
	loop.Run()
	assert.Less(t, meter.most, 40_000)
}

func TestTheReadLimitIsPassedOnlyByWhatTheKernelRefuses(t *testing.T) {
	j := &journal{}
	ch := looptest.NewLoop(t).NewChannel(with(j), core.WithReadLimit(100<<10))
	j.c.CountQueued(70 << 10)
	for range 100 {
		j.c.Write(make([]byte, 1000))
		require.False(t, ch.OverReadLimit())
	}
}

func TestACloseInTheMiddleOfAMessageWaitsForItsEnd(t *testing.T) {
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, _ any) error {
		c.Write("[")
		c.Close()
		c.Write("]")
		return nil
	}))
	require.NoError(t, ch.Write("x"))
	assert.Equal(t, "[]", string(ch.Output()))
}

func TestACloseThatReachesAGateFollowsEveryAcceptedWrite(t *testing.T) {
	gate, last := &journal{}, &journal{}
	ch := looptest.NewChannel(t, gate, &closeHook{onClose: func(c *core.Context) {
		elsewhere(func() { assert.NoError(t, c.Channel().Write("accepted")) })
		c.Close()
	}}, last)
	resume := gate.c.PauseWrites()
	last.c.Close()
	ch.Loop().Run()
	resume()
	assert.Equal(t, "accepted", string(ch.Output()))
}

func TestBytesThatAHandlerHadBufferedDoNotFollowThoseDroppedAtAGate(t *testing.T) {
	gate, writer := &journal{}, &journal{}
	loop, _ := newLoggedLoop(t)
	refuser := core.OnWrite(func(*core.Context, float64) error { return io.ErrNoProgress })
	ch := loop.NewChannel(with(&batching{}, refuser, gate, writer, &batching{}))
	resume := gate.c.PauseWrites()
	for _, msg := range []any{"before", 1.5, "dropped"} {
		writer.c.Write(msg)
	}
	core.Post(loop, func() { assert.NoError(t, ch.Write("buffered")) })
	resume()
	assert.Equal(t, "[before]", string(ch.Output()))
}
