package core_test

// Each test here fails if one guard of the write path is taken out.

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// midBatch returns a channel whose batch already has a write, so that the next
// ones take the shortest path.
func midBatch(t *testing.T, before ...core.Handler) (*looptest.Channel, *core.Context) {
	loop, _ := newLoggedLoop(t)
	j := &journal{}
	ch := loop.NewChannel(with(append(before, j)...))
	j.c.Write("a")
	return ch, j.c
}

func TestALaterWriteOfABatchDoesNotOvertakeAQueuedOne(t *testing.T) {
	ch, c := midBatch(t)
	elsewhere(func() { assert.NoError(t, ch.Write("b")) })
	c.Write("c")
	var set core.ChannelSet
	set.Add(ch.Channel)
	require.NoError(t, set.Broadcast("d", nil))
	c.Write("e")
	assert.Equal(t, "abcde", string(ch.Output()))
}

func TestALaterWriteOfABatchWaitsAtAGate(t *testing.T) {
	gate := &journal{}
	ch, c := midBatch(t, gate)
	resume := gate.c.PauseWrites()
	c.Write("b")
	require.Equal(t, "a", string(ch.Output()))
	resume()
	assert.Equal(t, "b", string(ch.Output()))
}

func TestALaterWriteOfABatchIsDroppedAfterAnyEnding(t *testing.T) {
	for name, end := range map[string]func(*core.Context){
		"Close": (*core.Context).Close, "CloseWrite": (*core.Context).CloseWrite,
		"Fail": func(c *core.Context) { c.Fail(nil) },
	} {
		ch, c := midBatch(t)
		end(c)
		c.Write("late")
		late := c.Send("late")
		assert.Equal(t, "a", string(ch.Output()), name)
		assert.ErrorIs(t, outcome(late), net.ErrClosed, name)
	}
}

func TestALaterWriteOfABatchKeepsItsFuture(t *testing.T) {
	ch, c := midBatch(t)
	ch.LimitOutput(1)
	c.Write("b")
	sent := c.Send("c")
	ch.LimitOutput(1)
	require.ErrorIs(t, outcome(sent), core.ErrOnLoop)
	ch.LimitOutput(1)
	assert.NoError(t, outcome(sent))
}

func TestAWriteFromInsideAnEncoderHasNeitherItsPlaceNorItsFuture(t *testing.T) {
	ch, c := midBatch(t, encoder(func(c *core.Context, msg any) error {
		c.Write("[")
		if b, ok := msg.(*core.Buffer); ok && b.String() == "b" {
			assert.NoError(t, c.Channel().Write("inner"))
		}
		c.Write(msg)
		c.Write("]")
		return nil
	}), encoder(func(c *core.Context, msg any) error { c.Write(msg); return nil }))
	c.Write("b")
	c.Write("c")
	assert.Equal(t, "[a][b][inner][c]", string(ch.Output()))
}

func TestWritesBehindALostMessageDoNotCloseTheGap(t *testing.T) {
	for name, lose := range map[string]func() error{
		"error": func() error { return errors.New("cannot encode") },
		"panic": func() error { panic("cannot encode") },
	} {
		ch, _ := midBatch(t, core.OnWrite(func(*core.Context, int) error { return lose() }))
		var behind *core.Future[struct{}]
		elsewhere(func() {
			assert.NoError(t, ch.Write(1))
			behind = ch.Send("behind")
		})
		assert.Equal(t, "a", string(ch.Output()), name)
		assert.ErrorContains(t, outcome(behind), "cannot encode", name)
	}
}

// stubborn answers each error with a message that nothing encodes.
type stubborn struct{ calls int }

func (s *stubborn) OnError(c *core.Context, _ error) {
	s.calls++
	c.Write(s)
}

func TestAFailingWriteFromOnErrorClosesWithBothCauses(t *testing.T) {
	first, s := &journal{}, &stubborn{}
	ch, _ := midBatch(t, first, s)
	first.c.FireError(syscall.EPROTO)
	assert.Equal(t, "a", string(ch.Output()))
	assert.ErrorIs(t, ch.Err(), syscall.EPROTO)
	assert.ErrorContains(t, ch.Err(), "no handler encodes")
	assert.Equal(t, 1, s.calls)
}

// framer encodes writes and answers reads, both in one reused buffer.
type framer struct {
	frame   []byte
	running bool
	during  func()
	t       *testing.T
}

func (f *framer) emit(c *core.Context, kind string, body []byte) {
	assert.False(f.t, f.running, "entered in the middle of its own call")
	f.running = true
	f.frame = append(append(f.frame[:0], kind...), body...)
	if during := f.during; during != nil {
		f.during = nil
		during()
	}
	c.WriteBytes(f.frame)
	c.Flush()
	f.running = false
}

func (f *framer) OnRead(c *core.Context, msg any) { f.emit(c, " PONG ", msg.(*core.Buffer).Bytes()) }

func (f *framer) OnWrite(c *core.Context, msg any) error {
	f.emit(c, " TEXT ", msg.(*core.Buffer).Bytes())
	return nil
}

func TestAQueuedWriteWaitsForTheHandlerThatWouldEncodeIt(t *testing.T) {
	f := &framer{t: t}
	ch := looptest.NewChannel(t, f)
	f.during = func() { elsewhere(func() { assert.NoError(t, ch.Write("news")) }) }
	ch.FeedString("ping")
	assert.Equal(t, " TEXT news PONG ping", string(ch.Output()))
}

func TestHandlersThatFireAtEachOtherWithoutEndLoseOnlyTheirChannel(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	first := &journal{}
	ch := loop.NewChannel(with(first, core.OnMessage(func(_ *core.Context, n int) { first.c.FireRead(n + 1) })))
	first.c.FireRead(0)
	assert.ErrorContains(t, ch.Err(), "without end")
}

func TestAFastReaderIsNeverCalledSlow(t *testing.T) {
	ch, c := midBatch(t)
	for range 1000 {
		c.Write(strings.Repeat("x", 1000))
		require.True(t, ch.Writable())
	}
	assert.Len(t, ch.Output(), 1+1000*1000)
}

func TestAnUnwritableChannelStillOffersItsBacklogBeforeItIsAborted(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(nil, core.WithWatermarks(1, 1), core.WithMaxBacklog(100))
	elsewhere(func() { assert.NoError(t, ch.Write("0123456789")) })
	for range 99 {
		require.NoError(t, ch.Write("0123456789"))
	}
	assert.Len(t, ch.Output(), 1000)
}

func TestATaskThatWritesToVeryManyChannelsSendsAsItGoes(t *testing.T) {
	loop := looptest.NewLoop(t, core.WithBacklogBudget(100<<10))
	var channels []*looptest.Channel
	for range 100 {
		channels = append(channels, loop.NewChannel(nil))
	}
	for written, ch := range channels {
		require.NoError(t, ch.Write(make([]byte, 4<<10)))
		require.LessOrEqual(t, int64(written)<<12-loop.Stats().BytesWritten, int64(100<<10))
	}
}

// batching writes what it is given only when it is flushed, in brackets.
type batching struct {
	journal
	pending string
}

func (b *batching) OnWrite(_ *core.Context, msg any) error {
	b.pending += msg.(*core.Buffer).String()
	return nil
}

func (b *batching) OnFlush(c *core.Context) {
	if b.pending != "" {
		c.Write("[" + b.pending + "]")
		b.pending = ""
	}
}

func TestReplayedWritesEnterTheGatesOwnerWithTheirFutures(t *testing.T) {
	owner := &batching{}
	ch := looptest.NewChannel(t, owner)
	resume := owner.c.PauseWrites()
	require.NoError(t, errors.Join(ch.Write("a"), ch.Write("b")))
	sent := ch.Send("c")
	ch.LimitOutput(0)
	resume()
	ch.LimitOutput(4)
	require.ErrorIs(t, outcome(sent), core.ErrOnLoop)
	ch.LimitOutput(-1)
	assert.Equal(t, "[abc]", string(ch.Output()))
	assert.NoError(t, outcome(sent))
}

func TestReplayedWritesPassAnOwnerThatHasLeft(t *testing.T) {
	owner := &batching{}
	ch := looptest.NewChannel(t, owner)
	owner.c.PauseWrites()
	require.NoError(t, ch.Write("a"))
	owner.c.Remove()
	assert.Equal(t, "a", string(ch.Output()))
}

func TestAGatesOwnerFinishesItsMessageAfterAFailure(t *testing.T) {
	owner := &journal{}
	ch, c := midBatch(t, owner)
	resume := owner.c.PauseWrites()
	c.Fail(nil)
	ch.Loop().Run()
	owner.c.Write("b")
	resume()
	assert.Equal(t, "ab", string(ch.Output()))
	assert.True(t, ch.OutputEnded())
}

type flushFunc func(*core.Context)

func (f flushFunc) OnFlush(c *core.Context) { f(c) }

func TestAWriteFromInsideAFlushFollowsIt(t *testing.T) {
	done := false
	ch, _ := midBatch(t, flushFunc(func(c *core.Context) {
		if written, _ := c.Progress(); written > 0 && !done {
			done = true
			c.Write("<")
			assert.NoError(t, c.Channel().Write("inner"))
			c.Write(">")
		}
	}))
	assert.Equal(t, "a<>inner", string(ch.Output()))
}

func TestAnAnswerToAnEncodersEventWaitsForThatEncoder(t *testing.T) {
	ch, c := midBatch(t, encoder(func(c *core.Context, msg any) error {
		if c.Write("["); msg.(*core.Buffer).String() == "b" {
			c.FireRead(1)
		}
		c.Write(msg)
		c.Write("]")
		return nil
	}), core.OnMessage(func(c *core.Context, _ int) { c.Write("answer") }))
	c.Write("b")
	assert.Equal(t, "[a][b][answer]", string(ch.Output()))
}

func TestNoEncoderRunsForAChannelThatHasClosed(t *testing.T) {
	encoded := 0
	ch := looptest.NewChannel(t, core.OnWrite(func(*core.Context, int) error { encoded++; return nil }))
	elsewhere(func() { assert.NoError(t, ch.Write(1)) })
	ch.Abort(nil)
	ch.Loop().Run()
	assert.Zero(t, encoded)
}

func TestALaterPanicDoesNotFailAnEarlierWrite(t *testing.T) {
	ch, c := midBatch(t, core.OnMessage(func(*core.Context, *core.Buffer) { panic("later") }))
	ch.LimitOutput(0)
	sent := c.Send("b")
	ch.FeedString("x")
	ch.LimitOutput(-1)
	assert.NoError(t, outcome(sent))
}

// replier runs a function in OnRead, and could be entered by a write or an error.
type replier func(*core.Context)

func (r replier) OnRead(c *core.Context, _ any)    { r(c) }
func (replier) OnError(c *core.Context, err error) { c.FireError(err) }

func TestAWriteBehindAQueuedCloseFails(t *testing.T) {
	var late *core.Future[struct{}]
	ch, _ := midBatch(t, replier(func(c *core.Context) {
		elsewhere(func() { c.Channel().Close() })
		late = c.Send("late")
		elsewhere(c.Channel().Flush)
	}))
	ch.FeedString("x")
	assert.Equal(t, "a", string(ch.Output()))
	assert.ErrorIs(t, outcome(late), net.ErrClosed)
}

func TestWritesWaitForTheVerdictOnOneThatFailed(t *testing.T) {
	ch, _ := midBatch(t, replier(func(c *core.Context) {
		c.Write(1)
		c.Write("behind")
	}))
	ch.FeedString("x")
	assert.Equal(t, "a", string(ch.Output()))
	assert.ErrorContains(t, ch.Err(), "no handler encodes")
}

type closeFunc func(*core.Context)

func (f closeFunc) OnClose(c *core.Context) { f(c) }

func TestNothingFollowsAHandlersLastWord(t *testing.T) {
	var late *core.Future[struct{}]
	ch, c := midBatch(t, closeFunc(func(c *core.Context) {
		c.Write("bye")
		c.Close()
		c.Write("late")
		late = c.Send("")
	}))
	c.Close()
	assert.Equal(t, "abye", string(ch.Output()))
	assert.ErrorIs(t, outcome(late), net.ErrClosed)
}

func TestAWriteAcceptedWhileACloseTravelsIsSent(t *testing.T) {
	ch, c := midBatch(t, closeFunc(func(c *core.Context) {
		elsewhere(func() { assert.NoError(t, c.Channel().Write("b")) })
		c.Close()
	}))
	c.Close()
	assert.Equal(t, "ab", string(ch.Output()))
}

func TestChannelWritesFailWhileItsCloseIsDeferred(t *testing.T) {
	ch, _ := midBatch(t, closeFunc(func(*core.Context) {}))
	ch.Close()
	assert.ErrorIs(t, ch.Write("late"), net.ErrClosed)
	ch.Abort(nil)
}

// closer closes its channel at the last moment before it would be queued.
type closer struct{ ch *core.Channel }

func (m closer) Keep() any {
	m.ch.Close()
	return m
}

func TestAWriteThatLosesTheRaceWithACloseIsRefused(t *testing.T) {
	ch, _ := midBatch(t)
	elsewhere(func() { assert.ErrorIs(t, ch.Write(closer{ch.Channel}), net.ErrClosed) })
}

func TestAChannelThatIsToBeAbortedDoesNotCloseCleanlyFirst(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	j := &journal{}
	ch := loop.NewChannel(with(j), core.WithMaxBacklog(10), core.WithHalfClose(true))
	ch.FeedEOF()
	j.c.CountQueued(10)
	require.ErrorIs(t, ch.Write("x"), core.ErrBacklogFull)
	j.c.Close()
	loop.Run()
	assert.Contains(t, j.events, "error")
}

func TestConfigureChangesLimitsAndNothingElse(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(nil, core.WithWatermarks(1, 1))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write("backlog"))
	require.False(t, ch.Writable())
	require.ErrorContains(t, ch.Configure(core.WithWatermarks(100, 200), core.WithNoDelay(false)), "not its socket")
	ch.Loop().Run()
	require.False(t, ch.Writable())
	require.NoError(t, ch.Configure(core.WithWatermarks(100, 200)))
	ch.Loop().Run()
	assert.True(t, ch.Writable())
}

func TestNoFutureSucceedsBehindBytesThatWereDropped(t *testing.T) {
	var late *core.Future[struct{}]
	swallow := core.OnWrite(func(*core.Context, int) error { return nil })
	_, c := midBatch(t, swallow, closeFunc(func(c *core.Context) {
		c.Close()
		c.Write("dropped")
		late = c.Send(1)
	}))
	c.Close()
	assert.ErrorIs(t, outcome(late), net.ErrClosed)
}

func TestAQueuedWriteThatEndWritesRunsKeepsOffTheCallersFuture(t *testing.T) {
	var own *core.Future[struct{}]
	refuse := core.OnWrite(func(*core.Context, float64) error { return errors.New("refused") })
	ch, c := midBatch(t, core.OnWrite(func(c *core.Context, _ int) error {
		elsewhere(func() { assert.NoError(t, c.Channel().Write(1.5)) })
		c.EndWrites()
		c.Write("last")
		return nil
	}), refuse, deaf{})
	own = c.Send(1)
	assert.Equal(t, "alast", string(ch.Output()))
	assert.NoError(t, outcome(own))
}

func TestAWriteThatAHandlerDropsDoesNotFailEarlierOnesBeyondIt(t *testing.T) {
	gate, tail := &journal{}, &journal{}
	ch := looptest.NewChannel(t, gate, core.OnWrite(func(*core.Context, int) error { return net.ErrClosed }), tail)
	resume := gate.c.PauseWrites()
	earlier := ch.Send("a")
	tail.c.EndWrites()
	tail.c.Write(1)
	later := tail.c.Send("")
	resume()
	assert.Equal(t, "a", string(ch.Output()))
	assert.NoError(t, outcome(earlier))
	assert.ErrorIs(t, outcome(later), net.ErrClosed)
}

func TestAGateThatIsAboutToOpenDoesNotMakeAMemberSlow(t *testing.T) {
	gate := &journal{}
	ch := looptest.NewLoop(t).NewChannel(with(gate), core.WithWatermarks(100, 200))
	var set core.ChannelSet
	set.Add(ch.Channel)
	resume := gate.c.PauseWrites()
	for range 10 {
		require.NoError(t, set.Broadcast(make([]byte, 100), nil))
	}
	resume()
	assert.Len(t, ch.Output(), 1000)
}
