package core_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

func joinedChannels(t *testing.T) (loop *looptest.Loop, a, b *looptest.Channel) {
	loop = looptest.NewLoop(t)
	a, b = loop.NewChannel(nil), loop.NewChannel(nil)
	require.NoError(t, core.Join(a.Channel, b.Channel))
	return loop, a, b
}

func TestJoinNamesWhatItRefuses(t *testing.T) {
	loop, joined, _ := joinedChannels(t)
	free, closed := loop.NewChannel(nil), loop.NewChannel(nil)
	closed.Abort(nil)
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
	require.NoError(t, err)
	defer func() { assert.NoError(t, group.Shutdown(t.Context())) }()
	datagrams, err := group.ListenPacket(t.Context(), "udp", "127.0.0.1:0", nil)
	require.NoError(t, err)

	assert.ErrorContains(t, core.Join(free.Channel, nil), "nil")
	assert.ErrorContains(t, core.Join(free.Channel, free.Channel), "itself")
	assert.ErrorContains(t, core.Join(free.Channel, joined.Channel), "joined already")
	assert.ErrorIs(t, core.Join(free.Channel, closed.Channel), net.ErrClosed)
	assert.ErrorIs(t, core.Join(free.Channel, datagrams), errors.ErrUnsupported)
	assert.NoError(t, core.Join(free.Channel, loop.NewChannel(nil).Channel), "a refusal leaves the channel as it was")
}

func TestJoinPassesOnAnEOFThatCameBeforeIt(t *testing.T) {
	loop := looptest.NewLoop(t)
	client, backend := loop.NewChannel(nil), loop.NewChannel(nil)
	release := client.Hold()
	client.FeedEOF()
	require.NoError(t, core.Join(client.Channel, backend.Channel))
	release()
	assert.True(t, backend.OutputEnded())
	backend.FeedString("answer")
	backend.FeedEOF()
	assert.Equal(t, "answer", string(client.Output()))
	assert.False(t, client.Active() || backend.Active())
	assert.NoError(t, errors.Join(client.Err(), backend.Err()))
}

func TestJoinForwardsMessagesBetweenCodecs(t *testing.T) {
	_, a, b := joinedChannels(t)
	require.NoError(t, a.Pipeline().Add(codec.LineDecoder(100)))
	require.NoError(t, b.Pipeline().Add(codec.LineEncoder("\r\n")))
	a.FeedString("one\ntw", "o\n")
	assert.Equal(t, "one\r\ntwo\r\n", string(b.Output()))
}

func TestJoinEndsWhenOneSideHasNothingLeftToDo(t *testing.T) {
	_, a, b := joinedChannels(t)
	b.FeedEOF()
	b.CloseWrite()
	assert.True(t, b.OutputEnded())
	assert.False(t, b.Active())
	assert.True(t, a.OutputEnded())
}

func TestJoinAtShutdownWaitsForALullInEitherDirection(t *testing.T) {
	loop, a, b := joinedChannels(t)
	told := make(chan struct{}, 2)
	require.NoError(t, errors.Join(a.Pipeline().Add(shutdownBell(told)), b.Pipeline().Add(shutdownBell(told))))
	loop.Shutdown()
	loop.Await(func() bool { return len(told) == 2 })
	for _, speaker := range []*looptest.Channel{a, a, b, b} {
		loop.Advance(1900 * time.Millisecond)
		require.False(t, a.OutputEnded() || b.OutputEnded())
		speaker.FeedString("more")
	}
	loop.Advance(2300 * time.Millisecond)
	assert.True(t, a.OutputEnded() && b.OutputEnded())
	assert.NoError(t, errors.Join(a.Err(), b.Err()))
}

type shutdownBell chan struct{}

func (b shutdownBell) OnShutdown(*core.Context) { b <- struct{}{} }
