package timerheap

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnyMixOfOperationsMatchesASortedList(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := Heap[time.Duration]{arrived: math.MaxUint32 - 100} // so that the counter wraps
		var model []*Node[time.Duration]
		for range 1000 {
			switch choice := random.IntN(5); {
			case choice < 3 || len(model) == 0:
				n := &Node[time.Duration]{Value: time.Duration(random.IntN(20))}
				h.Push(n, n.Value)
				model = append(model, n)
				slices.SortStableFunc(model, func(a, b *Node[time.Duration]) int { return cmp.Compare(a.Value, b.Value) })
			case choice == 3:
				at := random.IntN(len(model))
				h.Remove(model[at])
				model = slices.Delete(model, at, at+1)
			default:
				require.True(t, h.Due(model[0].Value) && !h.Due(model[0].Value-1), "seed %d", seed)
				h.Pop()
				require.False(t, model[0].Queued(), "seed %d: another node came first", seed)
				model = model[1:]
			}
			require.LessOrEqual(t, len(h.entries), 2*len(model)+1, "seed %d: too many blanks", seed)
		}
	}
}

func TestABurstLeavesNoMemoryBehind(t *testing.T) {
	var h Heap[int]
	nodes := make([]Node[int], 20*maxIdleCapacity)
	for i := range nodes {
		h.Push(&nodes[i], time.Duration(-i))
	}
	for i := range nodes {
		h.Remove(&nodes[i])
	}
	require.True(t, h.Empty())
	require.LessOrEqual(t, cap(h.entries), maxIdleCapacity)
}
