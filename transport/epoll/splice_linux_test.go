package epoll

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// copyMeter counts the bytes that are read and written other than through a pipe.
type copyMeter struct {
	readiness.System
	read, written atomic.Int64
}

func counted(total *atomic.Int64, n int, err error) (int, error) {
	total.Add(int64(n))
	return n, err
}

func (m *copyMeter) Read(s *sock.Socket, p []byte) (int, error) {
	n, err := m.System.Read(s, p)
	return counted(&m.read, n, err)
}

func (m *copyMeter) Write(s *sock.Socket, p []byte) (int, error) {
	n, err := m.System.Write(s, p)
	return counted(&m.written, n, err)
}

func (m *copyMeter) WriteVector(s *sock.Socket, chunks [][]byte) (int, error) {
	n, err := m.System.WriteVector(s, chunks)
	return counted(&m.written, n, err)
}

// A splicedPair is two joined channels, with the far ends of their connections.
type splicedPair struct {
	copied   *copyMeter
	source   *core.Channel
	from, to net.Conn
}

func connect(t *testing.T, network string) (near, far net.Conn) {
	address := "127.0.0.1:0"
	if network == "unix" {
		address = filepath.Join(t.TempDir(), "s")
	}
	listener, err := net.Listen(network, address)
	require.NoError(t, err)
	defer func() { assert.NoError(t, listener.Close()) }()
	far, err = net.Dial(network, listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, far.Close()) })
	require.NoError(t, far.SetDeadline(time.Now().Add(testenv.Scaled(time.Minute))))
	near, err = listener.Accept()
	require.NoError(t, err)
	return near, far
}

func joinOn(t *testing.T, network string, loops int) splicedPair {
	p := splicedPair{copied: &copyMeter{}}
	transport := New().(readiness.Transport)
	transport.Syscalls = p.copied
	group, err := core.NewGroup(transport, core.WithLoops(loops))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(context.Background())) })
	adopt := func() (*core.Channel, net.Conn) {
		near, far := connect(t, network)
		ch, err := group.AdoptAsync(near, nil).Wait(t.Context())
		require.NoError(t, err)
		return ch, far
	}
	var sink *core.Channel
	p.source, p.from = adopt()
	sink, p.to = adopt()
	require.Equal(t, loops > 1, p.source.Loop() != sink.Loop())
	require.NoError(t, core.Join(p.source, sink))
	return p
}

// carrier returns a function that passes one message through, without allocating.
func (p splicedPair) carrier(t *testing.T, size int) func() {
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent) // it never fails
	return func() {
		_, err := p.from.Write(sent)
		if err == nil {
			_, err = io.ReadFull(p.to, got)
		}
		if err != nil || !bytes.Equal(sent, got) {
			t.Fatalf("the message did not arrive whole: %v", err)
		}
	}
}

// copiedShare carries messages, and returns how much of them passed through memory.
func (p splicedPair) copiedShare(t *testing.T, size int) float64 {
	const messages = 40
	carry := p.carrier(t, size)
	before := p.copied.read.Load() + p.copied.written.Load()
	for range messages {
		carry()
	}
	return float64(p.copied.read.Load()+p.copied.written.Load()-before) / float64(2*messages*size)
}

func TestJoinSplicesOnlyLargeTrafficThatNoHandlerReads(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		for _, loops := range []int{1, 2} {
			p := joinOn(t, network, loops)
			assert.Greater(t, p.copiedShare(t, 512), 0.95, "small, on %s with %d loops", network, loops)
			assert.Less(t, p.copiedShare(t, 48<<10), 0.1, "large, on %s with %d loops", network, loops)
			assert.Greater(t, p.copiedShare(t, 512), 0.8, "small again, on %s with %d loops", network, loops)
			require.NoError(t, p.source.Pipeline().Add(relay{}))
			assert.Greater(t, p.copiedShare(t, 48<<10), 0.95, "with a handler, on %s with %d loops", network, loops)
		}
	}
}

func TestJoinAllocatesNothingOnOneLoop(t *testing.T) {
	p := joinOn(t, "tcp", 1)
	for _, size := range []int{512, 48 << 10} {
		assert.Zero(t, testing.AllocsPerRun(100, p.carrier(t, size)), "%d bytes", size)
	}
}

// A splice stops at the urgent mark for good, where a read steps over it.
func TestJoinGoesOnPastUrgentData(t *testing.T) {
	p := joinOn(t, "tcp", 1)
	require.Less(t, p.copiedShare(t, 48<<10), 0.1)
	from := p.from.(*net.TCPConn)
	raw, err := from.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		assert.NoError(t, syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil))
	}))
	_, err = from.Write([]byte("after"))
	require.NoError(t, err)
	require.NoError(t, from.CloseWrite())
	rest, err := io.ReadAll(p.to)
	require.NoError(t, err)
	assert.Equal(t, "after", string(rest))
}
