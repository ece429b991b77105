// Push serves WebSockets. /ws echoes each message, /room sends each message to
// every member, and / is a chat page for that room.
//
// A slow client does not hold up the others. The server stops reading from a client
// that does not read its echoes, and drops a member that falls behind the room.
package main

import (
	"context"
	_ "embed"
	"flag"
	"net"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
)

const maxEcho = 32 << 20 // bytes

//go:embed chat.html
var chatPage []byte

var deflate = flag.Bool("deflate", false, "compress messages for clients that offer it")

func main() { server.Main("127.0.0.1:7006", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	var options []websocket.ServerOption
	if *deflate {
		options = append(options, websocket.WithDeflate())
	}
	routes, err := newRoutes(options)
	if err != nil {
		return nil, err
	}
	web, err := http1.NewServer(routes)
	if err != nil {
		return nil, err
	}
	return server.Addr(group.Listen(ctx, "tcp", addr, web.Serve))
}

func newRoutes(options []websocket.ServerOption) (http1.Handler, error) {
	sockets, err := websocket.NewServer(options...)
	if err != nil {
		return nil, err
	}
	largeSockets, err := websocket.NewServer(append(options, websocket.WithMaxMessage(maxEcho))...)
	if err != nil {
		return nil, err
	}
	joinRoom := newRoom()
	return func(w http1.ResponseWriter, r *http1.Request) {
		switch r.Path() {
		case "/ws":
			largeSockets.Upgrade(w, r, startEcho)
		case "/room":
			sockets.Upgrade(w, r, joinRoom)
		case "/":
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			_ = w.Respond(200, chatPage) // fails only if the client has gone
		default:
			_ = w.RespondText(404, "not found\n")
		}
	}, nil
}

var echo = core.OnMessage(func(c *core.Context, m *websocket.Message) { c.Write(m) })

func startEcho(ch *core.Channel) error { return ch.Pipeline().Add(echo) }

// newRoom returns the initializer of a member.
func newRoom() core.Initializer {
	members := core.NewChannelSet(core.AbortSlow)
	speak := core.OnMessage(func(c *core.Context, m *websocket.Message) {
		c.FireError(members.Broadcast(m, nil))
	})
	return func(ch *core.Channel) error {
		members.Add(ch) // A channel leaves the set when it closes.
		return ch.Pipeline().Add(speak)
	}
}
