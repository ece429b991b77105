package uring

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
	"github.com/gyre/gyre/transport/internal/tokens"
	"github.com/gyre/gyre/transport/internal/waker"
)

// loop is the transport's [core.Poller]. A request waits in queued until it is
// submitted, and its result waits in completed until it is dispatched. Reaping, which
// moves results from the ring to completed, runs no handler and so may happen inside
// one. Only Dispatch runs handlers.
type loop struct {
	*core.Loop
	sizes sizes
	ring  *ring

	waker      waker.Waker
	wakerArmed bool
	woken      bool

	watches tokens.Table[*watch]
	unarmed []*watch // the watches that have yet to ask for input, oldest first

	queued     []sqe
	submitted  uint64 // how many requests have ever left queued
	inKernel   int    // the watches' requests that have yet to end
	completed  []completion
	dispatched int    // how much of completed is done with
	cleared    uint32 // how many have ever left completed; an index plus this is a lasting number
	quiet      bool   // the turn is unlikely to have sends to gather

	buffers [pools][]byte
	inbox   *sock.Inbox

	_ cpu.CacheLinePad // The next loop's may be allocated right behind it.
}

// Wait implements [core.Poller].
func (l *loop) Wait(timeout time.Duration) (int, error) {
	err := l.advance(max(timeout, forever))
	if err == nil && timeout != 0 && l.ring.interrupted && !l.woken && l.ready() == 0 {
		err = unix.EINTR
	}
	l.woken = false
	l.quiet = l.ready() <= 1
	return l.ready(), err
}

// Submit implements [core.SendBatcher]. Between handlers it also fetches the next
// turn's completions, which spares Wait its system call. After an error the
// requests stay queued, for Wait to meet it again.
func (l *loop) Submit() {
	switch {
	case len(l.queued) == 0:
	case l.dispatched > 0: // A handler is reading a receive buffer, so the kernel must not get it back yet.
		_ = l.exchange(submitOnly)
	default:
		_ = l.advance(0)
	}
}

func (l *loop) undispatched() []completion { return l.completed[l.dispatched:] }

func (l *loop) ready() int { return len(l.undispatched()) }

func (l *loop) advance(timeout time.Duration) error {
	for {
		l.ring.publishOffers()
		l.armWaker()
		l.armInputs()
		patience := timeout
		if l.woken || l.ready() > 0 || len(l.unarmed) > 0 {
			patience = 0
		}
		if patience == 0 && len(l.queued) == 0 && (l.ready() > 0 || !l.ring.hasWork()) && len(l.unarmed) == 0 {
			return nil
		}
		if err := l.exchange(patience); err != nil {
			return err
		}
		// When the kernel wakes the loop it completes only one of the ready requests,
		// so a second call fetches the others.
		if patience != 0 && l.ring.hasWork() {
			return l.exchange(0)
		}
		if patience == timeout || l.woken || l.ready() > 0 {
			return nil
		}
	}
}

// exchange submits all that is queued, and reaps all that has completed.
func (l *loop) exchange(timeout time.Duration) error {
	for {
		taken, err := l.ring.enter(l.queued, timeout)
		l.submitted += uint64(taken)
		l.queued = l.queued[:copy(l.queued, l.queued[taken:])]
		unsubmitted := len(l.queued) > 0
		reaped := l.reap()
		switch {
		case errors.Is(err, unix.EEXIST):
			// The ring's thread is gone: a handler called runtime.Goexit.
			return l.replaceRing(func() {})
		case err != nil && (reaped == 0 || !errors.Is(err, unix.EBUSY)):
			return err
		case !unsubmitted && !l.ring.overflowed():
			return nil
		case l.ring.overflowed() || reaped > 0 && timeout != submitOnly:
			timeout = 0
		}
	}
}

func (l *loop) reap() (count int) {
	for result := range l.ring.results {
		count++
		token, kind := unpack(result.userData)
		switch kind {
		case kindWake:
			l.woken, l.wakerArmed = true, result.flags&cqeMore != 0
		case kindCancel:
			if w := l.watches.Get(token); w != nil {
				w.cancelAgain()
			}
		default:
			l.watches.Get(token).record(kind, result.result, result.flags)
		}
	}
	return count
}

// Dispatch implements [core.Poller]. What is reaped meanwhile waits a turn.
func (l *loop) Dispatch() {
	for end := len(l.completed); l.dispatched < end; {
		c := l.completed[l.dispatched]
		l.dispatched++
		if l.dispatched < end {
			next := &l.completed[l.dispatched]
			c.followed = next.watch == c.watch && next.kind == c.kind
		}
		c.watch.dispatch(c)
	}
	l.cleared += uint32(l.dispatched)
	l.completed, l.dispatched = slices.Delete(l.completed, 0, l.dispatched), 0
}

// armInputs asks for no more at once than there are buffers to answer with, so
// that streams which ran out of them are served in turn.
func (l *loop) armInputs() {
	count := min(len(l.unarmed), max(l.sizes.pools[largePool].buffers/2, 1))
	for _, w := range l.unarmed[:count] {
		w.arm()
	}
	l.unarmed = slices.Delete(l.unarmed, 0, count)
}

// armWaker polls for edges, so the eventfd's counter never has to be read.
func (l *loop) armWaker() {
	if !l.wakerArmed {
		l.wakerArmed = true
		request := pollRequest(unix.POLLIN)
		request.fd, request.length, request.userData = int32(l.waker.Reader), pollMultishot, pack(0, kindWake)
		l.queued = append(l.queued, request)
	}
}

// Wake implements [core.Driver].
func (l *loop) Wake() { l.waker.Wake() }

// Rebuild implements [core.Rebuilder].
func (l *loop) Rebuild() error {
	return l.replaceRing(func() { _ = l.recall() }) // a broken ring is why it is being replaced
}

// recall cancels every request of the watches, and reaps them.
func (l *loop) recall() error {
	for w := range l.watches.All() {
		w.cancel(kindInput | kindOutput)
	}
	return l.await(func() bool { return l.inKernel == 0 })
}

// await reaps until done. It is for cancelled requests, which end at once.
func (l *loop) await(done func() bool) error {
	for !done() {
		if err := l.exchange(forever); err != nil {
			return err
		}
	}
	return nil
}

// leaveRing closes the ring. What is still in it counts as cancelled: a ring
// that nobody enters does no more I/O.
func (l *loop) leaveRing() error {
	l.submitted += uint64(len(l.queued))
	l.queued = l.queued[:0]
	for w := range l.watches.All() {
		w.abandon()
	}
	return l.ring.close()
}

// replaceRing makes a new ring, calls vacate to end the requests in the old one, and
// switches. Dispatch then asks again for whatever was cancelled.
func (l *loop) replaceRing(vacate func()) error {
	fresh, err := newRing(l.sizes)
	if err != nil {
		return explain(err)
	}
	vacate()
	_ = l.leaveRing()
	l.ring, l.wakerArmed = fresh, false
	if l.hasBuffers() {
		l.offerIdleBuffers()
	}
	return nil
}

// Release implements [core.Driver].
func (l *loop) Release() error {
	err := errors.Join(l.recall(), l.leaveRing(), l.waker.Close())
	l.completed, l.dispatched, l.buffers, l.inbox = nil, 0, [pools][]byte{}, nil
	return err
}
