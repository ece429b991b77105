// Package looptest tests handlers without sockets, goroutines or waiting: a
// [Loop] runs on the test's own goroutine in virtual time, and a [Channel] on
// it is fed and read in memory. Lent bytes are scribbled over when returned.
// [Loop.NewPair] connects a client to a server, and a [Tap] feeds and reads
// messages instead of bytes.
//
// The goroutine that makes a Loop or Channel is its event loop, and the only one
// that may call the methods of this package. Other goroutines can use the core
// types as usual; what they queue runs at the next [Loop.Run].
package looptest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gyre/gyre/core"
)

const (
	// maxTurns is how many turns may pass at one instant before a test is held
	// to be looping.
	maxTurns = 1 << 20
	// awaitLimit is how long Await waits, in real time.
	awaitLimit = 30 * time.Second
)

// Loop is an event loop in virtual time. It is shut down when the test ends.
type Loop struct {
	core.EventLoop
	t      testing.TB
	driver *driver
}

// NewLoop makes a loop, and a group for it with the given options.
func NewLoop(t testing.TB, options ...core.Option) *Loop {
	t.Helper()
	d := &driver{woken: make(chan struct{}, 1)}
	all := append([]core.Option{core.WithScribbling(true)}, options...)
	if _, err := core.NewGroup(transport{d}, append(all, core.WithLoops(1))...); err != nil {
		t.Fatalf("looptest: %v", err)
	}
	l := &Loop{EventLoop: d, t: t, driver: d}
	d.owner = l
	l.Run()
	t.Cleanup(l.stop)
	return l
}

// Run runs the tasks and due timers, and those that they add, until none is left.
func (l *Loop) Run() { l.settle() }

// settle runs the loop until it is idle. It returns the time until the next timer,
// which is negative if there is none.
func (l *Loop) settle() time.Duration {
	for range maxTurns {
		wait := l.driver.Step(0)
		if moved := l.driver.serveWires(); !moved && wait != 0 {
			return wait
		}
	}
	l.t.Fatalf("looptest: the loop is still busy after %d turns: does a task keep adding itself?", maxTurns)
	return -1
}

// Advance moves time on, and runs each timer at its own instant.
func (l *Loop) Advance(by time.Duration) {
	for wait := l.settle(); by > 0; wait = l.settle() {
		if wait < 0 || wait > by {
			wait = by
		}
		l.driver.elapsed.Add(int64(wait))
		by -= wait
	}
}

// Await runs the loop until done reports true, for work that other goroutines
// hand back to it. Virtual time stands still. It fails the test after 30 s.
func (l *Loop) Await(done func() bool) {
	l.t.Helper()
	recheck := time.NewTicker(time.Millisecond) // done may turn true without a task
	defer recheck.Stop()
	limit := time.After(awaitLimit)
	for l.Run(); !done(); l.Run() {
		select {
		case <-l.driver.woken:
		case <-recheck.C:
		case <-limit:
			l.t.Fatalf("looptest: the condition did not hold within %v", awaitLimit)
		}
	}
}

// Shutdown starts the group's shutdown, which goes on during [Loop.Await], and
// returns the future of its termination.
func (l *Loop) Shutdown() *core.Future[struct{}] { return l.shutdown(context.Background()) }

func (l *Loop) shutdown(ctx context.Context) *core.Future[struct{}] {
	go func() { _ = l.Group().Shutdown(ctx) }()
	l.Await(func() bool { return l.State() >= core.StateShuttingDown })
	return l.Group().Terminated()
}

func (l *Loop) stop() {
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	terminated := l.shutdown(expired)
	l.Await(func() bool { return l.State() >= core.StateTerminated })
	<-terminated.Done()
}

// driver is a [core.Host] whose foreign loop is the test.
type driver struct {
	*core.Loop
	elapsed atomic.Int64
	woken   chan struct{}
	owner   *Loop
	ready   []*wire // the wires that may have something to report
}

// serveWires does what a poll does for sockets, and reports whether any wire had an event.
func (d *driver) serveWires() (moved bool) {
	ready := d.ready
	d.ready = nil
	for _, w := range ready {
		w.ready = false
		moved = w.serve() || moved
	}
	return moved
}

func (d *driver) Elapsed() time.Duration { return time.Duration(d.elapsed.Load()) }
func (d *driver) Start() error           { return nil }

func (d *driver) Release() error {
	d.Wake()
	return nil
}

func (d *driver) Wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}
