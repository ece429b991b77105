//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package poller

import (
	"errors"
	"os"

	"github.com/gyre/gyre/transport/internal/waker"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// An interrupter ends a wait from another goroutine.
type interrupter interface {
	wake()
	// absorb reports whether an event is a wake, and if so uses the wake up.
	absorb(event *kevent.Event) bool
	close() error
}

func newInterrupter(q queue) (interrupter, error) {
	if q.kernel.HasUserFilter() {
		return newFilterWaker(q)
	}
	return newPipeWaker(q)
}

// filterWaker is an EVFILT_USER, whose triggers merge.
type filterWaker struct {
	queue   queue
	trigger [1]kevent.Event
}

func newFilterWaker(q queue) (interrupter, error) {
	const ident = 0 // each filter has identifiers of its own
	if err := q.submit(&[1]kevent.Event{kevent.Change(ident, kevent.FilterUser, kevent.Add|kevent.Clear)}); err != nil {
		return nil, err
	}
	w := &filterWaker{queue: q}
	w.trigger[0] = kevent.Change(ident, kevent.FilterUser, 0)
	w.trigger[0].Fflags = kevent.Trigger
	return w, nil
}

// wake can fail only on a broken queue, which fails the wait as well.
func (w *filterWaker) wake() { _ = w.queue.submit(&w.trigger) }

func (*filterWaker) absorb(event *kevent.Event) bool { return event.Filter == kevent.FilterUser }

func (*filterWaker) close() error { return nil }

// pipeWaker serves the systems that have no EVFILT_USER.
type pipeWaker struct {
	kernel kevent.Kernel
	pipe   waker.Waker
}

func newPipeWaker(q queue) (interrupter, error) {
	pipe, err := waker.OpenPipe()
	if err != nil {
		return nil, err
	}
	w := &pipeWaker{kernel: q.kernel, pipe: pipe}
	if err := q.submit(&[1]kevent.Event{kevent.Change(pipe.Reader, kevent.FilterRead, kevent.Add)}); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *pipeWaker) wake() { w.pipe.Wake() }

func (w *pipeWaker) absorb(event *kevent.Event) bool {
	if int(event.Ident) != w.pipe.Reader {
		return false
	}
	waker.Drain(w.pipe.Reader)
	return true
}

func (w *pipeWaker) close() error {
	return os.NewSyscallError("close", errors.Join(w.kernel.Close(w.pipe.Writer), w.kernel.Close(w.pipe.Reader)))
}
