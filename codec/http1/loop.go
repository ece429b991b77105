// This file owns what servers and clients both do on their loops: handing work over,
// containing the program's panics, and keeping one timeout for a connection.

package http1

import (
	"fmt"
	"net"
	"runtime/debug"
	"time"

	"github.com/gyre/gyre/core"
)

// later runs task on the channel's loop, after the code that is running there now.
// Unlike Execute it cannot be refused. If the loop has ended it runs in the caller.
func later(loop core.EventLoop, task func()) {
	future, complete := core.NewPromise[struct{}](loop)
	future.OnComplete(func(struct{}, error) { task() })
	complete(struct{}{}, nil)
}

// onLoop runs task at once if the caller is the loop, and otherwise as later does.
func onLoop(loop core.EventLoop, task func()) {
	if loop.InEventLoop() {
		task()
	} else {
		later(loop, task)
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

func runInitializer(initialize core.Initializer, ch *core.Channel) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
	}()
	return initialize(ch)
}

var ownStallKey = core.NewKey[time.Duration]("the stall timeout that HTTP has replaced")

// limitStalls gives a channel HTTP's stall timeout, unless its own is shorter.
func limitStalls(ch *core.Channel, timeout time.Duration) {
	if own := ch.StallTimeout(); timeout > 0 && (own == 0 || timeout < own) {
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

// awaited is what a connection's timeout is running for.
type awaited uint8

const (
	awaitingNothing awaited = iota
	awaitingRequest
	awaitingHead
	awaitingBody
	// awaitingAnswer times the handler, once the client has sent FIN. Without it, a
	// handler that never answers would keep a dead connection for ever.
	awaitingAnswer
)

// change restarts the timeout if something new is awaited. A limit of zero means that
// nothing is awaited: the timeout then keeps running and its expiry is ignored, which
// is cheaper than stopping it for each request.
func (a *awaited) change(to awaited, timeout *core.Timeout, limit time.Duration) {
	if limit == 0 {
		to = awaitingNothing
	} else if to != *a {
		timeout.Reset(limit)
	}
	*a = to
}
