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

	"github.com/panjf2000/gnet/v2"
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

type writeRecorder struct {
	gnet.Conn
	written []byte
}

func (r *writeRecorder) Write(p []byte) (int, error) {
	r.written = append(r.written, p...)
	return r.Conn.Write(p)
}

func TestGnetReadsAndWrites(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		var stack string
		_, s, far := f.connect(network, func(ch *core.Channel) error {
			return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
				stack = string(debug.Stack())
				c.Write(in)
			}))
		})
		var recorder writeRecorder
		f.onLoop(func() { recorder.Conn, s.conn = s.conn, &recorder })
		f.roundTrip(far)
		f.onLoop(func() { s.conn = recorder.Conn })
		require.Contains(f, stack, "gnet/v2.(*eventloop).read(")
		require.NotContains(f, stack, ".(*loop).turn(")
		require.Equal(f, "ping", string(recorder.written))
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

// blockOutput writes, on the loop, until gnet keeps some of it. It returns all
// that was written and how much of that is in the kernel.
func (f fixture) blockOutput(ch *core.Channel, s *stream) (written []byte, inKernel int) {
	written = noise(2 << 20)
	assert.NoError(f, ch.Write(written))
	ch.Flush()
	assert.Positive(f, s.buffered())
	assert.LessOrEqual(f, s.buffered(), maxWrite)
	return written, int(f.loop.Stats().BytesWritten)
}

// gnet writes what it can of its buffer after OnClose. With room in the socket
// that would be sent twice.
func TestOutputIsRecalledFromGnet(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		ch, s, far := f.connect(network, nil)
		var written []byte
		var inKernel int
		f.onLoop(func() {
			written, inKernel = f.blockOutput(ch, s)
			_, err := io.CopyN(io.Discard, far, int64(inKernel))
			assert.NoError(f, err)
			assert.NoError(f, s.conn.EventLoop().Close(s.conn), "gnet's poller must forget the socket")
			ch.Close()
		})
		f.expectThenEOF(far, written[inKernel:])
	})
}

func TestOutputThatGnetSentUnannouncedIsCountedOnce(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		ch, s, far := f.connect(network, nil)
		var written []byte
		var inKernel int
		f.onLoop(func() {
			written, inKernel = f.blockOutput(ch, s)
			_, err := io.CopyN(io.Discard, far, int64(inKernel))
			assert.NoError(f, err)
			assert.NoError(f, s.conn.Flush()) // as gnet does when it next polls
			s.takeBack()
			assert.Positive(f, s.ahead)
			ch.Close()
		})
		f.expectThenEOF(far, written[inKernel:])
		require.EqualValues(f, len(written), f.loop.Stats().BytesWritten)
	})
}

func TestOutputThatGnetSentInPartIsResumed(t *testing.T) {
	f := newFixture(t)
	ch, s, far := f.connect("unix", nil)
	require.NoError(t, unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, maxWrite/8))
	var written []byte
	var inKernel int
	f.onLoop(func() {
		written, inKernel = f.blockOutput(ch, s)
		_, err := io.CopyN(io.Discard, far, int64(inKernel))
		assert.NoError(t, err)
		assert.NoError(t, s.conn.Flush())
		assert.Positive(t, s.buffered())
		assert.Less(t, s.buffered(), s.ahead)
		s.takeBack()
		ch.Close()
	})
	f.expectThenEOF(far, written[inKernel:])
}

// gnet closes at FIN, which it tells from a hang-up only by wrapping io.EOF.
func TestBlockedOutputOutlivesThePeersFIN(t *testing.T) {
	onEachNetwork(t, func(f fixture, network string) {
		ch, s, far := f.connect(network, nil)
		var written []byte
		f.onLoop(func() { written, _ = f.blockOutput(ch, s) })
		require.NoError(f, far.CloseWrite())
		f.eventually("gnet lets go", func() bool { return s.conn == nil })
		f.onLoop(func() { assert.Zero(f, s.lendAt, "FIN was taken for a fault") })
		f.expectThenEOF(far, written)
		await(f, ch.Closed())
	})
}

// gnet's read or write takes the socket's error, and the next read would look
// like a clean FIN.
func TestResetKeepsItsCause(t *testing.T) {
	for name, blocked := range map[string]bool{"reading": false, "writing": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ch, s, far := f.connect("tcp", nil)
			if blocked {
				f.onLoop(func() { f.blockOutput(ch, s) })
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

// gnet writes before it reads, and closes when that fails.
func TestLastWordsOutliveAFailedWrite(t *testing.T) {
	f := newFixture(t)
	var heard string
	ch, s, far := f.connect("unix", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) { heard += string(in.Bytes()) }))
	})
	f.onLoop(func() {
		f.blockOutput(ch, s)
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

func TestPauseForASlowPeerLeavesInputInTheKernel(t *testing.T) {
	f := newFixture(t)
	ch, s, far := f.connect("tcp", nil)
	var written []byte
	f.onLoop(func() {
		written, _ = f.blockOutput(ch, s)
		ch.Pause()
		assert.Nil(t, s.conn)
		ch.Close()
	})
	f.expectThenEOF(far, written)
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
