package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// start runs serve until the test ends, and returns its address.
func start(t *testing.T, initialize core.Initializer) string {
	ctx, ready, ended := servertest.Context(t), make(chan string, 1), make(chan error, 1)
	go func() { ended <- serve(ctx, "127.0.0.1:0", initialize, func(addr string) { ready <- addr }) }()
	select {
	case addr := <-ready:
		t.Cleanup(func() { assert.NoError(t, <-ended) })
		return addr
	case err := <-ended:
		t.Fatal(err)
		return ""
	}
}

func echo(ch *core.Channel) error {
	return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
		c.Write(in)
	}))
}

func TestEcho(t *testing.T) {
	conn := servertest.Dial(t, start(t, echo))
	servertest.Send(t, conn, "hello")
	servertest.Expect(t, conn, "hello")
}

func TestShout(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(shout)
	ch.FeedString("hel", "lo\r\nwor", "ld\n")
	assert.Equal(t, "HELLO\nWORLD\n", string(ch.Output()))
}

type record struct {
	kind byte
	text string
}

func decodeRecord(c *core.Context, in *codec.Input) error {
	if !in.Need(3) {
		return nil
	}
	kind, size := in.Bytes()[0], int(binary.BigEndian.Uint16(in.Bytes()[1:]))
	if kind != 'Q' && kind != 'A' {
		return fmt.Errorf("unknown kind of record %q", kind)
	}
	if in.Need(3 + size) {
		c.FireRead(record{kind, string(in.Next(3 + size)[3:])})
	}
	return nil
}

func records(ch *core.Channel) error {
	return ch.Pipeline().Add(codec.Decoder(4096, decodeRecord))
}

func TestRecords(t *testing.T) {
	got := looptest.CheckSplits(t, []byte("Q\x00\x02hiA\x00\x00Q\x00\x09cut"), records)
	assert.Equal(t, []any{record{'Q', "hi"}, record{'A', ""}}, got.Messages)
	assert.ErrorIs(t, errors.Join(got.Errors...), codec.ErrTruncated)
}

func TestUnknownRecord(t *testing.T) {
	got := looptest.CheckSplits(t, []byte("X\x00\x00"), records)
	assert.ErrorContains(t, errors.Join(got.Errors...), "unknown kind of record 'X'")
}

func impatient(ch *core.Channel) error {
	return ch.Pipeline().Add(
		codec.LineDecoder(1024),
		codec.LineEncoder("\n"),
		handler.ReadTimeout(time.Minute),
		core.OnMessage(shoutBack),
	)
}

func TestTimeout(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(impatient)
	ch.Loop().Advance(time.Minute)
	assert.ErrorIs(t, ch.Err(), handler.ErrReadTimeout)
}

func withTLS(config *tls.Config, initialize core.Initializer) (core.Initializer, error) {
	secure, err := handler.NewTLS(config)
	return func(ch *core.Channel) error {
		if err := ch.Pipeline().Add(secure.Server()); err != nil {
			return err
		}
		return initialize(ch)
	}, err
}

func TestTLS(t *testing.T) {
	authority := testcert.New(t)
	initialize, err := withTLS(authority.Server(), shout)
	require.NoError(t, err)
	conn := tls.Client(servertest.Dial(t, start(t, initialize)), authority.Client())
	servertest.Send(t, conn, "secret\n")
	servertest.Expect(t, conn, "SECRET\n")
	assert.NoError(t, conn.Close())
}

func lookUp(executors *core.Group, query func(key string) string) (core.Initializer, error) {
	offloader, err := handler.NewOffloader(executors)
	return func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			codec.LineDecoder(1024),
			codec.LineEncoder("\n"),
			handler.Offload(offloader, func(ch *core.Channel, key *core.Buffer) error {
				return ch.Write(query(key.String()))
			}),
		)
	}, err
}

func TestBlockingWork(t *testing.T) {
	executors, err := core.NewExecutorGroup(core.WithLoops(2))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, executors.Shutdown(context.Background())) })
	initialize, err := lookUp(executors, func(key string) string { return "value of " + key })
	require.NoError(t, err)
	conn := servertest.Dial(t, start(t, initialize))
	servertest.Send(t, conn, "a\nb\n")
	require.NoError(t, conn.CloseWrite())
	servertest.Expect(t, conn, "value of a\nvalue of b\n")
}

func ask(ctx context.Context, group *core.Group, addr, question string) (string, error) {
	answer, complete := core.NewPromise[string](group.Next())
	ch, err := group.Dial(ctx, "tcp", addr, func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			codec.LineDecoder(1024),
			codec.LineEncoder("\n"),
			core.OnMessage(func(_ *core.Context, line *core.Buffer) { complete(line.String(), nil) }),
		)
	})
	if err != nil {
		return "", err
	}
	defer ch.Close()
	ch.Closed().OnComplete(func(_ struct{}, err error) { complete("", cmp.Or(err, io.ErrUnexpectedEOF)) })
	if _, err := ch.Send(question).Wait(ctx); err != nil {
		return "", err
	}
	return answer.Wait(ctx)
}

func TestClient(t *testing.T) {
	ctx, group := servertest.Context(t), servertest.Group(t)
	answer, err := ask(ctx, group, start(t, shout), "anyone there?")
	require.NoError(t, err)
	assert.Equal(t, "ANYONE THERE?", answer)

	hangUp := func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, _ *core.Buffer) { c.Close() }))
	}
	_, err = ask(ctx, group, start(t, hangUp), "hello?")
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}
