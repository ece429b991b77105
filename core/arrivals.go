package core

// This file owns the count of connections that a listener has accepted and handed to
// another loop, but which that loop has not yet taken up. Each holds a descriptor that no
// connection limit has counted yet, so accepting stops while there are many.

import (
	"sync/atomic"
	"time"
)

const (
	// maxArrivals is how many connections may be on their way before accepting stops.
	maxArrivals = 64
	// arrivalPatience is how long a listener waits for the loops to catch up. It then
	// accepts again, so that one stuck loop cannot keep clients from the others.
	arrivalPatience = 100 * time.Millisecond
)

type arrivals struct {
	count   atomic.Int32
	awaited atomic.Bool // the listener wants to be told when count falls to half of maxArrivals

	// The rest belongs to the listener's loop.
	excused int32  // connections that outlasted arrivalPatience, and no longer count
	wait    *Timer // set while accepting is stopped
}

func (a *arrivals) tooMany() bool { return a.wait != nil }

// add counts a connection that is about to be handed over. It runs on the listener's loop.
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

// done counts a connection as taken up. It runs on the connection's loop.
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
