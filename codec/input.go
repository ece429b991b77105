package codec

import (
	"bytes"
	"math"
	"slices"
)

// maxSearches is how many delimiters an Input remembers its searches for.
const maxSearches = 8

// Input is what a [DecodeFunc] reads: the unread bytes of the stream, up to the
// decoder's maximum. It and its bytes are lent until the function returns, and
// only that function may call its methods.
type Input struct {
	data     []byte
	position int64 // of data in the stream
	need     int   // how long data must be for another call to be of use
	skip     int64 // bytes beyond data that are already consumed
	searches []search
	atEOF    bool
}

// search says that no delimiter starts before a position in the stream.
type search struct {
	delimiter string
	from      int64
}

// Bytes returns the unread bytes without consuming them.
func (in *Input) Bytes() []byte { return slices.Clip(in.data) }

// Next consumes and returns the next n bytes, or as many as there are.
func (in *Input) Next(n int) []byte {
	n = min(max(n, 0), len(in.data))
	next := in.data[:n:n]
	in.data = in.data[n:]
	in.position += int64(n)
	in.need = max(in.need-n, 0)
	return next
}

// Skip consumes n bytes. Those that have yet to arrive are dropped as they do,
// so n may be past the decoder's maximum.
func (in *Input) Skip(n int64) {
	here := int64(len(in.Next(int(min(max(n, 0), int64(len(in.data)))))))
	in.skip += min(max(n-here, 0), math.MaxInt64-in.skip)
}

// Need reports whether n bytes are unread. If not, the function should return,
// and is called again only when they are or the input has ended. To need more
// than the decoder's maximum fails with [ErrFrameTooLong], and so does a negative
// n, which is a length that has overflowed.
func (in *Input) Need(n int) bool {
	if uint(n) <= uint(len(in.data)) {
		return true
	}
	in.need = int(min(uint(n), math.MaxInt))
	return false
}

// Index returns where delimiter first starts in the unread bytes, or -1. It
// goes on from where the last search for it stopped, for up to eight delimiters.
func (in *Input) Index(delimiter string) int {
	s := in.searchFor(delimiter)
	from := int(min(max(s.from-in.position, 0), int64(len(in.data))))
	var found int
	if len(delimiter) == 1 {
		found = bytes.IndexByte(in.data[from:], delimiter[0])
	} else {
		found = bytes.Index(in.data[from:], []byte(delimiter))
	}
	if found < 0 {
		s.from = max(s.from, in.position+int64(len(in.data)-len(delimiter)+1))
		return -1
	}
	s.from = in.position + int64(from+found)
	return from + found
}

func (in *Input) searchFor(delimiter string) *search {
	for i := range in.searches {
		if in.searches[i].delimiter == delimiter {
			return &in.searches[i]
		}
	}
	in.searches = append(in.searches[:min(len(in.searches), maxSearches-1)], search{delimiter: delimiter})
	return &in.searches[len(in.searches)-1]
}

// AtEOF reports that the input has ended, and that this is the last chance to
// make a frame of the unread bytes. Otherwise they fail with [ErrTruncated].
func (in *Input) AtEOF() bool { return in.atEOF }
