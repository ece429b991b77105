package epoll

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// forker keeps a copy of the first socket that it accepts, as a child process would.
type forker struct {
	meter
	copied atomic.Int64
}

func (f *forker) Accept(l *sock.Listener) (*sock.Socket, error) {
	s, err := l.Accept()
	if err == nil && f.copied.Load() == 0 {
		duplicate, err := unix.FcntlInt(uintptr(s.FD), unix.F_DUPFD_CLOEXEC, 0)
		f.copied.Store(int64(duplicate))
		return s, err
	}
	return s, err
}

func TestASocketThatOutlivesItsCloseDisturbsNoOther(t *testing.T) {
	f := &forker{}
	group, err := core.NewGroup(readiness.Transport{Name: "epoll", Syscalls: f, NewPoller: newPoller},
		core.WithLoops(1), core.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(context.Background())) })
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error { return ch.Pipeline().Add(echo) })
	require.NoError(t, err)
	addr, patience := listener.Addr().(*net.TCPAddr), testenv.Scaled(time.Minute)

	first, err := net.DialTCP("tcp", nil, addr)
	require.NoError(t, err)
	require.NoError(t, first.Close())
	defer func() { assert.NoError(t, unix.Close(int(f.copied.Load()))) }()
	require.Eventually(t, func() bool { return f.reads.Load() > 0 && group.Stats().Channels == 0 }, patience, time.Millisecond)

	reads := f.reads.Load()
	roundTrip := roundTripper(t, addr, 64) // Its channel takes the first one's token.
	roundTrip()
	require.Eventually(t, func() bool { return group.Stats().Rebuilds == 1 }, patience, time.Millisecond)
	roundTrip()
	assert.Equal(t, reads+2, f.reads.Load())
}

func TestStaleEventsPassForASignalAtFirst(t *testing.T) {
	p, err := newPoller()
	require.NoError(t, err)
	ends, err := sock.Pair()
	require.NoError(t, err)
	defer func() { assert.NoError(t, errors.Join(p.Close(), unix.Close(ends[0]), unix.Close(ends[1]))) }()
	require.NoError(t, p.Watch(ends[0], 0, 0, readiness.Writable))
	p.(readiness.Forgetter).Forget(0)
	n, err := p.Wait(make([]readiness.Event, 1), -1)
	assert.Zero(t, n)
	assert.Equal(t, unix.EINTR, err)
}
