package served

// This file is the rest of a real process: goroutines that have nothing to do with the network.

import (
	"sync"
	"sync/atomic"
	"time"
)

// Background is the work that goes on beside a server during its turns.
type Background struct {
	Busy    int  // goroutines that compute without ever blocking
	Garbage bool // a goroutine allocates garbageRate bytes a second, beside a heap of pointers
}

const (
	garbageRate = 128 << 20
	garbageTick = 2 * time.Millisecond
	liveNodes   = 1 << 17 // 8 MiB, so that a collection starts about every 60 ms
)

// A node is an object that the collector has to scan.
type node struct {
	next *node
	_    [56]byte
}

// background runs one Background at a time.
type background struct {
	stopped atomic.Bool
	running sync.WaitGroup
	steps   atomic.Uint64
	result  atomic.Uint64 // keeps the compiler from dropping the computation
	began   time.Time
	live    []*node
}

// change ends the running work and starts b. It returns the steps a second of the busy goroutines that it ended.
func (w *background) change(b Background) (float64, error) {
	w.stopped.Store(true)
	elapsed := time.Since(w.began)
	rate := float64(w.steps.Load()) / elapsed.Seconds()
	w.running.Wait()
	w.stopped.Store(false)
	w.steps.Store(0)
	w.began = time.Now()
	for range b.Busy {
		w.running.Go(w.compute)
	}
	if b.Garbage {
		for len(w.live) < liveNodes {
			w.live = append(w.live, new(node))
		}
		w.running.Go(w.litter)
	}
	return rate, nil
}

func (w *background) compute() {
	x := uint64(1)
	for !w.stopped.Load() {
		for range 50_000 {
			x = x*6364136223846793005 + 1442695040888963407
		}
		w.steps.Add(1)
	}
	w.result.Store(x)
}

// litter replaces live objects at a fixed rate, so that every server has the same garbage however it schedules.
func (w *background) litter() {
	const nodeSize = 64
	for made := 0; !w.stopped.Load(); time.Sleep(garbageTick) {
		for owed := int(time.Since(w.began).Seconds() * garbageRate / nodeSize); made < owed; made++ {
			w.live[made%liveNodes] = &node{}
			w.live[(made+1)%liveNodes].next = w.live[made%liveNodes]
		}
	}
}
