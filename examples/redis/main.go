// Redis is a cache server that speaks enough of the Redis protocol for redis-cli
// and redis-benchmark: PING, ECHO, GET, SET, DEL, INCR, EXPIRE, TTL and QUIT, as
// arrays or inline, pipelined or not.
//
// It has no code for pipelining or flow control. The replies to one read go out
// in one write, and the decoder waits while a client is behind with its reading.
package main

import (
	"context"
	"net"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/handler"
)

// These limit what clients can make the server hold.
const (
	maxCommand = 16 << 20  // bytes in a command
	maxInline  = 64 << 10  // bytes in a command that is typed as a line
	maxArgs    = 1024      // in a command, its name included
	maxMemory  = 512 << 20 // bytes in the store
	maxClients = 10_000
)

func main() { server.Main("127.0.0.1:6379", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	listener, err := group.Listen(ctx, "tcp", addr, serve(newStore(maxMemory)))
	if err != nil {
		return nil, err
	}
	return listener.Addr(), nil
}

func serve(store *store) core.Initializer {
	clients := handler.NewConnectionLimit(maxClients)
	return func(ch *core.Channel) error {
		if err := clients.Admit(ch); err != nil {
			return err
		}
		return ch.Pipeline().Add(codec.Decoder(maxCommand, new(parser).decode), &session{store: store})
	}
}
