package core_test

import (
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
