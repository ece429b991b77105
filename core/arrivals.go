package core

// This file owns the count of connections that a listener has accepted, and that
// wait for another loop. Each holds a descriptor that no limit has seen yet, so
// accepting stops while there are many.

import (
	"sync/atomic"
	"time"
)

const (
	maxArrivals = 64
	// arrivalPatience is how long accepting waits for the loops. It then goes on,
	// since one loop that is stuck must not keep clients from the others.
	arrivalPatience = 100 * time.Millisecond
)

type arrivals struct {
	count   atomic.Int32
	awaited atomic.Bool // the listener wants to hear when half are left

	// The rest belongs to the listener's loop.
	excused int32 // how many were left when its patience last ran out
	wait    *Timer
}

func (a *arrivals) tooMany() bool { return a.wait != nil }

// add is called on the listener's loop, before the connection is sent on its way.
func (a *arrivals) add(l *Listener) {
	l.serving.arriving.Add(1)
	count := a.count.Add(1)
	a.excused = min(a.excused, count-1)
	if count-a.excused < maxArrivals || a.wait != nil {
		return
	}
	// Scheduling fails only when a shutdown is about to close the listener.
	a.wait, _ = l.loop.Schedule(arrivalPatience, func() {
		a.excused = a.count.Load()
		a.stopWaiting(l)
	})
	a.awaited.Store(true)
	l.syncAccepting()
}

// done is called on the connection's loop.
func (a *arrivals) done(l *Listener) {
	if a.count.Add(-1) <= maxArrivals/2 && a.awaited.CompareAndSwap(true, false) {
		l.loop.post(followUp(func() { a.stopWaiting(l) }))
	}
	l.serving.arriving.Done()
}

func (a *arrivals) stopWaiting(l *Listener) {
	if a.wait != nil {
		a.wait.Cancel()
		a.wait = nil
		l.syncAccepting()
	}
}
