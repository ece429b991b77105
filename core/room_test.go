package core_test

import (
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// turnMeter is a member's encoder. It finds the most writes that any one turn of a loop makes.
type turnMeter struct{ now, most, all int }

func (m *turnMeter) OnWrite(c *core.Context, msg any) error {
	if m.now == 0 {
		_, _ = c.Loop().AfterTurn(func() { m.now = 0 })
	}
	m.now, m.all = m.now+1, m.all+1
	m.most = max(m.most, m.now)
	c.Write(msg)
	return nil
}

func fillRoom(loop *looptest.Loop, room *core.ChannelSet, count int, handlers ...core.Handler) (members []*looptest.Channel) {
	for range count {
		ch := loop.NewChannel(with(handlers...))
		room.Add(ch.Channel)
		members = append(members, ch)
	}
	return members
}

func TestOnePeersBroadcastsTakeOnlyAShareOfEachTurn(t *testing.T) {
	const size, lines = 100, 2000
	for name, acknowledges := range map[string]bool{"a plain room": false, "with an answer to each line": true} {
		t.Run(name, func(t *testing.T) {
			loop, room, meter := looptest.NewLoop(t, core.WithScribbling(false)), new(core.ChannelSet), &turnMeter{}
			members, mostHeld := fillRoom(loop, room, size, meter), int64(0)
			require.NoError(t, members[0].Pipeline().Add(codec.LineDecoder(10), core.OnMessage(func(c *core.Context, line *core.Buffer) {
				assert.NoError(t, room.Broadcast(line, nil))
				if acknowledges {
					c.Write("!")
				}
				mostHeld = max(mostHeld, loop.Group().MemoryStats().OutputHeld)
			})))
			members[0].FeedString(strings.Repeat("x\n", lines))
			assert.Equal(t, strings.Repeat("x", lines), string(members[size-1].Output()))
			if acknowledges {
				assert.Equal(t, strings.Repeat("x!", lines), string(members[0].Output()))
			}
			assert.Less(t, meter.most, 40_000, "writes in one turn, of %d", meter.all)
			assert.Less(t, mostHeld, int64(200<<10))
		})
	}
}

func TestOneBroadcastToAVastRoomIsSpreadOverTurns(t *testing.T) {
	loop, room, meter := looptest.NewLoop(t), new(core.ChannelSet), &turnMeter{}
	members := fillRoom(loop, room, 3000, meter)
	last := members[len(members)-1]
	require.NoError(t, room.Broadcast("news", nil))
	require.NoError(t, last.Write(" and more"))
	assert.Zero(t, meter.all, "a member's write must not do the whole broadcast")
	assert.Equal(t, "news and more", string(last.Output()))
	assert.Less(t, meter.most, 1100)
}

type goodbye struct {
	room     *core.ChannelSet
	mostHeld *int64
}

func (f goodbye) OnInactive(c *core.Context) {
	_ = f.room.Broadcast("somebody has left", nil)
	*f.mostHeld = max(*f.mostHeld, c.Loop().Group().MemoryStats().OutputHeld)
}

func TestARoomThatIsAbortedAtOnceCostsInProportionToItsSize(t *testing.T) {
	const size = 1500
	loop, room := looptest.NewLoop(t, core.WithBacklogBudget(1<<20)), new(core.ChannelSet)
	var mostHeld int64
	members := fillRoom(loop, room, size, goodbye{room, &mostHeld})
	elsewhere(func() {
		for _, ch := range members {
			ch.Abort(nil)
		}
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	loop.Run()
	runtime.ReadMemStats(&after)
	assert.Zero(t, room.Len())
	assert.Less(t, mostHeld, int64(1<<20))
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size*2000))
}

func TestAMemberThatOurOwnHandlerDelaysIsNotSlow(t *testing.T) {
	for _, policy := range []core.SlowPolicy{core.AbortSlow, core.SkipSlow} {
		room, shaper := core.NewChannelSet(policy), &journal{}
		ch := looptest.NewChannel(t, shaper)
		room.Add(ch.Channel)
		resume := shaper.c.PauseWrites()
		require.NoError(t, room.Broadcast(make([]byte, 200<<10), nil))
		for range 3 {
			ch.Loop().Advance(time.Minute)
			require.NoError(t, room.Broadcast("hi", nil))
		}
		ch.Loop().Advance(time.Minute)
		resume()
		assert.Len(t, ch.Output(), 200<<10+6)
	}
}

func TestAMemberIsSlowFiveSecondsAfterItsPeerLastTookAnything(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	ch, room := loop.NewChannel(nil), new(core.ChannelSet)
	room.Add(ch.Channel)
	ch.LimitOutput(0)
	require.NoError(t, room.Broadcast(make([]byte, 512<<10), nil))
	for range 20 {
		require.NoError(t, room.Broadcast("hi", nil))
		ch.Loop().Advance(4 * time.Second)
		ch.LimitOutput(1460)
	}
	ch.Loop().Advance(4900 * time.Millisecond)
	require.NoError(t, ch.Err())
	ch.Loop().Advance(time.Second)
	assert.ErrorIs(t, ch.Err(), core.ErrSlowMember)
}

func TestALongLivedSharedDoesNotKeepItsGroup(t *testing.T) {
	shared := core.NewShared(make([]byte, 100<<10))
	var group weak.Pointer[core.Group]
	t.Run("a group sends it and ends", func(t *testing.T) {
		ch := looptest.NewChannel(t)
		group = weak.Make(ch.Loop().Group())
		require.NoError(t, ch.Write(shared))
		require.Len(t, ch.Output(), 100<<10)
	})
	assert.Eventually(t, func() bool { runtime.GC(); return group.Value() == nil }, 10*time.Second, time.Millisecond)
	runtime.KeepAlive(shared)
}

func TestAMemberThatAnotherClosesDuringABroadcastStillGetsIt(t *testing.T) {
	loop, room := looptest.NewLoop(t), new(core.ChannelSet)
	members := fillRoom(loop, room, 2)
	require.NoError(t, room.Broadcast("news", func(ch *core.Channel) bool {
		if ch == members[0].Channel {
			members[1].Close()
		}
		return true
	}))
	assert.Equal(t, "news", string(members[1].Output()))
	assert.True(t, members[1].OutputEnded())
}
