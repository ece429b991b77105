package codec_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

const eof = "<EOF>"

// probe notes frames, errors and EOF in order, and acts on chosen frames.
type probe struct {
	seen []string
	on   map[string]func(c *core.Context)
}

func (p *probe) OnRead(c *core.Context, msg any) {
	frame := msg.(*core.Buffer)
	if act := p.on[frame.String()]; act != nil {
		act(c)
	}
	p.seen = append(p.seen, frame.String()) // which must have outlasted act
}

func (p *probe) OnError(_ *core.Context, err error) { p.seen = append(p.seen, nameOf(err)) }

func (p *probe) OnEOF(c *core.Context) {
	p.seen = append(p.seen, eof)
	c.FireEOF()
}

// source stands before a decoder, to fire at it when the socket would not.
type source struct{ context *core.Context }

func (s *source) OnAdded(c *core.Context) { s.context = c }

// rig is a decoder between a source and a probe. Nothing is copied for
// scribbling, so the probe sees the decoder's own memory.
type rig struct {
	*looptest.Channel
	probe
	upstream, decoder *core.Context
	resume            func()
}

func newRig(t *testing.T, decoder core.Handler) *rig {
	r, first := &rig{probe: probe{on: map[string]func(*core.Context){}}}, &source{}
	r.Channel = looptest.NewLoop(t, core.WithScribbling(false)).NewChannel(func(ch *core.Channel) error {
		return ch.Pipeline().Add(first, decoder, &r.probe)
	})
	r.upstream, r.decoder = first.context, r.Pipeline().Context(decoder)
	return r
}

func (r *rig) pause(*core.Context) { r.resume = r.Pause() }

func (r *rig) goOn() {
	r.resume()
	r.Loop().Run()
}

func TestAPauseHoldsFramesAndEOF(t *testing.T) {
	r := newRig(t, codec.LineDecoder(4))
	r.on["a"], r.on["b"], r.on["last"] = r.pause, r.pause, r.pause
	read := []byte("a\nb\nlonger\nc\nla")
	r.Feed(read)
	clear(read)
	r.upstream.FireBytes([]byte("st"))
	r.upstream.FireEOF()
	assert.Equal(t, []string{"a"}, r.seen)
	r.goOn()
	assert.Equal(t, []string{"a", "b"}, r.seen)
	r.goOn()
	assert.Equal(t, []string{"a", "b", tooLong, "c", "last"}, r.seen)
	assert.False(t, r.OutputEnded())
	r.goOn()
	assert.Equal(t, []string{"a", "b", tooLong, "c", "last", eof}, r.seen)
	assert.True(t, r.OutputEnded())
}

func TestStackedDecodersKeepTheirOrder(t *testing.T) {
	got := looptest.CheckSplits(t, []byte("\x05a\nb\nc\x04c\nd\n\x01e"), func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.VarintDecoder(9), codec.LineDecoder(9))
	})
	assert.Equal(t, looptest.Outcome{Messages: []any{"a", "b", "cc", "d", "e"}}, got)
}

func TestADecoderThatLeavesHandsItsBytesOn(t *testing.T) {
	t.Run("between reads", func(t *testing.T) {
		r := newRig(t, codec.LineDecoder(9))
		r.FeedString("a\nrest")
		r.decoder.Remove()
		r.FeedString("raw\n")
		assert.Equal(t, []string{"a", "rest", "raw\n"}, r.seen)
	})
	t.Run("inside a callback", func(t *testing.T) {
		r := newRig(t, codec.LineDecoder(9))
		r.on["stop"] = func(*core.Context) { r.decoder.Remove() }
		rest := strings.Repeat("raw\n", 100)
		r.FeedString("st", "op\n"+rest)
		assert.Equal(t, []string{"stop", rest}, r.seen)
	})
	t.Run("while paused with EOF waiting", func(t *testing.T) {
		r := newRig(t, codec.LineDecoder(9))
		r.on["a"] = r.pause
		r.FeedString("a\nb\nc")
		r.upstream.FireEOF()
		r.decoder.Remove()
		r.Loop().Run()
		assert.Equal(t, []string{"a"}, r.seen, "bytes that came in a later read would wait too")
		r.goOn()
		assert.Equal(t, []string{"a", "b\nc", eof}, r.seen)
	})
	t.Run("to a decoder that honours the pause", func(t *testing.T) {
		r := newRig(t, codec.LineDecoder(9))
		r.on["a"] = func(c *core.Context) {
			r.pause(c)
			require.NoError(t, r.decoder.Replace(codec.FixedLengthDecoder(2)))
		}
		r.FeedString("a\nb\nc\n")
		r.FeedEOF()
		assert.Equal(t, []string{"a"}, r.seen)
		r.goOn()
		assert.Equal(t, []string{"a", "b\n", "c\n", eof}, r.seen)
	})
	t.Run("together with the one behind it", func(t *testing.T) {
		for _, paused := range []bool{false, true} {
			r := newRig(t, codec.FixedLengthDecoder(6))
			inner := codec.LineDecoder(9)
			require.NoError(t, r.decoder.AddAfter(inner))
			if r.resume = func() {}; paused {
				r.on["a"] = r.pause
			}
			r.on["b"] = func(c *core.Context) {
				r.decoder.Remove()
				c.Pipeline().Context(inner).Remove()
			}
			r.FeedString("a\nb\n123456789")
			r.goOn()
			assert.Equal(t, "ab123456789", strings.Join(r.seen, ""))
		}
	})
	t.Run("from its own function", func(t *testing.T) {
		sniffer := func() core.Handler {
			return codec.Decoder(2, func(c *core.Context, in *codec.Input) error {
				if !in.Need(2) {
					return nil
				}
				return c.Replace(codec.LineDecoder(9))
			})
		}
		assert.Equal(t, []string{"first", "second"}, decodeAll(t, sniffer, "first\nsecond"))
	})
	t.Run("except those that it skipped", func(t *testing.T) {
		skipper := func() core.Handler {
			return codec.Decoder(2, func(c *core.Context, in *codec.Input) error {
				in.Skip(4)
				c.Remove()
				return nil
			})
		}
		r := newRig(t, skipper())
		r.FeedString("skiprest")
		assert.Equal(t, []string{"rest"}, r.seen)
	})
}

func TestReentrantInputKeepsItsOrder(t *testing.T) {
	r := newRig(t, codec.LineDecoder(999))
	long := strings.Repeat("e", 500)
	r.on["aa"] = func(*core.Context) { r.upstream.FireBytes([]byte("c\nd\n" + long)) }
	r.on["d"] = func(*core.Context) {
		r.upstream.FireBytes([]byte("\nf"))
		r.upstream.FireEOF()
	}
	r.FeedString("a", "a\nb\nc")
	assert.Equal(t, []string{"aa", "b", "cc", "d", long, "f", eof}, r.seen)
}

func TestReentrantInputLeavesWithTheDecoder(t *testing.T) {
	r := newRig(t, codec.LineDecoder(9))
	r.on["a"] = func(*core.Context) {
		r.upstream.FireBytes([]byte("c"))
		r.decoder.Remove()
	}
	r.FeedString("a\nb")
	assert.Equal(t, []string{"a", "bc"}, r.seen)
}

func TestAnErrorOfTheFunctionEndsTheInput(t *testing.T) {
	r := newRig(t, codec.Decoder(9, func(c *core.Context, in *codec.Input) error {
		if in.Bytes()[0] == '!' {
			return errors.New("bad")
		}
		return decodeWord(c, in)
	}))
	release := r.Hold()
	r.FeedString("a b !c d ", "e ")
	r.FeedEOF()
	assert.Equal(t, []string{"a", "b", "<bad>", eof}, r.seen)
	assert.False(t, r.OutputEnded(), "answers that are owed can still be written")
	release()
	assert.True(t, r.OutputEnded())
}

func quietChannel(t *testing.T, handlers ...core.Handler) *looptest.Channel {
	loop := looptest.NewLoop(t, core.WithLogger(slog.New(slog.DiscardHandler)))
	return loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) })
}

func TestAnUnhandledErrorClosesBehindEarlierAnswers(t *testing.T) {
	echo := core.OnMessage(func(c *core.Context, frame *core.Buffer) { c.Write(frame) })
	for input, want := range map[string]error{"\x01a\x01b\x03ccc\x01d": codec.ErrFrameTooLong, "\x01a\x01b\x02c": codec.ErrTruncated} {
		ch := quietChannel(t, codec.VarintDecoder(2), echo)
		ch.FeedString(input)
		ch.FeedEOF()
		assert.Equal(t, "ab", string(ch.Output()))
		assert.ErrorIs(t, ch.Err(), want)
	}
}

func TestAPanicOfTheFunctionClosesTheChannel(t *testing.T) {
	ch := quietChannel(t, codec.Decoder(9, func(*core.Context, *codec.Input) error { panic("bug") }))
	ch.FeedString("a")
	assert.ErrorContains(t, ch.Err(), "bug")
	assert.True(t, ch.OutputEnded())
}

func TestClosingStopsTheFrames(t *testing.T) {
	r := newRig(t, codec.LineDecoder(4))
	r.on["quit"] = (*core.Context).Close
	r.FeedString("quit\nlonger\nb\n")
	assert.Equal(t, []string{"quit"}, r.seen)
}

func TestTheMaximumHoldsForAUsersDecoder(t *testing.T) {
	words := func() core.Handler { return codec.Decoder(4, decodeWord) }
	assert.Equal(t, []string{"abc", tooLong}, decodeAll(t, words, "abc abcd e "))
	assert.Equal(t, []string{"a", truncated}, decodeAll(t, words, "a abc"))
	for _, size := range []int{5, -1} {
		r := newRig(t, codec.Decoder(4, func(_ *core.Context, in *codec.Input) error {
			assert.False(t, in.Need(size))
			return nil
		}))
		r.FeedString("a")
		assert.Equal(t, []string{tooLong, eof}, r.seen)
	}
}

func TestEOFAfterAConsumedHeaderIsATruncation(t *testing.T) {
	twoSteps := func() core.Handler {
		size := 0
		return codec.Decoder(9, func(c *core.Context, in *codec.Input) error {
			if size == 0 {
				size = int(in.Next(1)[0])
			}
			if in.Need(size) {
				c.FireBytes(in.Next(size))
				size = 0
			}
			return nil
		})
	}
	assert.Equal(t, []string{"ab", truncated}, decodeAll(t, twoSteps, "\x02ab\x01"))
}

func TestOtherMessagesPassADecoderBy(t *testing.T) {
	first := &source{}
	ch := looptest.NewChannel(t, first, codec.LineDecoder(9))
	first.context.FireRead(7)
	assert.Equal(t, []any{7}, ch.Messages())
}

func TestASharedDecoderAbortsTheSecondChannel(t *testing.T) {
	decoder := codec.LineDecoder(9)
	r := newRig(t, decoder)
	r.FeedString("mi")
	second := looptest.NewChannel(t)
	require.NoError(t, second.Pipeline().Add(decoder))
	second.FeedString("yours\n")
	assert.ErrorContains(t, second.Err(), "make a new one for each pipeline")
	r.FeedString("ne\n")
	assert.Equal(t, []string{"mine"}, r.seen)
}

// batcher answers the frames of a batch all together, at its end.
type batcher struct{ batch []byte }

func (b *batcher) OnRead(_ *core.Context, msg any) {
	b.batch = append(b.batch, msg.(*core.Buffer).Bytes()...)
}

func (b *batcher) OnReadComplete(c *core.Context) {
	c.WriteBytes(b.batch)
	b.batch = nil
}

func TestBytesEmittedOutsideAReadEndABatchToo(t *testing.T) {
	ch := looptest.NewChannel(t, codec.LineDecoder(9), &batcher{})
	ch.FeedString("a\nlast")
	ch.FeedEOF()
	assert.Equal(t, "alast", string(ch.Output()))

	decoder := codec.LineDecoder(9)
	ch = looptest.NewChannel(t, decoder, &batcher{})
	ch.FeedString("a\nrest")
	ch.Pipeline().Context(decoder).Remove()
	assert.Equal(t, "arest", string(ch.Output()))
}
