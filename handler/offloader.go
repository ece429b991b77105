package handler

// This file owns the Offloader: its options, and the limits that it gives its channels.

import (
	"errors"
	"fmt"

	"github.com/gyre/gyre/core"
)

// An Offloader shares the loops of an executor group among the channels that
// [Offload] to it. Channels take turns, a message each, on whichever executor is
// free. It knows only of its own work, so give each group one Offloader.
type Offloader struct {
	queueLimits
	pool pool
}

// An OffloadOption configures an [Offloader].
type OffloadOption func(*queueLimits) error

type queueLimits struct{ maxMessages, maxBytes int }

// WithQueueLimit pauses a channel's reading once that many messages or bytes
// are unfinished, until half of them are done. The defaults are 64 and 1 MiB.
// A message that is not bytes counts for its [core.Sizer] size, if it has one.
func WithQueueLimit(messages, bytes int) OffloadOption {
	return func(o *queueLimits) error {
		if messages <= 0 || bytes <= 0 {
			return fmt.Errorf("gyre: WithQueueLimit(%d, %d): both must be positive", messages, bytes)
		}
		o.maxMessages, o.maxBytes = messages, bytes
		return nil
	}
}

// NewOffloader returns an Offloader for a group of [core.NewExecutorGroup]. Shut
// that group down after the channels' own, which waits for their answers.
func NewOffloader(executors *core.Group, options ...OffloadOption) (*Offloader, error) {
	if executors == nil {
		return nil, errors.New("gyre: NewOffloader: the group is nil")
	}
	if name := executors.Transport().Name; name != "executor" {
		return nil, fmt.Errorf("gyre: NewOffloader: blocking work would stall the loops of this %s group: use core.NewExecutorGroup", name)
	}
	o := &Offloader{queueLimits: queueLimits{maxMessages: 64, maxBytes: 1 << 20}}
	for loop := range executors.Loops() {
		o.pool.add(loop)
	}
	if len(o.pool.free) == 0 {
		return nil, fmt.Errorf("gyre: NewOffloader: %w", core.ErrShutdown)
	}
	if err := apply(&o.queueLimits, options); err != nil {
		return nil, err
	}
	return o, nil
}
