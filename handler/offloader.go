package handler

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gyre/gyre/core"
)

// An Offloader shares the loops of an executor group among the channels that
// [Offload] to it. Channels take turns, a message each, on whichever executor is
// free. It knows only of its own work, so give each group one Offloader.
type Offloader struct {
	queueLimits

	mu      sync.Mutex
	free    []core.EventLoop
	waiting list.List // of *job, at most one for each channel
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
	o := &Offloader{queueLimits: queueLimits{maxMessages: 64, maxBytes: 1 << 20}, free: slices.Collect(executors.Loops())}
	if len(o.free) == 0 {
		return nil, fmt.Errorf("gyre: NewOffloader: %w", core.ErrShutdown)
	}
	if err := apply(&o.queueLimits, options); err != nil {
		return nil, err
	}
	return o, nil
}

// job is the work on one message.
type job struct {
	work   func() error
	finish func(struct{}, error)
	place  *list.Element // in waiting
}

// submit has j.finish called once, unless the job is withdrawn.
func (o *Offloader) submit(j *job) {
	o.mu.Lock()
	last := len(o.free) - 1
	if last < 0 {
		j.place = o.waiting.PushBack(j)
		o.mu.Unlock()
		return
	}
	executor := o.free[last]
	o.free = o.free[:last]
	o.mu.Unlock()
	o.assign(executor, j)
}

// withdraw drops a job that has not been given to an executor.
func (o *Offloader) withdraw(j *job) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if j.place != nil {
		o.waiting.Remove(j.place)
		j.place = nil
	}
}

// assign makes a task of each job, so that an executor's own timers and its
// shutdown get their turn.
func (o *Offloader) assign(executor core.EventLoop, j *job) {
	for ; j != nil; j = o.next(executor) {
		current := j
		err := executor.Execute(func() {
			guard(current.work, func(err error) {
				following := o.next(executor)
				current.finish(struct{}{}, err)
				o.assign(executor, following)
			})
		})
		if err == nil {
			return
		}
		j.finish(struct{}{}, fmt.Errorf("gyre: an executor refused offloaded work: %w", err))
	}
}

// next takes the job that has waited longest, or else frees the executor.
func (o *Offloader) next(executor core.EventLoop) *job {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting.Len() == 0 {
		o.free = append(o.free, executor)
		return nil
	}
	j := o.waiting.Remove(o.waiting.Front()).(*job)
	j.place = nil
	return j
}
