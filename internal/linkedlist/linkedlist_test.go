package linkedlist_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/linkedlist"
)

func TestAListBehavesLikeASlice(t *testing.T) {
	var (
		list  linkedlist.List[int]
		nodes [6]linkedlist.Node[int]
	)
	model, random := []int{}, rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		i := random.IntN(len(nodes))
		at := slices.Index(model, i)
		require.Equal(t, at >= 0, list.Remove(&nodes[i]))
		if at >= 0 {
			model = slices.Delete(model, at, at+1)
		} else if random.IntN(2) == 0 {
			nodes[i].Value, model = i, append(model, i)
			list.PushBack(&nodes[i])
		}
		values := []int{}
		for n := list.First(); n != nil; n = n.Next() {
			values = append(values, n.Value)
		}
		require.Equal(t, model, values)
		require.Equal(t, len(model), list.Len())
	}
}
