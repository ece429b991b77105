// This file owns the way to run work off the loop, and to come back to it.

package handler

import (
	"errors"
	"runtime/debug"

	"github.com/gyre/gyre/core"
)

var errGoexit = errors.New("gyre: the function ended its goroutine with runtime.Goexit")

// guard runs a user's code off the loop, and calls done however that ends.
func guard(work func() error, done func(error)) {
	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = &core.PanicError{Value: value, Stack: debug.Stack()}
		}
		done(err)
	}()
	err = work()
}

// onLoop returns a function that any goroutine may call, once, to have callback
// run on the channel's loop. Unlike Execute it cannot be refused. If the
// channel has closed and its loop has ended, callback runs in the caller.
func onLoop[T any](ch *core.Channel, callback func(T, error)) func(T, error) {
	future, complete := core.NewPromise[T](ch.Loop())
	future.OnComplete(callback)
	return complete
}
