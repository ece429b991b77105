package core

// This file is how tasks get into a loop's queue and are run.

import (
	"fmt"
	"time"

	"github.com/gyre/gyre/internal/taskqueue"
)

// tasksPerClockRead is how many tasks run between looks at their share of the turn.
const tasksPerClockRead = 64

// A runnable is an entry of the task queue. Every such type is a pointer or a function, so
// putting one in the interface allocates nothing.
type runnable interface{ run(l *Loop) }

// A userTask is a task of the program. It counts towards WithMaxTasks, and starts the quiet
// period again.
type userTask func()

func (t userTask) run(l *Loop) {
	l.startUserTask()
	t()
}

// followUp is the library's own work, which is never refused.
type followUp func()

func (f followUp) run(*Loop) { f() }

// tailTask carries a tail task through the queue to the loop.
type tailTask Timer

func (t *tailTask) run(l *Loop) {
	l.startUserTask()
	l.tail = append(l.tail, (*Timer)(t))
}

func (l *Loop) startUserTask() {
	l.userTasks.Add(-1)
	l.ending.disturbed = true
}

// Execute implements [EventLoop].
func (l *Loop) Execute(task func()) error {
	if task == nil {
		return errNilFunc
	}
	return l.submit(userTask(task))
}

// Post is [Executor.Execute] for a task that must run, such as the end of work that a channel
// waits for. No limit or shutdown refuses it. Once the loop has ended, the task runs in the
// caller. Any goroutine may call Post.
func Post(on Executor, task func()) { on.pick().post(followUp(task)) }

// AfterTurn implements [EventLoop].
func (l *Loop) AfterTurn(task func()) (*Timer, error) {
	if task == nil {
		return nil, errNilFunc
	}
	t := &Timer{loop: l, task: task}
	if l.InEventLoop() && l.group.config.maxTasks == 0 && l.State() < StateShutDown {
		l.tail = append(l.tail, t)
		l.wake()
		return t, nil
	}
	if err := l.submit((*tailTask)(t)); err != nil {
		return nil, err
	}
	return t, nil
}

// submit queues a user's task, subject to the bound and the rejection policy.
func (l *Loop) submit(task runnable) error {
	config := &l.group.config
	for attempt := 1; l.State() < StateShutDown; attempt++ {
		reserved := l.reserveUserTask()
		if reserved {
			queued := l.offer(task)
			if !queued {
				l.userTasks.Add(-1)
				break
			}
			return nil
		}
		if config.rejection == nil || l.group.InEventLoop() || !config.rejection(l.self, attempt) {
			return fmt.Errorf("%w: %d are waiting", ErrQueueFull, config.maxTasks)
		}
	}
	return ErrShutdown
}

func (l *Loop) reserveUserTask() bool {
	limit := int64(l.group.config.maxTasks)
	for limit > 0 {
		queued := l.userTasks.Load()
		if queued >= limit || l.userTasks.CompareAndSwap(queued, queued+1) {
			return queued < limit
		}
	}
	l.userTasks.Add(1)
	return true
}

// offer queues work unless the loop has stopped taking it.
func (l *Loop) offer(task runnable) bool {
	outcome := l.tasks.Offer(task)
	l.attend(outcome)
	return outcome != taskqueue.Refused
}

// post queues the library's own work. On a loop that has ended it runs in the caller.
func (l *Loop) post(task runnable) { l.attend(l.tasks.Push(task)) }

// attend makes sure that a task which has just been queued will run. It wakes the loop, or
// reopens one that has no goroutine.
func (l *Loop) attend(outcome taskqueue.Outcome) {
	if outcome == taskqueue.Unattended {
		l.reopen()
	} else {
		l.wake()
	}
}

// runTasks runs tasks until none is left or their share of the turn is spent.
func (l *Loop) runTasks(start, ioTime time.Duration) {
	ratio := time.Duration(l.group.ioRatio.Load())
	deadline := start + ioTime*(100-ratio)/ratio
	for ran := 1; ; ran++ {
		found := l.runNextTask()
		if !found || l.again != nil || ran%tasksPerClockRead == 0 && ratio < 100 && l.elapsed() >= deadline {
			return
		}
	}
}

func (l *Loop) runNextTask() bool {
	task, ok := l.again, l.again != nil
	if ok {
		l.again = nil
	} else {
		task, ok = l.tasks.Take()
	}
	if ok {
		l.runGuarded(task)
	}
	return ok
}

func (l *Loop) runGuarded(task runnable) {
	defer l.logPanic("task")
	task.run(l)
}

// logPanic is deferred around user code that belongs to no channel.
func (l *Loop) logPanic(in string) {
	if value := recover(); value != nil {
		l.reportPanic(in, newPanicError(value))
	}
}

func (l *Loop) reportPanic(in string, err *PanicError) {
	l.log().Error("gyre: panic in a "+in, "loop", l.id, "panic", fmt.Sprint(err.Value), "stack", string(err.Stack))
}

// runTailTasks runs the tail tasks that are waiting now. Any that they add wait for the next turn.
func (l *Loop) runTailTasks() {
	for range len(l.tail) {
		t := l.tail[0]
		l.tail[0], l.tail = nil, l.tail[1:]
		l.runGuarded(t)
	}
}

// A RejectionPolicy decides what becomes of a task that finds its loop's queue
// full: true tries again, and false refuses it with [ErrQueueFull]. Attempts
// count from 1. The policy runs in the goroutine that submits the task and may
// wait, so it is not asked about tasks that come from the group's own loops.
type RejectionPolicy func(loop EventLoop, attempt int) (retry bool)

// Backoff is the policy that tries again so many times, each after a pause.
func Backoff(retries int, pause time.Duration) RejectionPolicy {
	return func(_ EventLoop, attempt int) bool {
		if attempt > retries {
			return false
		}
		time.Sleep(pause)
		return true
	}
}
