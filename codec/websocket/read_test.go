package websocket_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// A rule is some frames, and what must come of them however they are split.
type rule struct {
	name     string
	frames   []frame
	raw      string // sent after the frames, to a client
	messages []any
	answers  []frame // before the Close frame
	fault    error
}

var faultCodes = map[error]websocket.Code{
	nil:                      websocket.CodeNormalClosure,
	websocket.ErrProtocol:    websocket.CodeProtocolError,
	websocket.ErrInvalidData: websocket.CodeInvalidData,
	websocket.ErrTooBig:      websocket.CodeMessageTooBig,
}

// checkRules sends a good message before each rule's frames, and a Close frame after.
func checkRules(t *testing.T, extensions string, rules []rule) {
	bothSides(t, func(t *testing.T, s side) {
		for _, r := range rules {
			if r.raw != "" && s == server {
				continue
			}
			t.Run(r.name, func(t *testing.T) {
				input := slices.Concat(s.wire(frame{fin | text, "before"}), s.wire(r.frames...), []byte(r.raw), s.wire(closing(1000, "")))
				sent := &unmasker{side: s, t: t}
				got := looptest.CheckSplits(t, input, func(ch *core.Channel) error {
					return ch.Pipeline().Add(sent, s.codec(extensions, websocket.WithMaxMessage(300)), describe)
				})
				assert.Equal(t, append([]any{"T:before"}, r.messages...), got.Messages)
				if r.fault == nil {
					assert.Empty(t, got.Errors)
				} else if assert.Len(t, got.Errors, 1) {
					assert.ErrorIs(t, got.Errors[0], r.fault)
				}
				frames := server.frames(t, got.Output)
				assert.Equal(t, faultCodes[r.fault], lastCode(t, frames))
				assert.Equal(t, r.answers, append([]frame(nil), frames[:len(frames)-1]...))
			})
		}
	})
}

// An unmasker takes the random keys off small frames, so that outputs can be compared.
type unmasker struct {
	side side
	t    testing.TB
}

func (u *unmasker) OnWrite(c *core.Context, msg any) error {
	c.Write(client.wire(u.side.frames(u.t, msg.(*core.Buffer).Bytes())...))
	return nil
}

func TestFramingRules(t *testing.T) {
	long := strings.Repeat("x", 150)
	protocol := websocket.ErrProtocol
	rules := []rule{
		{name: "text and binary", frames: []frame{{fin | text, "κόσμε"}, {fin | data, "\xff\x00"}}, messages: []any{"T:κόσμε", "B:\xff\x00"}},
		{name: "empty", frames: []frame{{fin | text, ""}, {data, ""}, {more, ""}, {fin, ""}}, messages: []any{"T:", "B:"}},
		{name: "125 and 126 bytes", frames: []frame{{fin | data, long[:125]}, {fin | data, long[:126]}}, messages: []any{"B:" + long[:125], "B:" + long[:126]}},
		{name: "fragments", frames: []frame{{text, "a"}, {more, "bcdef"}, {fin, "g"}}, messages: []any{"T:abcdefg"}},
		{name: "control between fragments", frames: []frame{{text, "a"}, {ping, "1"}, {pong, "?"}, {more, "b"}, {ping, long[:125]}, {fin, "c"}},
			messages: []any{"T:abc"}, answers: []frame{{pong, "1"}, {pong, long[:125]}}},
		{name: "a Close between fragments", frames: []frame{{text, "a"}}},
		{name: "nothing after a Close", frames: []frame{closing(1000, "bye"), {ping, ""}, {fin | text, "late"}, {0x8f, ""}}},
		{name: "a character across fragments", frames: []frame{{text, "\xf0"}, {more, "\x9f\x8c"}, {fin, "\x80"}}, messages: []any{"T:🌀"}},
		{name: "at the limit", frames: []frame{{data, long}, {fin, long}, {fin | data, long + long}}, messages: []any{"B:" + long + long, "B:" + long + long}},

		{name: "a frame over the limit", frames: []frame{{fin | data, long + long + "x"}}, fault: websocket.ErrTooBig},
		{name: "fragments over the limit", frames: []frame{{data, long}, {more, long}, {fin, "x"}}, fault: websocket.ErrTooBig},
		{name: "an announcement over the limit", raw: "\x82\x7f\x7f\xff\xff\xff\xff\xff\xff\xff", fault: websocket.ErrTooBig},
		{name: "a length with its top bit", raw: "\x82\x7f\x80\x00\x00\x00\x00\x00\x00\x01", fault: protocol},
		{name: "a needless 16-bit length", raw: "\x82\x7e\x00\x01x", fault: protocol},
		{name: "a needless 64-bit length", raw: "\x82\x7f\x00\x00\x00\x00\x00\x00\x00\x96" + long, fault: protocol},
		{name: "a long ping", frames: []frame{{ping, long[:126]}}, fault: protocol},
		{name: "a fragmented ping", frames: []frame{{ping &^ fin, "a"}, {fin, "b"}}, fault: protocol},
		{name: "a stray continuation", frames: []frame{{fin, "a"}}, fault: protocol},
		{name: "a message inside another", frames: []frame{{text, "a"}, {fin | text, "b"}}, fault: protocol},
		{name: "a Close of one byte", frames: []frame{{closeFrame, "\x03"}}, fault: protocol},

		{name: "a surrogate", frames: []frame{{fin | text, "a\xed\xa0\x80"}}, fault: websocket.ErrInvalidData},
		{name: "text that ends inside a character", frames: []frame{{text, "a\xce"}, {fin, ""}}, fault: websocket.ErrInvalidData},
		{name: "bad text in an unfinished message", frames: []frame{{text, "\xf4"}, {more, "\x90"}, {ping, ""}}, fault: websocket.ErrInvalidData},
		{name: "bad text in an unfinished frame", raw: "\x81\x7d\xc0", fault: websocket.ErrInvalidData},
		{name: "a reason that is not text", frames: []frame{closing(1000, "\xff")}, fault: websocket.ErrInvalidData},
	}
	for _, first := range []byte{fin | rsv1 | text, fin | 0x20 | text, 0x10 | ping, fin | 3, fin | 7, fin | 11, fin | 15} {
		rules = append(rules, rule{name: fmt.Sprintf("reserved %#x", first), frames: []frame{{first, ""}}, fault: protocol})
	}
	checkRules(t, "", rules)
}

func TestMaskingMustMatchTheSide(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(""), describe)
		e.Feed((!s).wire(frame{fin | text, "hello"}))
		e.requireFailed(websocket.ErrProtocol, websocket.CodeProtocolError)
		assert.Empty(t, e.Messages())
	})
}

func TestLengthsOfEveryForm(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(""), echo)
		for _, size := range []int{0, 125, 126, 4095, 4099, 65535, 65536, 200_001} {
			f := frame{fin | data, noise(size)}
			wire := s.wire(f)
			e.Feed(wire)
			e.Feed(slices.Collect(slices.Chunk(wire, 4999))...)
			require.True(t, slices.Equal([]frame{f, f}, e.sent()), "%d bytes", size)
		}
	})
}

func TestAStreamThatEndsInsideAMessage(t *testing.T) {
	whole := server.wire(frame{text, "ab"}, frame{fin, "cd"})
	for cut := 1; cut < len(whole); cut++ {
		e := server.open(t, server.codec(""), describe)
		e.Feed(whole[:cut])
		e.FeedEOF()
		assert.ErrorIs(t, e.Err(), io.ErrUnexpectedEOF, "cut at %d", cut)
		assert.Empty(t, e.Messages())
		assert.False(t, e.Active())
	}
}

func TestRemovingTheCodecLosesNoInputInSilence(t *testing.T) {
	codec := server.codec("")
	e := server.open(t, codec, core.OnMessage(func(c *core.Context, _ *websocket.Message) { c.Pipeline().Context(codec).Remove() }))
	e.feed(frame{fin | text, "one"}, frame{fin | text, "two"})
	assert.ErrorContains(t, e.Err(), "removed while it held input")
	assert.Zero(t, inputHeld(e))
}

// joiner puts pieces together again, and checks their marks.
type joiner struct {
	t       *testing.T
	content []byte
	open    bool
}

func (j *joiner) OnRead(c *core.Context, msg any) {
	piece := msg.(*websocket.Piece)
	assert.NotEqual(j.t, j.open, piece.First)
	j.content, j.open = append(j.content, piece.Data...), !piece.Last
	if piece.Last {
		c.FireRead(fmt.Sprintf("%t:%s", piece.Text, j.content))
		j.content = nil
	}
}

func TestStreaming(t *testing.T) {
	long := prose(500)
	input := server.wire(frame{fin | text, "κόσμε"}, frame{data, ""}, frame{more, long}, frame{ping, ""}, frame{fin, ""},
		frame{fin | data, ""}, frame{fin | rsv1 | text, deflated("", long)}, frame{data, long}, frame{fin, long + "!"})
	got := looptest.CheckSplits(t, input, func(ch *core.Channel) error {
		return ch.Pipeline().Add(server.codec(alone, websocket.WithMaxMessage(10), websocket.WithStreaming(1000)), &joiner{t: t})
	})
	assert.Equal(t, []any{"true:κόσμε", "false:" + long, "false:", "true:" + long}, got.Messages)
	require.Len(t, got.Errors, 1)
	assert.ErrorIs(t, got.Errors[0], websocket.ErrTooBig)
}

func inputHeld(e end) int64 { return e.Loop().Group().MemoryStats().InputHeld }

func TestStreamingHoldsNothing(t *testing.T) {
	e := server.open(t, server.codec("", websocket.WithStreaming(1<<40)), core.OnMessage(func(c *core.Context, p *websocket.Piece) { c.Write(p) }))
	content := noise(2 << 20)
	var sent []frame
	for read := range slices.Chunk(server.wire(frame{fin | data, content}), 64<<10) {
		e.Feed(read)
		require.Zero(t, inputHeld(e))
		sent = append(sent, e.sent()...)
	}
	assert.True(t, slices.Equal([]string{content}, contents(t, sent, false)))
}

func TestHeldInputIsCounted(t *testing.T) {
	e := server.open(t, server.codec(alone), describe)
	content := noise(100_000)
	for _, first := range []frame{{data, content}, {rsv1 | data, deflated("", content)}} {
		e.feed(first)
		assert.InDelta(t, 125_000, inputHeld(e), 25_000)
		e.feed(frame{fin, ""})
		assert.Zero(t, inputHeld(e))
		assert.Len(t, e.Messages(), 1)
	}
	e.Feed(server.wire(frame{fin | data, noise(1 << 20)})[:20])
	assert.Less(t, inputHeld(e), int64(200), "a length that is only announced must cost nothing")
}

func TestTheInputBudgetTellsThePeerToTryLater(t *testing.T) {
	e := server.openOn(t, looptest.NewLoop(t, quietly, core.WithInputBudget(100_000)), server.codec(""))
	e.feed(frame{data, noise(200_000)})
	e.requireFailed(core.ErrOverInputBudget, websocket.CodeTryAgainLater)
}

func TestFloodsEndQuickly(t *testing.T) {
	for name, f := range map[string]frame{"pings": {ping, noise(125)}, "pongs": {pong, ""}, "empty fragments": {more, ""}, "one-byte fragments": {more, "x"}, "15-byte fragments": {more, noise(15)}} {
		t.Run(name, func(t *testing.T) {
			e := server.open(t, server.codec(""))
			e.feed(frame{data, ""})
			for i := 0; i < 6 && e.Err() == nil; i++ {
				e.feed(slices.Repeat([]frame{f}, 1000)...)
			}
			e.requireFailed(websocket.ErrFlood, websocket.CodePolicyViolation)
			assert.Zero(t, inputHeld(e))
		})
	}
}

func TestSmallFramesAtAFairRateAreNoFlood(t *testing.T) {
	e := server.open(t, server.codec(""), describe)
	second := server.wire(slices.Repeat([]frame{{more, "x"}}, 4000)...)
	e.feed(frame{text, ""})
	for range 5 {
		e.Feed(second)
		e.Loop().Advance(time.Second)
	}
	e.Loop().Advance(4 * time.Second)
	e.Feed(second, second, second, second) // they were held up on their way
	e.feed(frame{fin, ""})
	require.NoError(t, e.Err())
	assert.Equal(t, []any{"T:" + strings.Repeat("x", 36_000)}, e.Messages())
}

func TestAQuietPeerSavesUpForTenSecondsAtMost(t *testing.T) {
	thousand := server.wire(slices.Repeat([]frame{{pong, ""}}, 1000)...)
	for _, quiet := range []time.Duration{time.Hour, 30 * 24 * time.Hour} { // The latter overflows 31 bits of milliseconds.
		e := server.open(t, server.codec("", websocket.WithHeartbeat(0)))
		e.feed(frame{pong, ""})
		e.Loop().Advance(quiet)
		e.Feed(slices.Repeat([][]byte{thousand}, 50)...)
		require.NoError(t, e.Err(), quiet)
		e.Feed(slices.Repeat([][]byte{thousand}, 11)...)
		e.requireFailed(websocket.ErrFlood, websocket.CodePolicyViolation)
	}
}

func TestAppendingToAPieceLeavesTheNextFrameAlone(t *testing.T) {
	e := server.open(t, server.codec("", websocket.WithStreaming(100)), core.OnMessage(func(c *core.Context, p *websocket.Piece) {
		c.FireRead(string(append(p.Data, '!')))
	}))
	e.feed(frame{fin | text, "one"}, frame{fin | text, "two"})
	assert.Equal(t, []any{"one!", "two!"}, e.Messages())
}

func TestAPeerThatDoesNotReadIsNotRead(t *testing.T) {
	e := server.open(t, server.codec(""), echo)
	e.LimitOutput(0)
	want := slices.Repeat([]frame{{fin | data, noise(50_000)}}, 60)
	e.feed(want...)
	assert.False(t, e.Reading())
	assert.Less(t, e.Backlog(), int64(1<<20+51_000))
	e.LimitOutput(-1)
	assert.True(t, slices.Equal(want, e.sent()))
}

func TestAMessageKeptPastItsCallbackIsRefused(t *testing.T) {
	var lent, clone *websocket.Message
	e := server.open(t, server.codec(""), core.OnMessage(func(_ *core.Context, m *websocket.Message) { lent, clone = m, m.Clone() }))
	e.feed(frame{fin | text, "hello"})
	refused := e.Send(lent)
	e.write(clone)
	assert.Equal(t, []frame{{fin | text, "hello"}}, e.sent())
	assert.ErrorContains(t, outcome(t, refused), "kept past its callback")
}
