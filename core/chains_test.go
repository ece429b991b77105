package core_test

import (
	"errors"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// complainer answers each error with a message that cannot be encoded. It gives
// up in the end, so that a chain without a bound fails the test and does not hang it.
type complainer struct{ heard int }

func (h *complainer) OnError(c *core.Context, _ error) {
	if h.heard++; h.heard < 1000 {
		c.Write(struct{}{})
	}
}

func TestOnErrorsFailedWriteClosesTheChannelBehindAGate(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	gated, app := &journal{}, &complainer{}
	ch := loop.NewChannel(with(gated, app))
	resume := gated.c.PauseWrites()
	require.NoError(t, ch.Write(struct{}{}))
	resume()
	loop.Run()
	assert.Equal(t, 1, app.heard)
	assert.ErrorContains(t, ch.Err(), "OnError's write failed")
}

func TestOnErrorsFailedWriteClosesTheChannelIfTheEncoderFiresTheError(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	app := &complainer{}
	ch := loop.NewChannel(with(encoder(func(c *core.Context, _ any) error {
		c.FireError(errors.New("unknown message"))
		return nil
	}), app))
	require.NoError(t, ch.Write(struct{}{}))
	loop.Run()
	assert.Equal(t, 1, app.heard)
	assert.ErrorContains(t, ch.Err(), "OnError's write failed")
}

// interloper has something happen at the moment when it is copied.
type interloper func()

func (i interloper) Keep() any { i(); return "kept" }

func TestAWriteOnTheLoopThatACloseOvertakesFails(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	ch := loop.NewChannel(with())
	elsewhere(func() { assert.NoError(t, ch.Write("first")) })
	err := ch.Write(interloper(func() { elsewhere(func() { ch.Close() }) }))
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.Equal(t, "first", string(ch.Output()))
}

func TestNoBroadcastFollowsTheLastMessage(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	var set core.ChannelSet
	j := &journal{}
	ch := loop.NewChannel(with(j))
	set.Add(ch.Channel)
	require.NoError(t, set.Broadcast("early ", nil))
	j.c.EndWrites()
	j.c.Write("last")
	require.NoError(t, set.Broadcast(" late", nil))
	assert.Equal(t, "early last", string(ch.Output()))
}

// BenchmarkBroadcastsBehindAMailbox has each broadcast find its place among a
// member's queued writes. The cost of one must not grow with their number.
func BenchmarkBroadcastsBehindAMailbox(b *testing.B) {
	for _, count := range []int{1000, 16_000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			for b.Loop() {
				interleave(b, count)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/broadcast")
		})
	}
}

func TestBroadcastsThatRunEarlyKeepTheirPlacesInAMailbox(t *testing.T) { interleave(t, 100) }

// interleave has a neighbour's write run the broadcasts ahead of a member's mailbox.
func interleave(t testing.TB, count int) {
	loop := looptest.NewLoop(t)
	member, neighbour := loop.NewChannel(with()), loop.NewChannel(with())
	var set core.ChannelSet
	set.Add(member.Channel)
	for range 2 {
		elsewhere(func() {
			for range count / 2 {
				assert.NoError(t, errors.Join(member.Write("w"), set.Broadcast("b", nil)))
			}
		})
		require.NoError(t, neighbour.Write("x"))
		require.Equal(t, strings.Repeat("wb", count/2), string(member.Output()))
	}
}
