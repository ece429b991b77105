package core

import "time"

// ending is a loop's progress towards termination.
type ending struct {
	draining   bool // the group's channels have closed
	disturbed  bool // a user's task has run since the last check
	quietUntil time.Duration
	wrapped    bool
}

// AddShutdownHook implements [EventLoop].
func (l *Loop) AddShutdownHook(hook func()) error {
	if hook == nil {
		return errNilFunc
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.State() >= StateShutDown {
		return ErrShutdown
	}
	l.hooks = append(l.hooks, hook)
	return nil
}

// occupy keeps the loop alive for a channel, listener or dial, until vacate.
func (l *Loop) occupy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.State() >= StateShutDown {
		return false
	}
	l.occupants++
	return true
}

func (l *Loop) vacate() {
	l.mu.Lock()
	if l.occupants--; l.occupants == 0 {
		l.pushLocked(followUp(func() {})) // for the shutdown check that follows it
	}
	l.mu.Unlock()
	l.wake()
}

// drain lets the loop end once it is idle and the quiet period has passed.
func (l *Loop) drain() {
	l.post(followUp(func() { l.ending.draining, l.ending.disturbed = true, true }))
}

// refuseTasks cuts the loop's shutdown short.
func (l *Loop) refuseTasks() {
	l.mu.Lock()
	l.advance(StateShutDown)
	l.mu.Unlock()
	l.drain()
}

// finished is the shutdown check that ends each turn.
func (l *Loop) finished(now time.Duration) bool {
	end := &l.ending
	retiring := l.ephemeral && len(l.timers.entries) == 0 && l.counters.channels.Load() == 0
	if !end.draining && !retiring {
		return false
	}
	// Only tasks count as work here, or a fast periodic timer would never let go.
	if l.hasWork() && l.State() < StateShutDown || l.isOccupied() || l.runHooks() {
		return false
	}
	if quiet := l.group.config.quietPeriod; quiet > 0 && end.draining && l.State() < StateShutDown {
		if end.disturbed {
			end.disturbed, end.quietUntil = false, later(now, quiet)
		}
		if now < end.quietUntil {
			return false
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.occupants == 0 && len(l.incoming) == 0 && len(l.hooks) == 0 {
		l.advance(StateShutDown)
	} else {
		l.pushLocked(followUp(func() {})) // something slipped in: check again
	}
	return l.occupants == 0 && l.State() >= StateShutDown
}

func (l *Loop) isOccupied() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.occupants > 0
}

// runHooks queues the hooks as tasks, and reports whether there were any.
func (l *Loop) runHooks() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	hooks := l.hooks
	l.hooks = nil
	for _, hook := range hooks {
		l.userTasks.Add(1)
		l.pushLocked(userTask(hook))
	}
	return len(hooks) > 0
}

// wrapUp runs what was accepted before the loop began refusing tasks.
func (l *Loop) wrapUp() {
	for ended := false; !ended; {
		for l.runNextTask() {
		}
		l.runTailTasks()
		l.serveDue()
		l.cancelTimers()
		l.mu.Lock()
		ended = len(l.incoming) == 0
		l.ended = ended
		l.mu.Unlock()
	}
	l.ending.wrapped = true
}

func (l *Loop) release() {
	l.wakeMu.Lock()
	l.asleep.Store(false)
	l.wakeMu.Unlock()
	if err := l.driver.Release(); err != nil {
		l.log().Warn("gyre: releasing a loop failed", "loop", l.id, "error", err)
	}
	l.advance(StateTerminated)
	l.group.loopEnded(l)
}
