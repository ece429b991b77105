// Package verdict lets a goroutine that has reached a limit wait a little for a loop to catch up
// with what has been queued, and to say whether the limit is really passed.
package verdict

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A goroutine that waits yields for at most patience. maxYields bounds the wait under a
	// test's clock, which stands still.
	patience  = 100 * time.Millisecond
	maxYields = 1 << 18
)

// A Queue is the requests to one loop. Any goroutine may use it.
type Queue struct {
	// overdue is set while the loop has yet to give a verdict that nobody waits for any
	// more. Further writers then do not ask, so a blocked loop delays only the first of them.
	overdue atomic.Bool
}

// Ask calls request, which must have the loop call given. If mayWait is set, Ask then yields the
// processor until that has happened, but never sleeps, because a write must not block.
func (q *Queue) Ask(mayWait bool, request func(given func())) {
	if q.overdue.Load() {
		return
	}
	var given atomic.Bool
	request(func() {
		given.Store(true)
		q.overdue.Store(false)
	})
	start := time.Now()
	for yields := 0; mayWait && !given.Load() && yields < maxYields && time.Since(start) < patience; yields++ {
		runtime.Gosched()
	}
	if !given.Load() {
		q.overdue.Store(true)
	}
	if given.Load() { // The verdict may have come just before overdue was set.
		q.overdue.Store(false)
	}
}
