package codec_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// These stand for errors among the frames of a test.
const (
	tooLong   = "<too long>"
	malformed = "<malformed>"
	truncated = "<truncated>"
)

func nameOf(err error) string {
	switch {
	case errors.Is(err, codec.ErrFrameTooLong):
		return tooLong
	case errors.Is(err, codec.ErrMalformed):
		return malformed
	case errors.Is(err, codec.ErrTruncated) && errors.Is(err, io.ErrUnexpectedEOF):
		return truncated
	}
	return "<" + err.Error() + ">"
}

// errorNamer turns errors into messages, to show their place among the frames.
type errorNamer struct{}

func (errorNamer) OnError(c *core.Context, err error) { c.FireRead(nameOf(err)) }

type maker func() core.Handler

// decodeAll returns what a decoder makes of input, however that is split.
func decodeAll(t testing.TB, decoder maker, input string) (frames []string) {
	t.Helper()
	outcome := looptest.CheckSplits(t, []byte(input), func(ch *core.Channel) error {
		return ch.Pipeline().Add(decoder(), errorNamer{})
	})
	for _, msg := range outcome.Messages {
		frames = append(frames, msg.(string))
	}
	return frames
}

func lines(limit int) maker { return func() core.Handler { return codec.LineDecoder(limit) } }
func fixed(size int) maker  { return func() core.Handler { return codec.FixedLengthDecoder(size) } }
func varints(limit int) maker {
	return func() core.Handler { return codec.VarintDecoder(limit) }
}

func delimited(limit int, delimiters ...string) maker {
	return func() core.Handler { return codec.DelimiterDecoder(limit, delimiters...) }
}

func prefixed(limit int, field codec.LengthField) maker {
	return func() core.Handler { return codec.LengthFieldDecoder(limit, field) }
}

func TestDecoders(t *testing.T) {
	type field = codec.LengthField
	for name, test := range map[string]struct {
		decoder maker
		input   string
		want    []string
	}{
		"no input":                     {lines(4), "", nil},
		"both line endings":            {lines(4), "a\nb\r\n\n\r\nc\rd\n", []string{"a", "b", "", "", "c\rd"}},
		"last line without an ending":  {lines(4), "a\nlast", []string{"a", "last"}},
		"last line with half a CRLF":   {lines(4), "last\r", []string{"last"}},
		"longest line with CRLF":       {lines(4), "abcd\r\nefgh\n", []string{"abcd", "efgh"}},
		"line one too long":            {lines(4), "a\nabcde\nb\n", []string{"a", tooLong, "b"}},
		"line too long by a CR":        {lines(4), "abcd\r\r\nb\n", []string{tooLong, "b"}},
		"long lines fail once each":    {lines(2), "0123456789\r\n0123456789\nb\n0123", []string{tooLong, tooLong, "b", tooLong}},
		"lines of any length":          {lines(math.MaxInt), "a\n", []string{"a"}},
		"shortest frame wins":          {delimited(8, ";", "||"), "a||b;c|d;||", []string{"a", "b", "c|d", ""}},
		"delimiter that ends another":  {delimited(8, "\n", "\r\n"), "a\r\nb\n", []string{"a", "b"}},
		"delimiter while discarding":   {delimited(2, "<->"), "01234<-<->ok<->", []string{tooLong, "ok"}},
		"delimiter missing at the end": {delimited(8, "||"), "a||b|", []string{"a", truncated}},
		"fixed length":                 {fixed(3), "abcdefg", []string{"abc", "def", truncated}},
		"big-endian length":            {prefixed(4, field{Width: 2}), "\x00\x04abcd\x00\x00", []string{"abcd", ""}},
		"little-endian length":         {prefixed(4, field{Width: 3, LittleEndian: true}), "\x02\x00\x00ab", []string{"ab"}},
		"length that counts itself":    {prefixed(4, field{Width: 1, Adjustment: -1}), "\x03ab\x01\x00\x02a", []string{"ab", "", malformed}},
		"header stripped":              {prefixed(2, field{Offset: 1, Width: 1}), "T\x02ab", []string{"ab"}},
		"header kept and counted":      {prefixed(3, field{Offset: 1, Width: 1, KeepHeader: true}), "T\x01aU\x02ab", []string{"T\x01a", tooLong}},
		"frames behind a long one":     {prefixed(2, field{Width: 1}), "\x01a\x05\x01x\x01y\x01\x01b", []string{"a", tooLong, "b"}},
		"length of 4 GiB":              {prefixed(9, field{Width: 4}), "\xff\xff\xff\xffab", []string{tooLong, truncated}},
		"negative 8-byte length":       {prefixed(9, field{Width: 8, Adjustment: 2}), strings.Repeat("\xff", 8) + "a", []string{malformed}},
		"truncated header":             {prefixed(9, field{Width: 4}), "\x00\x00", []string{truncated}},
		"header without its body":      {prefixed(9, field{Width: 1}), "\x01", []string{truncated}},
		"varints":                      {varints(200), "\x00\xc8\x01" + strings.Repeat("v", 200), []string{"", strings.Repeat("v", 200)}},
		"varint too long":              {varints(2), "\x03abc\x01d", []string{tooLong, "d"}},
		"varint without an end":        {varints(2), strings.Repeat("\x80", 10), []string{malformed}},
		"varint past any frame":        {varints(2), strings.Repeat("\xff", 9) + "\x01", []string{malformed}},
		"truncated varint":             {varints(2), "\x80", []string{truncated}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, decodeAll(t, test.decoder, test.input))
		})
	}
}

func TestLongFramesAreRefusedAtTheByteThatShowsIt(t *testing.T) {
	for input, decoder := range map[string]maker{
		"abcde":    lines(4),
		"abcd\r\r": lines(4),
		"abcd<-!":  delimited(4, "<->"),
		"\x00\x05": prefixed(4, codec.LengthField{Width: 2}),
		"\x80\x01": varints(4),
	} {
		ch := looptest.NewChannel(t, decoder(), errorNamer{})
		ch.FeedString(input[:len(input)-1])
		assert.Empty(t, ch.Messages(), "%q", input)
		ch.FeedString(input[len(input)-1:])
		assert.Equal(t, []any{tooLong}, ch.Messages(), "%q", input)
	}
}

func TestEncoders(t *testing.T) {
	type field = codec.LengthField
	prefix := codec.LengthFieldEncoder
	for name, test := range map[string]struct {
		encoder   core.Handler
		msg, want string
	}{
		"LF":                       {codec.LineEncoder("\n"), "a", "a\n"},
		"empty line":               {codec.LineEncoder("\r\n"), "", "\r\n"},
		"two lines in one":         {codec.LineEncoder("\r\n"), "a\nb", malformed},
		"delimiter":                {codec.DelimiterEncoder("||"), "a|b", "a|b||"},
		"delimiter inside":         {codec.DelimiterEncoder("||"), "a||b", malformed},
		"delimiter across the end": {codec.DelimiterEncoder("||"), "a|", malformed},
		"fixed length":             {codec.FixedLengthEncoder(2), "ab", "ab"},
		"wrong length":             {codec.FixedLengthEncoder(2), "abc", malformed},
		"big-endian":               {prefix(field{Width: 3}), "ab", "\x00\x00\x02ab"},
		"little-endian":            {prefix(field{Width: 8, LittleEndian: true}), "a", "\x01\x00\x00\x00\x00\x00\x00\x00a"},
		"header filled in":         {prefix(field{Offset: 1, Width: 1, Adjustment: -2, KeepHeader: true}), "T?ab", "T\x04ab"},
		"shorter than its header":  {prefix(field{Width: 2, Adjustment: -2, KeepHeader: true}), "a", malformed},
		"shorter than adjustment":  {prefix(field{Width: 2, Adjustment: 2}), "a", malformed},
		"fills the field":          {prefix(field{Width: 1}), strings.Repeat("a", 255), "\xff" + strings.Repeat("a", 255)},
		"overflows the field":      {prefix(field{Width: 1}), strings.Repeat("a", 256), tooLong},
		"varint":                   {codec.VarintEncoder(), strings.Repeat("a", 300), "\xac\x02" + strings.Repeat("a", 300)},
	} {
		t.Run(name, func(t *testing.T) {
			ch := looptest.NewChannel(t, test.encoder)
			sent := ch.Send(test.msg)
			got := string(ch.Output())
			if _, err := sent.Wait(t.Context()); err != nil {
				got += nameOf(err)
			}
			assert.Equal(t, test.want, got)
			assert.True(t, ch.Writable(), "a refusal fails only its own future")
		})
	}
}

type printer struct{}

func (printer) OnWrite(c *core.Context, msg any) error {
	c.Write(fmt.Sprint(msg))
	return nil
}

func TestEncodersStackAndPassOtherMessagesBy(t *testing.T) {
	ch := looptest.NewChannel(t, codec.VarintEncoder(), printer{}, codec.LineEncoder("\n"))
	require.NoError(t, ch.Write("ab"))
	require.NoError(t, ch.Write(7))
	assert.Equal(t, "\x03ab\n\x017", string(ch.Output()))
}

func TestBadArgumentsFailAdd(t *testing.T) {
	type field = codec.LengthField
	ch := looptest.NewChannel(t)
	for want, handler := range map[string]core.Handler{
		"Decoder: the maximum frame size must be at least 1 byte, not 0": codec.Decoder(0, decodeWord),
		"Decoder: the decode function is nil":                            codec.Decoder(1, nil),
		"LineDecoder: the maximum line length must be at least 1":        codec.LineDecoder(-1),
		`LineEncoder: the ending must be "\n" or "\r\n", not "\r"`:       codec.LineEncoder("\r"),
		"DelimiterDecoder: the maximum":                                  codec.DelimiterDecoder(0, ";"),
		"DelimiterDecoder: it takes 1 to 8 delimiters, not 0":            codec.DelimiterDecoder(1),
		"DelimiterDecoder: a delimiter is empty":                         codec.DelimiterDecoder(1, ";", ""),
		`DelimiterDecoder: "\r\n" would never match, since "\r" ends`:    codec.DelimiterDecoder(1, "\r", "\r\n"),
		"DelimiterEncoder: the delimiter is empty":                       codec.DelimiterEncoder(""),
		"FixedLengthDecoder: the frame size":                             codec.FixedLengthDecoder(0),
		"FixedLengthEncoder: the frame size":                             codec.FixedLengthEncoder(0),
		"LengthFieldDecoder: the maximum":                                codec.LengthFieldDecoder(0, field{Width: 1}),
		"LengthFieldDecoder: the Width must be 1 to 8 bytes, not 32":     codec.LengthFieldDecoder(1, field{Width: 32}),
		"LengthFieldDecoder: the Offset":                                 codec.LengthFieldDecoder(1, field{Width: 1, Offset: -1}),
		"LengthFieldDecoder: the Adjustment":                             codec.LengthFieldDecoder(1, field{Width: 1, Adjustment: math.MinInt}),
		"LengthFieldDecoder: a maximum of 3 bytes leaves no room":        codec.LengthFieldDecoder(3, field{Width: 4, KeepHeader: true}),
		"LengthFieldEncoder: the Width":                                  codec.LengthFieldEncoder(field{}),
		"LengthFieldEncoder: an Offset needs KeepHeader":                 codec.LengthFieldEncoder(field{Width: 1, Offset: 1}),
		"VarintDecoder: the maximum":                                     codec.VarintDecoder(0),
	} {
		assert.ErrorContains(t, ch.Pipeline().Add(handler), "codec: "+want)
	}
}

// decodeWord is a user's decoder of words that end in a space.
func decodeWord(c *core.Context, in *codec.Input) error {
	if at := in.Index(" "); at >= 0 {
		c.FireBytes(in.Next(at + 1)[:at])
	}
	return nil
}
