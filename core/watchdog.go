package core

// This file is the goroutine that reports blocked loops.

import (
	"bytes"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// maxStackDump bounds the dump of all goroutines that holds the loop's stack.
const maxStackDump = 16 << 20

// probe is a task that shows, by running, that its loop is not blocked.
type probe struct {
	sentAt   time.Time
	reported bool
	answered atomic.Bool
}

func (p *probe) run(*Loop) { p.answered.Store(true) }

// watch logs each loop that leaves a probe waiting for longer than limit.
// Probing costs the loops nothing on their hot paths.
func (g *Group) watch(limit time.Duration) {
	ticker := time.NewTicker(max(limit/4, time.Millisecond))
	defer ticker.Stop()
	waiting := map[*Loop]*probe{}
	for {
		select {
		case <-g.loopsEnded:
			return
		case <-ticker.C:
		}
		previous := waiting
		waiting = map[*Loop]*probe{}
		for _, loop := range g.livingLoops() {
			p := previous[loop]
			if p == nil || p.answered.Load() {
				if p = (&probe{sentAt: time.Now()}); !loop.offer(p) {
					continue
				}
			} else if blocked := time.Since(p.sentAt); blocked >= limit && !p.reported {
				p.reported = true
				loop.log().Warn("gyre: a loop is blocked", "loop", loop.id, "for", blocked, "stack", loop.stack())
			}
			waiting[loop] = p
		}
	}
}

func (l *Loop) stack() string {
	header := fmt.Appendf(nil, "goroutine %d ", l.owner.ID())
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
