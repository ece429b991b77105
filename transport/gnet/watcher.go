//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/waker"
)

const (
	// failedPollRest keeps a poll that fails from burning a core.
	failedPollRest = 10 * time.Millisecond
	// maxGlance is the most descriptors that the loop polls by itself.
	maxGlance = 64
)

// watcher is the [readiness.Poller] for what gnet cannot wait on. Its goroutine
// sleeps in poll(2), which needs no descriptor per socket and is the same on
// every system, then wakes the loop and rests until the events are served.
type watcher struct {
	wakeLoop  func()
	interrupt waker.Waker
	served    chan struct{}
	quit      chan struct{}
	running   sync.WaitGroup

	offered atomic.Bool       // set while events belongs to the loop
	events  []readiness.Event // the goroutine fills it, and then the loop serves it
	taken   int

	// These belong to the loop.
	own     pollSet
	glanced []readiness.Event

	mu          sync.Mutex
	pollEnded   sync.Cond
	watched     map[int]readiness.Event // by descriptor, with the interest as Ready
	polling     bool
	interrupted bool
	polls       uint64 // how many polls have ended
}

func startWatcher(wakeLoop func()) (*watcher, error) {
	interrupt, err := newBell()
	if err != nil {
		return nil, err
	}
	w := &watcher{
		wakeLoop: wakeLoop, interrupt: interrupt, watched: map[int]readiness.Event{},
		served: make(chan struct{}, 1), quit: make(chan struct{}),
	}
	w.pollEnded.L = &w.mu
	w.running.Go(w.run)
	return w, nil
}

func (w *watcher) Watch(fd int, token int32, _, to readiness.Interest) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.polling && !w.interrupted {
		w.interrupted = true
		w.interrupt.Wake()
	}
	if to != 0 {
		w.watched[fd] = readiness.Event{Token: token, Ready: to}
		return nil
	}
	delete(w.watched, fd)
	// The socket may be closed next, but would keep its address until the poll that
	// includes it returns. So this waits for that poll.
	for polls := w.polls; w.polling && w.polls == polls; {
		w.pollEnded.Wait()
	}
	return nil
}

// hasEvents reports whether Wait has more to give. When it has given all, and
// they have been served, the goroutine polls again.
func (w *watcher) hasEvents() bool {
	if !w.offered.Load() {
		return false
	}
	if w.taken < len(w.events) {
		return true
	}
	w.offered.Store(false)
	w.served <- struct{}{}
	return false
}

// glance polls on the loop, without sleeping, and reports whether Wait has something to give.
// A loop that is awake with no I/O calls it, since the watcher's goroutine may be waiting
// for a processor. The goroutine may report the same events later, which does no harm.
func (w *watcher) glance() bool {
	w.mu.Lock()
	few := len(w.watched) <= maxGlance
	if few {
		w.own.fill(w.watched)
	}
	w.mu.Unlock()
	if few {
		if n, _ := unix.Poll(w.own.fds, 0); n > 0 {
			w.glanced = w.own.appendEvents(w.glanced[:0], false)
		}
	}
	return len(w.glanced) > 0
}

// Wait never sleeps. Call it only after hasEvents or glance has returned true.
func (w *watcher) Wait(events []readiness.Event, _ time.Duration) (int, error) {
	if len(w.glanced) > 0 {
		n := copy(events, w.glanced) // any others are still ready at the next poll
		w.glanced = w.glanced[:0]
		return n, nil
	}
	n := copy(events, w.events[w.taken:])
	w.taken += n
	return n, nil
}

func (w *watcher) Wake() { w.wakeLoop() }

func (w *watcher) Close() error {
	close(w.quit)
	w.interrupt.Wake()
	w.running.Wait()
	return w.interrupt.Close()
}

func (w *watcher) run() {
	var set pollSet
	for {
		w.poll(&set)
		if len(w.events) > 0 {
			w.offered.Store(true)
			w.wakeLoop()
			select {
			case <-w.served:
			case <-w.quit:
			}
		}
		select {
		case <-w.quit:
			return
		default:
		}
	}
}

// pollSet is the watched descriptors and their tokens, and for the goroutine also the interrupt.
type pollSet struct {
	fds    []unix.PollFd
	tokens []int32
}

func (w *watcher) poll(set *pollSet) {
	w.beginPoll(set)
	_, err := unix.Poll(set.fds, -1)
	w.endPoll()
	failed := err != nil && err != unix.EINTR
	if failed {
		time.Sleep(failedPollRest)
	}
	if set.fds[len(set.tokens)].Revents != 0 {
		waker.Drain(w.interrupt.Reader)
	}
	w.events, w.taken = set.appendEvents(w.events[:0], failed), 0
}

func (set *pollSet) appendEvents(events []readiness.Event, failed bool) []readiness.Event {
	for i, token := range set.tokens {
		var ready readiness.Interest
		// After a failure all may be ready, and the calls that follow will tell.
		if failed || set.fds[i].Revents&^unix.POLLOUT != 0 {
			ready |= readiness.Readable
		}
		if failed || set.fds[i].Revents&^unix.POLLIN != 0 {
			ready |= readiness.Writable
		}
		if ready != 0 {
			events = append(events, readiness.Event{Token: token, Ready: ready})
		}
	}
	return events
}

func (w *watcher) beginPoll(set *pollSet) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.polling, w.interrupted = true, false
	set.fill(w.watched)
	set.fds = append(set.fds, unix.PollFd{Fd: int32(w.interrupt.Reader), Events: unix.POLLIN})
}

func (set *pollSet) fill(watched map[int]readiness.Event) {
	set.fds, set.tokens = set.fds[:0], set.tokens[:0]
	for fd, watch := range watched {
		entry := unix.PollFd{Fd: int32(fd)}
		if watch.Ready&readiness.Readable != 0 {
			entry.Events |= unix.POLLIN
		}
		if watch.Ready&readiness.Writable != 0 {
			entry.Events |= unix.POLLOUT
		}
		set.fds, set.tokens = append(set.fds, entry), append(set.tokens, watch.Token)
	}
}

func (w *watcher) endPoll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.polling = false
	w.polls++
	w.pollEnded.Broadcast()
}
