package codec_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// framing is a codec, for frames of one size.
type framing struct{ decoder, encoder core.Handler }

func framings(size int) map[string]framing {
	field := codec.LengthField{Width: 4}
	return map[string]framing{
		"line":      {codec.LineDecoder(size), codec.LineEncoder("\r\n")},
		"delimiter": {codec.DelimiterDecoder(size, "<->", ";"), codec.DelimiterEncoder("<->")},
		"fixed":     {codec.FixedLengthDecoder(size), codec.FixedLengthEncoder(size)},
		"length":    {codec.LengthFieldDecoder(size, field), codec.LengthFieldEncoder(field)},
		"varint":    {codec.VarintDecoder(size), codec.VarintEncoder()},
	}
}

func (f framing) frame(t testing.TB, size int) []byte {
	ch := plainChannel(t, f.encoder)
	require.NoError(t, ch.Write(bytes.Repeat([]byte("x"), size)))
	return ch.Output()
}

// sink counts frames and errors, and takes what is written.
type sink struct {
	frames, errors, writes int
	onFrame                func(frame []byte)
}

func (s *sink) OnRead(_ *core.Context, msg any) {
	s.frames++
	if s.onFrame != nil {
		s.onFrame(msg.(*core.Buffer).Bytes())
	}
}

func (s *sink) OnError(*core.Context, error) { s.errors++ }

func (s *sink) OnWrite(*core.Context, any) error {
	s.writes++
	return nil
}

func plainChannel(t testing.TB, handlers ...core.Handler) *looptest.Channel {
	loop := looptest.NewLoop(t, core.WithScribbling(false))
	return loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) })
}

func TestWholeFramesAreDeliveredInPlace(t *testing.T) {
	for name, f := range framings(20) {
		t.Run(name, func(t *testing.T) {
			read := bytes.Repeat(f.frame(t, 20), 50)
			s := &sink{}
			ch := plainChannel(t, f.decoder, s)
			assert.Zero(t, testing.AllocsPerRun(10, func() { ch.Feed(read) }))
			assert.Equal(t, 11*50, s.frames)

			// Marking each frame shows which were in the read's own memory.
			s.onFrame = func(frame []byte) { frame[0] = '!' }
			ch.Feed(read[:7], read[7:])
			assert.Equal(t, 49, bytes.Count(read, []byte("!")), "only the frame that was split is copied")
			assert.Zero(t, codec.HeldBy(f.decoder).Cap(), "an idle decoder holds no buffer")
		})
	}
}

// Under the race detector a pool drops a quarter of what it is given, which
// comes to less than one allocation a run.
func TestSplitFramesAndEncodersUsePooledMemory(t *testing.T) {
	for name, f := range framings(20) {
		t.Run(name, func(t *testing.T) {
			frame, s := f.frame(t, 20), &sink{}
			ch := plainChannel(t, f.decoder, s, f.encoder)
			assert.Zero(t, testing.AllocsPerRun(400, func() { ch.Feed(frame[:7], frame[7:]) }))
			msg := core.NewBuffer(bytes.Repeat([]byte("x"), 20))
			assert.Zero(t, testing.AllocsPerRun(400, func() { _ = ch.Write(msg) }))
			assert.Equal(t, &sink{frames: 401, writes: 401}, s)
		})
	}
}

func TestARefusedFrameIsNotBuffered(t *testing.T) {
	const size = 1 << 16
	for name, f := range framings(100) {
		if name == "fixed" {
			continue // it refuses nothing
		}
		t.Run(name, func(t *testing.T) {
			s := &sink{}
			ch := plainChannel(t, f.decoder, s)
			for read := range slices.Chunk(f.frame(t, size), 1000) {
				ch.Feed(read)
				require.Zero(t, codec.HeldBy(f.decoder).Cap())
				require.Equal(t, 1, s.errors)
			}
			ch.Feed(f.frame(t, 100))
			assert.Equal(t, 1, s.frames)
		})
	}
}

func TestAStoreNeverGrowsPastTheLargestFrame(t *testing.T) {
	const size = 1 << 20
	f := framings(size)["length"]
	frame, held := f.frame(t, size), codec.HeldBy(f.decoder)
	ch := plainChannel(t, f.decoder)
	for read := range slices.Chunk(frame[:len(frame)-1], 10_000) {
		ch.Feed(read)
		require.LessOrEqual(t, held.Cap(), min(held.Len()*3/2, len(frame)))
	}
}

func TestAnAnnouncedLengthReservesNothing(t *testing.T) {
	d := codec.LengthFieldDecoder(1<<30, codec.LengthField{Width: 4})
	plainChannel(t, d).FeedString("\x3f\x00\x00\x00a")
	assert.LessOrEqual(t, codec.HeldBy(d).Cap(), 64)
}

// Linear time is counted here rather than timed. Package bytequeue counts the moves.
func TestAFrameThatArrivesAByteAtATime(t *testing.T) {
	const size = 1 << 15
	trickle := func(ch *looptest.Channel, input []byte) {
		for read := range slices.Chunk(input, 1) {
			ch.Feed(read)
		}
	}
	t.Run("is not looked at until Need is met", func(t *testing.T) {
		calls := 0
		trickle(plainChannel(t, codec.Decoder(size, func(_ *core.Context, in *codec.Input) error {
			calls++
			if in.Need(size) {
				in.Next(size)
			}
			return nil
		})), make([]byte, size))
		assert.Equal(t, 2, calls)
	})
	// A delimiter planted among the bytes that have been searched must be missed.
	for _, name := range []string{"line", "delimiter"} {
		t.Run("is searched once for a "+name, func(t *testing.T) {
			f, s := framings(size)[name], &sink{}
			frame, got := f.frame(t, size), 0
			s.onFrame = func(frame []byte) { got = len(frame) }
			ch := plainChannel(t, f.decoder, s)
			trickle(ch, frame[:size/2])
			copy(codec.HeldBy(f.decoder).Bytes()[size/2-20:], "\n<->;")
			trickle(ch, frame[size/2:])
			assert.Equal(t, []int{1, size}, []int{s.frames, got})
		})
	}
}

func TestARefusedLineIsNotSearchedOverAndOver(t *testing.T) {
	d, s, shown := codec.LineDecoder(16), &sink{}, 0
	codec.CountShown(d, &shown)
	read := append(bytes.Repeat([]byte("x"), 64<<10), "\nshort\n"...)
	plainChannel(t, d, s).Feed(read)
	assert.Equal(t, &sink{frames: 1, errors: 1}, s)
	assert.Less(t, shown, 2*len(read))
}

func BenchmarkDecode(b *testing.B) {
	for name := range framings(64) {
		b.Run(name, func(b *testing.B) {
			f := framings(64)[name]
			read := bytes.Repeat(f.frame(b, 64), 256)
			ch := plainChannel(b, f.decoder, &sink{})
			b.SetBytes(int64(len(read)))
			b.ReportAllocs()
			for b.Loop() {
				ch.Feed(read)
			}
		})
	}
}
