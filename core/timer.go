package core

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// maxTimersPerTurn keeps a mass of due timers from holding up I/O.
const maxTimersPerTurn = 4096

const (
	timerPending int32 = iota
	timerRan
	timerCancelled
)

// A Timer is a task that a loop will run later. Any goroutine may call its
// methods.
type Timer struct {
	loop   *Loop
	task   func()
	when   time.Duration
	period time.Duration // positive for a fixed rate, negative for a fixed delay
	order  uint64        // breaks ties
	index  int32
	state  atomic.Int32
	owner  *timerOwner
}

// timerOwner links a timer into the list of those that end with a channel.
type timerOwner struct {
	ch         *Channel
	prev, next *Timer
}

// Cancel stops the timer, and reports whether that prevented a run. It never
// interrupts one. A periodic timer can be cancelled from its own task.
func (t *Timer) Cancel() bool {
	if !t.state.CompareAndSwap(timerPending, timerCancelled) {
		return false
	}
	if t.loop.InEventLoop() {
		t.discard()
	} else {
		t.loop.post((*timerRemoval)(t))
	}
	return true
}

// Cancelled reports whether the timer was stopped by Cancel, by the end of its
// channel or by shutdown.
func (t *Timer) Cancelled() bool { return t.state.Load() == timerCancelled }

// Schedule implements [EventLoop].
func (l *Loop) Schedule(delay time.Duration, task func()) (*Timer, error) {
	return l.schedule(delay, 0, task, nil)
}

// ScheduleAtFixedRate implements [EventLoop].
func (l *Loop) ScheduleAtFixedRate(delay, period time.Duration, task func()) (*Timer, error) {
	if err := checkPeriod(period); err != nil {
		return nil, err
	}
	return l.schedule(delay, period, task, nil)
}

// ScheduleWithFixedDelay implements [EventLoop].
func (l *Loop) ScheduleWithFixedDelay(delay, gap time.Duration, task func()) (*Timer, error) {
	if err := checkPeriod(gap); err != nil {
		return nil, err
	}
	return l.schedule(delay, -gap, task, nil)
}

func checkPeriod(period time.Duration) error {
	if period <= 0 {
		return fmt.Errorf("gyre: a timer's period must be positive, not %v", period)
	}
	return nil
}

func (l *Loop) schedule(delay, period time.Duration, task func(), owner *timerOwner) (*Timer, error) {
	if task == nil {
		return nil, errNilFunc
	}
	t := &Timer{loop: l, task: task, when: later(l.elapsed(), delay), period: period, index: notInHeap, owner: owner}
	if l.InEventLoop() {
		if l.State() >= StateShutDown {
			return nil, ErrShutdown
		}
		t.start()
		l.wake()
		return t, nil
	}
	l.mu.Lock()
	if l.State() >= StateShutDown {
		l.mu.Unlock()
		return nil, ErrShutdown
	}
	l.pushLocked((*timerStart)(t))
	l.mu.Unlock()
	l.wake()
	return t, nil
}

// later adds without overflowing, and takes a negative delay as none.
func later(now, delay time.Duration) time.Duration {
	return now + min(max(delay, 0), math.MaxInt64-now)
}

type timerStart Timer

func (t *timerStart) run(*Loop) { (*Timer)(t).start() }

type timerRemoval Timer

func (t *timerRemoval) run(*Loop) { (*Timer)(t).discard() }

func (t *Timer) start() {
	if t.owner != nil && t.owner.ch.phase >= phaseClosed {
		t.Cancel()
	}
	if t.state.Load() != timerPending {
		return
	}
	if t.owner != nil {
		extra := t.owner.ch.extras()
		if t.owner.next = extra.timers; extra.timers != nil {
			extra.timers.owner.prev = t
		}
		extra.timers = t
	}
	t.order = t.loop.timers.nextOrder()
	t.loop.timers.push(t)
}

// discard drops a timer that will not run again from the heap and its channel.
func (t *Timer) discard() {
	t.task = nil
	if t.index != notInHeap {
		t.loop.timers.remove(t)
	}
	owner := t.owner
	if owner == nil {
		return
	}
	if owner.prev != nil {
		owner.prev.owner.next = owner.next
	} else if extra := owner.ch.extra; extra != nil && extra.timers == t {
		extra.timers = owner.next
	}
	if owner.next != nil {
		owner.next.owner.prev = owner.prev
	}
	t.owner = nil
}

// queueDueTimers puts due timers behind the tasks that are already waiting.
func (l *Loop) queueDueTimers(now time.Duration) {
	// Timers that run behind would otherwise keep a drained loop busy for ever.
	if !l.timers.isDue(now) || l.ending.draining && now >= l.ending.quietUntil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for moved := 0; moved < maxTimersPerTurn && l.timers.isDue(now); moved++ {
		l.pushLocked(l.timers.pop())
	}
}

func (t *Timer) run(*Loop) {
	task := t.task
	if t.owner != nil {
		ch := t.owner.ch
		if ch.phase >= phaseClosed {
			t.Cancel()
		}
		defer ch.containPanic()
	}
	switch {
	case t.period == 0 && t.state.CompareAndSwap(timerPending, timerRan):
		t.discard()
		task()
	case t.period != 0 && t.state.Load() == timerPending:
		defer t.repeat()
		task()
	}
}

func (t *Timer) repeat() {
	if t.state.Load() != timerPending {
		return
	}
	if t.period > 0 {
		t.when = later(t.when, t.period)
	} else {
		t.when = later(t.loop.elapsed(), -t.period)
	}
	t.loop.timers.push(t)
}

func (l *Loop) cancelTimers() {
	for len(l.timers.entries) > 0 {
		t := l.timers.entries[0].timer
		t.state.CompareAndSwap(timerPending, timerCancelled)
		t.discard()
	}
}
