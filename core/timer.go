package core

// This file owns timers, and the list of those that end with a channel.

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/linkedlist"
	"github.com/gyre/gyre/internal/timerheap"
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
	node   timerheap.Node[*Timer]
	reused bool // it belongs to a Timeout, which starts it again and again
	state  atomic.Int32
	owner  *timerOwner
}

// timerOwner links a timer into the list of those that end with a channel.
type timerOwner struct {
	ch   *Channel
	node linkedlist.Node[*Timer]
}

// Cancel stops the timer, and reports whether that prevented a run. It never
// interrupts one. A periodic timer can be cancelled from its own task.
func (t *Timer) Cancel() bool {
	cancelled := t.state.CompareAndSwap(timerPending, timerCancelled)
	if !cancelled {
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
	t := &Timer{loop: l, task: task, when: later(l.elapsed(), delay), period: period, owner: owner}
	if l.InEventLoop() {
		if l.State() >= StateShutDown {
			return nil, ErrShutdown
		}
		t.start()
		return t, nil
	}
	refused := l.State() >= StateShutDown || !l.offer((*timerStart)(t))
	if refused {
		return nil, ErrShutdown
	}
	return t, nil
}

// Schedule is [EventLoop.Schedule] for a timer that ends with the channel. A
// panic in task closes the channel.
func (ch *Channel) Schedule(delay time.Duration, task func()) (*Timer, error) {
	return ch.schedule(delay, 0, task)
}

// ScheduleAtFixedRate is the periodic form of [Channel.Schedule].
func (ch *Channel) ScheduleAtFixedRate(delay, period time.Duration, task func()) (*Timer, error) {
	if err := checkPeriod(period); err != nil {
		return nil, err
	}
	return ch.schedule(delay, period, task)
}

func (ch *Channel) schedule(delay, period time.Duration, task func()) (*Timer, error) {
	if !ch.Active() {
		return nil, closedError(ch.Err())
	}
	return ch.loop.schedule(delay, period, task, &timerOwner{ch: ch})
}

// after is Channel.Schedule for core's own use. It must be called on the loop, and works
// even when a shutdown has made the loop refuse timers.
func (ch *Channel) after(delay time.Duration, task func()) *Timer {
	t := &Timer{loop: ch.loop, task: task, when: later(ch.loop.elapsed(), delay), owner: &timerOwner{ch: ch}}
	t.start()
	return t
}

// later adds without overflowing, and takes a negative delay as none.
func later(now, delay time.Duration) time.Duration {
	return now + min(max(delay, 0), math.MaxInt64-now)
}

// timerStart is the task that starts a timer for another goroutine.
type timerStart Timer

func (t *timerStart) run(*Loop) { (*Timer)(t).start() }

// timerRemoval is the task that discards a timer that another goroutine has cancelled.
type timerRemoval Timer

func (t *timerRemoval) run(*Loop) { (*Timer)(t).discard() }

func (t *Timer) start() {
	if t.owner != nil && !t.owner.ch.Active() {
		t.Cancel()
	}
	if t.state.Load() != timerPending {
		return
	}
	if t.owner != nil {
		t.owner.node.Value = t
		t.owner.ch.timers.PushBack(&t.owner.node)
	}
	t.node.Value = t
	t.loop.timers.Push(&t.node, t.when)
	t.loop.wake()
}

// setUpForReuse makes a timer that is stopped, and that only startAt starts.
func (t *Timer) setUpForReuse(owner *timerOwner, task func()) {
	t.loop, t.owner, t.task, t.reused = owner.ch.loop, owner, task, true
	t.state.Store(timerCancelled)
}

// startAt makes a reused timer run no later than when. A timer that is due sooner is left
// alone, so that resetting a timeout for each message does not touch the heap.
func (t *Timer) startAt(when time.Duration) {
	if t.state.Load() != timerPending || t.when > when {
		t.discard()
		t.when = when
		t.state.Store(timerPending)
		t.start()
	}
}

// discard drops a timer that will not run again from the heap and its channel.
func (t *Timer) discard() {
	t.loop.timers.Remove(&t.node)
	if t.owner != nil {
		t.owner.ch.timers.Remove(&t.owner.node)
	}
	if !t.reused {
		t.task, t.owner = nil, nil
	}
}

func (ch *Channel) cancelTimers() {
	for ch.timers.Len() > 0 {
		t := ch.timers.First().Value
		t.Cancel()
		t.discard() // Another goroutine may have been the one to cancel it.
	}
}

// queueDueTimers puts due timers behind the tasks that are already waiting.
func (l *Loop) queueDueTimers(now time.Duration) {
	// A draining loop without channels runs no timers, or a periodic one that has fallen
	// behind could keep it busy for ever.
	if !l.timers.Due(now) || l.ending.stopsTimers(now) && l.counters.channels.Load() == 0 {
		return
	}
	for moved := 0; moved < maxTimersPerTurn && l.timers.Due(now); moved++ {
		l.tasks.Push(l.timers.Pop())
	}
}

func (t *Timer) run(*Loop) {
	if t.node.Queued() {
		return // A reused timer has been started again since it fell due.
	}
	task := t.task
	if t.owner != nil {
		ch := t.owner.ch
		if !ch.Active() {
			t.Cancel()
		}
		defer ch.containPanic()
	}
	runsOnce := t.period == 0 && t.state.CompareAndSwap(timerPending, timerRan)
	switch {
	case runsOnce:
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
	t.loop.timers.Push(&t.node, t.when)
}

func (l *Loop) cancelTimers() {
	for !l.timers.Empty() {
		t := l.timers.Pop()
		t.state.CompareAndSwap(timerPending, timerCancelled)
		t.discard()
	}
}
