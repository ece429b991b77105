//go:build servers && linux

// Command nbiows is the benchmarks' WebSocket server on nbio, with its handlers
// on the poller, which is its fastest setting.
package main

import (
	"context"
	"net/http"

	"github.com/lesismal/nbio/logging"
	"github.com/lesismal/nbio/nbhttp"
	"github.com/lesismal/nbio/nbhttp/websocket"

	"github.com/gyre/gyre/bench/internal/wspeer"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	logging.SetLevel(logging.LevelError)
	var room wspeer.Room[*websocket.Conn]
	echoes, joins := websocket.NewUpgrader(), websocket.NewUpgrader()
	echoes.EnableCompression(spec.Program == served.WebSocketDeflate)
	// A failed write closes the connection, so its error needs no handling.
	echoes.OnMessage(func(conn *websocket.Conn, kind websocket.MessageType, data []byte) { _ = conn.WriteMessage(kind, data) })
	joins.OnMessage(func(_ *websocket.Conn, kind websocket.MessageType, data []byte) {
		room.Each(func(member *websocket.Conn) { _ = member.WriteMessage(kind, data) })
	})
	engine := nbhttp.NewEngine(nbhttp.Config{
		Network: "tcp4", Addrs: []string{spec.Addr}, NPoller: spec.Loops, ReleaseWebsocketPayload: true,
		ServerExecutor: func(handle func()) { handle() },
		Handler: wspeer.Routes(func(w http.ResponseWriter, r *http.Request) {
			_, _ = echoes.Upgrade(w, r, nil)
		}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = room.Join(func() (*websocket.Conn, error) { return joins.Upgrade(w, r, nil) })
		}),
	})
	if err := engine.Start(); err != nil {
		return served.Server{}, err
	}
	return served.Server{Addr: engine.AddrConfigs[0].Addr, Stop: func() error { return engine.Shutdown(context.Background()) }}, nil
}
