package core

import (
	"fmt"
	"time"
)

const (
	// tasksPerClockRead is how many tasks run between looks at the budget.
	tasksPerClockRead = 64
	// maxIdleQueue is the capacity that an emptied queue may keep.
	maxIdleQueue = 4096
)

// runnable is an entry of the task queue. All are pointers, so that queueing
// one allocates nothing.
type runnable interface{ run(l *Loop) }

// userTask counts towards the queue's bound and prolongs the quiet period.
type userTask func()

func (t userTask) run(l *Loop) {
	l.startUserTask()
	t()
}

// followUp is the library's own work, which is never refused while the loop
// lives.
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

// AfterTurn implements [EventLoop].
func (l *Loop) AfterTurn(task func()) (*Timer, error) {
	if task == nil {
		return nil, errNilFunc
	}
	t := &Timer{loop: l, task: task, index: notInHeap}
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
	for attempt := 1; ; attempt++ {
		l.mu.Lock()
		switch {
		case l.State() >= StateShutDown:
			l.mu.Unlock()
			return ErrShutdown
		case config.maxTasks == 0 || l.userTasks.Load() < int64(config.maxTasks):
			l.userTasks.Add(1)
			l.pushLocked(task)
			l.mu.Unlock()
			l.wake()
			return nil
		}
		l.mu.Unlock()
		if config.rejection == nil || l.group.onOwnLoop() || !config.rejection(l.driver, attempt) {
			return fmt.Errorf("%w: %d are waiting", ErrQueueFull, config.maxTasks)
		}
	}
}

// post queues the library's own work. It fails only if the loop has ended.
func (l *Loop) post(task runnable) bool {
	l.mu.Lock()
	posted := !l.ended
	if posted {
		l.pushLocked(task)
	}
	l.mu.Unlock()
	l.wake()
	return posted
}

func (l *Loop) pushLocked(task runnable) {
	if len(l.incoming) == 0 {
		l.hasTasks.Store(true)
	}
	l.incoming = append(l.incoming, task)
}

// runTasks runs tasks until none is left or their share of the turn is spent.
func (l *Loop) runTasks(start, ioTime time.Duration) {
	ratio := time.Duration(l.group.ioRatio.Load())
	deadline := start + ioTime*(100-ratio)/ratio
	for ran := 1; l.runNextTask(); ran++ {
		if ran%tasksPerClockRead == 0 && ratio < 100 && l.elapsed() >= deadline {
			return
		}
	}
}

func (l *Loop) runNextTask() bool {
	if l.batchNext == len(l.batch) && !l.takeBatch() {
		return false
	}
	task := l.batch[l.batchNext]
	l.batch[l.batchNext] = nil
	l.batchNext++
	l.runGuarded(task)
	return true
}

// takeBatch swaps the queues, so that the lock is taken once for many tasks.
func (l *Loop) takeBatch() bool {
	if cap(l.batch) > maxIdleQueue {
		l.batch, l.batchNext = nil, 0
	}
	if !l.hasTasks.Load() {
		return false
	}
	l.mu.Lock()
	l.batch, l.incoming = l.incoming, l.batch[:0]
	l.hasTasks.Store(false)
	l.mu.Unlock()
	l.batchNext = 0
	return true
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

// runTailTasks leaves those that tail tasks add to the next turn.
func (l *Loop) runTailTasks() {
	for range len(l.tail) {
		t := l.tail[0]
		l.tail[0], l.tail = nil, l.tail[1:]
		l.runGuarded(t)
	}
}

// A RejectionPolicy decides what becomes of a task that finds its loop's queue
// full: true tries again, and false refuses it with [ErrQueueFull]. Attempts
// count from 1. The policy runs in the batcher and may wait, so it is not
// asked about tasks that come from the group's own loops.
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
