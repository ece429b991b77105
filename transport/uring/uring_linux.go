package uring

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
	"github.com/gyre/gyre/transport/internal/waker"
)

// New returns the transport. Any goroutine may call it.
func New() core.Transport {
	return transport{sizes: sizes{requests: 256, results: 1024, pools: [pools]poolSize{
		largePool: {buffers: 64, bufferSize: 32 << 10},
		smallPool: {buffers: 128, bufferSize: 2 << 10},
	}}}
}

// sizes are those of one loop. The counts are powers of two.
type sizes struct {
	requests, results uint32
	pools             [pools]poolSize
}

type transport struct {
	netsock.Network
	sizes sizes
}

// Info implements [core.Transport]. Only one thread may ever enter a ring.
func (transport) Info() core.TransportInfo {
	return core.TransportInfo{Name: "uring", LockOSThread: true}
}

// NewLoop implements [core.Transport].
func (t transport) NewLoop(base *core.Loop) (core.Driver, error) {
	r, err := newRing(t.sizes)
	if err != nil {
		return nil, explain(err)
	}
	w, err := waker.Open()
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return &loop{Loop: base, sizes: t.sizes, ring: r, waker: w}, nil
}

// explain says what a failure to make a ring means for the user.
func explain(err error) error {
	var reason string
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		reason = "seccomp (as in Docker by default), a security module or the sysctl kernel.io_uring_disabled forbids it"
	case errors.Is(err, unix.ENOSYS):
		reason = "the kernel was built without it or is older than Linux 6.1, or seccomp hides it"
	case errors.Is(err, unix.EINVAL), errors.Is(err, errMissingFeatures):
		reason = "the kernel is too old: it takes Linux 6.1 or later"
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("no memory for an io_uring: raise RLIMIT_MEMLOCK (ulimit -l), or use the epoll transport: %w", err)
	default:
		return err
	}
	return fmt.Errorf("%w: io_uring is unavailable, because %s (%w); use the epoll transport", errors.ErrUnsupported, reason, err)
}
