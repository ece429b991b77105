//go:build servers

// Package gyresockets serves the routes of examples/push inside a benchmark's server,
// which can collect its garbage, take a profile and share its group when asked.
// Any other path sends the request's body back, over either version of HTTP.
package gyresockets

import (
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/programs"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// Initializer returns the initializer of one of the WebSocket programs.
func Initializer(spec served.Spec) (core.Initializer, error) {
	// The load answers no pings. A timer costs the same whatever its period.
	options := []websocket.ServerOption{websocket.WithHeartbeat(24 * time.Hour)}
	if spec.Program == served.WebSocketDeflate {
		options = append(options, websocket.WithDeflate())
	}
	sockets, err := websocket.NewServer(options...)
	if err != nil {
		return nil, err
	}
	members := core.NewChannelSet(core.AbortSlow)
	echo := programs.Only(core.OnMessage(func(c *core.Context, m *websocket.Message) { c.Write(m) }))
	speak := core.OnMessage(func(c *core.Context, m *websocket.Message) { c.FireError(members.Broadcast(m, nil)) })
	join := func(ch *core.Channel) error {
		members.Add(ch)
		return ch.Pipeline().Add(speak)
	}
	web, err := http2.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		switch r.Path() {
		case "/ws":
			sockets.Upgrade(w, r, echo)
		case "/room":
			sockets.Upgrade(w, r, join)
		default:
			_ = w.Relay(200, r.Body()) // fails only if the client has gone
		}
	})
	if err != nil {
		return nil, err
	}
	return web.Serve, nil
}
