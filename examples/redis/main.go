// Redis is a cache server that speaks enough of the Redis protocol for redis-cli
// and redis-benchmark: PING, ECHO, GET, SET, DEL, INCR, EXPIRE, TTL and QUIT, as
// arrays or inline, pipelined or not.
//
// The replies to one read go out in one write. A client may write a pipeline
// before it reads anything, as long as the replies come to 32 MiB at most. Past
// that the server waits for the client to read. A client that reads nothing for a few
// seconds is sent the replies so far and an error, and its connection is closed.
package main

import (
	"context"
	"net"
	"time"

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
	maxUnread  = 32 << 20  // bytes of replies, past which a client's commands wait
	maxClients = 10_000
)

// readPatience is how long a client that is past maxUnread may read nothing.
const readPatience = 2 * time.Second

func main() { server.Main("127.0.0.1:6379", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	listener, err := group.Listen(ctx, "tcp", addr, serve(newStore(maxMemory)), core.WithReadLimit(maxUnread))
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
