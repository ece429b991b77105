package core_test

// These tests check which calls a channel makes of its transport, and what it makes of the answers.

import (
	"bytes"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/corehook"
)

func count(calls []string, name string) int {
	return len(slices.DeleteFunc(slices.Clone(calls), func(call string) bool { return call != name }))
}

func TestABatchOfAnswersIsOneSendAndLeavesNothingBehind(t *testing.T) {
	p := newStage(t, false).stream(echo)
	new(core.ChannelSet).Add(p.ch)
	p.receive("a", "b")
	assert.Equal(t, []string{"try"}, p.takeCalls())
	assert.Equal(t, "ab", string(p.output))
	assert.Empty(t, core.Leftovers(p.ch))

	require.NoError(t, p.ch.Write("c"))
	p.ch.Flush()
	assert.Equal(t, []string{"send"}, p.takeCalls())
	p.ch.Pause()()
	assert.NotContains(t, core.Leftovers(p.ch), "two services")
}

func TestAnswersSurviveATransportThatInterleavesItsBatches(t *testing.T) {
	s := newStage(t, false)
	one, other := s.stream(echo), s.stream(echo)
	one.link.Received([]byte("one"))
	other.receive("other")
	one.link.BatchEnded()
	s.run()
	assert.Equal(t, [2]string{"one", "other"}, [2]string{string(one.output), string(other.output)})
}

func TestNothingIsOfferedWhileASendIsOutstanding(t *testing.T) {
	p := newStage(t, false).stream(echo)
	p.room = 1
	p.receive("abc")
	p.takeCalls()
	p.room = 100
	p.receive("d")
	p.ch.Flush()
	assert.Empty(t, p.settled())
	p.link.Sent(0, nil)
	p.stage.run()
	assert.Equal(t, "abcd", string(p.output))
}

func TestNothingIsSentBehindTheFIN(t *testing.T) {
	p := newStage(t, false).stream(flushFunc(func(c *core.Context) {
		if c.Channel().WriteErr() != nil {
			c.Write("!")
		}
	}), onRead(func(c *core.Context, _ any) { c.Flush() }))
	p.ch.CloseWrite()
	assert.Contains(t, p.settled(), "FIN")
	sent := string(p.output)
	p.receive("x")
	assert.Equal(t, sent, string(p.output))
}

func TestAFastPeerGetsOnlyAFewSendsAtATime(t *testing.T) {
	p := newStage(t, false).stream()
	p.room = 0
	require.NoError(t, p.ch.Write(make([]byte, 8<<20)))
	p.settled()
	p.room = 8 << 20
	p.link.Sent(0, nil)
	p.stage.loop.Step(0)
	assert.Less(t, len(p.output), 4<<20)
	p.stage.run()
	assert.Len(t, p.output, 8<<20)
}

func TestABurstFromAGoroutineOrARoomSharesItsSends(t *testing.T) {
	p, room := newStage(t, false).stream(), new(core.ChannelSet)
	elsewhere(func() {
		for range 1000 {
			assert.NoError(t, p.ch.Write(make([]byte, 100)))
		}
	})
	assert.Less(t, len(p.settled()), 20)
	room.Add(p.ch)
	for range 30 {
		require.NoError(t, room.Broadcast("news", nil))
	}
	assert.Len(t, p.settled(), 1)
}

func TestAGatheredSendIsNoSlowPeer(t *testing.T) {
	j := &journal{}
	p := newStage(t, true).stream(j, echo)
	p.receive("small")
	assert.Equal(t, []string{"send"}, p.takeCalls())
	assert.Zero(t, p.ch.Loop().Group().MemoryStats().OutputHeld, "no budget is written to for a usual answer")
	assert.Empty(t, core.Leftovers(p.ch))
	who, _ := j.c.WaitingFor()
	assert.Equal(t, core.Nobody, who)

	p.room = 0
	p.CollectSend()
	who, _ = j.c.WaitingFor()
	assert.Equal(t, core.Peer, who)
	p.takeCalls()
	p.room = 100
	require.NoError(t, p.ch.Write("next"))
	p.ch.Flush()
	assert.NotContains(t, p.takeCalls(), "try", "it would overtake the send that is outstanding")
}

func TestALargerGatheredSendIsCountedUntilItIsDone(t *testing.T) {
	j := &journal{}
	p := newStage(t, true).stream(j, echo)
	piece := string(make([]byte, 7000))
	p.receive(piece, piece)
	_, still := j.c.WaitingFor()
	assert.Greater(t, still, time.Hour, "nothing has had to wait")
	assert.Positive(t, p.ch.Loop().Group().MemoryStats().OutputHeld)
	p.CollectSend()
	require.NoError(t, p.ch.Write("small"))
	p.stage.run()
	assert.Less(t, p.ch.Loop().Group().MemoryStats().OutputHeld, int64(7000))
	sent := p.ch.Send("last")
	for range 2 {
		p.CollectSend()
		p.stage.run()
	}
	assert.NoError(t, outcome(sent))
	assert.Zero(t, p.ch.Loop().Group().MemoryStats().OutputHeld)
}

func TestAFlushGoesAheadOfTheBatchAndSubmitsIt(t *testing.T) {
	s := newStage(t, true)
	for want, p := range map[string]*puppet{"try": s.stream(), "datagrams": s.datagrams()} {
		require.NoError(t, p.ch.Write("x"))
		before := s.loop.submits
		p.ch.Flush()
		assert.Equal(t, []string{want}, p.takeCalls())
		p.ch.Flush()
		assert.Equal(t, before+1, s.loop.submits, "a flush of nothing submits nothing")
	}
}

func TestAFutureFailsIfItsOwnSendFindsThePeerGone(t *testing.T) {
	p := newStage(t, false).stream()
	require.NoError(t, p.ch.Write("a"))
	p.sendErr = syscall.EPIPE
	sent := p.ch.Send(make([]byte, 100<<10))
	p.stage.run()
	assert.ErrorIs(t, outcome(sent), syscall.EPIPE)
}

func TestAWritesErrorIsTheCauseOnlyIfThereIsNoOther(t *testing.T) {
	j := &closeHook{}
	p := newStage(t, false).stream(j)
	p.sendErr = syscall.EPIPE
	require.NoError(t, p.ch.Write("a"))
	p.stage.run()
	p.ch.Close()
	assert.NoError(t, p.ch.Err())
	j.c.Fail(io.ErrNoProgress)
	assert.ErrorIs(t, p.ch.Err(), io.ErrNoProgress)
}

func TestErrorsOfEndingTheSocketAreReported(t *testing.T) {
	s := newStage(t, false)
	ending, closing := s.stream(), s.stream()
	ending.closeWriteErr, closing.closeErr = syscall.EIO, syscall.EIO
	ending.ch.CloseWrite()
	closing.link.ReadFailed(io.EOF)
	s.run()
	assert.ErrorIs(t, ending.ch.Err(), syscall.EIO)
	assert.ErrorIs(t, closing.ch.Err(), syscall.EIO)
}

func TestAResetIsExcusedOnlyOnceTheInputHasEnded(t *testing.T) {
	for _, ended := range []bool{false, true} {
		p := newStage(t, false).open(&net.UnixAddr{Net: "unix"}, nil, core.WithHalfClose(true))
		corehook.Of(p.ch).ExcuseReset()
		if ended {
			p.link.ReadFailed(io.EOF)
			p.ch.Hold()
		}
		p.stage.run()
		p.closeWriteErr = syscall.ENOTCONN
		p.ch.CloseWrite()
		assert.Contains(t, p.settled(), "reset")
		assert.Equal(t, ended, p.ch.Err() == nil)
	}
}

func TestTheSocketClosesOnlyWhenThatLosesNothing(t *testing.T) {
	s := newStage(t, false)
	whole, cut := s.stream(), s.stream(encoder(func(*core.Context, any) error { panic("half a message") }))
	whole.unacked, cut.unacked = 5, 5
	require.NoError(t, whole.ch.Write("answer"))
	whole.ch.Close()
	assert.NotContains(t, whole.settled(), "close")
	whole.link.ReadFailed(io.EOF)
	assert.Contains(t, whole.settled(), "close")

	cut.link.ReadFailed(io.EOF)
	lost := cut.ch.Send("x")
	assert.NotContains(t, cut.settled(), "reset", "the peer has yet to acknowledge what went out")
	assert.ErrorContains(t, outcome(lost), "half a message")
}

func TestTheEndpointIsNotCalledBeforeTheHandlersAreReadyNorAfterItsClose(t *testing.T) {
	j := &journal{}
	s := newStage(t, false)
	p := s.open(&net.UnixAddr{Net: "unix"}, func(ch *core.Channel) error {
		resume := ch.Pause()
		ch.Pause()
		resume()
		return ch.Pipeline().Add(j, initialKeepReading{})
	})
	assert.Empty(t, p.takeCalls())
	p.ch.Abort(nil)
	j.c.Delivered()
	assert.Equal(t, []string{"reset"}, p.settled())
}

// initialKeepReading has a handshake that is over at once.
type initialKeepReading struct{}

func (initialKeepReading) OnAdded(c *core.Context) {
	stop := c.KeepReading()
	c.Channel().Pause()
	stop()
}

func TestADatagramChannelEndsWithoutAFINOrALinger(t *testing.T) {
	s, j := newStage(t, false), &journal{}
	ending, closing := s.datagrams(j), s.datagrams()
	ending.ch.CloseWrite()
	j.c.Delivered()
	assert.Empty(t, ending.settled())
	closing.room = 0
	require.NoError(t, closing.ch.Write("last"))
	closing.ch.Close()
	assert.Contains(t, closing.settled(), "stop")
	closing.link.Sent(1, nil)
	assert.Equal(t, []string{"close"}, closing.settled())
}

func TestARefusedDatagramIsReportedAndFailsAlone(t *testing.T) {
	for name, write := range map[string]func(c *core.Context){
		"Write":      func(c *core.Context) { c.Write("over") },
		"WriteBytes": func(c *core.Context) { c.WriteBytes([]byte("over")) },
	} {
		j := &journal{}
		p := newStage(t, false, core.WithMaxBacklog(100)).datagrams(j)
		elsewhere(func() { assert.NoError(t, p.ch.Write(make([]byte, 100))) })
		j.take()
		write(j.c)
		p.stage.run()
		assert.Equal(t, 1, count(j.take(), "error"), name)
		assert.NoError(t, p.ch.Err(), name)
		p.ch.Abort(nil)
		write(j.c)
		p.stage.run()
		assert.NotContains(t, j.take(), "error", name)
	}
}

func TestADatagramThatNobodyEncodesFailsAloneEvenFromOnError(t *testing.T) {
	s, heard := newStage(t, false), 0
	plain, answering := s.datagrams(), s.datagrams(errorHook(func(c *core.Context) {
		heard++
		c.Write(2.5)
	}))
	for _, p := range []*puppet{plain, answering} {
		elsewhere(func() { assert.NoError(t, p.ch.Write("first")) })
		require.NoError(t, p.ch.Write(1.5))
		s.run()
		assert.NoError(t, p.ch.Err())
	}
	assert.Equal(t, 1, heard)
}

func TestInputThatWasReadDuringAPauseIsHandledBeforeAReset(t *testing.T) {
	j := &journal{}
	p := newStage(t, false).stream(j)
	p.ch.CloseWrite()
	resume := p.ch.Pause()
	p.receive("last words")
	p.link.ReadFailed(syscall.ECONNRESET)
	p.stage.run()
	j.take()
	resume()
	p.stage.run()
	assert.Equal(t, []string{"resume", "read last words", "error"}, j.take()[:3])
}

func TestAClosingChannelsHandlersHearOfNoInput(t *testing.T) {
	for _, handshake := range []bool{false, true} {
		j, batches := &journal{}, 0
		p := newStage(t, false).stream(j, readComplete(func() { batches++ }))
		if handshake {
			j.c.KeepReading()
		}
		p.ch.Close()
		p.receive("late")
		assert.Zero(t, batches)
	}
}

type readComplete func()

func (r readComplete) OnReadComplete(*core.Context) { r() }

func TestAHandlerAddedElsewhereGetsTheNextReadOfAMemberOfABusyRoom(t *testing.T) {
	s, room, j := newStage(t, false), new(core.ChannelSet), &journal{}
	p := s.stream()
	room.Add(p.ch)
	for range 2000 {
		require.NoError(t, room.Broadcast("x", nil))
	}
	p.ch.Flush()
	assert.Empty(t, p.output, "a flush does not take more than the turn's share")
	elsewhere(func() { assert.NoError(t, p.ch.Pipeline().Add(j)) })
	p.receive("hello")
	assert.Contains(t, j.take(), "read hello")
}

func TestAFlushSendsWhatOtherGoroutinesHaveWritten(t *testing.T) {
	s, room := newStage(t, false), new(core.ChannelSet)
	member, outsider := s.stream(), s.stream()
	room.Add(member.ch)
	writeAndFlush := func(p *puppet) {
		p.output = nil
		elsewhere(func() { assert.NoError(t, p.ch.Write("queued")) })
		p.ch.Flush()
		assert.Equal(t, "queued", string(p.output))
	}
	writeAndFlush(member)
	require.NoError(t, room.Broadcast("x", func(*core.Channel) bool { writeAndFlush(outsider); return true }))
	s.run()
	for range 2000 {
		require.NoError(t, room.Broadcast("x", nil))
	}
	writeAndFlush(outsider)
}

func TestAQueuedBurstIsNotHeldAgainstAFastPeer(t *testing.T) {
	p := newStage(t, false, core.WithMaxBacklog(1000)).stream()
	burst := bytes.Repeat([]byte("x"), 2000)
	elsewhere(func() { assert.NoError(t, p.ch.Write(burst)) })
	require.NoError(t, p.ch.Write("!"))
	p.stage.run()
	assert.Equal(t, string(burst)+"!", string(p.output))
}

func TestAReadDoesNotBringAMembersBroadcastsForward(t *testing.T) {
	p, room := newStage(t, false).stream(), new(core.ChannelSet)
	room.Add(p.ch)
	require.NoError(t, room.Broadcast("x", nil))
	p.receive("hello")
	assert.Empty(t, p.output, "their own task delivers many in one pass")
}

func TestASmallGatheredSendIsOfferedAgainWhenTheKernelAsks(t *testing.T) {
	p := newStage(t, true).stream(echo)
	p.receive("small")
	p.link.Sent(0, nil)
	assert.Equal(t, []string{"send", "send"}, p.settled())
}
