//go:build servers

// Package gyreserver is the benchmarks' server on Gyre, on the transport that the build tag chooses.
package gyreserver

import (
	"context"
	"errors"
	"time"

	"github.com/gyre/gyre/bench/internal/micro"
	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/programs"
	"github.com/gyre/gyre/internal/tools/measure/served"
	"github.com/gyre/gyre/transport"
)

// A server's listeners share one group.
type server struct {
	group       *core.Group
	initializer func(served.Spec) (core.Initializer, error)
}

// Main serves the programs that initializer knows, and answers any further calls. It never returns.
func Main(initializer func(served.Spec) (core.Initializer, error), more ...child.Handler) {
	s := &server{initializer: initializer}
	served.Main(s.listen, append(more, micro.Handoff.Handle(s.handoff), micro.Timers.Handle(s.timers), micro.Rebuild.Handle(s.rebuild))...)
}

func (s *server) listen(spec served.Spec) (served.Server, error) {
	initialize, err := s.initializer(spec)
	if err == nil && s.group == nil {
		s.group, err = core.NewGroup(transport.Default(), core.WithLoops(spec.Loops))
	}
	if err != nil {
		return served.Server{}, err
	}
	return programs.Listen(s.group, spec, initialize)
}

// Plain returns the initializer of a program that needs no TLS.
func Plain(spec served.Spec) (core.Initializer, error) {
	switch spec.Program {
	case served.Echo:
		return programs.Only(programs.Echo), nil
	case served.Lines:
		ending := []byte("\n")
		answer := core.OnMessage(func(c *core.Context, line *core.Buffer) { c.WriteBytes(line.Bytes(), ending) })
		return func(ch *core.Channel) error {
			return ch.Pipeline().Add(codec.LineDecoder(1024), answer)
		}, nil
	case served.EncodedLines:
		encoder := codec.LineEncoder("\n")
		return func(ch *core.Channel) error {
			return ch.Pipeline().Add(codec.LineDecoder(1024), encoder, programs.Echo)
		}, nil
	case served.Panic:
		return programs.Only(core.OnMessage(func(c *core.Context, in *core.Buffer) {
			served.PanicIfAsked(in.Bytes())
			c.Write(in)
		})), nil
	case served.Dump, served.Spill:
		return programs.Only(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
			c.Write(served.DumpBytes())
			if spec.Program == served.Dump {
				c.Close()
			}
		})), nil
	}
	return nil, spec.Unsupported()
}

func (s *server) handoff(h micro.Handoffs) (micro.Quantiles, error) {
	loop := s.group.Next()
	return h.Time(func(task func()) func() error {
		return func() error { return loop.Execute(task) }
	})
}

func (s *server) timers(count int) (time.Duration, error) {
	loop, timers := s.group.Next(), make([]*core.Timer, count)
	task := func() {}
	start := time.Now()
	_, err := core.Submit(loop, func() (none child.None, err error) {
		for i := range timers {
			if timers[i], err = loop.Schedule(micro.Delay(i), task); err != nil {
				return none, err
			}
		}
		for _, timer := range timers {
			if !timer.Cancel() {
				return none, errors.New("a timer could not be cancelled")
			}
		}
		return none, nil
	}).Wait(context.Background())
	return time.Since(start), err
}

func (s *server) rebuild(child.None) (bool, error) {
	err := s.group.RebuildSelectors(context.Background())
	if errors.Is(err, errors.ErrUnsupported) {
		return false, nil
	}
	return err == nil, err
}
