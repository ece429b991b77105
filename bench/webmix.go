//go:build linux

package main

// This file owns the soak's HTTP and WebSocket clients. They are net/http's and
// gorilla's, so that the server is not judged by its own code.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/gyre/gyre/internal/tools/measure/load"
)

// A webMix is the part of a mix that speaks HTTP and WebSocket.
type webMix struct {
	addr netip.AddrPort

	requests, abandoned                 [2]atomic.Int64 // over HTTP/1.1, and over HTTP/2
	lasting, delivered, echoed, dropped atomic.Int64
}

func (m *webMix) tally() [][]string {
	return [][]string{
		{"HTTP/1.1 bodies echoed", count(m.requests[0].Load())},
		{"HTTP/1.1 answers abandoned part of the way", count(m.abandoned[0].Load())},
		{"HTTP/2 bodies echoed, on concurrent streams", count(m.requests[1].Load())},
		{"HTTP/2 streams reset part of the way", count(m.abandoned[1].Load())},
		{"Round trips on lasting WebSockets", count(m.lasting.Load())},
		{"Deliveries of WebSocket broadcasts", count(m.delivered.Load())},
		{"WebSocket messages in fragments, plain and compressed", count(m.echoed.Load())},
		{"WebSockets reset inside a message", count(m.dropped.Load())},
	}
}

// broadcast keeps a room of members, and has one of them speak for as long as repeat says.
func (m *webMix) broadcast(ctx context.Context, repeat func(step func() error) error) error {
	room, err := load.Dial(ctx, load.Config{Addr: m.addr, Protocol: load.WebSocket, Busy: 50, Size: 2000, Batch: 2, Fanout: true})
	if err != nil {
		return err
	}
	defer room.Close()
	return repeat(func() error {
		result, err := room.Run(ctx, load.Turn{Length: time.Millisecond})
		m.delivered.Add(result.Requests)
		return errors.Join(err, pause(ctx, 20*time.Millisecond))
	})
}

// someOf returns up to a mebibyte of data, and mostly far less.
func someOf(random *rand.Rand, data []byte) []byte {
	size := random.IntN(1<<20) >> (4 * random.IntN(4))
	return data[random.IntN(len(data)-size):][:size]
}

// post makes HTTP/1.1 requests on one connection, and may walk away from the last.
func (m *webMix) post(ctx context.Context, random *rand.Rand, data []byte) error {
	client := &http.Client{Transport: &http.Transport{}, Timeout: patience}
	defer client.CloseIdleConnections()
	for left := 1 + random.IntN(20); left > 0; left-- {
		if err := m.echo(ctx, client, someOf(random, data), random.IntN(2) == 0, left == 1 && random.IntN(2) == 0); err != nil {
			return err
		}
	}
	return pause(ctx, 10*time.Millisecond)
}

// multiplex makes HTTP/2 requests on one connection, several at a time, and resets some of them.
func (m *webMix) multiplex(ctx context.Context, random *rand.Rand, data []byte) error {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(ctx, "http", m.addr.String())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	client := &http.Client{Transport: conn, Timeout: 6 * patience}
	var streams errgroup.Group
	streams.SetLimit(1 + random.IntN(16))
	for range 1 + random.IntN(50) {
		body, sized, abandon := someOf(random, data), random.IntN(2) == 0, random.IntN(5) == 0
		streams.Go(func() error { return m.echo(ctx, client, body, sized, abandon) })
	}
	return errors.Join(streams.Wait(), pause(ctx, 10*time.Millisecond))
}

// echo posts a body, with or without its length, and checks the whole answer or half of it.
func (m *webMix) echo(ctx context.Context, client *http.Client, want []byte, sized, abandon bool) error {
	var body io.Reader = bytes.NewReader(want)
	if !sized {
		body = io.MultiReader(body) // which hides the length
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+m.addr.String(), body)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	var answer io.Reader = response.Body
	done := &m.requests
	if abandon {
		want, done = want[:len(want)/2], &m.abandoned
		answer = io.LimitReader(answer, int64(len(want)))
	}
	if got, err := io.ReadAll(answer); err != nil || !bytes.Equal(got, want) {
		return fmt.Errorf("%s, with %d of %d bytes: %w", response.Status, len(got), len(want), errors.Join(err, errCorrupt))
	}
	done[response.ProtoMajor-1].Add(1)
	return nil
}

// talk echoes messages on one WebSocket, and then closes it or resets it inside a message.
func (m *webMix) talk(ctx context.Context, random *rand.Rand, data []byte) error {
	dialer := websocket.Dialer{EnableCompression: random.IntN(2) == 0, HandshakeTimeout: patience}
	conn, _, err := dialer.DialContext(ctx, "ws://"+m.addr.String()+"/ws", nil)
	if err != nil {
		return err
	}
	tcp := conn.NetConn().(*net.TCPConn)
	defer reset(tcp)
	deadline := time.Now().Add(6 * patience)
	if err := errors.Join(conn.SetReadDeadline(deadline), conn.SetWriteDeadline(deadline)); err != nil {
		return err
	}
	for range 1 + random.IntN(10) {
		want := someOf(random, data)
		want = bytes.Repeat(want[:len(want)/4], 4) // the short ones compress
		writer, err := conn.NextWriter(websocket.BinaryMessage)
		if err == nil {
			_, err = io.Copy(writer, io.MultiReader(bytes.NewReader(want[:len(want)/2]), bytes.NewReader(want[len(want)/2:])))
		}
		if err != nil {
			return err
		}
		if len(want) > 1<<16 && random.IntN(4) == 0 {
			m.dropped.Add(1)
			return nil
		}
		if err := writer.Close(); err != nil {
			return err
		}
		if _, got, err := conn.ReadMessage(); err != nil || !bytes.Equal(got, want) {
			return fmt.Errorf("%d of %d bytes: %w", len(got), len(want), errors.Join(err, errCorrupt))
		}
		m.echoed.Add(1)
	}
	if err := conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(4000, "")); err != nil {
		return err
	}
	if _, _, err := conn.ReadMessage(); !websocket.IsCloseError(err, 4000) {
		return fmt.Errorf("the closing handshake ended with %v", err)
	}
	return pause(ctx, 10*time.Millisecond)
}
