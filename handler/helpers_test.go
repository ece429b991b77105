package handler_test

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

// patience bounds a wait that should end at once.
var patience = testenv.Scaled(20 * time.Second)

var quiet = core.WithLogger(slog.New(slog.DiscardHandler))

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func open(loop *looptest.Loop, handlers ...core.Handler) *looptest.Channel {
	return loop.NewChannel(pipeline(handlers...))
}

func pipeline(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

func done[T any](future *core.Future[T]) bool {
	select {
	case <-future.Done():
		return true
	default:
		return false
	}
}

// outcome is the error of a future that must have completed.
func outcome[T any](t *testing.T, future *core.Future[T]) error {
	t.Helper()
	require.True(t, done(future), "the future is pending")
	_, err := future.Wait(context.Background())
	return err
}

// witness keeps what reaches it, and swallows errors as a careless handler would.
type witness struct {
	data   []byte
	events []any
	errs   []error
	eofs   int
}

func (w *witness) OnRead(_ *core.Context, msg any) {
	w.data = append(w.data, msg.(*core.Buffer).Bytes()...)
}
func (w *witness) OnEvent(_ *core.Context, event any) { w.events = append(w.events, event) }
func (w *witness) OnError(_ *core.Context, err error) { w.errs = append(w.errs, err) }

func (w *witness) OnEOF(c *core.Context) {
	w.eofs++
	c.FireEOF()
}

var echo = core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })

func newGroup(t *testing.T) *core.Group {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(2), quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(bounded(t))) })
	return group
}

func listen(t *testing.T, group *core.Group, initialize core.Initializer, options ...core.ChannelOption) string {
	listener, err := group.Listen(bounded(t), "tcp", "127.0.0.1:0", initialize, options...)
	require.NoError(t, err)
	return listener.Addr().String()
}

func dial(t *testing.T, addr string) *net.TCPConn {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		panic(t.Name() + ": nothing arrived")
	}
}
