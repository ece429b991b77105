//go:build servers

// Command gyreudp is the benchmarks' UDP echo on Gyre.
package main

import (
	"context"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/programs"
	"github.com/gyre/gyre/internal/tools/measure/served"
	"github.com/gyre/gyre/transport"
)

var echo = core.OnMessage(func(c *core.Context, in *core.Datagram) { c.Write(in) })

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(spec.Loops))
	if err != nil {
		return served.Server{}, err
	}
	ch, err := group.ListenPacket(context.Background(), "udp4", spec.Addr, programs.Only(echo))
	if err != nil {
		return served.Server{}, err
	}
	return served.Server{Addr: ch.LocalAddr().String(), Stop: func() error { return group.Shutdown(context.Background()) }}, nil
}
