// This file owns the way to run a user's code off the loop.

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
