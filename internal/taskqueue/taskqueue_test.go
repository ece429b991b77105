package taskqueue

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRefusingSparesPushAndWaitingTasks(t *testing.T) {
	var q Queue[int]
	require.Equal(t, Queued, q.Offer(1))
	require.False(t, q.RefuseIfEmpty())
	require.Equal(t, Queued, q.Offer(2))
	q.Refuse()
	require.Equal(t, Refused, q.Offer(3))
	require.Equal(t, Queued, q.Push(4))
	var taken []int
	for task, ok := q.Take(); ok; task, ok = q.Take() {
		taken = append(taken, task)
	}
	assert.Equal(t, []int{1, 2, 4}, taken)
	assert.True(t, q.Empty())
}

// Whoever is told that the queue is unattended takes from it. If two ever did so
// at once, the race detector or the order would show it.
func TestAnAbandonedQueueGetsOneTakerAndKeepsEachSendersOrder(t *testing.T) {
	const senders, each = 4, 5000
	var q Queue[[2]int]
	require.True(t, q.Abandon())
	var expected [senders]int
	var wg sync.WaitGroup
	for sender := range senders {
		wg.Go(func() {
			for n := range each {
				for attending := q.Push([2]int{sender, n}) == Unattended; attending; attending = !q.Abandon() {
					if task, ok := q.Take(); ok {
						assert.Equal(t, expected[task[0]], task[1])
						expected[task[0]]++
					}
				}
			}
		})
	}
	wg.Wait()
	assert.Equal(t, [senders]int{each, each, each, each}, expected)
}

func TestABurstLeavesNoMemoryBehind(t *testing.T) {
	var q Queue[int]
	for n := range 10 * maxIdleCapacity {
		q.Push(n)
	}
	for _, ok := q.Take(); ok; _, ok = q.Take() {
	}
	assert.LessOrEqual(t, cap(q.batch)+cap(q.incoming), maxIdleCapacity)
}
