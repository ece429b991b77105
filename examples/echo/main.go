// Echo sends back whatever it receives. It has no flow-control code, yet it
// loses no bytes and holds bounded memory whatever its peers do.
package main

import (
	"context"
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
)

func main() { server.Main("127.0.0.1:7000", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	listener, err := group.Listen(ctx, "tcp", addr, func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
			c.Write(in)
		}))
	})
	if err != nil {
		return nil, err
	}
	return listener.Addr(), nil
}
