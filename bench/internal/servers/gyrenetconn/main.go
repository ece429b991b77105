//go:build servers

// Command gyrenetconn runs the servers that are written for package net on netconn.
package main

import (
	"context"

	"github.com/gyre/gyre/bench/internal/plainserver"
	"github.com/gyre/gyre/bench/internal/plainserver/httpecho"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/served"
	"github.com/gyre/gyre/netconn"
	"github.com/gyre/gyre/transport"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(spec.Loops))
	if err != nil {
		return served.Server{}, err
	}
	listener, err := netconn.Listen(context.Background(), group, "tcp4", spec.Addr, nil)
	if err != nil {
		return served.Server{}, err
	}
	if spec.Program == plainserver.HTTP {
		return httpecho.Serve(listener), nil
	}
	return plainserver.Serve(listener, spec.Program), nil
}
