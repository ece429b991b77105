// This file owns the framings that end at a delimiter, lines among them.

package codec

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

var lineEndings = []string{"\r\n", "\n"}

// LineDecoder returns a decoder of lines that end in LF or CRLF. The ending is
// stripped, and does not count towards maxLine. A last line needs no ending.
//
// A line that is too long gives one error. If a handler takes that, decoding
// goes on at the next line.
func LineDecoder(maxLine int) core.Handler {
	if maxLine < 1 {
		return errNotPositive("LineDecoder", "maximum line length", maxLine)
	}
	d := &delimited{maxFrame: maxLine, delimiters: lineEndings, lines: true}
	lines := newDecoder(maxLine, len("\r\n"), d.decode)
	lines.cutWhole = func(p []byte) (start, end, next int) {
		at := bytes.IndexByte(p, '\n')
		end = at
		if at > 0 && p[at-1] == '\r' {
			end--
		}
		if d.discarding || end > d.maxFrame {
			return 0, 0, 0
		}
		return 0, end, at + 1
	}
	return lines
}

// LineEncoder returns an encoder that ends each message with ending, which is
// "\n" or "\r\n". A message that holds an LF is refused with [ErrMalformed], as it
// would arrive as two.
func LineEncoder(ending string) core.Handler {
	if !slices.Contains(lineEndings, ending) {
		return fmt.Errorf(`codec: LineEncoder: the ending must be "\n" or "\r\n", not %q`, ending)
	}
	return newSuffixEncoder(ending, len("\n"))
}

// DelimiterDecoder returns a decoder of frames that end at the first of any of
// the delimiters. The delimiter is stripped, and does not count towards maxFrame.
// A last frame without one fails with [ErrTruncated].
//
// One delimiter may be the end of another, as LF is of CRLF, but not any other
// part of it, since the frames would then depend on how the input was split.
//
// A frame that is too long gives one error. If a handler takes that, decoding
// goes on after the next delimiter.
func DelimiterDecoder(maxFrame int, delimiters ...string) core.Handler {
	if maxFrame < 1 {
		return errNotPositive("DelimiterDecoder", "maximum frame size", maxFrame)
	}
	if len(delimiters) == 0 || len(delimiters) > maxSearches {
		return fmt.Errorf("codec: DelimiterDecoder: it takes 1 to %d delimiters, not %d", maxSearches, len(delimiters))
	}
	if slices.Contains(delimiters, "") {
		return errors.New("codec: DelimiterDecoder: a delimiter is empty")
	}
	longest := 0
	for _, outer := range delimiters {
		longest = max(longest, len(outer))
		for _, inner := range delimiters {
			if strings.Contains(outer[:len(outer)-1], inner) {
				return fmt.Errorf("codec: DelimiterDecoder: %q would never match, since %q ends inside it", outer, inner)
			}
		}
	}
	d := &delimited{maxFrame: maxFrame, delimiters: slices.Clone(delimiters)}
	return newDecoder(maxFrame, longest, d.decode)
}

// DelimiterEncoder returns an encoder that ends each message with delimiter. A
// message that a decoder would cut short is refused with [ErrMalformed].
func DelimiterEncoder(delimiter string) core.Handler {
	if delimiter == "" {
		return errors.New("codec: DelimiterEncoder: the delimiter is empty")
	}
	return newSuffixEncoder(delimiter, len(delimiter))
}

// suffixEncoder appends suffix to each message. mark is the end of suffix that a
// decoder looks for, such as the LF of CRLF, so no message may contain it.
type suffixEncoder struct {
	suffix, mark []byte
	// format is a suffixFormat, made when a broadcast first needs it. Channels on
	// several loops may share the encoder.
	format atomic.Value
}

// A suffixFormat is the key of [core.Shared.Encoded]. It is equal for encoders
// that frame a message alike, so that they share one frame.
type suffixFormat struct{ suffix, mark string }

func newSuffixEncoder(suffix string, markSize int) *suffixEncoder {
	p := []byte(suffix)
	return &suffixEncoder{suffix: p, mark: p[len(p)-markSize:]}
}

func (e *suffixEncoder) OnWrite(c *core.Context, msg any) error {
	buffer, ok := msg.(*core.Buffer)
	if !ok {
		c.Write(msg)
		return nil
	}
	if shared := buffer.Shared(); shared != nil {
		if e.format.Load() == nil {
			e.format.Store(suffixFormat{string(e.suffix), string(e.mark)})
		}
		return writeFramedOnce(c, shared, e.format.Load(), e.join)
	}
	body := buffer.Bytes()
	if at := e.findMark(body); at >= 0 {
		return e.errEarlyMark(at, body)
	}
	c.WriteBytes(body, e.suffix)
	return nil
}

func (e *suffixEncoder) join(body []byte) ([]byte, error) {
	if at := e.findMark(body); at >= 0 {
		return nil, e.errEarlyMark(at, body)
	}
	return slices.Concat(body, e.suffix), nil
}

func (e *suffixEncoder) errEarlyMark(at int, body []byte) error {
	return fmt.Errorf("%w: %q would end the message at byte %d of %d", ErrMalformed, e.mark, at, len(body))
}

// findMark returns where the mark starts in body, or -1. It may run on into the suffix.
func (e *suffixEncoder) findMark(body []byte) int {
	if len(e.mark) == 1 {
		return bytes.IndexByte(body, e.mark[0])
	}
	if at := bytes.Index(body, e.mark); at >= 0 {
		return at
	}
	for n := min(len(e.mark)-1, len(body)); n > 0; n-- {
		if bytes.HasSuffix(body, e.mark[:n]) && bytes.HasPrefix(e.suffix, e.mark[n:]) {
			return len(body) - n
		}
	}
	return -1
}

type delimited struct {
	maxFrame   int
	delimiters []string
	lines      bool
	discarding bool // the input is the rest of a frame that has been refused
}

func (d *delimited) decode(c *core.Context, in *Input) error {
	size, ending := d.find(in)
	whole := ending > 0
	if !whole {
		size = len(in.Bytes())
		if size <= d.maxFrame && !d.discarding && !in.AtEOF() {
			return nil
		}
		// The last bytes may turn out to be a delimiter, and no part of the frame.
		partial := d.partialDelimiter(in.Bytes())
		size -= partial
		if in.AtEOF() && (d.lines || d.discarding) {
			whole, ending = true, partial
		}
	}
	refused := d.discarding || size > d.maxFrame
	if !whole && !refused {
		return nil
	}
	frame, reported := in.Next(size + ending)[:size:size], d.discarding
	d.discarding = !whole
	switch {
	case !refused:
		c.FireBytes(frame)
	case !reported:
		c.FireError(errOverLimit(d.maxFrame))
	}
	return nil
}

// find returns the sizes of the first frame and of its delimiter, or zeros.
func (d *delimited) find(in *Input) (size, ending int) {
	if d.lines {
		switch at := in.Index("\n"); {
		case at < 0:
			return 0, 0
		case at > 0 && in.Bytes()[at-1] == '\r':
			return at - 1, 2
		default:
			return at, 1
		}
	}
	for _, delimiter := range d.delimiters {
		if at := in.Index(delimiter); at >= 0 && (ending == 0 || at < size) {
			size, ending = at, len(delimiter)
		}
	}
	return size, ending
}

// partialDelimiter returns how many bytes at the end of p begin a delimiter.
func (d *delimited) partialDelimiter(p []byte) (longest int) {
	for _, delimiter := range d.delimiters {
		for n := min(len(delimiter)-1, len(p)); n > longest; n-- {
			if string(p[len(p)-n:]) == delimiter[:n] {
				longest = n
			}
		}
	}
	return longest
}
