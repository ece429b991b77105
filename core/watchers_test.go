package core_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestManyAwaitsOnOneChannelCostNoMoreEach(t *testing.T) {
	ch := looptest.NewChannel(t)
	future, _ := core.NewPromise[int](ch.Channel.Loop())
	allocationsEach := func(count int) float64 {
		return testing.AllocsPerRun(1, func() {
			var cancels []func()
			for range count {
				cancels = append(cancels, core.Await(ch.Channel, future, 0, func(int, error) {}))
			}
			for _, cancel := range cancels {
				cancel()
				defer core.Await(ch.Channel, future, 0, func(int, error) {})()
			}
		}) / float64(count)
	}
	assert.LessOrEqual(t, allocationsEach(2000), allocationsEach(10)+1)
}

func TestAwaitsEndWithTheirChannelInTheOrderTheyBegan(t *testing.T) {
	ch := looptest.NewChannel(t)
	future, _ := core.NewPromise[int](ch.Channel.Loop())
	var ended []int
	for i := range 20 {
		core.Await(ch.Channel, future, 0, func(int, error) { ended = append(ended, i) })
	}
	ch.Abort(nil)
	ch.Loop().Run()
	assert.Len(t, ended, 20)
	assert.True(t, slices.IsSorted(ended), "%v", ended)
}

func TestAFutureForgetsTheAwaitsThatHaveEnded(t *testing.T) {
	const count = 20_000
	ch := looptest.NewChannel(t)
	future, complete := core.NewPromise[int](ch.Channel.Loop())
	heapInUse := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var heard []string
	future.OnComplete(func(int, error) { heard = append(heard, "callback") })
	core.Await(ch.Channel, future, 0, func(int, error) { heard = append(heard, "await") })
	before := heapInUse()
	for range count {
		core.Await(ch.Channel, future, 0, func(int, error) { heard = append(heard, "cancelled") })()
	}
	assert.Less(t, heapInUse()-before, int64(count*16))
	complete(0, nil)
	ch.Loop().Run()
	assert.Equal(t, []string{"callback", "await"}, heard)
}
