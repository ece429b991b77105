// Package taskqueue is a loop's queue of tasks. Any goroutine may add tasks, and one
// goroutine, the taker, removes them.
package taskqueue

import (
	"sync"
	"sync/atomic"
)

// maxIdleCapacity is how much room an emptied queue keeps.
const maxIdleCapacity = 4096

// An Outcome says what became of a task.
type Outcome uint8

const (
	// Queued means that the taker will come to the task.
	Queued Outcome = iota
	// Unattended means that the task is queued, but the taker has left; see
	// [Queue.Abandon]. The caller must make sure that another goroutine becomes the taker.
	Unattended
	// Refused means that the task was not queued.
	Refused
)

// A Queue is first in, first out. Its zero value is empty and has a taker.
type Queue[T any] struct {
	arrived atomic.Bool // whether incoming holds a task

	mu        sync.Mutex
	incoming  []T
	refusing  bool
	abandoned bool

	// The taker moves all the incoming tasks to its batch at once, so that it locks once for many.
	batch []T
	next  int
}

// Push adds a task that is never refused.
func (q *Queue[T]) Push(task T) Outcome { return q.add(task, false) }

// Offer adds a task, unless the queue has been told to refuse.
func (q *Queue[T]) Offer(task T) Outcome { return q.add(task, true) }

func (q *Queue[T]) add(task T, refusable bool) Outcome {
	q.mu.Lock()
	defer q.mu.Unlock()
	if refusable && q.refusing {
		return Refused
	}
	if len(q.incoming) == 0 {
		q.arrived.Store(true)
	}
	q.incoming = append(q.incoming, task)
	if q.abandoned {
		q.abandoned = false
		return Unattended
	}
	return Queued
}

// Refuse makes Offer fail from now on.
func (q *Queue[T]) Refuse() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusing = true
}

// Arrived reports whether a task has come in that Take has not yet seen.
func (q *Queue[T]) Arrived() bool { return q.arrived.Load() }

// Only the taker may call the remaining methods.

// Empty reports whether Take would find nothing.
func (q *Queue[T]) Empty() bool { return q.next == len(q.batch) && !q.arrived.Load() }

// Take removes the oldest task.
func (q *Queue[T]) Take() (task T, ok bool) {
	if q.next == len(q.batch) && !q.refill() {
		return task, false
	}
	task, q.batch[q.next] = q.batch[q.next], task
	q.next++
	return task, true
}

func (q *Queue[T]) refill() bool {
	if cap(q.batch) > maxIdleCapacity {
		q.batch, q.next = nil, 0
	}
	if !q.arrived.Load() {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batch, q.incoming, q.next = q.incoming, q.batch[:0], 0
	q.arrived.Store(false)
	return true
}

// RefuseIfEmpty is Refuse, unless a task waits. It reports whether none did.
func (q *Queue[T]) RefuseIfEmpty() bool { return q.setIfEmpty(&q.refusing) }

// Abandon lets the taker leave, unless a task waits. It reports whether none did.
func (q *Queue[T]) Abandon() bool { return q.setIfEmpty(&q.abandoned) }

func (q *Queue[T]) setIfEmpty(flag *bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	empty := q.Empty()
	*flag = *flag || empty
	return empty
}
