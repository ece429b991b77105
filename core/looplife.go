package core

// This file owns a loop's life: how it starts, what keeps it alive, and how it ends. A loop
// that is made for one channel also retires, which means that it gives up its goroutine and
// driver when it has no work. It is revived when it is given more.

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/loopid"
)

// tenancy is what keeps a loop from ending. Any goroutine may use it.
type tenancy struct {
	mu        sync.Mutex
	occupants int // channels, listeners and dials
	hooks     []func()
	retired   atomic.Bool
}

// AddShutdownHook implements [EventLoop].
func (l *Loop) AddShutdownHook(hook func()) error {
	if hook == nil {
		return errNilFunc
	}
	added := l.tenancy.addHook(l, hook)
	if !added {
		return ErrShutdown
	}
	if l.ephemeral {
		l.post(lookAgain) // It may have retired.
	}
	return nil
}

// lookAgain is an empty task. Queueing it makes the loop take a turn, and so check whether
// it can end.
var lookAgain = followUp(func() {})

func (t *tenancy) addHook(l *Loop, hook func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := l.State() < StateShutDown
	if open {
		t.hooks = append(t.hooks, hook)
	}
	return open
}

// occupy keeps the loop alive for a channel, listener or dial, until vacate.
func (t *tenancy) occupy(l *Loop) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := l.State() < StateShutDown
	if open {
		t.occupants++
	}
	return open
}

func (t *tenancy) vacate(l *Loop) {
	t.mu.Lock()
	t.occupants--
	last := t.occupants == 0
	t.mu.Unlock()
	// A shutdown that begins after this look queues a task of its own.
	if last && (l.ephemeral || l.group.drain.stage() != groupRunning) {
		l.post(lookAgain)
	}
}

// queueHooks queues the shutdown hooks as tasks, once the loop has no occupants. It reports
// whether the loop must go on, for its occupants or to run those hooks.
func (t *tenancy) queueHooks(l *Loop) (busy bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.occupants > 0 || len(t.hooks) == 0 {
		return t.occupants > 0
	}
	for _, hook := range t.hooks {
		l.userTasks.Add(1)
		l.tasks.Push(userTask(hook))
	}
	t.hooks = nil
	return true
}

// close makes the loop refuse all further work, and reports whether it did. It does not if
// an occupant, a hook or a task has arrived since the caller looked.
func (t *tenancy) close(l *Loop) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	vacant := t.occupants == 0 && len(t.hooks) == 0
	closes := vacant && (l.State() >= StateShutDown || l.tasks.RefuseIfEmpty())
	if closes {
		l.tasks.Refuse()
		l.advance(StateShutDown)
		return true
	}
	l.tasks.Push(lookAgain)
	return false
}

// ending is how near the loop is to its end. Only the loop's goroutine uses it.
type ending struct {
	draining     bool          // the group's channels have closed
	disturbed    bool          // a user's task has run since the last check
	quietUntil   time.Duration // zero until the quiet period has begun
	tookLastTurn bool
}

// stopsTimers reports whether the loop is draining and past its quiet period.
func (e *ending) stopsTimers(now time.Duration) bool { return e.draining && now >= e.quietUntil }

// start has a driver run the loop.
func (l *Loop) start(driver Driver) error {
	l.wakeMu.Lock()
	l.driver = driver
	l.wakeMu.Unlock()
	l.batcher, _ = driver.(SendBatcher)
	l.ending.tookLastTurn = false
	switch driver := driver.(type) {
	case Poller:
		go l.run(driver)
		return nil
	case Host:
		return driver.Start()
	}
	return errors.Join(fmt.Errorf("gyre: %T is neither a Poller nor a Host", driver), driver.Release())
}

// drain lets the loop end once it is idle and the quiet period has passed.
func (l *Loop) drain() {
	l.post(followUp(func() { l.ending.draining, l.ending.disturbed = true, true }))
}

// refuseTasks cuts the loop's shutdown short.
func (l *Loop) refuseTasks() {
	l.advance(StateShutDown)
	l.tasks.Refuse()
	l.drain()
}

// finished follows each turn, and reports whether the loop should end or retire.
func (l *Loop) finished(now time.Duration) bool {
	end := &l.ending
	if !end.draining {
		return l.ephemeral && l.counters.channels.Load() == 0 && l.timers.Empty() && !l.hasWork() && !l.tenancy.queueHooks(l)
	}
	// Timers do not count as work here, or a fast periodic one would keep the loop alive for ever.
	takesTasks := l.State() < StateShutDown
	busy := l.hasWork() && takesTasks || l.tenancy.queueHooks(l)
	if busy {
		return false
	}
	if quiet := l.group.config.quietPeriod; quiet > 0 && takesTasks {
		if end.disturbed {
			end.disturbed, end.quietUntil = false, later(now, quiet)
		}
		if now < end.quietUntil {
			return false
		}
	}
	return l.tenancy.close(l)
}

// wrapUp follows the last turn.
func (l *Loop) wrapUp() {
	if l.ending.draining {
		l.runLeftovers()
	}
	l.ending.tookLastTurn = true
}

// runLeftovers runs what an ending loop has accepted, and cancels its timers.
func (l *Loop) runLeftovers() {
	for more := true; more; more = !l.tasks.Empty() {
		for found := true; found; found = l.runNextTask() {
			l.broadcasts.endTurn() // No I/O is left to share the loop with.
		}
		l.runTailTasks()
		l.due.serve()
		l.cancelTimers()
	}
}

// release frees the driver, and then the loop either retires or ends for good.
func (l *Loop) release() {
	l.wakeMu.Lock()
	l.asleep.Store(false)
	l.wakeMu.Unlock()
	if err := l.driver.Release(); err != nil {
		l.log().Warn("gyre: releasing a loop failed", "loop", l.id, "error", err)
	}
	l.owner.Clear(&l.group.loopGoroutines)
	if l.ending.draining {
		l.runInCaller()
		l.advance(StateTerminated)
		l.group.loopEnded(l)
		return
	}
	retired := l.group.retire(l)
	if !retired {
		go l.revive()
	}
}

// reopen is called by whoever has queued a task on a loop that has no goroutine. It revives
// a retired loop. If the loop has ended for good, it runs the task in the caller.
func (l *Loop) reopen() {
	readmitted := l.group.readmit(l)
	if readmitted {
		go l.revive()
	} else {
		l.runInCaller()
	}
}

// revive starts a retired loop again. If its transport cannot, for want of
// descriptors say, it still runs tasks and timers.
func (l *Loop) revive() {
	driver, err := l.group.transport.NewLoop(l)
	if err == nil {
		err = l.start(driver)
	}
	if err != nil {
		l.log().Warn("gyre: a retired loop runs again without I/O", "loop", l.id, "error", err)
		_ = l.start(newExecutorLoop(l)) // A Poller always starts.
	}
}

// runInCaller makes the calling goroutine the loop for as long as tasks are
// queued. So callbacks keep their order, and find themselves on their loop, even
// after it has ended.
func (l *Loop) runInCaller() {
	var outsideGroup loopid.Set
	for more := true; more; more = !l.tasks.Abandon() {
		l.owner.Claim(&outsideGroup)
		l.runLeftovers()
		l.owner.Clear(&outsideGroup)
	}
}
