// This file owns Input: what a DecodeFunc sees of the stream, and what it asks for.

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
	// data is what the function sees. Its capacity covers the bytes past the
	// maximum that have arrived too.
	data     []byte
	position int64 // where data starts in the stream
	need     int   // how long data must be for another call to be of use
	skip     int64 // bytes beyond data that are already consumed
	// max is the most that the function sees at once, so that a frame that is
	// too long is refused whether it arrives in one read or in many.
	max       int
	searches  *[]search // nil until Index is called, which most decoders never do
	atEOF     bool
	callAtEOF bool
}

// A search remembers how far into the stream Index has looked for one delimiter.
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

// searchFor returns the search for delimiter. When the list is full, a new
// delimiter takes the last place.
func (in *Input) searchFor(delimiter string) *search {
	if in.searches == nil {
		in.searches = new([]search)
	}
	searches := *in.searches
	for i := range searches {
		if searches[i].delimiter == delimiter {
			return &searches[i]
		}
	}
	place := min(len(searches), maxSearches-1)
	*in.searches = append(searches[:place], search{delimiter: delimiter})
	return &(*in.searches)[place]
}

// SetMax changes the decoder's maximum to n bytes, or to 1 if n is less, for a
// protocol whose parts have different limits. It takes effect at once, counting
// from the first unread byte, and lasts until it is called again.
func (in *Input) SetMax(n int) {
	in.max = min(max(n, 1), math.MaxInt-1)
	in.data = in.data[:min(cap(in.data), in.max)]
}

// CallAtEOF asks for one more call of the function if the input ends between
// frames. Without it the function is not told of such an end. In that call there
// are no bytes and AtEOF is true. The function may then pass on a last message,
// such as the end of a body that runs until EOF, or return an error.
func (in *Input) CallAtEOF() { in.callAtEOF = true }

// AtEOF reports that the input has ended, and that this is the last chance to
// make a frame of the unread bytes. Otherwise they fail with [ErrTruncated].
func (in *Input) AtEOF() bool { return in.atEOF }
