package core

// This file declares Loop, which like Channel is made of parts. It owns the loop's identity
// and clock, the roster of its channels, and how it is woken.

import (
	"context"
	"log/slog"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/loopid"
	"github.com/gyre/gyre/internal/sendqueue"
	"github.com/gyre/gyre/internal/sweep"
	"github.com/gyre/gyre/internal/taskqueue"
	"github.com/gyre/gyre/internal/timerheap"
	"github.com/gyre/gyre/internal/verdict"
	"github.com/gyre/gyre/internal/yield"
)

// Executor runs tasks: an [EventLoop], or a [Group] through its next loop.
type Executor interface {
	// Execute queues task behind those already queued, also when called on the
	// loop. The task is refused with an error or runs exactly once.
	Execute(task func()) error

	pick() *Loop
}

// An EventLoop is one goroutine that runs tasks, timers and the events of its
// channels. Any goroutine may call its methods. Each transport has its own
// type, which implements EventLoop by embedding [Loop].
//
// A loop that is made for one channel gives up its goroutine whenever it has
// nothing left to do, and gets another for the next task, timer or callback.
type EventLoop interface {
	Executor
	// InEventLoop reports whether the caller is running on this loop.
	InEventLoop() bool
	// Schedule runs task once, no sooner than delay from now.
	Schedule(delay time.Duration, task func()) (*Timer, error)
	// ScheduleAtFixedRate runs task after delay and then every period. Runs
	// that were missed are made up.
	ScheduleAtFixedRate(delay, period time.Duration, task func()) (*Timer, error)
	// ScheduleWithFixedDelay runs task after delay, and again each time that
	// gap has passed since it returned.
	ScheduleWithFixedDelay(delay, gap time.Duration, task func()) (*Timer, error)
	// AfterTurn runs task once as a tail task, after the tasks of the current
	// or next turn. The timer cancels it.
	AfterTurn(task func()) (*Timer, error)
	// AddShutdownHook runs hook on the loop as it ends, after its channels
	// have closed. Hooks run in the order added. A loop that is made for one
	// channel runs them once that channel has closed and nothing else is left.
	AddShutdownHook(hook func()) error
	// Now is the time by the loop's clock, which is virtual in tests.
	Now() time.Time
	// State is how far the loop is through its life.
	State() State
	// Stats returns the loop's counters.
	Stats() Stats
	// Group returns the group that owns the loop.
	Group() *Group
}

// State is a stage in the life of a loop. It only moves forward.
type State int32

const (
	// StateNotStarted is a loop that has yet to take its first turn.
	StateNotStarted State = iota
	// StateStarted is a loop at work.
	StateStarted
	// StateShuttingDown is a loop that is draining, and still takes tasks.
	StateShuttingDown
	// StateShutDown is a loop that refuses tasks.
	StateShutDown
	// StateTerminated is a loop that has ended.
	StateTerminated
)

// String names the state.
func (s State) String() string {
	names := [...]string{"not started", "started", "shutting down", "shut down", "terminated"}
	if s < 0 || int(s) >= len(names) {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return names[s]
}

// Loop is the part of an [EventLoop] that all transports share, for their loop
// types to embed. Any goroutine may call its methods, except Step.
type Loop struct {
	// These are fixed before the loop starts.
	group     *Group
	id        int64
	self      EventLoop // the value that users see, which is the loop's first driver
	clock     Clock
	yield     *yield.Policy // nil if the loop sleeps in Go's scheduler
	epoch     time.Time
	ephemeral bool // it is made for one channel, and gives up its goroutine when it has no work

	// These change only when a retired loop is revived.
	driver  Driver
	batcher SendBatcher

	// Any goroutine uses these.
	owner      loopid.Owner
	state      atomic.Int32
	asleep     atomic.Bool
	wakeMu     sync.Mutex // keeps Wake apart from Rebuild and Release
	counters   counters
	tasks      taskqueue.Queue[runnable]
	userTasks  atomic.Int64 // accepted but not started
	tenancy    tenancy
	roster     roster
	broadcasts broadcasts
	verdicts   verdict.Queue

	// The rest belongs to the loop's goroutine.
	tail     []*Timer
	timers   timerheap.Heap[*Timer]
	due      dueList
	desk     desk
	again    runnable // a task that has used up its share of a turn, and runs first in the next
	sweep    sweep.Sweep
	pace     pace
	ending   ending
	handling errorInHand

	// These are reused from one channel to the next.
	lender    lender
	queues    sendqueue.Cache
	vector    [][]byte
	datagram  Datagram
	datagrams []Datagram

	_ cacheLine // The next loop may be allocated right behind this one.
}

// A cacheLine is padding that keeps what one processor writes away from what others use.
type cacheLine [64]byte

// InEventLoop implements [EventLoop].
func (l *Loop) InEventLoop() bool { return l.owner.IsCaller() }

// Now implements [EventLoop].
func (l *Loop) Now() time.Time { return l.epoch.Add(l.elapsed()) }

// State implements [EventLoop].
func (l *Loop) State() State {
	own, stage := State(l.state.Load()), l.group.drain.stage()
	switch {
	case stage == groupRunning:
		return own
	case stage == groupEnding && l.tenancy.retired.Load():
		return StateTerminated
	case l.group.drain.forced():
		return max(own, StateShutDown)
	}
	return max(own, StateShuttingDown)
}

// Group implements [EventLoop].
func (l *Loop) Group() *Group { return l.group }

func (l *Loop) pick() *Loop { return l }

func (l *Loop) log() *slog.Logger { return l.group.config.logger }

func (l *Loop) elapsed() time.Duration {
	if l.clock != nil {
		return l.clock.Elapsed()
	}
	return time.Since(l.epoch)
}

// advance moves the state forward, never back.
func (l *Loop) advance(to State) {
	for from := l.state.Load(); from < int32(to); from = l.state.Load() {
		l.state.CompareAndSwap(from, int32(to))
	}
}

// bind makes the calling goroutine the loop.
func (l *Loop) bind() {
	g := l.group
	l.owner.Claim(&g.loopGoroutines)
	if g.config.lockOSThread || g.info.LockOSThread {
		runtime.LockOSThread()
	}
	labels := pprof.Labels("gyre.transport", g.info.Name, "gyre.loop", strconv.FormatInt(l.id, 10))
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), labels))
	l.advance(StateStarted)
}

// wake makes the loop look at its work. It costs a system call only if the loop is asleep
// and nobody else has woken it.
func (l *Loop) wake() {
	if l.asleep.Load() {
		l.wakeSleeper()
	} else {
		l.yield.Invite()
	}
}

// yieldingLoop implements [yield.Loop], without adding those methods to Loop.
type yieldingLoop Loop

func (l *yieldingLoop) Elapsed() time.Duration { return (*Loop)(l).elapsed() }
func (l *yieldingLoop) HasTasks() bool         { return l.tasks.Arrived() }

func (l *Loop) wakeSleeper() {
	l.wakeMu.Lock()
	defer l.wakeMu.Unlock()
	wasAsleep := l.asleep.CompareAndSwap(true, false)
	if wasAsleep {
		l.counters.wakeups.Add(1)
		l.driver.Wake()
	}
}

// afterSweep runs task once the loop has handled all the I/O that is waiting now.
func (l *Loop) afterSweep(task func()) {
	l.sweep.Then(task)
	l.wake()
}

// A roster is a loop's open channels, in which shutdown and the budgets find them. Any
// goroutine may list it. Only its loop changes it, so the lock is almost never contended.
type roster struct {
	mu       sync.Mutex
	channels []*Channel
}

// A rosterSlot is a channel's place in its loop's roster.
type rosterSlot int32

// add lists a channel, or fails if the group takes no more.
func (r *roster) add(ch *Channel) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ch.loop.group.drain.stage() >= groupSealed {
		return ErrShutdown
	}
	ch.slot = rosterSlot(len(r.channels))
	r.channels = append(r.channels, ch)
	if ch.child() == nil {
		ch.loop.counters.channels.Add(1)
	}
	return nil
}

func (r *roster) remove(ch *Channel) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.channels) - 1
	r.channels[last].slot = ch.slot
	r.channels[ch.slot] = r.channels[last]
	r.channels[last] = nil
	r.channels = r.channels[:last]
	if ch.child() == nil {
		ch.loop.counters.channels.Add(-1)
	}
}

func (r *roster) list() []*Channel {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.channels)
}
