// Package watchdog finds event loops that are blocked. It gives each a task to run, so the loops
// pay nothing on their hot paths.
package watchdog

import (
	"bytes"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// maxStackDump bounds the dump of all goroutines that holds a loop's stack.
const maxStackDump = 16 << 20

// A knock is a task that shows, by running, that its loop is not blocked.
type knock struct {
	sentAt   time.Time
	reported bool
	answered atomic.Bool
}

// Watch reports each loop that leaves a task waiting for longer than limit, once for that task.
// offer queues a task unless the loop refuses it. Watch returns when stop is closed.
func Watch[L comparable](stop <-chan struct{}, limit time.Duration, loops func() []L, offer func(L, func()) bool, report func(L, time.Duration)) {
	ticker := time.NewTicker(max(limit/4, time.Millisecond))
	defer ticker.Stop()
	var waiting map[L]*knock
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		previous := waiting
		waiting = map[L]*knock{}
		for _, loop := range loops() {
			k := previous[loop]
			if k == nil || k.answered.Load() {
				k = &knock{sentAt: time.Now()}
				queued := offer(loop, func() { k.answered.Store(true) })
				if !queued {
					continue
				}
			} else if blocked := time.Since(k.sentAt); blocked >= limit && !k.reported {
				k.reported = true
				report(loop, blocked)
			}
			waiting[loop] = k
		}
	}
}

// Stack returns the stack of the goroutine with that id.
func Stack(goroutine int64) string {
	header := fmt.Appendf(nil, "goroutine %d ", goroutine)
	for size := 256 << 10; size <= maxStackDump; size *= 4 {
		dump := make([]byte, size)
		n := runtime.Stack(dump, true)
		if n == size && size < maxStackDump {
			continue
		}
		for stack := range bytes.SplitSeq(dump[:n], []byte("\n\n")) {
			if bytes.HasPrefix(stack, header) {
				return string(stack)
			}
		}
		break
	}
	return "unavailable"
}
