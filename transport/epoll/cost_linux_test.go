package epoll

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var echo = core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })

func serve(t *testing.T, transport core.Transport, handlers ...core.Handler) (*core.Group, *net.TCPAddr) {
	group, err := core.NewGroup(transport, core.WithLoops(1))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(context.Background())) })
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(handlers...)
	})
	require.NoError(t, err)
	return group, listener.Addr().(*net.TCPAddr)
}

// roundTripper returns a function that has size bytes echoed, without allocating.
func roundTripper(t *testing.T, addr *net.TCPAddr, size int) func() {
	conn, err := net.DialTCP("tcp", nil, addr)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Scaled(time.Minute))))
	message := make([]byte, size)
	return func() {
		_, err := conn.Write(message)
		if err == nil {
			_, err = io.ReadFull(conn, message)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

type relay struct{}

func (relay) OnRead(c *core.Context, msg any) { c.FireRead(msg) }

func (relay) OnWrite(c *core.Context, msg any) error {
	c.Write(msg)
	return nil
}

func TestEchoAllocatesNothing(t *testing.T) {
	for name, handlers := range map[string][]core.Handler{
		"alone":         {echo},
		"five handlers": {relay{}, relay{}, relay{}, relay{}, relay{}, echo},
	} {
		_, addr := serve(t, New(), handlers...)
		for _, size := range []int{64, 512, 16 << 10} {
			assert.Zero(t, testing.AllocsPerRun(200, roundTripper(t, addr, size)), "%s, %d bytes", name, size)
		}
	}
}

func TestExecuteAllocatesNothing(t *testing.T) {
	group, _ := serve(t, New())
	loop, done := group.Next(), make(chan struct{})
	task := func() { done <- struct{}{} }
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		if loop.Execute(task) == nil {
			<-done
		}
	}))
}

// meter counts the calls that reach the kernel.
type meter struct {
	readiness.System
	reads, writes, watches, waits atomic.Int64
}

func (m *meter) Read(s *sock.Socket, p []byte) (int, error) {
	m.reads.Add(1)
	return m.System.Read(s, p)
}

func (m *meter) Write(s *sock.Socket, p []byte) (int, error) {
	m.writes.Add(1)
	return m.System.Write(s, p)
}

type meteredPoller struct {
	readiness.Poller
	m *meter
}

func (p meteredPoller) Watch(fd int, token int32, from, to readiness.Interest) error {
	p.m.watches.Add(1)
	return p.Poller.Watch(fd, token, from, to)
}

func (p meteredPoller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	p.m.waits.Add(1)
	return p.Poller.Wait(events, timeout)
}

func TestRoundTripCostsOneWaitOneReadAndOneWrite(t *testing.T) {
	m := &meter{}
	bytewise := core.OnMessage(func(c *core.Context, in *core.Buffer) {
		for in.Len() > 0 {
			c.WriteBytes(in.Next(16))
		}
	})
	_, addr := serve(t, readiness.Transport{Name: "epoll", Syscalls: m, NewPoller: func() (readiness.Poller, error) {
		p, err := newPoller()
		return meteredPoller{p, m}, err
	}}, bytewise)
	roundTrip := roundTripper(t, addr, 512)
	for range 1000 {
		roundTrip()
	}
	assert.EqualValues(t, 1000, m.reads.Load())
	assert.EqualValues(t, 1000, m.writes.Load(), "the 32 writes of a batch coalesce")
	assert.EqualValues(t, 2, m.watches.Load(), "the listener and the channel")
	assert.InDelta(t, 1000, m.waits.Load(), 100, "signals may end a few waits early")
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestIdleChannelIsSmall(t *testing.T) {
	const channels = 400
	group, addr := serve(t, New(), echo)
	roundTripper(t, addr, 512)()
	message, clients := make([]byte, 512), make([]int, 0, channels)
	defer func() {
		for _, fd := range clients {
			assert.NoError(t, syscall.Close(fd))
		}
	}()
	before := liveHeap()
	for range channels {
		// Bare descriptors keep the clients off the heap.
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		require.NoError(t, err)
		clients = append(clients, fd)
		require.NoError(t, syscall.Connect(fd, &syscall.SockaddrInet4{Addr: [4]byte(addr.IP.To4()), Port: addr.Port}))
		_, err = syscall.Write(fd, message)
		require.NoError(t, err)
	}
	require.Eventually(t, func() bool { return group.Stats().BytesWritten == (channels+1)*512 }, testenv.Scaled(time.Minute), time.Millisecond)
	each := (liveHeap() - before) / channels
	t.Logf("%d bytes of heap for each idle channel", each)
	assert.LessOrEqual(t, each, int64(420))
}

func TestDatagramEchoAllocatesOnlyTheSendersAddress(t *testing.T) {
	if testenv.Race {
		t.Skip("pools drop what they are given under the race detector")
	}
	group, _ := serve(t, New())
	server, err := group.ListenPacket(t.Context(), "udp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Datagram) { c.Write(in) }))
	})
	require.NoError(t, err)
	conn, err := net.Dial("udp", server.LocalAddr().String())
	require.NoError(t, err)
	defer func() { assert.NoError(t, conn.Close()) }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Scaled(time.Minute))))
	message := make([]byte, 64)
	assert.EqualValues(t, 1, testing.AllocsPerRun(200, func() {
		if _, err = conn.Write(message); err == nil {
			_, err = conn.Read(message)
		}
	}))
	assert.NoError(t, err)
}
