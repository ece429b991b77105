//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
)

var patience = testenv.Scaled(20 * time.Second)

const (
	// descriptorRange is above any descriptor that these tests open.
	descriptorRange = 256
)

func openDescriptors() (open []int) {
	for fd := range descriptorRange {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			open = append(open, fd)
		}
	}
	return open
}

// checkLeaks expects every descriptor to be closed by the time the test ends,
// without any wait.
func checkLeaks(t *testing.T) {
	warmUp, err := net.Listen("tcp", "127.0.0.1:0") // starts the runtime's poller
	require.NoError(t, err)
	require.NoError(t, warmUp.Close())
	goroutines, descriptors := goleak.IgnoreCurrent(), openDescriptors()
	t.Cleanup(func() {
		require.Equal(t, descriptors, openDescriptors())
		goleak.VerifyNone(t, goroutines)
	})
}

// fixture is a group of one loop.
type fixture struct {
	*testing.T
	group *core.Group
	loop  *loop
}

func newFixture(t *testing.T) fixture {
	checkLeaks(t)
	group, err := core.NewGroup(New(), core.WithLoops(1))
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, group.Shutdown(ctx))
	})
	return fixture{t, group, group.Next().(*loop)}
}

func await[T any](f fixture, future *core.Future[T]) T {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	value, err := future.Wait(ctx)
	require.NoError(f, err)
	return value
}

// onLoop runs task between two of gnet's polls.
func (f fixture) onLoop(task func()) {
	f.Helper()
	done := make(chan struct{})
	require.NoError(f, f.loop.Execute(func() {
		defer close(done)
		task()
	}))
	select {
	case <-done:
	case <-time.After(patience):
		require.FailNow(f, "the loop ran no task")
	}
}

func (f fixture) eventually(what string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		var holds bool
		if f.onLoop(func() { holds = condition() }); holds {
			return
		}
		require.True(f, time.Now().Before(deadline), "never true: %s", what)
	}
}

type peer interface {
	net.Conn
	CloseWrite() error
}

// sockets returns two connected ends, the first of which has a small buffer.
func (f fixture) sockets(network string) (net.Conn, peer) {
	address := "127.0.0.1:0"
	if network == "unix" {
		dir, err := os.MkdirTemp("", "gyre") // the test's own is too long for a socket on macOS
		require.NoError(f, err)
		defer func() { require.NoError(f, os.RemoveAll(dir)) }()
		address = filepath.Join(dir, "s")
	}
	listener, err := net.Listen(network, address)
	require.NoError(f, err)
	defer func() { require.NoError(f, listener.Close()) }()
	far, err := net.Dial(network, listener.Addr().String())
	require.NoError(f, err)
	f.Cleanup(func() { _ = far.Close() })
	require.NoError(f, far.SetDeadline(time.Now().Add(patience)))
	near, err := listener.Accept()
	require.NoError(f, err)
	require.NoError(f, near.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(96<<10))
	return near, far.(peer)
}

// connect returns a channel that gnet holds, its stream and its peer.
func (f fixture) connect(network string, initialize core.Initializer) (*core.Channel, *stream, peer) {
	near, far := f.sockets(network)
	ch := await(f, f.group.AdoptAsync(near, initialize))
	s := f.streamOf(ch)
	f.awaitLent(s)
	return ch, s, far
}

func (f fixture) streamOf(ch *core.Channel) (found *stream) {
	f.onLoop(func() {
		for _, s := range f.loop.streams {
			if s.LocalAddr() == ch.LocalAddr() {
				found = s
			}
		}
	})
	require.NotNil(f, found)
	return found
}

func (f fixture) awaitLent(s *stream) {
	f.Helper()
	f.eventually("gnet holds the stream", func() bool { return s.conn != nil })
}

func (f fixture) roundTrip(conn net.Conn) {
	f.Helper()
	_, err := conn.Write([]byte("ping"))
	require.NoError(f, err)
	answer := make([]byte, 4)
	_, err = io.ReadFull(conn, answer)
	require.NoError(f, err)
	require.Equal(f, "ping", string(answer))
}

func echo(ch *core.Channel) error {
	return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }))
}

func onEachNetwork(t *testing.T, test func(f fixture, network string)) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) { test(newFixture(t), network) })
	}
}
