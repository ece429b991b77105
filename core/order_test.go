package core_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// closeHook is a CloseHandler made of a function, whose context a test can reach.
type closeHook struct {
	journal
	onClose func(c *core.Context)
}

func (h *closeHook) OnClose(c *core.Context) {
	if h.onClose != nil {
		h.onClose(c)
	}
}

type closeOnActive struct{}

func (closeOnActive) OnActive(c *core.Context) { c.Close() }

func TestAChannelWriteInOnCloseFollowsThoseThatAreQueued(t *testing.T) {
	last := &journal{}
	ch := looptest.NewChannel(t, &closeHook{onClose: func(c *core.Context) {
		elsewhere(func() { assert.NoError(t, c.Channel().Write("1")) })
		assert.NoError(t, c.Channel().Write("2"))
	}}, last)
	last.c.Close()
	assert.Equal(t, "12", string(ch.Output()))
}

func TestACloseFromAQueuedOperationFollowsTheWritesBehindIt(t *testing.T) {
	ch := looptest.NewChannel(t, &closeHook{onClose: func(c *core.Context) {
		c.Write(" bye")
		c.Close()
	}})
	elsewhere(func() {
		assert.NoError(t, ch.Pipeline().Add(closeOnActive{}))
		assert.NoError(t, ch.Write("accepted"))
	})
	assert.Equal(t, "accepted bye", string(ch.Output()))
}

func TestAWriteInAGateIsALossOnlyIfItsWriterCouldNotKnowOfTheClose(t *testing.T) {
	for name, c := range map[string]struct {
		close func(ch *core.Channel, writer *core.Context)
		lost  bool
	}{
		"after the channel's Close":    {func(ch *core.Channel, _ *core.Context) { ch.Close() }, false},
		"after another handler's":      {func(_ *core.Channel, writer *core.Context) { writer.Close() }, true},
		"after the writes were sealed": {func(_ *core.Channel, writer *core.Context) { writer.EndWrites() }, true},
	} {
		gate, writer := &closeHook{}, &journal{}
		ch := looptest.NewChannel(t, gate, writer)
		c.close(ch.Channel, writer.c)
		gate.c.PauseWrites()
		writer.c.Write("held")
		gate.c.Close()
		ch.FeedEOF()
		require.False(t, ch.Active(), name)
		assert.Equal(t, c.lost, ch.Err() != nil, name)
	}
}

func TestAWriteBehindACloseInAGateFailsAlone(t *testing.T) {
	gate, writer := &journal{}, &journal{}
	ch := looptest.NewChannel(t, gate, writer)
	resume := gate.c.PauseWrites()
	early := writer.c.Send("early")
	writer.c.Close()
	late := writer.c.Send("late")
	resume()
	assert.Equal(t, "early", string(ch.Output()))
	assert.NoError(t, outcome(early))
	assert.ErrorIs(t, outcome(late), net.ErrClosed)
	assert.NoError(t, ch.Err())
}

func TestAWriteBehindADeferredCloseInAGateIsStillSent(t *testing.T) {
	gate, writer := &closeHook{}, &journal{}
	ch := looptest.NewChannel(t, gate, writer)
	resume := gate.c.PauseWrites()
	writer.c.Close()
	writer.c.Write("late")
	resume()
	assert.Equal(t, "late", string(ch.Output()))
}

func TestANewHandlerIsFencedOnlyBehindAGateThatHoldsAClose(t *testing.T) {
	front, gate, last := &journal{}, &journal{}, &journal{}
	ch := looptest.NewChannel(t, front, gate, last)
	gate.c.PauseWrites()
	early, before, behind := &journal{}, &journal{}, &journal{}
	require.NoError(t, gate.c.AddAfter(early))
	assert.False(t, early.c.Closing())
	ch.Close()
	require.NoError(t, front.c.AddAfter(before))
	require.NoError(t, gate.c.AddAfter(behind))
	assert.False(t, before.c.Closing())
	assert.True(t, behind.c.Closing())
}

func TestAStandInServesAHandshakeThroughAPauseUnlessTheOutputHasEnded(t *testing.T) {
	for _, ended := range []bool{false, true} {
		leaver, handshake, standIn := &journal{}, &journal{}, &journal{}
		ch := looptest.NewChannel(t, leaver, handshake)
		handshake.c.KeepReading()
		ch.Pause()
		if ended {
			ch.CloseWrite()
		}
		leaver.c.Remove()
		require.NoError(t, leaver.c.HandOver(standIn))
		ch.Loop().Run()
		assert.Equal(t, ended, len(standIn.events) == 2, "it hears OnResume after added and active: %v", standIn.events)
	}
}

func TestAnErrorThatOnErrorDealsWithLeavesTheStreamWhole(t *testing.T) {
	ch := looptest.NewChannel(t, errorHook(func(*core.Context) {}))
	require.NoError(t, ch.Write(1.5))
	elsewhere(func() { assert.NoError(t, ch.Write("next")) })
	assert.Equal(t, "next", string(ch.Output()))

	client, server := looptest.NewLoop(t).NewPair(nil, with(errorHook((*core.Context).Close)))
	require.NoError(t, server.Write(1.5))
	server.Loop().Run()
	assert.False(t, client.Active())
	assert.NoError(t, client.Err(), "a close that OnError chose is a clean one")
}

type errorHook func(c *core.Context)

func (h errorHook) OnError(c *core.Context, _ error) { h(c) }

func TestAnErrorThatClosesTheChannelDropsTheWritesThatWaitInAGate(t *testing.T) {
	gate := &journal{}
	loop, _ := newLoggedLoop(t)
	ch := loop.NewChannel(with(gate))
	resume := gate.c.PauseWrites()
	require.NoError(t, ch.Write(1.5))
	behind := ch.Send("behind the hole")
	resume()
	assert.Empty(t, ch.Output())
	assert.Error(t, outcome(behind))
	assert.NotErrorIs(t, outcome(behind), core.ErrOnLoop)
}

func TestAMemberThatIsWaitedForIsNeverSlow(t *testing.T) {
	ch, room := looptest.NewChannel(t), core.NewChannelSet(core.WaitForSlow)
	room.Add(ch.Channel)
	ch.LimitOutput(0)
	require.NoError(t, room.Broadcast(make([]byte, 100<<10), nil))
	ch.Loop().Advance(1 << 40)
	require.NoError(t, room.Broadcast("hi", nil))
	ch.Loop().Run()
	ch.LimitOutput(-1)
	assert.Len(t, ch.Output(), 100<<10+2)
}

func TestAChannelOutsideEverySetDoesNotWaitForBroadcasts(t *testing.T) {
	loop, room, meter := looptest.NewLoop(t), new(core.ChannelSet), &turnMeter{}
	fillRoom(loop, room, 2, meter)
	outsider := loop.NewChannel(nil)
	require.NoError(t, room.Broadcast("news", nil))
	require.NoError(t, outsider.Write("x"))
	outsider.Flush()
	assert.Zero(t, outsider.Backlog())
	assert.Zero(t, meter.all)
}
