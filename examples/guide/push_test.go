package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/looptest"
)

func quietLoop(t *testing.T) *looptest.Loop {
	return looptest.NewLoop(t, core.WithLogger(slog.New(slog.DiscardHandler)))
}

func TestPair(t *testing.T) {
	client, _ := looptest.NewLoop(t).NewPair(records, echo)
	require.NoError(t, client.Write("Q\x00\x02hi"))
	assert.Equal(t, []any{record{'Q', "hi"}}, client.Messages())
}

func subscriber(ch *core.Channel) error {
	return ch.Pipeline().Add(
		codec.LineDecoder(1024),
		codec.LineEncoder("\n"),
		handler.ReadTimeout(90*time.Second), // clients ping every 30 s
		handler.WriteTimeout(30*time.Second),
	)
}

func pushPrice(ch *core.Channel, price string) error {
	if !ch.Writable() {
		return nil // The next price replaces this one anyway.
	}
	return ch.Write(price)
}

func TestPushing(t *testing.T) {
	ch := quietLoop(t).NewChannel(subscriber, core.AsAccepted())
	ch.LimitOutput(0)
	for range 1000 {
		require.NoError(t, pushPrice(ch.Channel, strings.Repeat("9", 999)))
	}
	assert.Less(t, ch.Backlog(), int64(70_000))
	ch.Loop().Advance(time.Minute)
	assert.ErrorIs(t, ch.Err(), handler.ErrWriteTimeout)
}

func joinRoom(room *core.ChannelSet) core.Initializer {
	return func(ch *core.Channel) error {
		room.Add(ch)
		others := func(member *core.Channel) bool { return member != ch }
		return ch.Pipeline().Add(
			codec.LineDecoder(1024),
			codec.LineEncoder("\n"),
			core.OnMessage(func(c *core.Context, line *core.Buffer) {
				c.FireError(room.Broadcast(line, others))
			}),
		)
	}
}

func TestBroadcast(t *testing.T) {
	loop, join := quietLoop(t), joinRoom(core.NewChannelSet(core.AbortSlow))
	talker, hearer, stuck := loop.NewChannel(join), loop.NewChannel(join), loop.NewChannel(join)
	stuck.LimitOutput(0)
	lines := strings.Repeat(strings.Repeat("a", 999)+"\n", 100)
	talker.FeedString(lines)
	assert.Empty(t, talker.Output())
	assert.Equal(t, lines, string(hearer.Output()))
	loop.Advance(6 * time.Second)
	assert.ErrorIs(t, stuck.Err(), core.ErrSlowMember)
}

func logIn(verify func(token string) *core.Future[string]) core.Handler {
	return core.OnMessage(func(c *core.Context, token *core.Buffer) {
		c.SetPaused(true) // Later lines wait for the verdict.
		core.Await(c.Channel(), verify(token.String()), 5*time.Second, func(user string, err error) {
			if err != nil {
				c.Write("refused")
				c.Fail(err)
				return
			}
			c.Write("hello " + user)
			c.FireError(c.Channel().Configure(core.WithMaxBacklog(8 << 20)))
			c.FireError(c.Replace(core.OnMessage(shoutBack))) // Leaving ends the pause.
		})
	})
}

func TestLoggingIn(t *testing.T) {
	start := func() (*looptest.Channel, func(string, error)) {
		loop := quietLoop(t)
		verdict, decide := core.NewPromise[string](loop)
		ch := loop.NewChannel(func(ch *core.Channel) error {
			return ch.Pipeline().Add(codec.LineDecoder(1024), codec.LineEncoder("\n"),
				logIn(func(string) *core.Future[string] { return verdict }))
		}, core.WithMaxBacklog(16))
		ch.FeedString("token\nearly\n")
		require.Empty(t, ch.Output())
		return ch, decide
	}
	ch, decide := start()
	decide("ada", nil)
	assert.Equal(t, "hello ada\nEARLY\n", string(ch.Output()))
	ch.LimitOutput(0)
	ch.FeedString(strings.Repeat("more\n", 100))
	assert.NoError(t, ch.Err(), "the limit has been raised")

	ch, decide = start()
	decide("", errors.New("unknown token"))
	assert.Equal(t, "refused\n", string(ch.Output()))

	ch, _ = start()
	ch.Loop().Advance(5 * time.Second)
	assert.Equal(t, "refused\n", string(ch.Output()))
	assert.ErrorIs(t, ch.Err(), os.ErrDeadlineExceeded)
}
