package yield_test

// These tests run real loops on one processor, and count the turns that others get.

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

// A crowd is a loop and two goroutines that compute, on one processor.
type crowd struct {
	loop   core.EventLoop
	tasks  atomic.Int64 // that the loop has run
	stints atomic.Int64 // times that a goroutine got the processor after the loop had run a task
}

func newCrowd(t *testing.T) *crowd {
	if transport.Default().Info().LoopPerChannel {
		t.Skip("these loops sleep in Go's scheduler, and never yield")
	}
	before := runtime.GOMAXPROCS(1)
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
	require.NoError(t, err)
	c := &crowd{loop: group.Next()}
	var stop atomic.Bool
	var computing sync.WaitGroup
	for range 2 {
		computing.Go(func() {
			for seen := int64(0); !stop.Load(); {
				if tasks := c.tasks.Load(); tasks != seen {
					seen = tasks
					c.stints.Add(1)
				}
			}
		})
	}
	t.Cleanup(func() {
		stop.Store(true)
		computing.Wait()
		runtime.GOMAXPROCS(before)
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Scaled(10*time.Second))
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	return c
}

func TestHandOffsDoNotWaitForGoroutinesThatCompute(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector shuffles the scheduler's queues")
	}
	c := newCrowd(t)
	const handOffs, mostStints = 200, 50 // a loop that always yielded would give two stints for each
	done := make(chan struct{}, 1)
	for range handOffs {
		require.NoError(t, c.loop.Execute(func() {
			c.tasks.Add(1)
			done <- struct{}{}
		}))
		<-done
		require.Less(t, c.stints.Load(), int64(mostStints), "after %d hand-offs", c.tasks.Load())
	}
}

func TestALoopThatAlwaysHasWorkLetsOthersRun(t *testing.T) {
	c := newCrowd(t)
	done := make(chan struct{})
	var again func()
	again = func() {
		if c.tasks.Add(1); c.stints.Load() >= 10 {
			close(done)
		} else {
			assert.NoError(t, c.loop.Execute(again))
		}
	}
	require.NoError(t, c.loop.Execute(again))
	select {
	case <-done:
	case <-time.After(testenv.Scaled(20 * time.Second)):
		t.Fatalf("the other goroutines ran %d times in %d tasks", c.stints.Load(), c.tasks.Load())
	}
}
