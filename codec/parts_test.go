package codec

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytequeue"
)

// HeldBy shows the tests of package codec_test the bytes that a decoder keeps.
func HeldBy(d core.Handler) *bytequeue.Queue { return &d.(*decoder).held.queue }

// CountShown adds up how many bytes a decoder's fast path is shown.
func CountShown(d core.Handler, shown *int) {
	cut := d.(*decoder).cutWhole
	d.(*decoder).cutWhole = func(p []byte) (start, end, next int) {
		*shown += len(p)
		return cut(p)
	}
}

func TestADecoderIsSmall(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(decoder{}), uintptr(128))
}

func TestSearchesAreBoundedAndStayCorrect(t *testing.T) {
	const letters = "abcdefghijklmnop"
	in := &Input{data: []byte(letters)}
	for range 2 {
		for i := range letters {
			assert.Equal(t, i, in.Index(letters[i:i+1]))
		}
	}
	assert.Len(t, *in.searches, maxSearches)
	in.Next(2)
	assert.Equal(t, []int{-1, 1}, []int{in.Index("a"), in.Index("d")})
}
