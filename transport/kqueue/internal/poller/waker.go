//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package poller

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// A waker ends a wait from another goroutine.
type waker interface {
	wake()
	// absorb reports whether an event is a wake, and if so uses the wake up.
	absorb(event *kevent.Event) bool
	close() error
}

func newWaker(q queue) (waker, error) {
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

func newFilterWaker(q queue) (waker, error) {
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
	kernel         kevent.Kernel
	reader, writer int
}

func newPipeWaker(q queue) (waker, error) {
	var ends [2]int
	syscall.ForkLock.RLock()
	err := unix.Pipe(ends[:])
	if err == nil {
		unix.CloseOnExec(ends[0])
		unix.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	w := &pipeWaker{kernel: q.kernel, reader: ends[0], writer: ends[1]}
	err = errors.Join(
		os.NewSyscallError("fcntl", unix.SetNonblock(w.reader, true)),
		os.NewSyscallError("fcntl", unix.SetNonblock(w.writer, true)),
		q.submit(&[1]kevent.Event{kevent.Change(w.reader, kevent.FilterRead, kevent.Add)}),
	)
	if err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *pipeWaker) wake() {
	var one [1]byte
	for {
		// EAGAIN means that the pipe is full of wakes already.
		if _, err := unix.Write(w.writer, one[:]); err != unix.EINTR {
			return
		}
	}
}

func (w *pipeWaker) absorb(event *kevent.Event) bool {
	if int(event.Ident) != w.reader {
		return false
	}
	var wakes [512]byte
	for {
		if n, _ := unix.Read(w.reader, wakes[:]); n < len(wakes) {
			return true
		}
	}
}

func (w *pipeWaker) close() error {
	return os.NewSyscallError("close", errors.Join(w.kernel.Close(w.writer), w.kernel.Close(w.reader)))
}
