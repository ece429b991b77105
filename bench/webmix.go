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

	"github.com/gyre/gyre/internal/tools/measure/load"
)

// A webMix is the part of a mix that speaks HTTP and WebSocket.
type webMix struct {
	addr netip.AddrPort

	requests, abandoned                 atomic.Int64
	lasting, delivered, echoed, dropped atomic.Int64
}

func (m *webMix) tally() [][]string {
	return [][]string{
		{"HTTP bodies echoed", count(m.requests.Load())},
		{"HTTP answers abandoned part of the way", count(m.abandoned.Load())},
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

// post makes requests on one connection, with a length or in chunks, and may walk away from the last.
func (m *webMix) post(ctx context.Context, random *rand.Rand, data []byte) error {
	client := &http.Client{Transport: &http.Transport{}, Timeout: patience}
	defer client.CloseIdleConnections()
	for left := 1 + random.IntN(20); left > 0; left-- {
		want, done := someOf(random, data), &m.requests
		var body io.Reader = bytes.NewReader(want)
		if random.IntN(2) == 0 {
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
		var answer io.Reader = response.Body
		if left == 1 && random.IntN(2) == 0 {
			want, done = want[:len(want)/2], &m.abandoned
			answer = io.LimitReader(answer, int64(len(want)))
		}
		got, err := io.ReadAll(answer)
		if _ = response.Body.Close(); err != nil || !bytes.Equal(got, want) {
			return fmt.Errorf("%s, with %d of %d bytes: %w", response.Status, len(got), len(want), errors.Join(err, errCorrupt))
		}
		done.Add(1)
	}
	return pause(ctx, 10*time.Millisecond)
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
