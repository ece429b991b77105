//go:build servers

// Command gorilla is the benchmarks' WebSocket server on gorilla/websocket.
package main

import (
	"bytes"
	"net/http"

	"github.com/gorilla/websocket"

	"github.com/gyre/gyre/bench/internal/wspeer"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

// read gives each message to handle, in a buffer that it reuses.
func read(conn *websocket.Conn, handle func(kind int, data []byte) error) {
	defer func() { _ = conn.Close() }()
	var data bytes.Buffer
	for {
		kind, reader, err := conn.NextReader()
		if data.Reset(); err == nil {
			_, err = data.ReadFrom(reader)
		}
		if err != nil || handle(kind, data.Bytes()) != nil {
			return
		}
	}
}

func listen(spec served.Spec) (served.Server, error) {
	upgrader := websocket.Upgrader{EnableCompression: spec.Program == served.WebSocketDeflate}
	var room wspeer.Room[*websocket.Conn]
	broadcast := func(kind int, data []byte) error {
		prepared, err := websocket.NewPreparedMessage(kind, data)
		if err == nil {
			room.Each(func(member *websocket.Conn) { _ = member.WritePreparedMessage(prepared) })
		}
		return err
	}
	return wspeer.Listen(spec, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := upgrader.Upgrade(w, r, nil); err == nil {
			go read(conn, conn.WriteMessage)
		}
	}, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := room.Join(func() (*websocket.Conn, error) { return upgrader.Upgrade(w, r, nil) }); err == nil {
			go read(conn, broadcast)
		}
	})
}
