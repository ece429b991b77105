//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/gyre/gyre/transport/internal/netsock"
	"github.com/gyre/gyre/transport/internal/readiness"
)

// runtimePoller is a [readiness.Poller] on the poller behind package net. It
// goes through os.File, whose interrupted waits allocate no error.
type runtimePoller struct {
	stay      func(*socketCall) (leaves bool) // is given the loop's own read call, if that hosts turns
	found     []readiness.Event
	sleeper   sleeper
	firstCall socketCall // saves an allocation, since most loops need only one call
	files     map[int]*watchedFile
}

type watchedFile struct {
	file        *os.File
	standsIn    bool        // file is a duplicate of a listener, which its acceptor closes
	hostsTurns  bool        // the loop may take its turns inside the read call
	read, write *socketCall // made when first wanted
}

// A socketCall waits until a socket is ready in one direction.
type socketCall struct {
	call
	event  readiness.Event
	fd     int
	looked bool
	stay   func(*socketCall) (leaves bool) // nil unless the call hosts turns
	raw    syscall.RawConn
	ready  func(uintptr) bool
}

// enroll has Go's poller watch fd by way of own, which is fd or a duplicate of it. It
// takes own over, and closes it after an error.
func (p *runtimePoller) enroll(fd, own int) (*watchedFile, error) {
	w := &watchedFile{file: os.NewFile(uintptr(own), "socket"), standsIn: own != fd}
	if err := w.file.SetDeadline(time.Time{}); err != nil {
		return nil, errors.Join(fmt.Errorf("gyre: Go's poller refused a socket: %w", err), w.file.Close())
	}
	if p.files == nil {
		p.files = map[int]*watchedFile{}
	}
	p.files[fd] = w
	return w, nil
}

func (p *runtimePoller) withdraw(fd int) error {
	file := p.files[fd].file
	delete(p.files, fd)
	// FreeBSD reports a reset from close too, though the descriptor is gone.
	if err := file.Close(); !errors.Is(err, syscall.ECONNRESET) {
		return err
	}
	return nil
}

func (p *runtimePoller) Watch(fd int, token int32, _, to readiness.Interest) error {
	w := p.files[fd]
	if w == nil { // a listener
		duplicate, err := netsock.Duplicate(uintptr(fd))
		if err != nil {
			return err
		}
		netsock.StopBlocking(uintptr(duplicate)) // Go's poller takes no blocking descriptor.
		w, err = p.enroll(fd, duplicate)
		if err != nil {
			return err
		}
	}
	p.want(w, &w.read, readiness.Event{Token: token, Ready: readiness.Readable}, to)
	p.want(w, &w.write, readiness.Event{Token: token, Ready: readiness.Writable}, to)
	if to == 0 && w.standsIn {
		return p.withdraw(fd)
	}
	return nil
}

func (p *runtimePoller) want(w *watchedFile, c **socketCall, event readiness.Event, interest readiness.Interest) {
	on := interest&event.Ready != 0
	if *c == nil && on {
		*c = p.newCall(w, event)
	}
	if *c != nil {
		p.sleeper.want(&(*c).call, on)
	}
}

func (p *runtimePoller) newCall(w *watchedFile, event readiness.Event) *socketCall {
	c, file := &p.firstCall, w.file
	if c.raw != nil {
		c = &socketCall{}
	}
	c.raw, _ = file.SyscallConn()                            // it fails only for a nil file
	_ = c.raw.Control(func(own uintptr) { c.fd = int(own) }) // the file is open
	c.event, c.setDeadline = event, file.SetReadDeadline
	if event.Ready == readiness.Writable {
		c.setDeadline = file.SetWriteDeadline
	} else if w.hostsTurns {
		c.stay = p.stay
	}
	c.block, c.ready, c.report = c.await, c.isOver, func() { p.found = append(p.found, c.event) }
	c.probe = func() bool { return isReady(c.fd, c.event.Ready) }
	return c
}

func (c *socketCall) await() bool {
	c.looked = false
	if c.event.Ready == readiness.Writable {
		return c.raw.Write(c.ready) != os.ErrDeadlineExceeded
	}
	return c.raw.Read(c.ready) != os.ErrDeadlineExceeded
}

// isOver tells Go's poller whether the wait has ended. Before the wait it checks the
// socket, because that poller reports only changes. Once woken it need not check
// again, since the read or write that follows will tell.
func (c *socketCall) isOver(uintptr) bool {
	first := !c.looked
	c.looked = true
	if first && !isReady(c.fd, c.event.Ready) {
		return false
	}
	return c.stay == nil || c.away || c.stay(c)
}

// Wait never sleeps. It gives what the sleeper's last wait has found.
func (p *runtimePoller) Wait(events []readiness.Event, _ time.Duration) (int, error) {
	p.found = events[:0]
	for _, c := range p.sleeper.done {
		// What does not fit is found again by the next wait.
		if c.wanted && len(p.found) < len(events) {
			c.report()
		}
	}
	return len(p.found), nil
}

func (p *runtimePoller) Wake() { p.sleeper.wake() }

func (p *runtimePoller) Close() error {
	p.sleeper.release()
	return nil
}
