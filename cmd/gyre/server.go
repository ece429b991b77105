package main

import (
	"fmt"
	"os"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/tools/measure/programs"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// serverRole is the environment variable that makes this program a server of gyre compare.
const serverRole = "GYRE_SERVER_PROCESS"

func serveIfAsked() {
	if os.Getenv(serverRole) != "" {
		served.Main(listen)
	}
}

func listen(spec served.Spec) (served.Server, error) {
	initialize, err := initializer(spec)
	if err != nil {
		return served.Server{}, err
	}
	for _, e := range catalog() {
		if e.name() == spec.Transport {
			group, err := core.NewGroup(e.transport, core.WithLoops(spec.Loops))
			if err != nil {
				return served.Server{}, err
			}
			return programs.Listen(group, spec, initialize)
		}
	}
	return served.Server{}, fmt.Errorf("there is no transport %q", spec.Transport)
}

func initializer(spec served.Spec) (core.Initializer, error) {
	switch spec.Program {
	case served.Echo:
		return programs.Only(programs.Echo), nil
	case served.Block:
		return programs.Only(core.OnMessage(func(c *core.Context, in *core.Buffer) {
			time.Sleep(served.BlockTime)
			c.Write(in)
		})), nil
	case served.Offload:
		return offloaded()
	}
	return nil, spec.Unsupported()
}

func offloaded() (core.Initializer, error) {
	executors, err := core.NewExecutorGroup(core.WithLoops(served.Workers))
	if err != nil {
		return nil, err
	}
	offloader, err := handler.NewOffloader(executors)
	return func(ch *core.Channel) error {
		return ch.Pipeline().Add(handler.Offload(offloader, func(ch *core.Channel, in *core.Buffer) error {
			time.Sleep(served.BlockTime)
			return ch.Write(in)
		}))
	}, err
}
