package websocket_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
)

func TestInflatingRules(t *testing.T) {
	const packed = fin | rsv1 | text
	// These are the examples in section 7.2.3 of RFC 7692.
	const hello, helloAgain, helloFinal = "\xf2\x48\xcd\xc9\xc9\x07\x00", "\xf2\x00\x11\x00\x00", "\xf3\x48\xcd\xc9\xc9\x07\x00"
	once, twice := []any{"T:Hello"}, []any{"T:Hello", "T:Hello"}
	checkRules(t, takeover, []rule{
		{name: "in fragments", frames: []frame{{rsv1 | text, hello[:3]}, {ping, ""}, {fin, hello[3:]}}, messages: once, answers: []frame{{pong, ""}}},
		{name: "with the earlier message", frames: []frame{{packed, hello}, {packed, helloAgain}}, messages: twice},
		{name: "a plain message is not history", frames: []frame{{packed, hello}, {fin | text, "plain"}, {packed, helloAgain}}, messages: []any{"T:Hello", "T:plain", "T:Hello"}},
		{name: "a stored block", frames: []frame{{packed, "\x00\x05\x00\xfa\xffHello\x00"}}, messages: once},
		{name: "a final block", frames: []frame{{packed, helloFinal + "\x00"}, {packed, helloAgain}}, messages: twice},
		{name: "a final block and no more", frames: []frame{{packed, helloFinal}}, messages: once},
		{name: "two blocks", frames: []frame{{packed, "\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00"}}, messages: once},
		{name: "blocks after a final one", frames: []frame{{packed, helloFinal + helloAgain}}, messages: []any{"T:HelloHello"}},
		{name: "empty", frames: []frame{{packed, "\x00"}, {packed, ""}}, messages: []any{"T:", "T:"}},
		{name: "at the limit, and grown", frames: []frame{{fin | rsv1 | data, deflated("", noise(300))}}, messages: []any{"B:" + noise(300)}},

		{name: "over the limit", frames: []frame{{packed, deflated("", strings.Repeat("x", 301))}}, fault: websocket.ErrTooBig},
		{name: "not text once inflated", frames: []frame{{packed, deflated("", "\xff")}}, fault: websocket.ErrInvalidData},
		{name: "corrupt", frames: []frame{{packed, "\xff\xff"}}, fault: websocket.ErrInvalidData},
		{name: "cut short", frames: []frame{{fin | rsv1 | data, "\x00\x50\x00\xaf\xffHello"}}, fault: websocket.ErrInvalidData},
		{name: "a last block that takes in the flush", frames: []frame{{fin | rsv1 | data, "\x01\x02\x00\xfd\xff"}}, fault: websocket.ErrInvalidData},
		{name: "over the limit while compressed", raw: "\xc2\x7e\x08\x00", fault: websocket.ErrTooBig},
		{name: "on a continuation", frames: []frame{{rsv1 | text, hello[:3]}, {fin | rsv1, hello[3:]}}, fault: websocket.ErrProtocol},
		{name: "on a ping", frames: []frame{{ping | rsv1, ""}}, fault: websocket.ErrProtocol},
	})
	checkRules(t, alone, []rule{
		{name: "no history without takeover", frames: []frame{{packed, hello}, {packed, helloAgain}}, messages: once, fault: websocket.ErrInvalidData},
	})
}

func TestWhatIsCompressed(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(alone))
		want := []string{prose(127), prose(1000), prose(1000), noise(1000), noise(1000)}
		e.write(want[0], want[1], websocket.Text(want[2]), want[3], websocket.Binary([]byte(want[4])))
		sent := e.sent()
		assert.Equal(t, want, contents(t, sent, false))
		for i, first := range []byte{data, rsv1 | data, rsv1 | text, data, data} {
			assert.Equal(t, fin|first, sent[i].first, "message %d", i)
		}
	})
}

func TestHistoryStaysInStepWithThePeer(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(takeover))
		line, large := prose(300), prose(300_000)
		shared := websocket.Text(line + "for all")
		e.write(line, line, "short", noise(500), line, shared, shared, line, large, line,
			&websocket.Piece{Data: []byte(line), First: true}, &websocket.Piece{Data: []byte(large)}, &websocket.Piece{Last: true}, large[len(large)-300:])
		sent := e.sent()
		want := []string{line, line, "short", noise(500), line, line + "for all", line + "for all", line, large, line, line + large, large[len(large)-300:]}
		assert.True(t, slices.Equal(want, contents(t, sent, true)))
		assert.Less(t, len(sent[1].payload), 30)
		assert.Less(t, len(sent[len(sent)-1].payload), 100)
	})
}

func TestLargeMessagesWaitForPiecesInOrder(t *testing.T) {
	e := server.open(t, server.codec(alone))
	large := strings.Repeat("x", 1<<20+1)
	e.write(&websocket.Piece{Data: []byte("a"), First: true})
	futures := []*core.Future[struct{}]{e.Send(large), e.Send("short"), e.Send(&websocket.Piece{Data: []byte("b"), Last: true}), e.Send("last")}
	assert.True(t, slices.Equal([]string{"ab", large, "short", "last"}, contents(t, e.sent(), false)))
	for _, future := range futures {
		assert.NoError(t, outcome(t, future))
	}
	assert.Zero(t, e.Backlog())
}

func TestTheAgreedWindowIsKept(t *testing.T) {
	farApart := noise(600) + noise(600)
	for extensions, shrinks := range map[string]bool{alone: true, alone + "; server_max_window_bits=9": false, alone + "; client_max_window_bits=9": true} {
		e := server.open(t, server.codec(extensions))
		e.write(farApart)
		assert.Equal(t, shrinks, len(e.sent()[0].payload) < 800, extensions)
	}
}

func TestThePeersHistoryIsCounted(t *testing.T) {
	e := client.open(t, client.codec("permessage-deflate; server_max_window_bits=12"))
	e.feed(frame{fin | rsv1 | text, deflated("", strings.Repeat("x", 100_000))})
	assert.EqualValues(t, 4096, inputHeld(e))
}

// turnCounter counts turns of the loop while it is asked to go on.
type turnCounter struct {
	turns int
	until func() bool
	watch func()
}

func (n *turnCounter) run(loop core.EventLoop) {
	n.turns++
	if n.watch != nil {
		n.watch()
	}
	if !n.until() {
		_, _ = loop.AfterTurn(func() { n.run(loop) })
	}
}

// OnRead starts the count at the first input.
func (n *turnCounter) OnRead(c *core.Context, msg any) {
	if n.turns == 0 {
		n.run(c.Loop())
	}
	c.FireRead(msg)
}

func TestABombEndsInBoundedMemory(t *testing.T) {
	e := server.open(t, server.codec(alone), describe)
	block := deflated("", strings.Repeat("\x00", 1<<20)) + "\x00\x00\xff\xff"
	var most int64
	counter := turnCounter{until: func() bool { return e.Err() != nil }, watch: func() { most = max(most, inputHeld(e)) }}
	require.NoError(t, e.Pipeline().AddFirst(&counter))
	e.feed(frame{fin | rsv1 | data, strings.Repeat(block, 100) + "\x00"})
	e.requireFailed(websocket.ErrTooBig, websocket.CodeMessageTooBig)
	assert.Greater(t, most, int64(256<<10))
	assert.Less(t, most, int64(3<<19))
	assert.Zero(t, inputHeld(e))
}

func TestEmptyBlocksAreAFlood(t *testing.T) {
	e := server.open(t, server.codec(alone), describe)
	const fourEmptyBlocks = "\x02\x08\x20\x80\x00"
	e.feed(frame{fin | rsv1 | data, strings.Repeat(fourEmptyBlocks, 100_000) + "\x00"})
	e.requireFailed(websocket.ErrFlood, websocket.CodePolicyViolation)
}

func TestALargeMessageSharesItsLoop(t *testing.T) {
	content := strings.Repeat(prose(1000), 2000)
	e := server.open(t, server.codec(alone, websocket.WithMaxMessage(len(content))), describe)

	received := false
	require.NoError(t, e.Pipeline().Add(core.OnMessage(func(_ *core.Context, got string) { received = got == "T:"+content })))
	inflating := turnCounter{until: func() bool { return received || e.Err() != nil }}
	require.NoError(t, e.Pipeline().AddFirst(&inflating))
	e.feed(frame{fin | rsv1 | text, deflated("", content)})
	assert.True(t, received)
	assert.GreaterOrEqual(t, inflating.turns, 7)

	first, second := e.Send(content), e.Send("second")
	e.Close()
	assert.Greater(t, e.Backlog(), int64(len(content)))
	compressing := turnCounter{until: func() bool { return isDone(first) }}
	compressing.run(e.Loop())
	sent := e.sent()
	assert.GreaterOrEqual(t, compressing.turns, 15)
	assert.True(t, slices.Equal([]string{content, "second"}, contents(t, sent, false)))
	assert.Equal(t, websocket.CodeNormalClosure, lastCode(t, sent))
	assert.NoError(t, outcome(t, first))
	assert.NoError(t, outcome(t, second))
}

func TestARemovedCodecCountsNoHistory(t *testing.T) {
	codec := server.codec(takeover)
	e := server.open(t, codec, core.OnMessage(func(c *core.Context, _ *websocket.Message) { c.Pipeline().Context(codec).Remove() }))
	e.feed(frame{fin | rsv1 | text, deflated("", prose(1000))})
	require.True(t, e.Active())
	assert.Zero(t, inputHeld(e))
}

func TestACompressedMessageIsReleasedBeforeItsContentIsHandled(t *testing.T) {
	var held int64
	var e end
	e = server.open(t, server.codec(alone), core.OnMessage(func(*core.Context, *websocket.Message) { held = inputHeld(e) }))
	e.feed(frame{fin | rsv1 | data, deflated("", noise(1<<20))})
	assert.Greater(t, held, int64(1<<20))
	assert.Less(t, held, int64(2<<20))
}

func TestManyEmptyMessagesShareTheirLoop(t *testing.T) {
	const count = 2000
	received := 0
	inflating := turnCounter{until: func() bool { return received == count }}
	e := server.open(t, server.codec(takeover), core.OnMessage(func(*core.Context, *websocket.Message) { received++ }))
	require.NoError(t, e.Pipeline().AddFirst(&inflating))
	e.feed(slices.Repeat([]frame{{fin | rsv1 | data, "\x00"}}, count)...)
	assert.GreaterOrEqual(t, inflating.turns, 4)
}

func TestACloseStopsTheInflating(t *testing.T) {
	pieces := 0
	e := server.open(t, server.codec(alone, websocket.WithStreaming(1<<20)), core.OnMessage(func(c *core.Context, _ *websocket.Piece) {
		pieces++
		c.Close()
	}))
	e.feed(frame{fin | rsv1 | data, deflated("", strings.Repeat("x", 100_000))})
	assert.Equal(t, 1, pieces)
	assert.Zero(t, inputHeld(e))
}

func TestALargePieceGoesOutInSlices(t *testing.T) {
	e, content := server.open(t, server.codec(alone)), strings.Repeat("x", 300_000)
	e.write(&websocket.Piece{Data: []byte(content), First: true, Last: true})
	sent := e.sent()
	assert.Len(t, sent, 3)
	assert.True(t, slices.Equal([]string{content}, contents(t, sent, false)))
}
