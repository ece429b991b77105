//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gyre/gyre/bench/internal/micro"
	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
)

// A mix is all the kinds of client that a soak runs at once.
type mix struct {
	server        *rig.Rig
	plain, secure netip.AddrPort
	trust         *tls.Config
	conns         int
	seed          uint64
	web           webMix

	lasting, churned, lastingTLS, churnedTLS atomic.Int64 // round trips
	streams, streamed, resets, rebuilds      atomic.Int64
}

func (m *mix) tally() [][]string {
	return append([][]string{
		{"Verified", "Count"},
		{"Round trips on " + count(m.conns) + " lasting connections", count(m.lasting.Load())},
		{"Connect, echo, close", count(m.churned.Load())},
		{"Round trips on lasting TLS connections", count(m.lastingTLS.Load())},
		{"Handshake, echo, reset", count(m.churnedTLS.Load())},
		{"Streams read slowly to their end, plain and TLS", count(m.streams.Load())},
		{"Streams reset part of the way", count(m.resets.Load())},
		{"Bytes of those streams", mebibytes(m.streamed.Load())},
		{"Rebuilds of every selector", count(m.rebuilds.Load())},
	}, m.web.tally()...)
}

// run returns when the time is up and every client has left.
func (m *mix) run(ctx context.Context, length time.Duration) error {
	group, ctx := errgroup.WithContext(ctx)
	end := time.Now().Add(length)
	repeat := func(step func() error) (err error) {
		for first := true; err == nil && (first || time.Now().Before(end)); first = false {
			err = errors.Join(step(), ctx.Err())
		}
		return err
	}
	start := func(name string, client func() error) {
		group.Go(func() error {
			if err := client(); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	echo := func(name string, cfg load.Config, rate float64, total *atomic.Int64) {
		start(name, func() error {
			client, err := load.Dial(ctx, cfg)
			if err != nil {
				return err
			}
			defer client.Close()
			return repeat(func() error {
				result, err := client.Run(ctx, load.Turn{Length: min(length, time.Second), Rate: rate})
				total.Add(result.Requests)
				return err
			})
		})
	}
	echo("lasting connections", load.Config{Addr: m.plain, Busy: m.conns, Size: 512}, 20_000, &m.lasting)
	echo("churn", load.Config{Addr: m.plain, Busy: 16, Size: 100, Churn: true}, 1000, &m.churned)
	echo("lasting TLS", load.Config{Addr: m.secure, TLS: m.trust, Busy: 100, Size: 20 << 10}, 1000, &m.lastingTLS)
	echo("TLS churn", load.Config{Addr: m.secure, TLS: m.trust, Busy: 4, Size: 100, Churn: true}, 50, &m.churnedTLS)
	echo("lasting WebSockets", load.Config{Addr: m.web.addr, Protocol: load.WebSocket, Busy: 100, Size: 200, Batch: 4}, 1000, &m.web.lasting)
	start("broadcasts", func() error { return m.web.broadcast(ctx, repeat) })

	m.seed++
	data := make([]byte, 12<<20)
	_, _ = rand.NewChaCha8([32]byte{byte(m.seed)}).Read(data)
	for i := range 8 {
		random := rand.New(rand.NewPCG(m.seed, uint64(i)))
		start("streams", func() error { return repeat(func() error { return m.stream(ctx, random, data) }) })
	}
	for i := range uint64(2) {
		posts, talks := rand.New(rand.NewPCG(m.seed, 100+i)), rand.New(rand.NewPCG(m.seed, 200+i))
		start("HTTP", func() error { return repeat(func() error { return m.web.post(ctx, posts, data) }) })
		streams := rand.New(rand.NewPCG(m.seed, 300+i))
		start("HTTP/2", func() error { return repeat(func() error { return m.web.multiplex(ctx, streams, data) }) })
		start("WebSocket", func() error { return repeat(func() error { return m.web.talk(ctx, talks, data) }) })
	}
	start("rebuilds", func() error { return repeat(func() error { return m.rebuild(ctx, min(length, 2*time.Second)) }) })
	return group.Wait()
}

func (m *mix) rebuild(ctx context.Context, after time.Duration) error {
	if err := pause(ctx, after); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 6*patience)
	defer cancel()
	rebuilt, err := micro.Rebuild.Call(ctx, m.server.Server, child.None{})
	if rebuilt {
		m.rebuilds.Add(1)
	}
	return err
}

// stream sends a random part of data faster than it reads the echo, often enough
// to make the server stop reading. Then it half-closes and reads to the end, or
// resets the connection part of the way through.
func (m *mix) stream(ctx context.Context, random *rand.Rand, data []byte) error {
	size := 1 + random.IntN(len(data))>>(4*random.IntN(4))
	data = data[random.IntN(len(data)-size+1):][:size]
	secure, rude := random.IntN(3) == 0, random.IntN(2) == 0
	addr := m.plain
	if secure {
		addr = m.secure
	}
	tcp, err := dial(ctx, addr)
	if err != nil {
		return err
	}
	defer reset(tcp)
	var conn interface {
		net.Conn
		CloseWrite() error
	} = tcp
	if secure {
		conn = tls.Client(tcp, m.trust)
	}
	go func() { // a failure shows in what arrives
		if _, err := conn.Write(data); err == nil && !rude {
			_ = conn.CloseWrite()
		}
	}()
	if err := pause(ctx, time.Duration(random.Int64N(int64(settle)))); err != nil {
		return err
	}
	want, done := data, &m.streams
	if rude {
		want, done = data[:random.IntN(size)], &m.resets
	}
	n, err := receive(conn, want, 4*time.Millisecond, !rude)
	if m.streamed.Add(int64(n)); n < len(want) || err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("after %d of %d bytes (TLS: %t): %w", n, size, secure, err)
	}
	done.Add(1)
	return nil
}
