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

func joinedAtShutdown(t *testing.T) (loop *looptest.Loop, a, b *looptest.Channel, shutdown func() error) {
	loop, a, b = joinedChannels(t)
	told := make(chan struct{}, 2)
	require.NoError(t, errors.Join(a.Pipeline().Add(shutdownBell(told)), b.Pipeline().Add(shutdownBell(told))))
	done := loop.Shutdown()
	loop.Await(func() bool { return len(told) == 2 })
	return loop, a, b, func() error {
		loop.Await(func() bool { return !errors.Is(outcome(done), core.ErrOnLoop) })
		return loop.Group().Shutdown(t.Context())
	}
}

func TestJoinAtShutdownOutlastsPausesInAnAnswer(t *testing.T) {
	loop, client, backend, shutdown := joinedAtShutdown(t)
	for range 4 {
		loop.Advance(25 * time.Second)
		backend.FeedString("ab")
	}
	require.False(t, client.OutputEnded())
	backend.FeedEOF()
	client.FeedEOF()
	assert.Equal(t, "abababab", string(client.Output()))
	assert.NoError(t, errors.Join(shutdown(), client.Err(), backend.Err()))
}

func TestJoinAtShutdownResetsASilentConnection(t *testing.T) {
	loop, client, backend, shutdown := joinedAtShutdown(t)
	loop.Advance(31 * time.Second)
	assert.ErrorIs(t, client.Err(), core.ErrStalled)
	assert.ErrorIs(t, backend.Err(), core.ErrStalled)
	assert.ErrorIs(t, shutdown(), core.ErrStalled)
}

type shutdownBell chan struct{}

func (b shutdownBell) OnShutdown(*core.Context) { b <- struct{}{} }
