// This file owns what servers and clients both do on their loops: handing work over,
// containing the program's panics, and limiting stalls.

package http1

import (
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"time"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// onLoop runs task at once if the caller is the loop, and otherwise posts it.
func onLoop(loop core.EventLoop, task func()) {
	if loop.InEventLoop() {
		task()
	} else {
		core.Post(loop, task)
	}
}

func completed[T any](loop core.EventLoop, value T, err error) *core.Future[T] {
	future, complete := core.NewPromise[T](loop)
	complete(value, err)
	return future
}

// closedError matches net.ErrClosed, and the cause of the close if it had one.
func closedError(ch *core.Channel) error {
	if cause := ch.Err(); cause != nil {
		return fmt.Errorf("%w: %w", net.ErrClosed, cause)
	}
	return net.ErrClosed
}

func panicError(value any) *core.PanicError {
	return &core.PanicError{Value: value, Stack: debug.Stack()}
}

// contain returns a panic of the program's code as an error.
func contain(run func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
	}()
	return run()
}

func runInitializer(initialize core.Initializer, ch *core.Channel) error {
	return contain(func() error { return initialize(ch) })
}

// logFault logs a cause that is the program's own fault. It leaves a panic to the channel if
// that has failed for it by the time that a task runs.
func logFault(ch *core.Channel, cause error) {
	panicked, isPanic := errors.AsType[*core.PanicError](cause)
	if !isPanic && !errors.Is(cause, ErrInvalidMessage) {
		return
	}
	core.Post(ch.Loop(), func() {
		log := ch.Loop().Group().Logger().With("local", ch.LocalAddr(), "remote", ch.RemoteAddr(), "error", cause)
		if !isPanic {
			log.Error("http1: an answer was invalid")
		} else if !errors.Is(ch.Err(), panicked) {
			log.Error("http1: a handler panicked", "stack", string(panicked.Stack))
		}
	})
}

var ownStallKey = core.NewKey[time.Duration]("the stall timeout that HTTP has replaced")

// limitStalls gives a channel HTTP's stall timeout.
func limitStalls(ch *core.Channel, timeout time.Duration) {
	own := ch.StallTimeout()
	if timeout = settings.StallFor(own, timeout); timeout != own {
		ownStallKey.Set(ch, own)
		_ = ch.Configure(core.WithStallTimeout(timeout)) // only a closed channel refuses
	}
}

// restoreStalls undoes limitStalls, for the protocol that follows HTTP.
func restoreStalls(ch *core.Channel) {
	if own, replaced := ownStallKey.Get(ch); replaced {
		_ = ch.Configure(core.WithStallTimeout(own))
	}
}
