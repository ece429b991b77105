//go:build servers

// Command coder is the benchmarks' WebSocket server on coder/websocket.
package main

import (
	"bytes"
	"context"
	"net/http"

	"github.com/coder/websocket"

	"github.com/gyre/gyre/bench/internal/wspeer"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

type sender func(context.Context, websocket.MessageType, []byte) error

// relay gives each message to send, in a buffer that it reuses.
func relay(conn *websocket.Conn, send sender) {
	defer func() { _ = conn.CloseNow() }()
	ctx, data := context.Background(), new(bytes.Buffer)
	for {
		kind, message, err := conn.Reader(ctx)
		if err != nil {
			return
		}
		data.Reset()
		if _, err := data.ReadFrom(message); err != nil || send(ctx, kind, data.Bytes()) != nil {
			return
		}
	}
}

func listen(spec served.Spec) (served.Server, error) {
	var options websocket.AcceptOptions
	if spec.Program == served.WebSocketDeflate {
		options.CompressionMode = websocket.CompressionNoContextTakeover
	}
	var room wspeer.Room[*websocket.Conn]
	broadcast := func(ctx context.Context, kind websocket.MessageType, data []byte) error {
		room.Each(func(member *websocket.Conn) { _ = member.Write(ctx, kind, data) })
		return nil
	}
	return wspeer.Listen(spec, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, &options); err == nil {
			go relay(conn, conn.Write)
		}
	}, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := room.Join(func() (*websocket.Conn, error) { return websocket.Accept(w, r, &options) }); err == nil {
			go relay(conn, broadcast)
		}
	})
}
