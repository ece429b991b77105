package oio_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/oio"
)

var patience = testenv.Scaled(20 * time.Second)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type constructor func(...oio.Option) core.Transport

var modes = map[string]constructor{"default": oio.New}

func inEachMode(t *testing.T, test func(t *testing.T, open constructor)) {
	for name, open := range modes {
		t.Run(name, func(t *testing.T) { test(t, open) })
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newGroup(t *testing.T, transport core.Transport) *core.Group {
	group, err := core.NewGroup(transport, core.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(patient(t))) })
	return group
}

func echo(ch *core.Channel) error {
	return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }))
}

func listen(t *testing.T, group *core.Group, initialize core.Initializer) string {
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", initialize)
	require.NoError(t, err)
	return listener.Addr().String()
}

func connect(t *testing.T, addr string) net.Conn {
	peer, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	require.NoError(t, peer.SetDeadline(time.Now().Add(patience)))
	return peer
}

func roundTrip(peer net.Conn, p []byte) error {
	if _, err := peer.Write(p); err != nil {
		return err
	}
	_, err := io.ReadFull(peer, p)
	return err
}

func TestCapRefusesUntilALoopRetires(t *testing.T) {
	inEachMode(t, func(t *testing.T, open constructor) {
		group := newGroup(t, open(oio.WithMaxChannels(2)))
		addr := listen(t, group, echo)
		first := connect(t, addr)
		require.NoError(t, roundTrip(first, []byte("x")))

		_, err := group.Dial(t.Context(), "tcp", addr, nil)
		require.ErrorIs(t, err, core.ErrTooManyChannels)
		_, err = connect(t, addr).Read(make([]byte, 1))
		require.Equal(t, io.EOF, err)

		require.NoError(t, first.Close())
		assert.Eventually(t, func() bool { return roundTrip(connect(t, addr), []byte("x")) == nil }, patience, 5*time.Millisecond)
		assert.Positive(t, group.Stats().AcceptErrors)
	})
}

func TestNegativeCapIsRefused(t *testing.T) {
	_, err := core.NewGroup(oio.New(oio.WithMaxChannels(-1)))
	assert.ErrorContains(t, err, "WithMaxChannels(-1)")
}

func TestWrappedSocketsAreRefused(t *testing.T) {
	inEachMode(t, func(t *testing.T, open constructor) {
		group := newGroup(t, open())
		wrapped := struct{ net.Conn }{connect(t, listen(t, group, echo))}
		_, err := group.AdoptAsync(wrapped, nil).Wait(patient(t))
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

// The loop can block on only one of them, and must hear the rest all the same.
func TestManyChannelsShareALoop(t *testing.T) {
	const channels, rounds = 40, 25
	inEachMode(t, func(t *testing.T, open constructor) {
		group := newGroup(t, open())
		addr := listen(t, group, echo)
		for range channels {
			left := rounds
			ch, err := group.Dial(t.Context(), "tcp", addr, func(ch *core.Channel) error {
				return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
					if left--; left > 0 {
						c.Write(in)
					} else {
						c.Close()
					}
				}))
			}, core.OnLoop(group.Next()))
			require.NoError(t, err)
			defer func() {
				_, err := ch.Closed().Wait(patient(t))
				assert.NoError(t, err)
				assert.Zero(t, left)
			}()
			require.NoError(t, ch.Write("x"))
		}
	})
}
