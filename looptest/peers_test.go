package looptest_test

import (
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func with(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

var echo = core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })

func received(ch *looptest.Channel) string {
	var text strings.Builder
	for _, msg := range ch.Messages() {
		text.Write(msg.(*core.Buffer).Bytes())
	}
	return text.String()
}

func ExampleLoop_NewPair() {
	t := &exampleT{}
	defer func() { t.cleanup() }()

	loop := looptest.NewLoop(t)
	client, _ := loop.NewPair(nil, func(ch *core.Channel) error { return ch.Pipeline().Add(shoutLater) })
	client.Send("hello")
	loop.Advance(time.Minute)
	fmt.Println(client.Messages()...)
	// Output: HELLO
}

func ExampleTap() {
	t := &exampleT{}
	defer func() { t.cleanup() }()

	type ping struct{ id int }
	type pong struct{ id int }
	var tap looptest.Tap
	looptest.NewChannel(t, &tap, core.OnMessage(func(c *core.Context, p ping) { c.Write(pong(p)) }))
	tap.Feed(ping{1}, ping{2})
	fmt.Printf("%+v\n", tap.Written())
	// Output: [{id:1} {id:2}]
}

func TestATapHonoursPausesAndCopiesWhatIsLent(t *testing.T) {
	var tap looptest.Tap
	ch := looptest.NewChannel(t, &tap, core.OnMessage(func(c *core.Context, word string) { c.Write(word) }))
	resume := ch.Pause()
	tap.Feed("a", "b")
	ch.FeedEOF()
	assert.Empty(t, tap.Written())
	resume()
	assert.Equal(t, []any{core.NewBuffer([]byte("a")), core.NewBuffer([]byte("b"))}, tap.Written())
	assert.True(t, ch.OutputEnded())
	assert.Panics(t, func() { new(looptest.Tap).Feed(1) })
}

func TestInputWaitsOutsideAPausedEndOfAPair(t *testing.T) {
	loop := looptest.NewLoop(t)
	client, server := loop.NewPair(nil, nil)
	resume := server.Pause()
	client.Send("one")
	loop.Run()
	client.Send("two")
	client.CloseWrite()
	loop.Run()
	assert.Zero(t, loop.Stats().BytesRead)
	resume()
	assert.Equal(t, "onetwo", received(server))
	assert.True(t, server.OutputEnded())
}

func TestAPairCarriesBackpressureBothWays(t *testing.T) {
	client, server := looptest.NewLoop(t).NewPair(nil, with(echo))
	resume := client.Pause()
	request := strings.Repeat("0123456789", 300_000)
	require.NoError(t, client.Write(request))
	client.CloseWrite()
	assert.False(t, server.Reading(), "an accepted channel has a read limit")
	assert.Less(t, server.Backlog(), int64(1<<20+128<<10))
	assert.False(t, client.Writable())
	resume()
	assert.True(t, received(client) == request)
	client.Loop().Advance(time.Second)
	for _, ch := range []*looptest.Channel{client, server} {
		assert.False(t, ch.Active())
		assert.NoError(t, ch.Err())
	}
}

func TestAPairCarriesAReset(t *testing.T) {
	loop := looptest.NewLoop(t, core.WithLogger(slog.New(slog.DiscardHandler)))
	client, server := loop.NewPair(nil, nil)
	server.Abort(nil)
	loop.Run()
	assert.ErrorIs(t, client.Err(), syscall.ECONNRESET)

	client, server = loop.NewPair(nil, nil)
	client.Pause()
	server.Pause()
	sent := client.Send(make([]byte, 1<<20))
	loop.Run()
	server.Abort(nil)
	loop.Advance(time.Minute)
	require.False(t, client.Active(), "a send that waited for room must fail")
	_, err := sent.Wait(t.Context())
	assert.Error(t, err)
}
