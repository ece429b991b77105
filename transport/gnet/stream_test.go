//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
)

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func (f fixture) expectThenEOF(conn net.Conn, want []byte) {
	f.Helper()
	got, err := io.ReadAll(conn)
	require.NoError(f, err)
	require.Equal(f, len(want), len(got))
	require.True(f, bytes.Equal(want, got), "the stream was altered")
}

func TestGnetReads(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		var stack string
		_, _, far := f.connect(network, func(ch *core.Channel) error {
			return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
				stack = string(debug.Stack())
				c.Write(in)
			}))
		})
		f.roundTrip(far)
		f.onLoop(func() {})
		require.Contains(f, stack, "gnet/v2.(*eventloop).read(")
		require.NotContains(f, stack, ".(*loop).turn(")
	})
}

func TestRoundTripNeedsNoWakeOrAllocation(t *testing.T) {
	f := newFixture(t)
	_, _, far := f.connect("tcp", echo)
	message, wakeups := make([]byte, 512), f.loop.Stats().Wakeups
	var err error
	allocations := testing.AllocsPerRun(500, func() {
		if _, err = far.Write(message); err == nil {
			_, err = io.ReadFull(far, message)
		}
	})
	require.NoError(t, err)
	require.Zero(t, allocations)
	require.Equal(t, wakeups, f.loop.Stats().Wakeups)
}

// blockOutput writes, on the loop, more than the kernel takes.
func (f fixture) blockOutput(ch *core.Channel) (written []byte) {
	written = noise(2 << 20)
	assert.NoError(f, ch.Write(written))
	ch.Flush()
	assert.Positive(f, ch.Backlog())
	return written
}

// gnet closes at FIN, which it tells from a hang-up only by wrapping io.EOF.
func TestBlockedOutputOutlivesThePeersFIN(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		ch, s, far := f.connect(network, nil)
		var written []byte
		f.onLoop(func() { written = f.blockOutput(ch) })
		require.NoError(f, far.CloseWrite())
		f.eventually("gnet lets go", func() bool { return s.conn == nil })
		f.onLoop(func() { assert.Zero(f, s.lendAt, "FIN was taken for a fault") })
		f.expectThenEOF(far, written)
		await(f, ch.Closed())
	})
}

// gnet's read or the adapter's write takes the socket's error, and the next read would look
// like a clean FIN.
func TestResetKeepsItsCause(t *testing.T) {
	for name, blocked := range map[string]bool{"reading": false, "writing": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ch, _, far := f.connect("tcp", nil)
			if blocked {
				f.onLoop(func() { f.blockOutput(ch) })
			}
			require.NoError(t, far.(*net.TCPConn).SetLinger(0))
			require.NoError(t, far.Close())
			f.eventually("the channel fails", func() bool { return ch.Err() != nil })
			if err := ch.Err(); !blocked || runtime.GOOS == "linux" {
				require.ErrorIs(t, err, syscall.ECONNRESET) // elsewhere a write may say EPIPE
			}
		})
	}
}

func TestLastWordsOutliveAFailedWrite(t *testing.T) {
	f := newFixture(t)
	var heard string
	ch, _, far := f.connect("unix", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) { heard += string(in.Bytes()) }))
	})
	f.onLoop(func() {
		f.blockOutput(ch)
		_, err := far.Write([]byte("too much"))
		assert.NoError(t, err)
		assert.NoError(t, far.Close())
	})
	f.eventually("the channel fails", func() bool { return ch.Err() != nil })
	require.Equal(t, "too much", heard)
}

func TestPauseTakesTheStreamBackOnlyForInput(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		ch, s, far := f.connect(network, echo)
		var resume func()
		f.onLoop(func() {
			resume = ch.Pause()
			assert.NotNil(f, s.conn)
		})
		_, err := far.Write([]byte("held"))
		require.NoError(f, err)
		f.eventually("gnet lets go", func() bool { return s.conn == nil })
		resume()
		f.awaitLent(s)
		require.NoError(f, far.CloseWrite())
		f.expectThenEOF(far, []byte("held"))
	})
}

func TestStreamStaysWholeThroughHandovers(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		dice, handovers := rand.New(rand.NewPCG(1, 2)), 0
		var s *stream
		ch, connected, far := f.connect(network, func(ch *core.Channel) error {
			return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
				for p := in.Bytes(); len(p) > 0; {
					n := min(len(p), 1+dice.IntN(20<<10))
					c.Write(p[:n])
					p = p[n:]
				}
				if dice.IntN(3) == 0 && s.conn != nil {
					handovers++
					s.takeBack()
					s.chooseReader()
				}
			}))
		})
		f.onLoop(func() { s = connected })
		sent := noise(8 << 20)
		go func() {
			_, err := far.Write(sent)
			assert.NoError(f, err)
			assert.NoError(f, far.CloseWrite())
		}()
		f.eventually("the output blocks", func() bool { return !ch.Writable() })
		f.expectThenEOF(far, sent)
		f.onLoop(func() { assert.Greater(f, handovers, 10) })
	})
}

func TestLendingKeepsSocketOptionsAndAddresses(t *testing.T) {
	f := newFixture(t)
	near, _ := f.sockets("tcp")
	require.NoError(t, near.(*net.TCPConn).SetNoDelay(false))
	require.NoError(t, near.(*net.TCPConn).SetKeepAlive(false))
	s := f.streamOf(await(f, f.group.AdoptAsync(near, nil)))
	f.awaitLent(s)
	for _, option := range [][2]int{{unix.IPPROTO_TCP, unix.TCP_NODELAY}, {unix.SOL_SOCKET, unix.SO_KEEPALIVE}} {
		value, err := unix.GetsockoptInt(s.fd, option[0], option[1])
		require.NoError(t, err)
		require.Zero(t, value)
	}

	ch, _, far := f.connect("unix", nil) // gnet renames the address of what it is given
	require.Equal(t, far.RemoteAddr().String(), ch.LocalAddr().String())
}

func TestCarrierIsClosedOnExec(t *testing.T) {
	checkLeaks(t)
	carrier, err := newCarrier(unix.Stderr)
	require.NoError(t, err)
	require.NoError(t, netsock.WithDescriptor(carrier.(syscall.Conn), func(fd uintptr) error {
		flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0)
		assert.Equal(t, unix.FD_CLOEXEC, flags)
		return err
	}))
	require.NoError(t, carrier.Close())
}

func TestSocketResetBeforeItIsLent(t *testing.T) {
	f := newFixture(t)
	near, far := f.sockets("tcp")
	require.NoError(t, far.(*net.TCPConn).SetLinger(0))
	require.NoError(t, far.Close())
	ch := await(f, f.group.AdoptAsync(near, nil))
	f.eventually("the channel fails", func() bool { return ch.Err() != nil })
	require.ErrorIs(t, ch.Err(), syscall.ECONNRESET)
}

func TestAbortWhileBeingLent(t *testing.T) {
	f := newFixture(t)
	near, far := f.sockets("tcp")
	var resume func()
	ch := await(f, f.group.AdoptAsync(near, func(ch *core.Channel) error {
		resume = ch.Pause()
		return nil
	}))
	s := f.streamOf(ch)
	f.onLoop(func() {
		resume()
		s.SetReading(true)
		assert.True(t, s.awaited)
		ch.Abort(nil)
	})
	_, err := far.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

type eofRecorder struct{ heard string }

func (r *eofRecorder) OnRead(_ *core.Context, in any) { r.heard += string(in.(*core.Buffer).Bytes()) }

func (r *eofRecorder) OnEOF(c *core.Context) {
	r.heard += "<EOF>"
	c.FireEOF()
}

// A decoder gives up its last frame only at EOF.
func TestFINOutlivesAWriteToAClosedPeer(t *testing.T) {
	f := newFixture(t)
	var recorder eofRecorder
	ch, _, far := f.connect("unix", func(ch *core.Channel) error { return ch.Pipeline().Add(&recorder) })
	f.onLoop(func() {
		_, err := far.Write([]byte("goodbye"))
		assert.NoError(t, err)
		assert.NoError(t, far.Close())
		assert.NoError(t, ch.Write([]byte("too late")))
		ch.Flush()
	})
	f.eventually("the channel closes", func() bool { return ch.Err() != nil })
	require.Equal(t, "goodbye<EOF>", recorder.heard)
	require.ErrorIs(t, ch.Err(), syscall.EPIPE)
}
