package conformance

import (
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// A profiler or the runtime's own preemption can send signals at this rate.
func TestSignalsDoNotPassForSpinning(t *testing.T) {
	for _, b := range builtins {
		t.Run(b.name, func(t *testing.T) {
			runCase(t, b.transport(t), by("Signals", signalStorm), "the rule that an idle loop is left alone")
		})
	}
}

func signalStorm(x *trial) {
	const signals = 1200 // the poller is rebuilt after 512 early returns in a row
	g := x.group()
	near, far := x.accept(g, with(echo()))
	var thread int
	x.on(near.ch.Loop(), func() {
		runtime.LockOSThread()
		thread = unix.Gettid()
	})
	for range signals {
		require.NoError(x, unix.Tgkill(os.Getpid(), thread, unix.SIGURG))
		pause := unix.NsecToTimespec(int64(10 * time.Microsecond)) // finer than time.Sleep
		_ = unix.Nanosleep(&pause, nil)
	}
	x.on(near.ch.Loop(), runtime.UnlockOSThread)
	far.ping()
	require.Zero(x, g.Stats().Rebuilds)
	require.Zero(x, x.log.count("rebuilding"))
}

// The suite skips a transport that lacks these, so this keeps the built-in ones
// from losing them unnoticed.
func TestBuiltinsHaveTheOptionalSocketInterfaces(t *testing.T) {
	for _, b := range builtins {
		t.Run(b.name, func(t *testing.T) {
			runCase(t, b.transport(t), by("Optional", func(x *trial) {
				stream, _ := x.accept(x.group(), nil)
				_, streamErr := stream.ch.SyscallConn()
				_, datagramErr := x.bind(nil, core.WithReplyAddrs(true)).ch.SyscallConn()
				require.NoError(x, errors.Join(streamErr, datagramErr))
			}), "the promise of docs/sockets.md")
		})
	}
}
