package double

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// Profile says which kernel to play.
type Profile struct {
	// UserFilter is whether EVFILT_USER exists.
	UserFilter bool
	// Unruly adds interrupted waits, short batches and transient socket errors.
	Unruly bool
	// DefersDelivery keeps what is written in its send buffer until some queue is next waited on.
	DefersDelivery bool
	// Seed decides every choice, given the same calls in the same order.
	Seed uint64
}

// Kernel is a [kevent.Kernel]. Any goroutine may call its methods.
type Kernel struct {
	profile Profile
	report  func(violation string)

	mu          sync.Mutex
	queues      map[int]*queue
	random      *rand.Rand
	wasFull     map[int]bool // the open sockets that have refused part of a write
	undelivered map[int]int  // the bytes written to each socket since the last wait
}

// New returns a kernel with no queues. It calls report, which must not call the
// kernel, for each violation.
func New(profile Profile, report func(violation string)) *Kernel {
	return &Kernel{
		profile: profile, report: report,
		queues: map[int]*queue{}, wasFull: map[int]bool{}, undelivered: map[int]int{},
		random: rand.New(rand.NewPCG(profile.Seed, 0)),
	}
}

// violate is called with the lock held, as is every unexported method in this file.
func (k *Kernel) violate(format string, args ...any) { k.report(fmt.Sprintf(format, args...)) }

func (k *Kernel) misbehaves(oneIn int) bool { return k.profile.Unruly && k.random.IntN(oneIn) == 0 }

// HasUserFilter implements [kevent.Kernel].
func (k *Kernel) HasUserFilter() bool { return k.profile.UserFilter }

// Kqueue implements [kevent.Kernel].
func (k *Kernel) Kqueue() (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	q, err := newQueue(k)
	if err != nil {
		return -1, err
	}
	k.queues[q.fd] = q
	return q.fd, nil
}

// Close implements [kevent.Kernel]. Unlike on Linux, the descriptor's filters go
// with its number, even if a duplicate survives.
func (k *Kernel) Close(fd int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if q := k.queues[fd]; q != nil {
		delete(k.queues, fd)
		q.closed = true
		if q.sleepers > 0 {
			k.violate("queue %d was closed during a wait, which that does not end", fd)
			return nil
		}
		return q.free()
	}
	k.forget(fd)
	return unix.Close(fd)
}

func (k *Kernel) forget(fd int) (watched bool) {
	for _, q := range k.queues {
		for filter := range q.epolls {
			if note := q.notes[key{fd, filter}]; note != nil {
				q.drop(note)
				watched = true
			}
		}
	}
	return watched
}

// Kevent implements [kevent.Kernel].
func (k *Kernel) Kevent(queue int, changes, events []kevent.Event, timeout *unix.Timespec) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	q := k.queues[queue]
	if q == nil {
		return -1, unix.EBADF
	}
	q.checkCloseOnExec()
	if n, err := q.applyAll(changes, events); n != 0 || len(events) == 0 {
		return n, err
	}
	deadline, err := k.deadline(timeout)
	if err != nil {
		return -1, err
	}
	clear(k.undelivered)
	if k.misbehaves(32) {
		return -1, unix.EINTR
	}
	if k.misbehaves(8) {
		events = events[:1+k.random.IntN(min(len(events), 4))]
	}
	return q.await(events, deadline)
}

// deadline is the zero time for a wait without limit.
func (k *Kernel) deadline(timeout *unix.Timespec) (time.Time, error) {
	if timeout == nil {
		return time.Time{}, nil
	}
	seconds, nanoseconds := timeout.Unix()
	if seconds >= 24*60*60 {
		k.violate("a timeout of %d s is cut short or refused on some systems", seconds)
	}
	if seconds < 0 || seconds > math.MaxInt32 || nanoseconds < 0 || nanoseconds >= 1e9 {
		return time.Time{}, unix.EINVAL
	}
	return time.Now().Add(time.Duration(timeout.Nano())), nil
}
