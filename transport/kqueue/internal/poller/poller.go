//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// Package poller is the [readiness.Poller] on kqueue. It keeps to what all five
// systems do alike: level-triggered filters that are only added and deleted, one
// change to a call, and no receipts or udata.
package poller

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// maxTimeout is within every kernel's limit.
const maxTimeout = 24*time.Hour - time.Second

// unwatched is the token of a descriptor that has none.
const unwatched = -1

type poller struct {
	queue  queue
	waker  interrupter
	tokens []int32 // by descriptor, since udata has no portable type

	// What is passed to the kernel lives here, or each call would allocate it.
	change  [1]kevent.Event
	timeout unix.Timespec
	events  [readiness.MaxEvents]kevent.Event
}

// New opens a queue.
func New(kernel kevent.Kernel) (readiness.Poller, error) {
	q, err := openQueue(kernel)
	if err != nil {
		return nil, err
	}
	waker, err := newInterrupter(q)
	if err != nil {
		return nil, errors.Join(err, q.close())
	}
	return &poller{queue: q, waker: waker}, nil
}

func (p *poller) Watch(fd int, token int32, from, to readiness.Interest) error {
	for len(p.tokens) <= fd {
		p.tokens = append(p.tokens, unwatched)
	}
	p.tokens[fd] = token
	if to == 0 {
		p.tokens[fd] = unwatched
	}
	return errors.Join(
		p.setFilter(fd, kevent.FilterRead, from&readiness.Readable != 0, to&readiness.Readable != 0),
		p.setFilter(fd, kevent.FilterWrite, from&readiness.Writable != 0, to&readiness.Writable != 0),
	)
}

func (p *poller) setFilter(fd, filter int, was, on bool) error {
	switch {
	case was == on:
		return nil
	case on:
		p.change[0] = kevent.Change(fd, filter, kevent.Add)
		return p.queue.submit(&p.change)
	}
	p.change[0] = kevent.Change(fd, filter, kevent.Delete)
	err := p.queue.submit(&p.change)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBADF) {
		return nil // a close has dropped it already
	}
	return err
}

func (p *poller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	var limit *unix.Timespec
	if timeout >= 0 {
		p.timeout = unix.NsecToTimespec(int64(min(timeout, maxTimeout)))
		limit = &p.timeout
	}
	n, err := p.queue.kernel.Kevent(p.queue.fd, nil, p.events[:min(len(events), len(p.events))], limit)
	if err == unix.ETIMEDOUT {
		return 0, nil
	} else if err == unix.EINTR {
		return 0, err
	} else if err != nil {
		return 0, os.NewSyscallError("kevent", err)
	}
	count := 0
	for i := range p.events[:n] {
		event := &p.events[i]
		if p.waker.absorb(event) {
			continue
		}
		if fd := int(event.Ident); fd < len(p.tokens) && p.tokens[fd] != unwatched {
			events[count] = readiness.Event{Token: p.tokens[fd], Ready: directions(event)}
			count++
		}
	}
	return count, nil
}

// directions draws no conclusion from EV_EOF, which may come with bytes still
// to read, or follow our own FIN. The read or write finds out.
func directions(event *kevent.Event) readiness.Interest {
	switch {
	case event.Filter == kevent.FilterWrite:
		return readiness.Writable
	case event.Flags&kevent.EOF != 0:
		// Some systems tell only the read filter that the other end has gone.
		return readiness.Readable | readiness.Writable
	default:
		return readiness.Readable
	}
}

func (p *poller) Wake() { p.waker.wake() }

func (p *poller) Close() error { return errors.Join(p.queue.close(), p.waker.close()) }

type queue struct {
	kernel kevent.Kernel
	fd     int
}

func openQueue(kernel kevent.Kernel) (queue, error) {
	// The lock keeps a fork out of the gap before close-on-exec is set.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := kernel.Kqueue()
	if err != nil {
		return queue{}, os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(fd)
	return queue{kernel, fd}, nil
}

// submit gives no room for events, so the call never waits and the change's
// error is the call's own.
func (q queue) submit(change *[1]kevent.Event) error {
	_, err := q.kernel.Kevent(q.fd, change[:], nil, nil)
	if err == unix.EINTR {
		return nil // changes are applied before a signal is looked for
	}
	return os.NewSyscallError("kevent", err)
}

func (q queue) close() error { return os.NewSyscallError("close", q.kernel.Close(q.fd)) }
