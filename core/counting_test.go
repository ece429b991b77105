package core_test

import (
	"errors"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestSharedBytesThatAHandlerForgetsLeaveTheBudgetWithTheChannel(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	group, shared := ch.Loop().Group(), core.NewShared(make([]byte, 1000))
	first, second := j.c.CountShared(shared, 1000), j.c.CountShared(shared, 1000)
	first(1000)
	second(400)
	require.EqualValues(t, 600, ch.Backlog())
	require.EqualValues(t, 1000, group.MemoryStats().OutputHeld)

	ch.Abort(nil)
	ch.Loop().Run()
	assert.Zero(t, group.MemoryStats().OutputHeld)
	j.c.CountShared(shared, 1000)
	assert.Zero(t, group.MemoryStats().OutputHeld, "a closed channel counts nothing")

	other := &journal{}
	ch.Loop().NewChannel(with(other))
	other.c.CountShared(shared, 1000)
	second(600)
	assert.EqualValues(t, 1000, group.MemoryStats().OutputHeld, "a late call must not release another channel's count")
}

// A message that is written from elsewhere counts before its loop has seen it. These are
// the two ways that Channel.Writable offers a sender who must drop only for a slow peer.
func TestABurstFromElsewhereIsNotDroppedForAFastPeer(t *testing.T) {
	const count, size = 200, 1000
	message := make([]byte, size)
	ch, room := looptest.NewChannel(t), core.NewChannelSet(core.SkipSlow)
	room.Add(ch.Channel)
	for name, publish := range map[string]func() error{
		"in a set": func() error { return room.Broadcast(message, nil) },
		"in a task": func() error {
			return ch.Loop().Execute(func() {
				if ch.Writable() {
					assert.NoError(t, ch.Write(message))
				}
			})
		},
	} {
		elsewhere(func() {
			for range count {
				assert.NoError(t, publish())
			}
		})
		ch.Loop().Run()
		assert.Equal(t, count*size, len(ch.Output()), name)
	}
}

func TestDefaultBudgetsFollowGosMemoryLimit(t *testing.T) {
	before := debug.SetMemoryLimit(400 << 20)
	loop, _ := newLoggedLoop(t)
	debug.SetMemoryLimit(before)
	j := &journal{}
	reader, writer := loop.NewChannel(nil), loop.NewChannel(with(j))
	reader.CountInput(100 << 20)
	j.c.CountQueued(100 << 20)
	loop.Run()
	require.NoError(t, errors.Join(reader.Err(), writer.Err()))
	reader.CountInput(1)
	j.c.CountQueued(1)
	loop.Run()
	assert.ErrorIs(t, reader.Err(), core.ErrOverInputBudget)
	assert.ErrorIs(t, writer.Err(), core.ErrOverBudget)
}
