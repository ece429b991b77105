//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio

import (
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
	"github.com/gyre/gyre/transport/internal/waker"
)

// NewThreaded returns the transport "oio-threaded", where each loop owns an OS
// thread that sleeps in the kernel on its socket. Any goroutine may call it.
//
// Go ends a process that passes its limit on threads, 10,000 unless
// [debug.SetMaxThreads] says otherwise. So the loops of all groups together
// leave the rest of the program a twentieth of that limit, plus 16 threads and
// two for each processor. Past that, channels are refused as they are past
// [WithMaxChannels], which is the way to stay under a lower limit of the
// system's.
//
// Besides its socket, a loop takes one descriptor on Linux and two elsewhere.
func NewThreaded(options ...Option) core.Transport {
	loops := readiness.Transport{NewPoller: admitThreadPoller, Syscalls: threadedSyscalls{}, Splices: true}
	t := newTransport("oio-threaded", loops.NewLoop, options)
	t.info.LockOSThread = true
	return t
}

func admitThreadPoller() (readiness.Poller, error) {
	if err := threads.take(); err != nil {
		return nil, err
	}
	poller, err := newThreadPoller()
	if err != nil {
		threads.give()
		return nil, err
	}
	return poller, nil
}

type threadedSyscalls struct{ readiness.System }

// Accept leaves a connection waiting in the kernel unless there are descriptors
// for its loop's waker too. Accepted without them, it could only be dropped.
func (threadedSyscalls) Accept(l *sock.Listener) (*sock.Socket, error) {
	reserved, err := waker.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = reserved.Close() }()
	return l.Accept()
}

// threads is global because the limit is the process's.
var threads threadBudget

type threadBudget struct {
	mu    sync.Mutex
	taken int
}

func (b *threadBudget) take() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	limit := threadLimit()
	if spare := limit/20 + 16 + 2*runtime.GOMAXPROCS(0); b.taken >= limit-spare {
		return fmt.Errorf("%w: oio-threaded loops hold %d threads, and Go's limit is %d (see debug.SetMaxThreads)",
			core.ErrTooManyChannels, b.taken, limit)
	}
	b.taken++
	return nil
}

func (b *threadBudget) give() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken--
}

// threadLimit reads a limit that the runtime tells only to one who sets it.
func threadLimit() int {
	const placeholder = math.MaxInt32 - 1
	limit := debug.SetMaxThreads(placeholder)
	if meanwhile := debug.SetMaxThreads(limit); meanwhile != placeholder {
		limit = meanwhile // the program set it in between
		debug.SetMaxThreads(limit)
	}
	return limit
}
