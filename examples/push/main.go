// Push serves WebSockets. /ws echoes each message, /room sends each message to
// every member, and / is a chat page for that room. With -redis, all the processes
// that use one Redis share the room.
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

var (
	deflate   = flag.Bool("deflate", false, "compress messages for clients that offer it")
	redisAddr = flag.String("redis", "", "share the room through the Redis at this `host:port` or redis:// URL")
)

func main() { server.Main("127.0.0.1:7006", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	var options []websocket.ServerOption
	if *deflate {
		options = append(options, websocket.WithDeflate())
	}
	joinRoom, err := newRoom(ctx, group)
	if err != nil {
		return nil, err
	}
	routes, err := newRoutes(options, joinRoom)
	if err != nil {
		return nil, err
	}
	web, err := http1.NewServer(routes)
	if err != nil {
		return nil, err
	}
	return server.Addr(group.Listen(ctx, "tcp", addr, web.Serve))
}

func newRoutes(options []websocket.ServerOption, joinRoom core.Initializer) (http1.Handler, error) {
	sockets, err := websocket.NewServer(options...)
	if err != nil {
		return nil, err
	}
	largeSockets, err := websocket.NewServer(append(options, websocket.WithMaxMessage(maxEcho))...)
	if err != nil {
		return nil, err
	}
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
func newRoom(ctx context.Context, group *core.Group) (core.Initializer, error) {
	members := core.NewChannelSet(core.AbortSlow)
	var others *bridge
	if *redisAddr != "" {
		var err error
		if others, err = newBridge(ctx, group, *redisAddr, members); err != nil {
			return nil, err
		}
	}
	speak := core.OnMessage(func(c *core.Context, m *websocket.Message) {
		c.FireError(members.Broadcast(m, nil))
		if others != nil {
			c.FireRead(m)
		}
	})
	return func(ch *core.Channel) error {
		members.Add(ch) // A channel leaves the set when it closes.
		if others != nil {
			return ch.Pipeline().Add(speak, others.publisher())
		}
		return ch.Pipeline().Add(speak)
	}, nil
}
