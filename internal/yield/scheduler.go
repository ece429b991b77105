package yield

// This file has the three ways to yield, built from what Go's scheduler offers. They rely
// on the order in which it runs goroutines, but only for speed: in any other order they
// would still be correct.

import (
	"runtime"
	"sync/atomic"
)

// A scheduler is Go's, or a test's model of it.
type scheduler interface {
	// yieldToAll waits behind every runnable goroutine.
	yieldToAll()
	// waitInLine is yieldToAll, except that it returns false early if [Policy.Invite] is
	// called. The loop keeps its place in the queue, and the next call goes on waiting from
	// there.
	waitInLine() (reachedFront bool)
	// yieldLocally waits behind the goroutines that are queued on this processor.
	yieldLocally()
	processors() int
}

// urgent counts the calls of NoteUrgent. A loop that sees it change may have
// such a goroutine waiting on its processor.
var urgent atomic.Uint64

// NoteUrgent is called after waking or starting a goroutine that a loop depends on, but
// which will not give that loop a task. Loops then make a local yield soon, which they
// might otherwise skip as useless.
func NoteUrgent() { urgent.Add(1) }

// A line is one loop's place in Go's scheduler.
type line struct {
	waiting atomic.Bool // whether the loop is parked in waitInLine
	queued  bool        // whether a goroutine is waiting in the global queue in the loop's place

	invited, reached, resumed chan struct{}
	standIn, resume           func() // kept, so that starting them allocates nothing
}

func (l *line) init() {
	l.invited, l.reached, l.resumed = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	l.resume = func() { l.resumed <- struct{}{} }
	l.standIn = func() {
		runtime.Gosched()
		l.reached <- struct{}{}
	}
}

func (*line) processors() int { return runtime.GOMAXPROCS(0) }

func (*line) yieldToAll() { runtime.Gosched() }

// waitInLine has another goroutine yield in the loop's place, while the loop waits on a
// channel. A goroutine that has called Gosched cannot be woken early, but one that waits on
// a channel can.
func (l *line) waitInLine() (reachedFront bool) {
	if !l.queued {
		l.queued = true
		go l.standIn()
	}
	l.waiting.Store(true)
	select {
	case <-l.reached:
		l.queued = false
	case <-l.invited:
	}
	l.waiting.Store(false)
	return !l.queued
}

func (l *line) invite() {
	if l.waiting.CompareAndSwap(true, false) {
		NoteUrgent()
		select {
		case l.invited <- struct{}{}:
		default: // An earlier invitation is still unread, as it came just when the loop reached the front.
		}
	}
}

// yieldLocally waits for a goroutine at the back of this processor's queue. A new
// goroutine goes to the front, and moves to the back when another one is started.
func (l *line) yieldLocally() {
	go l.resume()
	go func() {}()
	<-l.resumed
}
