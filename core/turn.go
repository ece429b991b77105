package core

// This file is one turn of a loop: waiting, I/O, tasks and the check for the loop's end.

import (
	"errors"
	"syscall"
	"time"

	"github.com/gyre/gyre/internal/yield"
)

const (
	// A poller that returns early with nothing, spinLimit times in a row, is rebuilt.
	spinLimit = 512
	// brokenPollerRest keeps a poller that cannot be mended from burning a core.
	brokenPollerRest = 100 * time.Millisecond
	// forever is the timeout of a wait without a deadline.
	forever time.Duration = -1
)

// pace is what the loop remembers of its last turns, to decide how to wait in the next.
type pace struct {
	ready    int  // how much I/O the last wait found
	polled   bool // whether the last turn began with a wait
	ranTasks bool // whether the last turn ran any tasks
	spins    int  // waits in a row that returned early with nothing
	failures int  // waits in a row that failed
}

// run is the life of a loop whose driver is a poller.
func (l *Loop) run(p Poller) {
	l.bind()
	// The deferred call needs this local flag. By the time that it runs, a loop that has
	// retired may be running again on another goroutine.
	ended := false
	defer l.surviveGoexit(p, &ended)
	for {
		ready := l.awaitIO(p)
		start := l.elapsed()
		if ready > 0 {
			p.Dispatch()
			l.sendOutput()
		}
		end := l.runTaskPhase(start, l.elapsed())
		if l.finished(end) {
			break
		}
		l.yield.AfterTurn(start, end)
	}
	l.yield.Finish()
	l.wrapUp()
	ended = true
	l.release()
}

// Step is the part of a turn that follows I/O, for a [Host] to call from its
// foreign loop: output, timers, tasks, tail tasks and the shutdown check. The
// calling goroutine becomes the loop. ioTime is the time spent on I/O since
// the last step, from which the tasks' budget follows.
//
// Step returns when it is needed next: at once if zero, after that long if
// positive, and only after a Wake if negative.
func (l *Loop) Step(ioTime time.Duration) (wait time.Duration) {
	if l.ending.tookLastTurn {
		return forever
	}
	if !l.InEventLoop() {
		if l.owner.ID() != 0 { // runtime.Goexit has ended the goroutine that took the last step.
			l.post(followUp(l.serveEveryChannel))
		}
		l.bind()
	}
	l.asleep.Store(false)
	l.due.serve()
	now := l.elapsed()
	start := now - ioTime
	end := l.runTaskPhase(start, now)
	if l.finished(end) {
		l.yield.Finish()
		l.wrapUp()
		go l.release()
		return forever
	}
	l.yield.AfterTurn(start, end)
	if !l.hasWork() && l.yield.BeforeHostSleep(l.pace.ranTasks) {
		return 0
	}
	return l.fallAsleep()
}

// runTaskPhase runs the timers, tasks and tail tasks that follow I/O which began at
// ioStart and has ended now. It returns the time at which it ended.
func (l *Loop) runTaskPhase(ioStart, now time.Duration) time.Duration {
	l.queueDueTimers(now)
	if l.sweep.UnderWay() {
		for _, task := range l.sweep.Advance(l.counters.channels.Load()) {
			l.tasks.Push(followUp(task))
		}
	}
	l.pace.ranTasks = l.hasWork()
	if l.pace.ranTasks {
		l.runTasks(now, now-ioStart)
		l.due.serve()
		l.runTailTasks()
		l.sendOutput()
		now = l.elapsed()
	}
	l.queues.Issued = 0
	l.broadcasts.endTurn()
	l.counters.busy.Add(int64(now - ioStart))
	return now
}

func (l *Loop) sendOutput() {
	l.due.serve()
	if l.batcher != nil {
		l.batcher.Submit()
	}
}

func (l *Loop) hasWork() bool {
	return !l.tasks.Empty() || len(l.tail) > 0 || l.due.len() > 0 || l.sweep.UnderWay() || l.again != nil
}

// awaitIO waits as the select strategy says.
func (l *Loop) awaitIO(p Poller) int {
	action := SelectBlock
	if strategy := l.group.config.strategy; strategy != nil {
		action = l.askStrategy(strategy)
	}
	switch {
	case action == SelectPoll || l.hasWork():
		return l.poll(p, 0)
	case action == SelectBusyWait:
		return l.busyWait(p)
	}
	// Under load more has usually arrived, and a poll is cheaper than a sleep.
	found := l.pace.ready > 1 && !l.yield.ExpectsAnswers() && l.poll(p, 0) > 0
	if found {
		return l.pace.ready
	}
	limit := l.yield.BeforeSleep(l.pace.ranTasks)
	if l.pace.polled && !l.tasks.Empty() { // Goroutines answered during the yield. The loop polled only just now, so their tasks go first.
		l.pace.ready, l.pace.polled = 0, false
		return 0
	}
	timeout := l.fallAsleep()
	if limit != yield.NoLimit && (timeout == forever || timeout > limit) {
		timeout = limit
	}
	ready := l.poll(p, timeout)
	l.asleep.Store(false)
	return ready
}

func (l *Loop) askStrategy(strategy SelectStrategy) (action SelectAction) {
	defer l.logPanic("select strategy")
	return strategy(l.hasWork())
}

func (l *Loop) busyWait(p Poller) int {
	for l.poll(p, 0) == 0 && !l.hasWork() && l.untilDeadline() != 0 {
		l.yield.WhileSpinning()
	}
	return l.pace.ready
}

// fallAsleep announces the sleep before it looks for work once more, so that a
// task is either seen here or wakes the loop. It returns how long to sleep.
func (l *Loop) fallAsleep() time.Duration {
	l.asleep.Store(true)
	timeout := time.Duration(0)
	if !l.hasWork() {
		timeout = l.untilDeadline()
	}
	if timeout == 0 {
		l.asleep.Store(false)
	}
	return timeout
}

func (l *Loop) untilDeadline() time.Duration {
	deadline, ok := l.timers.Earliest()
	if quiet := l.ending.quietUntil; quiet != 0 && (!ok || quiet < deadline) {
		deadline, ok = quiet, true
	}
	if !ok {
		return forever
	}
	return max(deadline-l.elapsed(), 0)
}

// poll waits once, and mends a poller that fails or spins.
func (l *Loop) poll(p Poller, timeout time.Duration) int {
	ready, err := p.Wait(timeout)
	l.pace.ready, l.pace.polled = ready, true
	switch {
	case err != nil && errors.Is(err, syscall.EINTR):
		l.pace.ready = 0 // A signal is neither a failure nor a spin.
	case err != nil:
		l.pace.ready = 0
		l.pace.failures++
		l.mendPoller("it failed: " + err.Error())
	case ready > 0:
		l.pace.spins, l.pace.failures = 0, 0
	case timeout == 0:
	case l.hasWork() || l.untilDeadline() == 0:
		l.pace.spins, l.pace.failures = 0, 0
	default:
		l.pace.spins++
		if l.pace.spins >= spinLimit {
			l.mendPoller("it keeps returning early with nothing")
		}
	}
	return l.pace.ready
}

func (l *Loop) mendPoller(reason string) {
	l.pace.spins = 0
	l.asleep.Store(false)
	err := l.rebuild()
	if l.pace.failures <= 1 {
		l.log().Warn("gyre: rebuilding the poller", "loop", l.id, "reason", reason, "error", err)
	}
	if err != nil || l.pace.failures > 1 {
		time.Sleep(brokenPollerRest)
	}
}

func (l *Loop) rebuild() error {
	rebuilder, ok := l.driver.(Rebuilder)
	if !ok {
		return TransportInfo{Name: l.group.info.Name, Lacks: CapRebuild}.require(CapRebuild)
	}
	l.wakeMu.Lock()
	defer l.wakeMu.Unlock()
	if err := rebuilder.Rebuild(); err != nil {
		return err
	}
	l.counters.rebuilds.Add(1)
	return nil
}

// surviveGoexit carries on in a new goroutine after runtime.Goexit, which a
// test's FailNow calls, so that the group can still shut down.
func (l *Loop) surviveGoexit(p Poller, ended *bool) {
	if value := recover(); value != nil {
		panic(value) // a fault in the transport: user code is guarded elsewhere
	}
	if !*ended && !l.ending.tookLastTurn {
		l.log().Error("gyre: runtime.Goexit ended a loop's goroutine", "loop", l.id)
		l.post(followUp(l.serveEveryChannel))
		go l.run(p)
	}
}

// serveEveryChannel finishes whatever work runtime.Goexit has interrupted.
func (l *Loop) serveEveryChannel() {
	for _, ch := range l.roster.list() {
		ch.service.restart(ch)
	}
}

// SelectAction is how a loop looks for I/O in one turn.
type SelectAction int

const (
	// SelectBlock sleeps until there is I/O, a task or a due timer.
	SelectBlock SelectAction = iota
	// SelectPoll looks once without sleeping.
	SelectPoll
	// SelectBusyWait keeps looking until there is I/O, a task or a due timer.
	SelectBusyWait
)

// A SelectStrategy chooses the action of each turn, on the loop. A loop with
// tasks waiting does not sleep, whatever the answer.
type SelectStrategy func(hasTasks bool) SelectAction
