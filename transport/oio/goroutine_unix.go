//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// goroutineLoop blocks only to wait, and then reads without blocking, so it
// needs no buffer while it sleeps. Its memory has usually left the CPU's cache when
// it wakes, so all that a turn touches is held by value, in one allocation.
type goroutineLoop struct {
	readiness.Loop
	syscalls closingSyscalls
	poller   runtimePoller
}

func newGoroutineLoop(base *core.Loop) (core.Driver, error) {
	l := &goroutineLoop{}
	l.syscalls.poller = &l.poller
	err := readiness.Transport{
		NewPoller: func() (readiness.Poller, error) { return &l.poller, nil },
		Syscalls:  &l.syscalls,
		Splices:   true,
	}.Init(&l.Loop, base)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Attach registers the descriptor with Go's poller, by wrapping it in an os.File. From
// then on it must be closed through that file.
func (l *goroutineLoop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	taken, err := sock.Take(socket)
	if err != nil {
		return nil, err
	}
	if _, err := l.poller.enroll(taken.FD, taken.FD); err != nil {
		taken.FD = -1 // enroll has closed it, so the caller's Close must not reach that number.
		return nil, err
	}
	return l.Loop.Attach(taken, link)
}

// closingSyscalls closes a socket through its os.File, so that Go's poller forgets it.
type closingSyscalls struct {
	readiness.System
	poller *runtimePoller
}

func (c *closingSyscalls) Close(s *sock.Socket, reset bool) error {
	s.PrepareClose(reset)
	return c.poller.withdraw(s.FD)
}

// runtimePoller is a [readiness.Poller] on the poller behind package net. It
// goes through os.File, whose interrupted waits allocate no error.
type runtimePoller struct {
	found     []readiness.Event
	sleeper   sleeper
	firstCall socketCall // saves an allocation, since most loops need only one call
	files     map[int]*watchedFile
}

type watchedFile struct {
	file        *os.File
	standsIn    bool        // file is a duplicate of a listener, which its acceptor closes
	read, write *socketCall // made when first wanted
}

// A socketCall waits until a socket is ready in one direction.
type socketCall struct {
	call
	event  readiness.Event
	fd     int
	looked bool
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
		if w, err = p.enroll(fd, duplicate); err != nil {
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
		*c = p.newCall(w.file, event)
	}
	if *c != nil {
		p.sleeper.want(&(*c).call, on)
	}
}

func (p *runtimePoller) newCall(file *os.File, event readiness.Event) *socketCall {
	c := &p.firstCall
	if c.raw != nil {
		c = &socketCall{}
	}
	c.raw, _ = file.SyscallConn()                            // it fails only for a nil file
	_ = c.raw.Control(func(own uintptr) { c.fd = int(own) }) // the file is open
	c.event, c.setDeadline = event, file.SetReadDeadline
	if event.Ready == readiness.Writable {
		c.setDeadline = file.SetWriteDeadline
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
	if c.looked {
		return true
	}
	c.looked = true
	return isReady(c.fd, c.event.Ready)
}

func (p *runtimePoller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	p.found = events[:0]
	for _, c := range p.sleeper.wait(timeout) {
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
