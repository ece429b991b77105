package core

// This file owns the outcome of work that ends later, and its callbacks.

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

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
