package netconn

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestByteQueueIsFIFO(t *testing.T) {
	sizes := rapid.OneOf(rapid.IntRange(0, 3*blockSize), rapid.SampledFrom([]int{blockSize - 1, blockSize, blockSize + 1}))
	pattern := make([]byte, 3*blockSize+251)
	for i := range pattern {
		pattern[i] = byte(i % 251)
	}
	rapid.Check(t, func(t *rapid.T) {
		var queue byteQueue
		var model bytes.Buffer
		var added int
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				p := pattern[added%251:][:sizes.Draw(t, "size")]
				added += len(p)
				queue.add(p)
				model.Write(p)
			},
			"take": func(t *rapid.T) {
				p := make([]byte, sizes.Draw(t, "size"))
				require.True(t, bytes.Equal(model.Next(len(p)), p[:queue.take(p)]))
			},
			"": func(t *rapid.T) {
				require.Equal(t, model.Len(), queue.size)
				require.Equal(t, model.Len() == 0, queue.first == nil, "only an empty queue holds no block")
			},
		})
	})
}
