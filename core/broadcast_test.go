package core_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// writeJournal notes the writes and flushes of one member.
type writeJournal struct {
	name  string
	lines *[]string
}

func (j writeJournal) OnWrite(c *core.Context, msg any) error {
	*j.lines = append(*j.lines, fmt.Sprint(j.name, msg))
	c.Write(msg)
	return nil
}

func (j writeJournal) OnFlush(*core.Context) { *j.lines = append(*j.lines, j.name+" is sent") }

func TestABurstOfBroadcastsTakesOnePassOverTheMembers(t *testing.T) {
	var lines []string
	loop, room := looptest.NewLoop(t), core.NewChannelSet(core.AbortSlow)
	first := loop.NewChannel(with(writeJournal{"a", &lines}, core.OnMessage(func(_ *core.Context, in *core.Buffer) {
		for in.Len() > 0 {
			assert.NoError(t, room.Broadcast(in.Next(1), nil))
		}
	})))
	second := loop.NewChannel(with(writeJournal{"b", &lines}))
	room.Add(first.Channel)
	room.Add(second.Channel)

	lines = nil
	first.FeedString("12")
	assert.Equal(t, []string{"a1", "a2", "a is sent", "b1", "b2", "b is sent"}, lines)
	assert.Equal(t, "12", string(second.Output()))
	assert.Zero(t, second.Backlog())

	subscribed := false
	require.NoError(t, room.Broadcast("3", nil))
	require.NoError(t, loop.Execute(func() { subscribed = true }))
	require.NoError(t, room.Broadcast("4", func(*core.Channel) bool { return subscribed }))
	loop.Run()
	assert.Equal(t, "34", string(second.Output()), "a filter must not run ahead of earlier tasks")
}
