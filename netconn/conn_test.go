package netconn_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/netconn"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/transport/oio"
)

var patience = testenv.Scaled(20 * time.Second)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newGroupOn(t *testing.T, on core.Transport, options ...core.Option) *core.Group {
	group, err := core.NewGroup(on, options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(patient(t))) })
	return group
}

func newGroup(t *testing.T) *core.Group {
	return newGroupOn(t, transport.Default(), core.WithLogger(slog.New(slog.DiscardHandler)))
}

func closeLater(t *testing.T, c io.Closer) { t.Cleanup(func() { _ = c.Close() }) }

func listen(t *testing.T, group *core.Group, initialize core.Initializer, options ...core.ChannelOption) *netconn.Listener {
	listener, err := netconn.Listen(t.Context(), group, "tcp", "127.0.0.1:0", initialize, options...)
	require.NoError(t, err)
	closeLater(t, listener)
	return listener
}

func dialPlain(t *testing.T, addr net.Addr) *net.TCPConn {
	peer, err := net.Dial("tcp", addr.String())
	require.NoError(t, err)
	closeLater(t, peer)
	require.NoError(t, peer.SetDeadline(time.Now().Add(patience)))
	return peer.(*net.TCPConn)
}

// accepted returns a connection whose peer is one of package net.
func accepted(t *testing.T, group *core.Group, initialize core.Initializer) (*netconn.Conn, *net.TCPConn) {
	listener := listen(t, group, initialize)
	peer := dialPlain(t, listener.Addr())
	conn, err := listener.Accept()
	require.NoError(t, err)
	closeLater(t, conn)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(*netconn.Conn), peer
}

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func inBackground(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return done
}

func eventually(t *testing.T, condition func() bool, what string) {
	t.Helper()
	require.Eventually(t, condition, patience, time.Millisecond, what)
}

func testContract(t *testing.T, on core.Transport, server, client core.Initializer) {
	t.Parallel()
	group := newGroupOn(t, on)
	listener := listen(t, group, server)
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		dialled, err := netconn.Dial(t.Context(), group, "tcp", listener.Addr().String(), client)
		if err != nil {
			return nil, nil, nil, err
		}
		conn, err := listener.Accept()
		return dialled, conn, func() { _, _ = dialled.Close(), conn.Close() }, err
	})
}

func TestNetConnContract(t *testing.T) {
	for _, on := range []core.Transport{transport.Default(), oio.New()} {
		t.Run(on.Info().Name, func(t *testing.T) { testContract(t, on, nil, nil) })
	}
	t.Run("behind TLS", func(t *testing.T) {
		ca := testcert.New(t)
		server, err := handler.NewTLS(ca.Server())
		require.NoError(t, err)
		client, err := handler.NewTLS(ca.Client())
		require.NoError(t, err)
		testContract(t, transport.Default(),
			func(ch *core.Channel) error { return ch.Pipeline().Add(server.Server()) },
			func(ch *core.Channel) error { return ch.Pipeline().Add(client.Client("localhost")) })
	})
}

func TestAnswerFollowsThePeersFIN(t *testing.T) {
	conn, peer := accepted(t, newGroup(t), nil)
	_, err := peer.Write([]byte("question"))
	require.NoError(t, errors.Join(err, peer.CloseWrite()))
	question, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "question", string(question))

	answer := noise(1 << 20)
	sent := inBackground(func() error {
		_, err := conn.Write(answer)
		return errors.Join(err, conn.Close())
	})
	got, err := io.ReadAll(peer)
	require.NoError(t, errors.Join(err, <-sent))
	assert.True(t, bytes.Equal(answer, got))
}

func TestInputOutlastsTheChannel(t *testing.T) {
	conn, peer := accepted(t, newGroup(t), nil)
	require.NoError(t, conn.CloseWrite())
	_, err := conn.Write([]byte("late"))
	require.ErrorIs(t, err, syscall.EPIPE)
	_, err = peer.Read(make([]byte, 1))
	require.Equal(t, io.EOF, err)

	_, err = peer.Write([]byte("answer"))
	require.NoError(t, errors.Join(err, peer.Close()))
	_, err = conn.Channel().Closed().Wait(patient(t))
	require.NoError(t, err)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "answer", string(answer))
}

func TestOnlyFINReadsAsEOF(t *testing.T) {
	errHandler := errors.New("bad frame")
	for name, c := range map[string]struct {
		end  func(*netconn.Conn, *net.TCPConn)
		want error
	}{
		"reset":           {func(_ *netconn.Conn, peer *net.TCPConn) { _, _ = peer.SetLinger(0), peer.Close() }, syscall.ECONNRESET},
		"abort":           {func(conn *netconn.Conn, _ *net.TCPConn) { conn.Channel().Abort(nil) }, core.ErrAborted},
		"channel closed":  {func(conn *netconn.Conn, _ *net.TCPConn) { conn.Channel().Close() }, net.ErrClosed},
		"handler's error": {func(_ *netconn.Conn, peer *net.TCPConn) { _, _ = peer.Write([]byte("x")) }, errHandler},
	} {
		t.Run(name, func(t *testing.T) {
			conn, peer := accepted(t, newGroup(t), func(ch *core.Channel) error {
				return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, _ *core.Buffer) { c.FireError(errHandler) }))
			})
			c.end(conn, peer)
			_, err := conn.Read(make([]byte, 1))
			require.ErrorIs(t, err, c.want)
			assert.IsType(t, &net.OpError{}, err)
			_, _ = conn.Channel().Closed().Wait(patient(t))
			_, err = conn.Write([]byte("x"))
			assert.ErrorIs(t, err, net.ErrClosed)
		})
	}
}

func TestUnreadInputIsBounded(t *testing.T) {
	group := newGroup(t)
	conn, peer := accepted(t, group, nil)
	flood := noise(8 << 20)
	sent := inBackground(func() error {
		_, err := peer.Write(flood)
		return errors.Join(err, peer.Close())
	})
	eventually(t, conn.Channel().Paused, "the channel pauses")

	var got []byte
	for p := make([]byte, 5000); ; {
		require.LessOrEqual(t, group.Stats().BytesRead-int64(len(got)), int64(512<<10))
		n, err := conn.Read(p)
		got = append(got, p[:n]...)
		if err != nil {
			require.Equal(t, io.EOF, err)
			break
		}
	}
	require.NoError(t, <-sent)
	assert.True(t, bytes.Equal(flood, got))
}

// stall starts a write that is too much for a peer that does not read.
func stall(t *testing.T, conn *netconn.Conn, counted *int) (flood []byte, done <-chan error) {
	flood = noise(32 << 20)
	done = inBackground(func() (err error) {
		*counted, err = conn.Write(flood)
		return err
	})
	eventually(t, func() bool { return !conn.Channel().Writable() }, "the backlog fills")
	return flood, done
}

func TestInterruptedWriteCountsWhatArrives(t *testing.T) {
	for want, interrupt := range map[error]func(*netconn.Conn) error{
		os.ErrDeadlineExceeded: func(c *netconn.Conn) error { return c.SetWriteDeadline(time.Now().Add(10 * time.Millisecond)) },
		net.ErrClosed:          (*netconn.Conn).Close,
		syscall.EPIPE:          (*netconn.Conn).CloseWrite,
	} {
		t.Run(want.Error(), func(t *testing.T) {
			conn, peer := accepted(t, newGroup(t), nil)
			var counted int
			flood, done := stall(t, conn, &counted)
			require.NoError(t, interrupt(conn))
			require.ErrorIs(t, <-done, want)
			assert.LessOrEqual(t, conn.Channel().Backlog(), int64(128<<10))

			_ = conn.Close()
			got, err := io.ReadAll(peer)
			require.NoError(t, err)
			assert.Equal(t, counted, len(got))
			assert.True(t, bytes.HasPrefix(flood, got))
		})
	}
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	const writers, size = 4, 1 << 20
	conn, peer := accepted(t, newGroup(t), nil)
	var writing sync.WaitGroup
	defer writing.Wait()
	for i := range byte(writers) {
		writing.Go(func() {
			_, err := conn.Write(bytes.Repeat([]byte{i}, size))
			assert.NoError(t, err)
		})
	}
	for range writers {
		got := make([]byte, size)
		_, err := io.ReadFull(peer, got)
		require.NoError(t, err)
		assert.Equal(t, size, bytes.Count(got, got[:1]))
	}
}

func TestClosedConnRefusesEverything(t *testing.T) {
	conn, _ := accepted(t, newGroup(t), nil)
	require.NoError(t, conn.Close())
	_, readErr := conn.Read(make([]byte, 1))
	_, writeErr := conn.Write(nil)
	for _, err := range []error{readErr, writeErr, conn.Close(), conn.CloseWrite(), conn.SetDeadline(time.Now())} {
		assert.ErrorIs(t, err, net.ErrClosed)
	}
}

func TestWaitingOnALoopFails(t *testing.T) {
	group := newGroup(t)
	listener := listen(t, group, nil)
	conn, _ := accepted(t, group, nil)
	var counted int
	_, stalled := stall(t, conn, &counted)
	for loop := range group.Loops() {
		errs, err := core.Submit(loop, func() (errs [3]error, _ error) {
			_, errs[0] = conn.Read(make([]byte, 1))
			_, errs[1] = conn.Write([]byte("x"))
			_, errs[2] = listener.Accept()
			return errs, nil
		}).Wait(patient(t))
		require.NoError(t, err)
		for _, err := range errs {
			assert.ErrorIs(t, err, core.ErrOnLoop)
		}
	}
	conn.Channel().Abort(nil)
	assert.ErrorIs(t, <-stalled, core.ErrAborted)
}

// inverter stands for a cipher.
type inverter struct{}

func invert(p []byte) []byte {
	inverted := make([]byte, len(p))
	for i, b := range p {
		inverted[i] = ^b
	}
	return inverted
}

func (inverter) OnRead(c *core.Context, msg any) { c.FireRead(invert(msg.(*core.Buffer).Bytes())) }

func (inverter) OnWrite(c *core.Context, msg any) error {
	c.WriteBytes(invert(msg.(*core.Buffer).Bytes()))
	return nil
}

func TestBytesPassThroughOtherHandlers(t *testing.T) {
	conn, peer := accepted(t, newGroup(t), func(ch *core.Channel) error { return ch.Pipeline().Add(inverter{}) })
	_, err := peer.Write(invert([]byte("in")))
	require.NoError(t, errors.Join(err, peer.CloseWrite()))
	in, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "in", string(in))

	_, err = conn.Write([]byte("out"))
	require.NoError(t, errors.Join(err, conn.Close()))
	out, err := io.ReadAll(peer)
	require.NoError(t, err)
	assert.Equal(t, "out", string(invert(out)))
}

func TestOtherMessagesAreAnError(t *testing.T) {
	conn, peer := accepted(t, newGroup(t), func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.FireRead(in.Len()) }))
	})
	_, err := peer.Write([]byte("x"))
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 1))
	assert.ErrorContains(t, err, "message of type int")
}

func TestMisuseIsRefused(t *testing.T) {
	group := newGroup(t)
	conn, _ := accepted(t, group, nil)
	_, err := netconn.Wrap(conn.Channel())
	assert.ErrorContains(t, err, "off the channel's loop")

	_, dialErr := netconn.Dial(t.Context(), group, "udp", conn.LocalAddr().String(), nil)
	_, listenErr := netconn.Listen(t.Context(), group, "udp", "127.0.0.1:0", nil)
	_, wrapErr := group.ListenPacket(t.Context(), "udp", "127.0.0.1:0", func(ch *core.Channel) error {
		_, err := netconn.Wrap(ch)
		return err
	})
	for _, err := range []error{dialErr, listenErr, wrapErr} {
		assert.ErrorContains(t, err, "only streams")
	}
}
