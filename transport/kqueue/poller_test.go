//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
	"github.com/gyre/gyre/transport/kqueue/internal/poller"
)

const (
	readable = readiness.Readable
	writable = readiness.Writable
)

// pipeOnly is a kernel as NetBSD and OpenBSD are taken to be.
type pipeOnly struct{ kevent.Kernel }

func (pipeOnly) HasUserFilter() bool { return false }

// failing is a kernel whose kevent can be made to answer with an error.
type failing struct {
	kevent.Kernel
	err error
}

func (k *failing) Kevent(queue int, changes, events []kevent.Event, timeout *unix.Timespec) (int, error) {
	if k.err == nil {
		return k.Kernel.Kevent(queue, changes, events, timeout)
	}
	if k.err == unix.EINTR {
		_, _ = k.Kernel.Kevent(queue, changes, nil, nil)
	}
	return -1, k.err
}

type testPoller struct {
	readiness.Poller
	t *testing.T
}

func newPoller(t *testing.T, kernel kevent.Kernel) testPoller {
	p, err := poller.New(kernel)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return testPoller{p, t}
}

func withEachWaker(t *testing.T, test func(t *testing.T, kernel kevent.Kernel)) {
	t.Run("system's choice", func(t *testing.T) { test(t, newKernel(t)) })
	t.Run("pipe", func(t *testing.T) { test(t, pipeOnly{newKernel(t)}) })
}

// wait returns what is ready, by token.
func (p testPoller) wait(timeout time.Duration) map[int32]readiness.Interest {
	var events [8]readiness.Event
	n, err := p.Wait(events[:], timeout)
	if err == unix.EINTR {
		return nil
	}
	assert.NoError(p.t, err)
	ready := map[int32]readiness.Interest{}
	for _, event := range events[:n] {
		ready[event.Token] |= event.Ready
	}
	return ready
}

func (p testPoller) expect(token int32, want readiness.Interest) {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for p.wait(patience)[token] != want {
		require.True(p.t, time.Now().Before(deadline), "token %d never had readiness %d", token, want)
	}
}

// sleeps reports whether a wait lasts, allowing for a few that signals end.
func (p testPoller) sleeps() bool {
	const span = 10 * time.Millisecond
	for range 20 {
		if start := time.Now(); len(p.wait(span)) == 0 && time.Since(start) > span/2 {
			return true
		}
	}
	return false
}

func TestPollerFollowsEveryChangeOfInterest(t *testing.T) {
	withEachWaker(t, func(t *testing.T, kernel kevent.Kernel) {
		p := newPoller(t, kernel)
		local, peer := connect(t, kernel)
		peer.sendTo(local, "x")
		const token = 7
		var now readiness.Interest
		for from := range (readable | writable) + 1 {
			for to := range (readable | writable) + 1 {
				for _, next := range []readiness.Interest{from, to} {
					require.NoError(t, p.Watch(local.fd, token, now, next))
					now = next
					if now != 0 {
						p.expect(token, now)
					}
					assert.Zero(t, p.wait(0)[token]&^now, "from %d to %d", from, to)
				}
			}
		}
	})
}

func TestPollerSleepsThoughAnUnwatchedSocketIsReset(t *testing.T) {
	kernel := newKernel(t)
	p := newPoller(t, kernel)
	local, peer := connect(t, kernel)
	require.NoError(t, p.Watch(local.fd, 0, 0, readable))
	peer.reset()
	p.expect(0, readable|writable)
	require.NoError(t, p.Watch(local.fd, 0, readable, 0))
	assert.True(t, p.sleeps())
}

func TestPollerGivesAReusedNumberItsNewToken(t *testing.T) {
	kernel := newKernel(t)
	p := newPoller(t, kernel)
	local, peer := connect(t, kernel)
	require.NoError(t, p.Watch(local.fd, 1, 0, writable))
	local.close()
	require.NoError(t, p.Watch(local.fd, 1, writable, 0), "deleting what a close has dropped")

	reused, err := unix.FcntlInt(uintptr(peer.fd), unix.F_DUPFD, local.fd)
	require.NoError(t, err)
	require.NoError(t, p.Watch(own(t, kernel, reused).fd, 2, 0, writable))
	p.expect(2, writable)
	assert.NotContains(t, p.wait(0), int32(1))
}

func TestPollerWakesMergeAndAreUsedUp(t *testing.T) {
	withEachWaker(t, func(t *testing.T, kernel kevent.Kernel) {
		p := newPoller(t, kernel)
		for range 600 {
			p.Wake()
		}
		start := time.Now()
		assert.Empty(t, p.wait(patience))
		assert.Less(t, time.Since(start), patience/2, "a wake before the wait was lost")
		assert.True(t, p.sleeps())
	})
}

func TestPollerLosesNoWakeFromAnotherGoroutine(t *testing.T) {
	withEachWaker(t, func(t *testing.T, kernel kevent.Kernel) {
		p := newPoller(t, kernel)
		for round := range 200 {
			timeout := []time.Duration{-1, math.MaxInt64}[round%2]
			done := make(chan struct{})
			go func() {
				defer close(done)
				p.wait(timeout)
			}()
			if round%20 < 2 {
				time.Sleep(time.Millisecond) // so that some wakes find it asleep
			}
			p.Wake()
			select {
			case <-done:
			case <-time.After(patience):
				require.FailNow(t, "the wait went on", "round %d", round)
			}
		}
	})
}

func TestPollerRidesOutSignalsAndReportsOtherErrors(t *testing.T) {
	kernel := &failing{Kernel: newKernel(t)}
	p := newPoller(t, kernel)
	local, _ := connect(t, kernel)
	kernel.err = unix.EINTR
	require.NoError(t, p.Watch(local.fd, 3, 0, writable))
	assert.Empty(t, p.wait(-1))
	kernel.err = unix.ETIMEDOUT
	assert.Empty(t, p.wait(-1))

	kernel.err = unix.ENOMEM
	assert.ErrorIs(t, p.Watch(local.fd, 3, writable, readable|writable), unix.ENOMEM)
	_, err := p.Wait(make([]readiness.Event, 1), 0)
	assert.ErrorIs(t, err, unix.ENOMEM)
	kernel.err = nil
	p.expect(3, writable)
}

func openDescriptors() (flags map[int]int) {
	flags = map[int]int{}
	for fd := range 256 {
		if value, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			flags[fd] = value
		}
	}
	return flags
}

func TestPollerLeaksNoDescriptor(t *testing.T) {
	withEachWaker(t, func(t *testing.T, kernel kevent.Kernel) {
		before := openDescriptors()
		p, err := poller.New(kernel)
		require.NoError(t, err)
		during := openDescriptors()
		assert.Greater(t, len(during), len(before))
		for fd, flags := range during {
			if _, old := before[fd]; !old {
				assert.NotZero(t, flags&unix.FD_CLOEXEC, "a child would inherit descriptor %d", fd)
			}
		}
		require.NoError(t, p.Close())
		assert.Equal(t, before, openDescriptors())

		_, err = poller.New(&failing{Kernel: kernel, err: unix.ENOMEM})
		assert.ErrorIs(t, err, unix.ENOMEM)
		assert.Equal(t, before, openDescriptors(), "after a failure")
	})
}

// busyKernel always has a descriptor that is ready.
type busyKernel struct {
	kevent.Kernel
	fd int
}

func (k busyKernel) Kevent(_ int, _, events []kevent.Event, _ *unix.Timespec) (int, error) {
	return copy(events, []kevent.Event{kevent.Change(k.fd, read, 0)}), nil
}

func TestPollerAllocatesNothing(t *testing.T) {
	const fd = 1000
	p := newPoller(t, busyKernel{newKernel(t), fd})
	events, found := make([]readiness.Event, 8), 0
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		_ = p.Watch(fd, 0, 0, readable)
		p.Wake()
		found, _ = p.Wait(events, time.Second)
		_ = p.Watch(fd, 0, readable, 0)
	}))
	assert.Equal(t, 1, found)
}
