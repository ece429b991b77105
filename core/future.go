package core

// This file owns the outcome of work that ends later, and the two ways to go on from it: callbacks
// and Await.

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/taskqueue"
)

// A Future is the outcome of work that ends later. Any goroutine may call its
// methods.
type Future[T any] struct {
	loop      *Loop
	completed atomic.Bool
	value     T
	err       error

	mu        sync.Mutex
	done      chan struct{}
	callbacks []callback[T]
}

type callback[T any] struct {
	run  func(T, error)
	wait *awaiting[T] // the call of Await that added it, if any
}

func (c callback[T]) obsolete() bool { return c.wait != nil && c.wait.ended() }

// NewPromise returns a future whose callbacks run on loop, and the function
// that completes it. Any goroutine may call that; only the first call counts.
func NewPromise[T any](loop EventLoop) (future *Future[T], complete func(value T, err error)) {
	future = &Future[T]{loop: loop.pick()}
	return future, future.complete
}

// Submit runs task on a loop, or on a group's next loop, and returns its
// outcome. A refusal, or a panic as [*PanicError], fails the future. Any
// goroutine may call it.
func Submit[T any](on Executor, task func() (T, error)) *Future[T] {
	loop := on.pick()
	future := &Future[T]{loop: loop}
	if task == nil {
		future.fail(errNilFunc)
		return future
	}
	err := loop.Execute(func() {
		defer func() {
			defer future.fail(errGoexit) // This counts only if nothing else has completed it.
			if value := recover(); value != nil {
				err := newPanicError(value)
				loop.reportPanic("task", err)
				future.fail(err)
			}
		}()
		future.complete(task())
	})
	if err != nil {
		future.fail(err)
	}
	return future
}

// Loop returns the loop on which the callbacks run.
func (f *Future[T]) Loop() EventLoop { return f.loop.self }

// Done returns a channel that is closed once the future has completed.
func (f *Future[T]) Done() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.done == nil {
		f.done = make(chan struct{})
		if f.completed.Load() {
			close(f.done)
		}
	}
	return f.done
}

// Wait returns the outcome, or ctx's error if that ends first; the work goes
// on regardless. On a loop of the future's own group it does not wait: unless
// the future has completed, it fails with [ErrOnLoop].
func (f *Future[T]) Wait(ctx context.Context) (T, error) {
	var zero T
	if !f.completed.Load() {
		if f.loop.group.InEventLoop() {
			return zero, ErrOnLoop
		}
		select {
		case <-f.Done():
		case <-ctx.Done():
			if !f.completed.Load() {
				return zero, ctx.Err()
			}
		}
	}
	return f.value, f.err
}

// OnComplete has callback run once with the outcome, as a task on the future's
// loop, after the callbacks added before it. Once that loop has shut down, it
// runs in a goroutine that completes a future or adds a callback, still in order.
func (f *Future[T]) OnComplete(callback func(value T, err error)) {
	f.addCallback(callback, nil)
}

// addCallback drops obsolete callbacks whenever the list is full. Otherwise a future
// that lives long would keep one for every Await that has timed out or been cancelled.
func (f *Future[T]) addCallback(run func(T, error), wait *awaiting[T]) {
	f.mu.Lock()
	if len(f.callbacks) == cap(f.callbacks) {
		f.callbacks = slices.DeleteFunc(f.callbacks, callback[T].obsolete)
		f.callbacks = slices.Grow(f.callbacks, len(f.callbacks)) // This keeps such passes rare.
	}
	f.callbacks = append(f.callbacks, callback[T]{run, wait})
	f.notifyAndUnlock()
}

func (f *Future[T]) complete(value T, err error) {
	f.mu.Lock()
	if !f.completed.Load() {
		f.value, f.err = value, err
		f.completed.Store(true)
		if f.done != nil {
			close(f.done)
		}
	}
	f.notifyAndUnlock()
}

func (f *Future[T]) fail(err error) {
	var zero T
	f.complete(zero, err)
}

// notifyAndUnlock queues the callbacks of a completed future as tasks. It does that under
// the lock, to keep their order. A running loop never calls them from here, so core can
// complete a future at any point without entering user code.
func (f *Future[T]) notifyAndUnlock() {
	queued, outcome := false, taskqueue.Queued
	if f.completed.Load() {
		for _, c := range f.callbacks {
			run := c.run
			queued, outcome = true, max(outcome, f.loop.tasks.Push(followUp(func() { run(f.value, f.err) })))
		}
		f.callbacks = nil
	}
	f.mu.Unlock()
	if queued {
		f.loop.attend(outcome)
	}
}

// Await waits for future without blocking: it returns at once, and calls the function
// then on the channel's loop when the future has completed. The future may belong to
// any loop or group. The channel is held meanwhile (see [Channel.Hold]), so neither the
// peer's FIN nor a shutdown closes it before the callback has answered. A panic in the
// callback closes the channel.
//
// The callback runs once. If timeout is positive and passes first, it gets an error
// that matches [os.ErrDeadlineExceeded]. If the channel closes first, it gets one that
// matches [net.ErrClosed]. The future's own work goes on in both cases.
//
// cancel releases the hold and drops the callback, unless that has begun. Any goroutine
// may call Await and cancel.
func Await[T any](ch *Channel, future *Future[T], timeout time.Duration, then func(value T, err error)) (cancel func()) {
	w := &awaiting[T]{}
	w.waiter.Store(&waiter[T]{ch: ch, then: then})
	ch.life.hold(ch)
	ch.watchEnd(w)
	if timeout > 0 {
		// Scheduling fails only if the channel is about to end, which ends the wait too.
		timer, _ := ch.Schedule(timeout, func() {
			w.fail(fmt.Errorf("gyre: no outcome after %v: %w", timeout, os.ErrDeadlineExceeded))
		})
		w.timer.Store(timer)
	}
	future.addCallback(func(value T, err error) {
		if waiter := w.waiter.Load(); waiter != nil {
			waiter.ch.loop.post(followUp(func() { w.finish(value, err) }))
		}
	}, w)
	if !ch.Active() {
		ch.loop.post(followUp(func() { w.channelEnded(ch) }))
	}
	return func() {
		claimed := w.claim()
		if claimed != nil {
			ch.onLoop(func() { ch.life.release(ch) })
		}
	}
}

// An awaiting is one call of Await. The future refers to it, so it drops its waiter when
// the wait ends. Otherwise a future that never completes would keep the channel in memory.
type awaiting[T any] struct {
	waiter atomic.Pointer[waiter[T]]
	timer  atomic.Pointer[Timer]
}

type waiter[T any] struct {
	ch   *Channel
	then func(T, error)
}

func (w *awaiting[T]) ended() bool { return w.waiter.Load() == nil }

// claim ends the wait. The future, the timeout, the channel's end and cancel all race to do
// that, so only the first caller gets the waiter, and the others get nil.
func (w *awaiting[T]) claim() *waiter[T] {
	waiter := w.waiter.Swap(nil)
	if waiter != nil {
		waiter.ch.unwatchEnd(w)
		if timer := w.timer.Load(); timer != nil {
			timer.Cancel()
		}
	}
	return waiter
}

func (w *awaiting[T]) finish(value T, err error) {
	if waiter := w.claim(); waiter != nil {
		defer waiter.ch.life.release(waiter.ch)
		defer waiter.ch.containPanic()
		waiter.then(value, err)
	}
}

func (w *awaiting[T]) fail(err error) {
	var zero T
	w.finish(zero, err)
}

func (w *awaiting[T]) channelEnded(ch *Channel) { w.fail(closedError(ch.Err())) }
