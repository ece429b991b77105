package codec_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func requireHeld(t *testing.T, ch *looptest.Channel, content int) {
	t.Helper()
	held := int(ch.Loop().Group().MemoryStats().InputHeld)
	require.True(t, content <= held && held <= content*3/2, "%d bytes are counted for %d", held, content)
}

func TestAStoreCountsWhatItHolds(t *testing.T) {
	ch := looptest.NewChannel(t)
	var store codec.Store
	for i := range 100 {
		store.Append(ch.Channel, fmt.Appendf(nil, "%1000d", i))
		requireHeld(t, ch, store.Len())
	}
	store.Discard(ch.Channel, 99_000)
	assert.Equal(t, fmt.Sprintf("%1000d", 99), string(store.Bytes()))
	requireHeld(t, ch, 1000)
	store.Reset(ch.Channel)
	requireHeld(t, ch, 0)
}

func TestADecoderCountsWhatWaitsAndLetsGoOfIt(t *testing.T) {
	r := newRig(t, codec.LineDecoder(1000))
	line := strings.Repeat("x", 999)
	r.on[line] = r.pause
	r.FeedString(strings.Repeat(line+"\n", 60))
	for left := 59; left >= 0; left-- {
		requireHeld(t, r.Channel, 1000*left)
		r.goOn()
	}
	r.FeedString(line)
	requireHeld(t, r.Channel, len(line))
	r.decoder.Remove()
	r.Loop().Run()
	requireHeld(t, r.Channel, 0)
}

func TestAFrameThatIsStillArrivingOutlastsOnesThatHaveStopped(t *testing.T) {
	loop := looptest.NewLoop(t, core.WithInputBudget(100_000))
	open := func() *looptest.Channel {
		return loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(codec.LineDecoder(1 << 20)) })
	}
	steady, trickling := open(), open()
	steady.Feed(make([]byte, 10_000))
	loop.Advance(time.Second)
	trickling.Feed(make([]byte, 33_000))
	for range 6 {
		loop.Advance(time.Second)
		trickling.FeedString("x")
		steady.Feed(make([]byte, 10_000))
	}
	assert.NoError(t, steady.Err())
	assert.ErrorIs(t, trickling.Err(), core.ErrOverInputBudget)
}

func TestReadingWaitsForTheBudgetsVictimsToLetGo(t *testing.T) {
	const budget, read = 256 << 10, 16 << 10
	loop := looptest.NewLoop(t, core.WithInputBudget(budget))
	var peak int64
	var clients []*looptest.Channel
	for range 4 {
		client, server := loop.NewPair(nil, func(ch *core.Channel) error {
			return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
				c.FireRead(in)
				peak = max(peak, loop.Group().MemoryStats().InputHeld)
			}), codec.LineDecoder(1<<20))
		})
		server.LimitOutput(0) // Unsent output keeps a victim open for as long as it may be.
		server.Send("unread")
		clients = append(clients, client)
	}
	for range 50 {
		for _, client := range clients {
			client.Send(make([]byte, read))
		}
		loop.Advance(time.Millisecond)
	}
	assert.Less(t, peak, int64(2*budget))
	loop.Advance(time.Second)
	assert.LessOrEqual(t, loop.Group().MemoryStats().InputHeld, int64(budget))
}

// sharedSpy notes the Shared that reaches it.
type sharedSpy struct{ seen *core.Shared }

func (s *sharedSpy) OnWrite(c *core.Context, msg any) error {
	s.seen = msg.(*core.Buffer).Shared()
	c.Write(msg)
	return nil
}

func TestEncodersFrameASharedOnceForEachFormat(t *testing.T) {
	shared := core.NewShared([]byte("hello"))
	for want, newEncoder := range map[string]func() core.Handler{
		"hello\n":       func() core.Handler { return codec.LineEncoder("\n") },
		"hello\r\n":     func() core.Handler { return codec.LineEncoder("\r\n") },
		"hello;":        func() core.Handler { return codec.DelimiterEncoder(";") },
		"hello":         func() core.Handler { return codec.FixedLengthEncoder(5) },
		"\x05hello":     codec.VarintEncoder,
		"\x00\x05hello": func() core.Handler { return codec.LengthFieldEncoder(codec.LengthField{Width: 2}) },
		"h\x03llo": func() core.Handler {
			return codec.LengthFieldEncoder(codec.LengthField{Offset: 1, Width: 1, KeepHeader: true})
		},
	} {
		var spies [2]sharedSpy
		for i := range spies {
			ch := looptest.NewChannel(t, &spies[i], newEncoder())
			require.NoError(t, ch.Write(shared))
			assert.Equal(t, want, string(ch.Output()))
		}
		require.NotNil(t, spies[0].seen, "%q", want)
		assert.Same(t, spies[0].seen, spies[1].seen, "%q", want)
	}
	_, err := looptest.NewChannel(t, codec.DelimiterEncoder("l")).Send(shared).Wait(t.Context())
	assert.ErrorIs(t, err, codec.ErrMalformed)
}
