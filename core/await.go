package core

// This file is Await, which continues a handler's work on its channel's loop when a future
// has completed.

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"
)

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
		if w.claim() != nil {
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
