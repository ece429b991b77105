package core_test

import (
	"context"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// onRead is a ReadHandler made of a function.
type onRead func(c *core.Context, msg any)

func (r onRead) OnRead(c *core.Context, msg any) { r(c, msg) }

func TestOnlyTheChannelThatIsReadingUsesItsLoopsBuffer(t *testing.T) {
	loop := looptest.NewLoop(t)
	other := loop.NewChannel(nil)
	reader := loop.NewChannel(with(onRead(func(c *core.Context, _ any) {
		c.Write("mine")
		assert.NoError(t, other.Write("theirs"))
		assert.Equal(t, [2]int64{4, 6}, [2]int64{c.Channel().Backlog(), other.Backlog()})
		other.Abort(nil)
		c.Write(" too")
	})))
	reader.FeedString("x")
	assert.Equal(t, "mine too", string(reader.Output()))
}

func TestAnAnswerWaitsBehindOutputThatThePeerHasNotTaken(t *testing.T) {
	ch := looptest.NewChannel(t, echo)
	ch.LimitOutput(1)
	ch.FeedString("abc", "def")
	ch.LimitOutput(-1)
	assert.Equal(t, "abcdef", string(ch.Output()))
}

func TestOutputOfABatchCountsAsLostWhenTheBatchAborts(t *testing.T) {
	var sent *core.Future[struct{}]
	ch := looptest.NewChannel(t, onRead(func(c *core.Context, _ any) {
		sent = c.Send("never")
		c.Channel().Abort(nil)
		assert.Zero(t, c.Channel().Backlog())
	}))
	ch.FeedString("x")
	assert.Empty(t, ch.Output())
	assert.ErrorIs(t, outcome(sent), core.ErrAborted)
}

func TestAFewBroadcastsDoNotPauseTheirSender(t *testing.T) {
	for size, count := range map[int]int{2: 100, 1000: 31} {
		loop, room := looptest.NewLoop(t), new(core.ChannelSet)
		fillRoom(loop, room, size)
		loop.NewChannel(with(onRead(func(c *core.Context, _ any) {
			for range count {
				assert.NoError(t, room.Broadcast("x", nil))
			}
			assert.False(t, c.Channel().Paused())
		}))).FeedString("go")
	}
}

func TestARemovedHandlerCanNeitherPauseNorHoldItsChannel(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	j.c.Remove()
	j.c.SetPaused(true)
	j.c.SetHeld(true)
	j.c.PauseWrites()
	assert.True(t, ch.Reading())
	ch.FeedEOF()
	assert.False(t, ch.Active())
}

func TestClosingIsTrueOnceInputHasStoppedForThatHandler(t *testing.T) {
	front, gate, behind := &journal{}, &journal{}, &journal{}
	ch := looptest.NewChannel(t, front, gate, behind)
	resume := gate.c.PauseWrites()
	ch.Close()
	late := &journal{}
	require.NoError(t, ch.Pipeline().Add(late))
	assert.Equal(t, []bool{false, false, true, true}, []bool{front.c.Closing(), gate.c.Closing(), behind.c.Closing(), late.c.Closing()})
	assert.False(t, ch.Paused(), "the handlers before the gate may need input to open it")
	elsewhere(func() { assert.True(t, ch.Paused()) })
	resume()
	ch.Loop().Run()
	assert.True(t, front.c.Closing())
	assert.True(t, ch.Paused())
	assert.False(t, ch.Writable())
}

func TestFailWithoutACauseIsAnAbortsCauseAndAfterACloseDoesNothing(t *testing.T) {
	failing, closing := &journal{}, &journal{}
	failed, closed := looptest.NewChannel(t, failing), looptest.NewChannel(t, closing)
	failing.c.Fail(nil)
	assert.ErrorIs(t, failed.Err(), core.ErrAborted)
	closed.Close()
	closing.c.Fail(&core.PanicError{Value: "late"})
	assert.NoError(t, closed.Err())
}

func TestAGateThatNeverOpensCutsTheStreamOnlyIfItHoldsAWrite(t *testing.T) {
	for _, held := range []string{"", "lost"} {
		first, gate := &journal{}, &journal{}
		client, server := looptest.NewLoop(t).NewPair(nil, with(first, gate))
		gate.c.PauseWrites()
		if held != "" {
			server.Send(held)
		}
		first.c.Close()
		server.Loop().Advance(2 * time.Second)
		if held == "" {
			assert.NoError(t, client.Err())
			assert.NoError(t, server.Err())
		} else {
			assert.ErrorIs(t, client.Err(), syscall.ECONNRESET)
			assert.ErrorContains(t, server.Err(), "holding writes back")
		}
		assert.False(t, server.Active())
	}
}

func TestAGateThatShutsAgainKeepsTheRest(t *testing.T) {
	var resume func()
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, msg any) error {
		c.Write(msg)
		resume = c.PauseWrites()
		return nil
	}))
	for _, msg := range []string{"a", "b", "c"} {
		require.NoError(t, ch.Write(msg))
	}
	for _, want := range []string{"a", "b", "c"} {
		assert.Equal(t, want, string(ch.Output()))
		resume()
	}
	assert.Zero(t, ch.Loop().Group().MemoryStats().OutputHeld)
}

func TestWhatAHandlerKeepsStaysCountedWhenAGateOpens(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	j.c.CountQueued(100)
	j.c.PauseWrites()()
	ch.Loop().Run()
	ch.Abort(nil)
	ch.Loop().Run()
	assert.Zero(t, ch.Loop().Group().MemoryStats().OutputHeld)
}

func TestDeferWriteOutsideAWriteWithAFutureDoesNothing(t *testing.T) {
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, msg any) error {
		finish := c.DeferWrite()
		c.Write(msg)
		finish(nil)
		finish(io.EOF)
		finish(nil)
		return nil
	}))
	require.NoError(t, ch.Write("plain "))
	sent := ch.Send("with a future")
	assert.Equal(t, "plain with a future", string(ch.Output()))
	assert.NoError(t, outcome(sent))
}

func TestAContextsWritesTakeEveryKindOfMessageOnlyOnTheLoop(t *testing.T) {
	j := &journal{}
	loop, _ := newLoggedLoop(t)
	ch := loop.NewChannel(with(j))
	elsewhere(func() { assert.Panics(t, func() { j.c.WriteBytes([]byte("x")) }) })
	j.c.Write((*core.Buffer)(nil))
	loop.Run()
	assert.ErrorContains(t, ch.Err(), "no handler encodes")
	j.take()
	j.c.Write("dropped")
	assert.Empty(t, ch.Output())
	assert.NotContains(t, j.take(), "error", "a stream's refusal is no new error")
}

func TestWriteContextHeedsAContextThatHasEnded(t *testing.T) {
	ch := looptest.NewChannel(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	elsewhere(func() { assert.ErrorIs(t, ch.WriteContext(ctx, "x"), context.Canceled) })
	assert.Empty(t, ch.Output())
}

func TestAPauseEndsOnlyWithTheLastResume(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	first, second := ch.Hold(), ch.Hold()
	one, other := ch.Pause(), ch.Pause()
	one()
	j.take()
	assert.False(t, ch.Reading())
	assert.Empty(t, j.take())
	other()
	ch.FeedEOF()
	assert.False(t, ch.Reading(), "nothing follows the EOF")
	first()
	assert.False(t, ch.OutputEnded())
	second()
	assert.True(t, ch.OutputEnded())
}

func TestAClosingChannelReadsThroughAPauseToSeeTheFIN(t *testing.T) {
	ch := looptest.NewChannel(t)
	ch.Pause()
	ch.LimitOutput(0)
	require.NoError(t, ch.Write("x"))
	ch.Close()
	assert.True(t, ch.Reading())
}

func TestAnEventThatWaitsForARunningHandlerKeepsItsBytesAndItsPlace(t *testing.T) {
	first := &journal{}
	var heard []string
	ch := looptest.NewChannel(t, first, onRead(func(_ *core.Context, msg any) {
		if in, ok := msg.(*core.Buffer); ok && in.String() == "start" {
			lent := []byte("bytes")
			first.c.FireBytes(lent)
			clear(lent)
			first.c.FireRead(nil)
			first.c.FireRead("typed")
			assert.Empty(t, heard)
		}
		switch msg := msg.(type) {
		case *core.Buffer:
			heard = append(heard, msg.String())
		case string:
			heard = append(heard, msg)
		case nil:
			heard = append(heard, "nil")
		}
	}))
	ch.FeedString("start")
	assert.Equal(t, []string{"start", "bytes", "nil", "typed"}, heard)
	assert.Zero(t, ch.Loop().Group().MemoryStats().InputHeld)
}

func TestAChannelsCauseIsFixedOnceItHasEnded(t *testing.T) {
	j := &journal{}
	loop, _ := newLoggedLoop(t)
	ch := loop.NewChannel(with(j))
	ch.FeedEOF()
	require.False(t, ch.Active())
	j.c.FireError(io.ErrNoProgress)
	ch.Abort(io.ErrNoProgress)
	assert.NoError(t, ch.Err())
	assert.ErrorIs(t, outcome(ch.Send("x")), net.ErrClosed)
}

func TestAWriterElsewhereIsStoppedThoughTheLoopNeverAnswers(t *testing.T) {
	for want, option := range map[error]core.Option{core.ErrBacklogFull: core.WithMaxBacklog(1 << 20), core.ErrOverBudget: core.WithBacklogBudget(1 << 20)} {
		loop, _ := newLoggedLoop(t, core.WithMaxBacklog(1<<30), option)
		ch, piece := loop.NewChannel(nil), make([]byte, 1<<20)
		elsewhere(func() {
			var err error
			written := 0
			for ; err == nil && written < 80; written++ {
				err = ch.Write(piece)
			}
			assert.ErrorIs(t, err, want)
			assert.Greater(t, written, 60, "a busy loop is allowed for")
		})
	}
}
