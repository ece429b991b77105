// Package programs holds what the Gyre servers of gyre compare and of the
// benchmarks share. They are the obvious programs, on default options.
package programs

import (
	"context"
	"slices"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// Echo sends back what it receives.
var Echo = core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })

// Only returns the initializer of a pipeline with one handler, which the channels share.
func Only(handler core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handler) }
}

// Listen serves spec's address on group.
func Listen(group *core.Group, spec served.Spec, initialize core.Initializer) (served.Server, error) {
	listener, err := group.Listen(context.Background(), "tcp4", spec.Addr, initialize)
	if err != nil {
		return served.Server{}, err
	}
	return served.Server{
		Addr:  listener.Addr().String(),
		Loops: func() int { return len(slices.Collect(group.Loops())) },
		Stop:  func() error { return group.Shutdown(context.Background()) },
	}, nil
}
