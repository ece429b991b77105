package core

// This file declares the errors that are the same on every transport.

import (
	"errors"
	"fmt"
	"net"
	"runtime/debug"
)

// These errors are the same on every transport. Match them with [errors.Is].
// Operations on a closed channel match [net.ErrClosed], and what a transport
// cannot do matches [errors.ErrUnsupported].
var (
	// ErrShutdown refuses work once a loop or group has stopped taking it.
	ErrShutdown = errors.New("gyre: shut down")
	// ErrQueueFull refuses a task past [WithMaxTasks].
	ErrQueueFull = errors.New("gyre: task queue is full")
	// ErrOnLoop refuses a call that waits on a loop of its own group.
	ErrOnLoop = errors.New("gyre: cannot wait on an event loop")
	// ErrTooManyChannels refuses a channel past its transport's cap.
	ErrTooManyChannels = errors.New("gyre: too many channels")
	// ErrBacklogFull refuses a write past [WithMaxBacklog].
	ErrBacklogFull = errors.New("gyre: too much unsent data on the channel")
	// ErrOverBudget aborts the channels whose output has stalled longest, when their group
	// is over [WithBacklogBudget].
	ErrOverBudget = errors.New("gyre: too much unsent data in the group")
	// ErrOverInputBudget closes the channels whose input has stalled longest, when their
	// group is over [WithInputBudget].
	ErrOverInputBudget = errors.New("gyre: too much unfinished input in the group")
	// ErrSlowMember aborts a member of a [ChannelSet] under [AbortSlow].
	ErrSlowMember = errors.New("gyre: the peer is too slow for a broadcast")
	// ErrStalled closes a channel whose output made no progress for
	// [WithCloseTimeout] or [WithStallTimeout].
	ErrStalled = errors.New("gyre: output stalled")
	// ErrAborted is the cause of an abort that gave none.
	ErrAborted = errors.New("gyre: channel aborted")
)

// PanicError is a panic that a loop recovered from a task or a handler.
type PanicError struct {
	// Value is what was passed to panic.
	Value any
	// Stack is the stack of the goroutine at the panic.
	Stack []byte
}

func newPanicError(value any) *PanicError {
	return &PanicError{Value: value, Stack: debug.Stack()}
}

// Error reports the panic's value.
func (e *PanicError) Error() string { return fmt.Sprintf("gyre: panic: %v", e.Value) }

// Unwrap returns the panic's value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

var (
	errNilFunc = errors.New("gyre: the function is nil")
	errGoexit  = errors.New("gyre: the task ended its goroutine with runtime.Goexit")
)

// closedError is what an operation on a channel closed for cause fails with.
func closedError(cause error) error {
	if cause == nil {
		return net.ErrClosed
	}
	return fmt.Errorf("%w: %w", net.ErrClosed, cause)
}
