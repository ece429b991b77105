package core

// This file is what a group shows of itself: its counters, and the watchdog that reports a
// blocked loop.

import (
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/watchdog"
)

// Stats is a snapshot of a loop's counters, or of their sum over a group.
// Channels and QueuedTasks are current values, and the rest only grow.
type Stats struct {
	// Channels is how many channels are open, listeners apart.
	Channels int64
	// QueuedTasks is how many submitted tasks have yet to start.
	QueuedTasks int64
	// BytesRead is how much has arrived.
	BytesRead int64
	// BytesWritten is how much the kernel has taken.
	BytesWritten int64
	// Busy is the time spent on I/O and tasks rather than waiting.
	Busy time.Duration
	// Wakeups is how often a sleeping loop had to be woken for a task.
	Wakeups int64
	// Rebuilds is how often a poller was replaced.
	Rebuilds int64
	// AcceptErrors is how often accepting a connection failed.
	AcceptErrors int64
}

// MemoryStats is a snapshot of the memory that a group's budgets count, in bytes.
type MemoryStats struct {
	// InputHeld is what counts towards [WithInputBudget].
	InputHeld int64
	// OutputHeld is what counts towards [WithBacklogBudget].
	OutputHeld int64

	_ struct{} // This rules out unkeyed literals, so that fields can be added.
}

// counters are the totals behind a loop's Stats. Any goroutine may use them.
type counters struct {
	channels, bytesRead, bytesWritten, busy, wakeups, rebuilds, acceptErrors atomic.Int64
}

// Stats implements [EventLoop].
func (l *Loop) Stats() Stats {
	stats := l.totals()
	stats.QueuedTasks = l.userTasks.Load()
	return stats
}

// totals returns the counters that cannot change while a loop is retired, which is all but
// QueuedTasks.
func (l *Loop) totals() Stats {
	c := &l.counters
	return Stats{
		Channels:     c.channels.Load(),
		BytesRead:    c.bytesRead.Load(),
		BytesWritten: c.bytesWritten.Load(),
		Busy:         time.Duration(c.busy.Load()),
		Wakeups:      c.wakeups.Load(),
		Rebuilds:     c.rebuilds.Load(),
		AcceptErrors: c.acceptErrors.Load(),
	}
}

// Stats sums the counters of the group's loops, retired ones included.
func (g *Group) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	sum := g.retired
	for loop := range g.living {
		sum.add(loop.Stats(), 1)
	}
	return sum
}

// MemoryStats returns how much input and output the group's channels hold now.
func (g *Group) MemoryStats() MemoryStats {
	return MemoryStats{InputHeld: g.input.Used(), OutputHeld: g.output.Used()}
}

func (s *Stats) add(other Stats, times int64) {
	s.Channels += times * other.Channels
	s.QueuedTasks += times * other.QueuedTasks
	s.BytesRead += times * other.BytesRead
	s.BytesWritten += times * other.BytesWritten
	s.Busy += time.Duration(times) * other.Busy
	s.Wakeups += times * other.Wakeups
	s.Rebuilds += times * other.Rebuilds
	s.AcceptErrors += times * other.AcceptErrors
}

// countWritten leaves a child's bytes out, since its parent counts them.
func (ch *Channel) countWritten(n int) {
	if ch.child() == nil {
		ch.loop.counters.bytesWritten.Add(int64(n))
	}
}

// watch logs each loop that is blocked for longer than limit.
func (g *Group) watch(limit time.Duration) {
	offer := func(l *Loop, task func()) bool { return l.offer(followUp(task)) }
	watchdog.Watch(g.loopsEnded, limit, g.livingLoops, offer, func(l *Loop, blocked time.Duration) {
		l.log().Warn("gyre: a loop is blocked", "loop", l.id, "for", blocked, "stack", watchdog.Stack(l.owner.ID()))
	})
}
