//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package oio_test

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/conformance"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/oio"
)

// TestPortableDriverConforms runs on Unix the driver that Windows uses.
func TestPortableDriverConforms(t *testing.T) {
	if !testenv.Long() {
		t.Skip("set " + testenv.LongVariable + " to run it")
	}
	conformance.Run(t, oio.NewBlindPortable())
}

// The portable driver sees acknowledgements where the system shows them. With the kernel's own
// buffers nothing else tells that a slow reader is alive.
func TestPortableDriverSeesAcknowledgements(t *testing.T) {
	accepted := make(chan *core.Context, 1)
	peer := connect(t, listen(t, newGroup(t, oio.NewPortable()), func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
			c.Write(make([]byte, 16<<20))
			accepted <- c
		}))
	}))
	_, err := peer.Write([]byte("x"))
	require.NoError(t, err)
	c := <-accepted
	defer c.Channel().Abort(nil)
	assert.Eventually(t, func() bool {
		unacked, _ := core.Submit(c.Loop(), func() (int64, error) {
			_, sent := c.Progress()
			return sent - c.Delivered(), nil
		}).Wait(t.Context())
		return unacked > 0 || runtime.GOOS == "openbsd" || runtime.GOOS == "dragonfly"
	}, patience, time.Millisecond)
}

func init() { modes["threaded"], modes["portable"] = oio.NewThreaded, oio.NewPortable }

func TestThreadLimitIsSharedByAllGroups(t *testing.T) {
	limit := 100 + 4*runtime.GOMAXPROCS(0)
	defer debug.SetMaxThreads(debug.SetMaxThreads(limit))
	groups := [2]*core.Group{newGroup(t, oio.NewThreaded()), newGroup(t, oio.NewThreaded())}
	addr := listen(t, newGroup(t, oio.New()), echo)

	var open []*core.Channel
	var err error
	for err == nil {
		var ch *core.Channel
		if ch, err = groups[len(open)%2].Dial(t.Context(), "tcp", addr, nil); err == nil {
			open = append(open, ch)
		}
	}
	require.ErrorIs(t, err, core.ErrTooManyChannels)
	assert.ErrorContains(t, err, "SetMaxThreads")
	assert.Greater(t, len(open), limit/3)
	threads, _ := runtime.ThreadCreateProfile(nil)
	assert.Greater(t, threads, len(open), "each loop has a thread")

	open[0].Close()
	assert.Eventually(t, func() bool {
		_, err := groups[1].Dial(t.Context(), "tcp", addr, nil)
		return err == nil
	}, patience, time.Millisecond, "a retired loop's thread goes to any group")
	assert.Equal(t, limit, debug.SetMaxThreads(limit), "the limit is left as it was")
}

func openDescriptors() (count int) {
	for fd := range uintptr(1024) {
		if _, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err == nil {
			count++
		}
	}
	return count
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // pools take two collections to empty
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestIdleChannelsAreCheap(t *testing.T) {
	const channels = 50
	wakers := map[string]int{"oio-threaded": 2}
	if runtime.GOOS == "linux" {
		wakers["oio-threaded"] = 1
	}
	for _, transport := range []core.Transport{oio.New(), oio.NewThreaded()} {
		name := transport.Info().Name
		t.Run(name, func(t *testing.T) {
			addr := listen(t, newGroup(t, transport), echo)
			require.NoError(t, roundTrip(connect(t, addr), []byte("x")))
			descriptors, heap := openDescriptors(), liveHeap()
			for range channels {
				peer := connect(t, addr)
				require.NoError(t, roundTrip(peer, make([]byte, 20<<10)))
				require.NoError(t, roundTrip(peer, []byte("small")))
			}
			// Both figures include the peer's, and a listener's own vary by a few.
			assert.InDelta(t, channels*(2+wakers[name]), openDescriptors()-descriptors, 2)
			assert.Less(t, (liveHeap()-heap)/channels, 12<<10)
		})
	}
}
