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
// needs no buffer while it sleeps.
type goroutineLoop struct {
	*readiness.Loop
	poller runtimePoller
}

func newGoroutineLoop(base *core.Loop) (core.Driver, error) {
	l := &goroutineLoop{}
	driver, err := readiness.Transport{
		NewPoller: func() (readiness.Poller, error) { return &l.poller, nil },
		Syscalls:  closingSyscalls{poller: &l.poller},
	}.NewLoop(base)
	if err != nil {
		return nil, err
	}
	l.Loop = driver.(*readiness.Loop)
	return l, nil
}

// Attach gives the descriptor to Go's poller, which from then on must close it.
func (l *goroutineLoop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	taken, err := sock.Take(socket)
	if err != nil {
		return nil, err
	}
	if _, err := l.poller.enroll(taken.FD, taken.FD); err != nil {
		taken.FD = -1 // it has been closed, and the caller is about to close it
		return nil, err
	}
	return l.Loop.Attach(taken, link)
}

type closingSyscalls struct {
	readiness.System
	poller *runtimePoller
}

func (c closingSyscalls) Close(s *sock.Socket, reset bool) error {
	s.PrepareClose(reset)
	return c.poller.withdraw(s.FD)
}

// runtimePoller is a [readiness.Poller] on the poller behind package net. It
// goes through os.File, whose interrupted waits allocate no error.
type runtimePoller struct {
	sleeper sleeper
	files   map[int]*watchedFile
	found   []readiness.Event
}

type watchedFile struct {
	file        *os.File
	standsIn    bool // it is a duplicate, for a descriptor that others close
	token       int32
	read, write *call // made when first wanted
}

// enroll has fd watched through own, which it takes over even if it fails.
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
	w.token = token
	p.want(w, &w.read, readiness.Readable, to)
	p.want(w, &w.write, readiness.Writable, to)
	if to == 0 && w.standsIn {
		return p.withdraw(fd)
	}
	return nil
}

func (p *runtimePoller) want(w *watchedFile, c **call, direction, interest readiness.Interest) {
	on := interest&direction != 0
	if *c == nil && on {
		*c = p.newCall(w, direction)
	}
	if *c != nil {
		p.sleeper.want(*c, on)
	}
}

func (p *runtimePoller) newCall(w *watchedFile, direction readiness.Interest) *call {
	raw, _ := w.file.SyscallConn() // it fails only for a nil file
	fd, await, setDeadline := -1, raw.Read, w.file.SetReadDeadline
	if direction == readiness.Writable {
		await, setDeadline = raw.Write, w.file.SetWriteDeadline
	}
	_ = raw.Control(func(own uintptr) { fd = int(own) }) // the file is open

	// Go's poller reports only changes, so a wait has to look first. Once woken
	// it need not look again, since the read or write that follows will tell.
	var looked bool
	ready := func(uintptr) bool {
		if looked {
			return true
		}
		looked = true
		return isReady(fd, direction)
	}
	return &call{
		block: func() bool {
			looked = false
			return await(ready) != os.ErrDeadlineExceeded
		},
		setDeadline: setDeadline,
		probe:       func() bool { return isReady(fd, direction) },
		report:      func() { p.found = append(p.found, readiness.Event{Token: w.token, Ready: direction}) },
	}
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
