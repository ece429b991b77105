//go:build servers

// Command gyreoffload is the benchmarks' echo server with its handler on executors.
package main

import (
	"github.com/gyre/gyre/bench/internal/gyreserver"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { gyreserver.Main(initializer) }

func initializer(served.Spec) (core.Initializer, error) {
	executors, err := core.NewExecutorGroup(core.WithLoops(served.Workers))
	if err != nil {
		return nil, err
	}
	offloader, err := handler.NewOffloader(executors)
	echo := func(ch *core.Channel, in *core.Buffer) error { return ch.Write(in) }
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handler.Offload(offloader, echo)) }, err
}
