//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"errors"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/logging"
	"github.com/panjf2000/gnet/v2/pkg/pool/goroutine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

type countingLogger struct{ lines atomic.Int64 }

func (c *countingLogger) Debugf(string, ...any) { c.lines.Add(1) }
func (c *countingLogger) Infof(string, ...any)  { c.lines.Add(1) }
func (c *countingLogger) Warnf(string, ...any)  { c.lines.Add(1) }
func (c *countingLogger) Errorf(string, ...any) { c.lines.Add(1) }
func (c *countingLogger) Fatalf(string, ...any) { c.lines.Add(1) }

// gnet's default logger is the one that prints to standard output.
func TestGnetsGlobalsAreLeftAlone(t *testing.T) {
	defer logging.SetDefaultLoggerAndFlusher(logging.GetDefaultLogger(), logging.GetDefaultFlusher())
	var logger countingLogger
	logging.SetDefaultLoggerAndFlusher(&logger, nil)
	t.Run("a group's life", func(t *testing.T) {
		f := newFixture(t)
		_, _, far := f.connect("tcp", echo)
		f.roundTrip(far)
	})
	require.Same(t, &logger, logging.GetDefaultLogger())
	require.Zero(t, logger.lines.Load())
	require.Zero(t, goroutine.DefaultWorkerPool.Running())
}

// exhaustDescriptors leaves the process so many, until restore is called.
func exhaustDescriptors(t *testing.T, spare int) (restore func()) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	lowered := limit
	lowered.Cur = descriptorRange
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &lowered))
	var taken []int
	for fd, err := unix.Dup(2); err == nil; fd, err = unix.Dup(2) {
		taken = append(taken, fd)
	}
	giveBack := func(count int) {
		for _, fd := range taken[:count] {
			require.NoError(t, unix.Close(fd))
		}
		taken = taken[count:]
	}
	giveBack(spare)
	restore = func() {
		giveBack(len(taken))
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	}
	t.Cleanup(restore)
	return restore
}

func TestStreamIsServedWhileGnetCannotTakeIt(t *testing.T) {
	f := newFixture(t)
	near, far := f.sockets("tcp")
	restore := exhaustDescriptors(t, 1)
	s := f.streamOf(await(f, f.group.AdoptAsync(near, echo)))
	f.roundTrip(far)
	restore()
	f.onLoop(func() {
		assert.Nil(t, s.conn)
		assert.Positive(t, s.lendAt)
		s.lendAt = 0
	})
	f.roundTrip(far)
	f.awaitLent(s)
	f.roundTrip(far)
}

func TestRefusedLoanFallsBackToTheSocketLayer(t *testing.T) {
	f := newFixture(t)
	_, s, far := f.connect("tcp", echo)
	f.loop.lending.Wait()
	f.onLoop(func() {
		s.takeBack()
		carrier, err := newCarrier(s.fd)
		assert.NoError(t, err)
		assert.NoError(t, carrier.Close()) // so that gnet cannot duplicate it
		s.handOver(carrier)
	})
	f.roundTrip(far)
}

// gnet reports success when its poller refuses a descriptor.
func TestLendNoticesThePollersRefusal(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only epoll is known to refuse the null device")
	}
	f := newFixture(t)
	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer func() { require.NoError(t, null.Close()) }()
	require.ErrorIs(t, f.loop.lendSignal(int(null.Fd())), errNotPolled)
}

func TestFailedStartLeavesNothing(t *testing.T) {
	checkLeaks(t)
	for spare := 0; ; spare++ {
		before := openDescriptors()
		restore := exhaustDescriptors(t, spare)
		group, err := core.NewGroup(New(), core.WithLoops(1))
		restore()
		if err == nil {
			require.Positive(t, spare)
			require.NoError(t, group.Shutdown(t.Context()))
			return
		}
		require.ErrorIs(t, err, syscall.EMFILE)
		require.Equal(t, before, openDescriptors(), "with %d to spare", spare)
	}
}

// gnet would run a task that queues itself for ever, and never poll.
func TestEndlessTasksLeaveRoomForIO(t *testing.T) {
	f := newFixture(t)
	_, _, far := f.connect("tcp", echo)
	var stop atomic.Bool
	defer stop.Store(true)
	var again func()
	again = func() {
		if !stop.Load() {
			assert.NoError(t, f.loop.Execute(again))
		}
	}
	again()
	f.roundTrip(far)
}

func TestAlarmServesTimersInAnyOrder(t *testing.T) {
	f := newFixture(t)
	fired := 0
	for _, delay := range []time.Duration{1<<63 - 1, 20 * time.Millisecond, 100 * time.Microsecond} {
		f.onLoop(func() {
			_, err := f.loop.Schedule(delay, func() { fired++ })
			assert.NoError(t, err)
		})
	}
	done := make(chan int, 1)
	_, err := f.loop.Schedule(30*time.Millisecond, func() { done <- fired })
	require.NoError(t, err)
	select {
	case count := <-done:
		require.Equal(t, 2, count)
	case <-time.After(patience):
		require.Fail(t, "the alarm did not ring")
	}
}

func TestLoopServesOnAfterGoexit(t *testing.T) {
	f := newFixture(t)
	_, _, before := f.connect("tcp", echo)
	f.onLoop(runtime.Goexit)
	f.roundTrip(before)
	f.onLoop(runtime.Goexit)
	near, after := f.sockets("unix")
	await(f, f.group.AdoptAsync(near, echo))
	f.roundTrip(after)
}

func TestClosedListenerFreesItsAddressAtOnce(t *testing.T) {
	f := newFixture(t)
	for range 20 {
		listener, err := f.group.Listen(t.Context(), "tcp", "127.0.0.1:0", nil)
		require.NoError(t, err)
		f.eventually("the watcher polls", func() bool {
			f.loop.watcher.mu.Lock()
			defer f.loop.watcher.mu.Unlock()
			return f.loop.watcher.polling && !f.loop.watcher.interrupted
		})
		rebound := make(chan error, 1)
		f.onLoop(func() {
			listener.Close().OnComplete(func(struct{}, error) {
				again, err := net.Listen("tcp", listener.Addr().String())
				if err == nil {
					err = again.Close()
				}
				rebound <- err
			})
		})
		require.NoError(t, <-rebound)
	}
}

func TestLacksAreRefused(t *testing.T) {
	f := newFixture(t)
	require.Equal(t, core.CapSelectStrategy|core.CapRebuild, New().Info().Lacks)
	_, err := core.NewGroup(New(), core.WithSelectStrategy(func(bool) core.SelectAction { return core.SelectPoll }))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, f.group.RebuildSelectors(t.Context()), errors.ErrUnsupported)
}
