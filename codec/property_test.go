package codec_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) {
	must(0, flag.Set("rapid.seed", "1")) // the command line can still choose another
	m.Run()
}

// The models below say what each decoder should make of a whole input, as
// plainly as can be. decodeAll then holds every split of it to that.

func limited(frame string, limit int) string {
	if len(frame) > limit {
		return tooLong
	}
	return frame
}

func modelLines(input string, limit int) (frames []string) {
	for line := range strings.Lines(input) {
		frames = append(frames, limited(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), limit))
	}
	return frames
}

func modelDelimited(input string, limit int, delimiters []string) (frames []string) {
	for at := 0; input != ""; at++ {
		if i := slices.IndexFunc(delimiters, func(d string) bool { return strings.HasPrefix(input[at:], d) }); i >= 0 {
			frames = append(frames, limited(input[:at], limit))
			input, at = input[at+len(delimiters[i]):], -1
		} else if at == len(input) {
			for size := range min(limit, len(input)) + 1 {
				if slices.ContainsFunc(delimiters, func(d string) bool { return strings.HasPrefix(d, input[size:]) }) {
					return append(frames, truncated)
				}
			}
			return append(frames, tooLong)
		}
	}
	return frames
}

// modelPrefixed takes a function that returns where the first message starts and
// ends, or what is wrong with its header.
func modelPrefixed(input string, limit int, bounds func(string) (start, end int64, fault string)) (frames []string) {
	for input != "" {
		start, end, fault := bounds(input)
		switch cut := end > int64(len(input)); {
		case fault != "":
			return append(frames, fault)
		case cut && end-start > int64(limit):
			return append(frames, tooLong, truncated)
		case cut:
			return append(frames, truncated)
		}
		frames, input = append(frames, limited(input[start:end], limit)), input[end:]
	}
	return frames
}

func checkLines(t testing.TB, input string, limit uint8) {
	size := 1 + int(limit)
	require.Equal(t, modelLines(input, size), decodeAll(t, lines(size), input))
}

func checkDelimited(t testing.TB, input string, limit uint8, first, second string) {
	size := 1 + int(limit)
	if _, refused := codec.DelimiterDecoder(size, first, second).(error); !refused {
		require.Equal(t, modelDelimited(input, size, []string{first, second}), decodeAll(t, delimited(size, first, second), input))
	}
}

func checkFixed(t testing.TB, input string, limit uint8) {
	size := 1 + int(limit)
	want := modelPrefixed(input, size, func(string) (int64, int64, string) { return 0, int64(size), "" })
	require.Equal(t, want, decodeAll(t, fixed(size), input))
}

// fieldOf spreads the bits of shape over every kind of field.
func fieldOf(shape uint16) codec.LengthField {
	return codec.LengthField{
		Width: 1 + int(shape&7), Offset: int(shape >> 3 & 3), Adjustment: int(int8(shape>>8)) / 8,
		LittleEndian: shape&32 != 0, KeepHeader: shape&64 != 0,
	}
}

func checkLengthField(t testing.TB, input string, limit uint8, shape uint16) {
	field := fieldOf(shape)
	header := field.Offset + field.Width
	size := header + int(limit)
	want := modelPrefixed(input, size, func(input string) (start, end int64, fault string) {
		if len(input) < header {
			return 0, 0, truncated
		}
		digits := []byte(input[field.Offset:header])
		if field.LittleEndian {
			slices.Reverse(digits)
		}
		length := new(big.Int).SetBytes(digits)
		body := length.Int64() + int64(field.Adjustment)
		if length.Uint64() > 1<<62 || body < 0 {
			return 0, 0, malformed
		}
		if !field.KeepHeader {
			start = int64(header)
		}
		return start, int64(header) + body, ""
	})
	require.Equal(t, want, decodeAll(t, prefixed(size, field), input))
}

func checkVarint(t testing.TB, input string, limit uint8) {
	size := 1 + int(limit)
	want := modelPrefixed(input, size, func(input string) (start, end int64, fault string) {
		rest := strings.NewReader(input)
		length, err := binary.ReadUvarint(rest)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, 0, truncated
		} else if err != nil || length > 1<<62 {
			return 0, 0, malformed
		}
		start = int64(len(input) - rest.Len())
		return start, start + int64(length), ""
	})
	require.Equal(t, want, decodeAll(t, varints(size), input))
}

// trial gives one of rapid's cases the failures and clean-ups of its own.
type trial struct {
	testing.TB
	rapid *rapid.T
}

func (t trial) Cleanup(f func())                  { t.rapid.Cleanup(f) }
func (t trial) Errorf(format string, args ...any) { t.rapid.Errorf(format, args...) }
func (t trial) Fatalf(format string, args ...any) { t.rapid.Fatalf(format, args...) }
func (t trial) FailNow()                          { t.rapid.FailNow() }

// text draws from few bytes, so that delimiters and short lengths are common.
func text(alphabet string, shortest, longest int) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte(alphabet)), shortest, longest), func(p []byte) string { return string(p) })
}

func TestEverySplitMatchesTheModel(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		t, limit := trial{t, r}, rapid.Uint8Max(8).Draw(r, "limit")
		checkLines(t, text("aab\r\n", 0, 40).Draw(r, "lines"), limit)
		delimiter := text("abc", 1, 3)
		checkDelimited(t, text("abcx", 0, 40).Draw(r, "delimited"), limit, delimiter.Draw(r, "first"), delimiter.Draw(r, "second"))
		input := text("\x00\x00\x00\x01\x02\x05\x80\xff", 0, 40).Draw(r, "binary")
		checkFixed(t, input, limit)
		checkLengthField(t, input, limit, rapid.Uint16().Draw(r, "shape"))
		checkVarint(t, input, limit)
	})
}

func TestWhatIsEncodedIsDecoded(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		const limit = 400
		t := trial{t, r}
		field := codec.LengthField{
			Width:        rapid.IntRange(2, 8).Draw(r, "width"),
			Adjustment:   rapid.IntRange(-8, 0).Draw(r, "adjustment"),
			LittleEndian: rapid.Bool().Draw(r, "little"),
		}
		kind := rapid.IntRange(0, 3).Draw(r, "kind")
		encoder := []core.Handler{codec.LineEncoder("\r\n"), codec.DelimiterEncoder("<a>"), codec.LengthFieldEncoder(field), codec.VarintEncoder()}[kind]
		decoder := []maker{lines(limit), delimited(limit, "<a>"), prefixed(limit, field), varints(limit)}[kind]

		ch := looptest.NewChannel(t, encoder)
		var sent []string
		for range rapid.IntRange(0, 6).Draw(r, "count") {
			msg := strings.Repeat(text("a<\r\x00\xff", 0, 4).Draw(r, "unit"), rapid.IntRange(1, limit/4).Draw(r, "times"))
			require.NoError(t, ch.Write(msg))
			sent = append(sent, msg)
		}
		require.Equal(t, sent, decodeAll(t, decoder, string(ch.Output())))
	})
}

func FuzzLineDecoder(f *testing.F) {
	f.Add("a\r\nabcd\r\ntoo long\n\nlast\r", uint8(3))
	f.Fuzz(func(t *testing.T, input string, limit uint8) { checkLines(t, input, limit) })
}

func FuzzDelimiterDecoder(f *testing.F) {
	f.Add("a<->too long<-<->b->c<-", uint8(3), "<->", "->")
	f.Fuzz(func(t *testing.T, input string, limit uint8, first, second string) {
		checkDelimited(t, input, limit, first, second)
	})
}

func FuzzFixedLengthDecoder(f *testing.F) {
	f.Add("abcdefg", uint8(2))
	f.Fuzz(func(t *testing.T, input string, limit uint8) { checkFixed(t, input, limit) })
}

func FuzzLengthFieldDecoder(f *testing.F) {
	f.Add("\x00\x01a\x00\x08too long\x00\x00\x00\x02a", uint8(2), uint16(1))
	f.Add("T\x04\x00aU\x02\x00", uint8(9), uint16(0xe869))
	f.Fuzz(func(t *testing.T, input string, limit uint8, shape uint16) { checkLengthField(t, input, limit, shape) })
}

func FuzzVarintDecoder(f *testing.F) {
	f.Add("\x01a\x08too long\x81\x00b\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02", uint8(2))
	f.Fuzz(func(t *testing.T, input string, limit uint8) { checkVarint(t, input, limit) })
}
