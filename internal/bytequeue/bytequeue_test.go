package bytequeue

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/bytepool"
)

func TestAQueueKeepsItsBytesInLittleMoreMemory(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	var q Queue
	var model []byte
	for range 3000 {
		if n := random.IntN(1 << random.IntN(14)); random.IntN(2) == 0 {
			p := make([]byte, n)
			_, _ = source.Read(p)
			q.Append(p)
			model = append(model, p...)
		} else {
			q.Discard(n)
			q.Trim()
			model = model[min(n, len(model)):]
		}
		require.True(t, bytes.Equal(model, q.Bytes()))
		require.LessOrEqual(t, q.Cap(), max(len(model)*3/2, bytepool.MinSize))
		require.Equal(t, len(model) == 0, q.Cap() == 0)
	}
}

func TestGrowthIsLinearAndStopsAtTheLargestSize(t *testing.T) {
	const largest = 3<<20 + 5
	var q Queue
	moved, piece := 0, make([]byte, 1000)
	for q.Len() < largest {
		before, held := q.buffer, q.Len()
		if q.AppendWithin(piece[:min(len(piece), largest-held)], largest); q.buffer != before {
			moved += held
		}
		require.LessOrEqual(t, q.Cap(), q.Len()*3/2)
	}
	assert.Equal(t, largest, q.Cap())
	assert.Less(t, moved, 5*largest)
}

func TestASteadyQueueIsSeldomMoved(t *testing.T) {
	for size := 10_000; size < 20_000; size += 97 {
		var q Queue
		q.Append(make([]byte, size))
		moves := 0
		for range 1000 {
			before := q.buffer
			q.Append([]byte{0})
			q.Discard(1)
			if q.Trim(); q.buffer != before {
				moves++
			}
		}
		require.LessOrEqual(t, moves, 1, "with %d bytes", size)
	}
}
