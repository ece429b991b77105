package yield

// This file has the three ways to yield, built from what Go's scheduler offers. They lean
// on the order in which it runs goroutines for speed alone: in any order, all are yields.

import (
	"runtime"
	"sync/atomic"
)

// A scheduler is Go's, or a test's model of it.
type scheduler interface {
	// yieldToAll waits behind every runnable goroutine.
	yieldToAll()
	// waitInLine is yieldToAll, but returns false early on an invitation. The next call keeps the place.
	waitInLine() (reachedFront bool)
	// yieldLocally waits behind the goroutines that are queued on this processor.
	yieldLocally()
	processors() int
}

// urgent counts the calls of NoteUrgent. A loop that sees it change may have
// such a goroutine waiting on its processor.
var urgent atomic.Uint64

// NoteUrgent follows the waking or starting of a goroutine that a loop depends
// on, but which will not answer that loop with a task.
func NoteUrgent() { urgent.Add(1) }

// A line is one loop's place in Go's scheduler.
type line struct {
	waiting atomic.Bool // whether the loop is parked in waitInLine
	queued  bool        // whether a stand-in is keeping its place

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

// waitInLine has another goroutine yield in the loop's place, because nothing can wake one that has yielded.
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
		default: // an earlier one came just as the loop reached the front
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
