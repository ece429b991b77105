package core_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// headCount notes how many members its room has when its own channel has closed.
type headCount struct {
	room   *core.ChannelSet
	counts *[]int
}

func (h headCount) OnActive(c *core.Context) { h.room.Add(c.Channel()) }
func (h headCount) OnInactive(*core.Context) { *h.counts = append(*h.counts, h.room.Len()) }

// A server deletes a room in the OnInactive that finds it empty.
func TestChannelLeavesItsSetsBeforeOnInactive(t *testing.T) {
	var counts []int
	loop, first, second := looptest.NewLoop(t), new(core.ChannelSet), new(core.ChannelSet)
	join := func(ch *core.Channel) error {
		return ch.Pipeline().Add(headCount{first, &counts}, headCount{second, &counts})
	}
	closed, hungUp := loop.NewChannel(join), loop.NewChannel(join)
	closed.Close()
	hungUp.FeedEOF()
	closed.FeedEOF() // A close ends when the peer has closed too.
	assert.Equal(t, []int{1, 1, 0, 0}, counts)
}
