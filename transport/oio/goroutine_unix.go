//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// goroutineLoop blocks only to wait, and then reads without blocking, so it
// needs no buffer while it sleeps. Its memory has usually left the CPU's cache when
// it wakes, so all that a turn touches is held by value, in one allocation.
//
// Go's poller reports only changes, and forgets them between two calls of RawConn.Read. So
// each call must begin with a system call that looks at the socket. To save that, the loop
// is a [core.Host], and takes its turns inside one call for as long as it can.
type goroutineLoop struct {
	*core.Loop
	epoch    time.Time
	released atomic.Bool
	syscalls stayingSyscalls
	poller   runtimePoller
	sockets  readiness.Loop
}

func newGoroutineLoop(base *core.Loop) (core.Driver, error) {
	l := &goroutineLoop{Loop: base, epoch: time.Now()}
	l.syscalls.poller, l.poller.stay = &l.poller, l.stay
	err := readiness.Transport{
		NewPoller: func() (readiness.Poller, error) { return &l.poller, nil },
		Syscalls:  &l.syscalls,
		Splices:   true,
	}.Init(&l.sockets, base)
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
	file, err := l.poller.enroll(int(taken.FD), int(taken.FD))
	if err != nil {
		taken.FD = -1 // enroll has closed it, so the caller's Close must not reach that number.
		return nil, err
	}
	file.hostsTurns = taken.AskForUnread()
	return l.sockets.Attach(taken, link)
}

func (l *goroutineLoop) AttachListener(listener net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	return l.sockets.AttachListener(listener, link)
}

func (l *goroutineLoop) Start() error {
	l.poller.sleeper.errands.Go(l.run)
	return nil
}

func (l *goroutineLoop) Wake() { l.poller.Wake() }

func (l *goroutineLoop) Release() error {
	l.released.Store(true)
	l.Wake()
	return l.sockets.Release()
}

func (l *goroutineLoop) run() {
	growStack(0)
	defer l.surviveGoexit()
	sleeper := &l.poller.sleeper
	sleeper.begin(l.Step(0))
	for !l.released.Load() {
		completed := sleeper.sleep()
		if l.syscalls.stay.left {
			l.syscalls.endStay() // The last turn inside the call has begun another wait.
		} else {
			l.turn(completed)
		}
	}
}

// growStack takes a new goroutine's stack from 2 KiB to the 4 KiB that any turn needs. The
// runtime moves a stack frame by frame, so growing it under a handler would cost far more.
//
//go:noinline
func growStack(index int) byte {
	var frame [1536]byte
	return frame[index]
}

// turn ends one wait, serves what it has found and the loop's tasks, and begins the next.
func (l *goroutineLoop) turn(completed bool) {
	sleeper := &l.poller.sleeper
	var ioTime time.Duration
	sleeper.end(completed)
	if ready, _ := l.sockets.Wait(0); ready > 0 {
		start := time.Since(l.epoch)
		l.sockets.Dispatch()
		ioTime = time.Since(l.epoch) - start
	}
	sleeper.forgetWake()
	sleeper.begin(l.Step(ioTime))
}

// stay takes turns inside the read call c, whose socket is ready. It returns false to have
// that call sleep again, and true to leave it.
func (l *goroutineLoop) stay(c *socketCall) (leaves bool) {
	for s := &l.syscalls.stay; ; {
		*s = stay{inside: true, fd: c.fd}
		l.turn(true)
		s.inside, s.left = false, l.poller.sleeper.own != &c.call
		if s.left || s.input == inputSettled || !isReady(c.fd, readiness.Readable) {
			return s.left
		}
	}
}

// surviveGoexit carries on in a new goroutine after runtime.Goexit, which a test's FailNow calls.
func (l *goroutineLoop) surviveGoexit() {
	if value := recover(); value != nil {
		panic(value) // a fault in the transport: user code is guarded elsewhere
	}
	if !l.released.Load() {
		l.syscalls.endStay()
		l.poller.sleeper.errands.Go(l.run)
	}
}

// A stay is one turn that the loop takes inside a socket's read call.
type stay struct {
	fd        int
	inside    bool // the turn is under way
	left      bool // the call has returned after it
	closeOwed bool
	input     inputState
}

// inputState is what a turn has learnt of the input that waits in its socket.
type inputState uint8

const (
	inputUnknown inputState = iota
	// inputEmptied means that a read has left neither bytes nor a FIN. A reset may still be
	// behind them, of which the poller would say no more.
	inputEmptied
	// inputSettled means that nothing waits, so the poller will report whatever comes. A
	// write that succeeds after inputEmptied shows that, since a reset would have failed it.
	inputSettled
)

// stayingSyscalls are the socket layer's calls. They note what a stay needs to know.
type stayingSyscalls struct {
	readiness.System
	poller *runtimePoller
	stay   stay
}

func (c *stayingSyscalls) staysIn(s *sock.Socket) bool {
	return c.stay.inside && c.stay.fd == int(s.FD)
}

func (c *stayingSyscalls) Read(s *sock.Socket, p []byte) (int, error) {
	if !c.staysIn(s) {
		return s.Read(p)
	}
	n, emptied, err := s.ReadToEnd(p)
	c.stay.input = inputUnknown
	if emptied {
		c.stay.input = inputEmptied
	}
	return n, err
}

func (c *stayingSyscalls) Write(s *sock.Socket, p []byte) (int, error) {
	n, err := s.Write(p)
	c.noteWritten(s, n)
	return n, err
}

func (c *stayingSyscalls) WriteVector(s *sock.Socket, chunks [][]byte) (int, error) {
	n, err := s.WriteVector(chunks)
	c.noteWritten(s, n)
	return n, err
}

func (c *stayingSyscalls) noteWritten(s *sock.Socket, n int) {
	if n > 0 && c.staysIn(s) && c.stay.input == inputEmptied {
		c.stay.input = inputSettled
	}
}

// Close closes a socket through its os.File, so that Go's poller forgets it. That waits for
// the file's calls to return, so inside one it only ends the connection.
func (c *stayingSyscalls) Close(s *sock.Socket, reset bool) error {
	if c.staysIn(s) {
		s.Sever(reset)
		c.stay.closeOwed = true
		return nil
	}
	s.PrepareClose(reset)
	return c.poller.withdraw(int(s.FD))
}

// endStay follows the return of the read call.
func (c *stayingSyscalls) endStay() {
	if c.stay.closeOwed {
		_ = c.poller.withdraw(c.stay.fd) // The channel has gone, so nobody is left to tell.
	}
	c.stay = stay{}
}
