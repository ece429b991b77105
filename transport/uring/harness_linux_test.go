package uring

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
)

var patience = testenv.Scaled(20 * time.Second)

var usual = New().(transport).sizes

// sized gives a loop two pools of the same size.
func sized(requests, results uint32, pool poolSize) sizes {
	return sizes{requests, results, [pools]poolSize{pool, pool}}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func skipIfForbidden(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// checkDescriptors finds leaked sockets, rings and eventfds. It leaves out files,
// which the C library may open for a moment as a thread starts.
func checkDescriptors(t *testing.T) {
	open := func() (targets []string) {
		links, err := filepath.Glob("/proc/self/fd/*")
		require.NoError(t, err)
		for _, link := range links {
			if target, err := os.Readlink(link); err == nil && !filepath.IsAbs(target) {
				targets = append(targets, target)
			}
		}
		return targets
	}
	require.NoError(t, listen(t).Close()) // so that Go's poller has its descriptors
	before := open()
	t.Cleanup(func() { assert.ElementsMatch(t, before, open(), "open descriptors") })
}

func listen(t *testing.T) net.Listener {
	listener, err := New().Listen(t.Context(), "tcp", "127.0.0.1:0", core.SocketOptions{})
	require.NoError(t, err)
	return listener
}

func dial(t *testing.T, addr net.Addr) *net.TCPConn {
	conn, err := net.Dial("tcp", addr.String())
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func noise(seed byte, size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

func write(t *testing.T, conn net.Conn, p []byte) {
	t.Helper()
	_, err := conn.Write(p)
	require.NoError(t, err)
}

func read(t *testing.T, conn net.Conn, size int) []byte {
	t.Helper()
	p := make([]byte, size)
	_, err := io.ReadFull(conn, p)
	require.NoError(t, err)
	return p
}

// newEchoGroup is a group of one loop, and its echo listener.
func newEchoGroup(t *testing.T, size sizes, options ...core.Option) (*core.Group, net.Addr) {
	checkDescriptors(t)
	group, err := core.NewGroup(transport{sizes: size}, append(options, core.WithLoops(1))...)
	skipIfForbidden(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }))
	})
	require.NoError(t, err)
	return group, listener.Addr()
}

// A harness is a loop without package core: the test takes its turns, and so
// decides what is queued, in the kernel or reaped at each step.
type harness struct {
	*loop
	t *testing.T
}

func newHarness(t *testing.T, size sizes) *harness {
	checkDescriptors(t)
	driver, err := transport{sizes: size}.NewLoop(nil)
	skipIfForbidden(t, err)
	runtime.LockOSThread()
	t.Cleanup(func() {
		defer runtime.UnlockOSThread()
		assert.NoError(t, driver.Release())
	})
	return &harness{driver.(*loop), t}
}

func (h *harness) wait(timeout time.Duration) int {
	ready, err := h.Wait(timeout)
	if err == unix.EINTR {
		return 0
	}
	require.NoError(h.t, err)
	return ready
}

func (h *harness) turn(timeout time.Duration) {
	if h.wait(timeout) > 0 {
		h.Dispatch()
	}
}

func (h *harness) until(done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(patience); !done(); h.turn(time.Millisecond) {
		require.True(h.t, time.Now().Before(deadline), "the loop never got there")
	}
}

// arm takes turns until the kernel has every request for input.
func (h *harness) arm() { h.until(func() bool { return len(h.unarmed) == 0 }) }

// A line is a stream, the link that records what it reports, and its peer.
type line struct {
	core.Link
	*stream
	t        *testing.T
	peer     *net.TCPConn
	input    []byte
	inputErr error
	inBatch  bool
	sent     []int
	onInput  func()
}

func (h *harness) line() *line {
	listener := listen(h.t)
	k := &line{t: h.t, peer: dial(h.t, listener.Addr())}
	conn, err := listener.Accept()
	require.NoError(h.t, errors.Join(err, listener.Close()))
	attached, err := h.Attach(conn, k)
	require.NoError(h.t, err)
	k.stream = attached.(*stream)
	h.t.Cleanup(func() {
		if !k.closed {
			assert.NoError(h.t, k.Close(true))
		}
	})
	return k
}

// readingLines returns lines that have a multishot receive in the kernel.
func (h *harness) readingLines(count int) []*line {
	lines := make([]*line, count)
	for i := range lines {
		lines[i] = h.line()
		lines[i].calm = calmRun
		lines[i].SetReading(true)
	}
	h.arm()
	return lines
}

func (k *line) mustBeOpen() { assert.False(k.t, k.closed, "a link was used after the close") }

func (k *line) Datagrams() bool { return false }

func (k *line) Received(p []byte) {
	k.mustBeOpen()
	k.input, k.inBatch = append(k.input, p...), true
	if k.onInput != nil {
		k.onInput()
	}
}

func (k *line) BatchEnded()          { k.inBatch = false }
func (k *line) ReadFailed(err error) { k.mustBeOpen(); k.inputErr = err }

func (k *line) Sent(n int, err error) {
	k.mustBeOpen()
	assert.NoError(k.t, err)
	k.sent = append(k.sent, n)
}

// queue offers chunks as in a busy turn.
func (k *line) queue(chunks ...[]byte) {
	k.loop.quiet = false
	n, err := k.Send(chunks)
	require.NoError(k.t, err)
	require.Zero(k.t, n)
}

// clog leaves the socket no room, now or once what it holds is acknowledged.
func (k *line) clog() {
	for block := make([]byte, 256<<10); ; {
		n, err := k.TrySend(block)
		require.NoError(k.t, err)
		if n == 0 {
			break
		}
	}
	k.shrinkSendBuffer()
}

// pour writes data from another goroutine, and then ends the peer's output.
func (k *line) pour(data []byte) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if _, err := k.peer.Write(data); err == nil {
			_ = k.peer.CloseWrite()
		}
	}()
	k.t.Cleanup(func() {
		_ = k.peer.Close()
		<-done
	})
}

func (k *line) shrinkSendBuffer() {
	require.NoError(k.t, unix.SetsockoptInt(int(k.socket.FD), unix.SOL_SOCKET, unix.SO_SNDBUF, 8<<10))
}

// awaitUnread waits, without a turn, until the socket holds size bytes.
func (k *line) awaitUnread(size int) {
	require.Eventually(k.t, func() bool {
		n, err := unix.IoctlGetInt(int(k.socket.FD), unix.SIOCINQ)
		return err == nil && n >= size
	}, patience, 100*time.Microsecond)
}

// deliver puts p in the socket, without a turn.
func (k *line) deliver(p []byte) {
	write(k.t, k.peer, p)
	k.awaitUnread(len(p))
}
