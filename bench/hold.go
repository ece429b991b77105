//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// mostProcesses keeps each server's address within 127.0.0.0/24.
const mostProcesses = 250

func holdCommand(flags *flag.FlagSet) func(context.Context, *session) error {
	conns, each, transport := 100_000, 10_000, "epoll"
	flags.Func("conns", "`number` of connections in all (default 100k)", choice.CountInto(&conns))
	flags.Func("each", "`number` of connections for each server process (default 10k)", choice.CountInto(&each))
	flags.Func("transport", "`name` of the transport (default epoll)", choice.OneInto(&transport, transports))
	duration := flags.Duration("duration", 10*time.Second, "how long to hold them")

	return func(ctx context.Context, s *session) error {
		if (conns+each-1)/each > mostProcesses {
			return fmt.Errorf("that takes more than %d processes: raise -each", mostProcesses)
		}
		if *duration <= 0 {
			return errors.New("-duration must be positive")
		}
		return s.hold(ctx, "gyre-"+transport, conns, each, *duration)
	}
}

func (s *session) hold(ctx context.Context, server string, conns, each int, duration time.Duration) error {
	s.printf("%v. Holding %s connections on %s for %v.\n\n", rig.ThisMachine(), count(conns), transportOf(server), duration)
	var rigs fleet
	defer func() { rigs.close() }()
	var footprints []footprint
	share := func(i int) int { return min(each, conns-i*each) }
	for i := 0; share(i) > 0; i++ {
		r, err := s.start(ctx, server, served.Spec{Program: served.Echo, Addr: fmt.Sprintf("127.0.0.%d:0", 2+i)}, rig.Placement{Cores: 1})
		if err != nil {
			return err
		}
		rigs = append(rigs, r)
		f, err := weigh(ctx, r, load.Config{Busy: share(i), Size: 64})
		if err != nil {
			return fmt.Errorf("%v: %w", r.Addr, err)
		}
		footprints = append(footprints, f)
	}
	if err := pause(ctx, duration); err != nil {
		return err
	}
	table := [][]string{{"Server", "Connections", "Answered afterwards", "Resident", "Resident, each", "Heap and stacks, each"}}
	var all footprint
	var answered int64
	for i, r := range rigs {
		// A fixed rate takes the connections in turn, so this asks each of them once.
		length := 200*time.Millisecond + time.Duration(share(i))*100*time.Microsecond
		sample, err := r.Turn(ctx, load.Turn{Length: length, Rate: (float64(share(i)) - 0.5) / length.Seconds()})
		if err != nil {
			return fmt.Errorf("%v: %w", r.Addr, err)
		}
		f, weight := footprints[i], float64(share(i))/float64(conns)
		table = append(table, f.row(r.Addr.Addr().String(), share(i), sample.Requests))
		all.total.Resident += f.total.Resident
		all.resident += f.resident * weight
		all.live += f.live * weight
		answered += sample.Requests
	}
	s.table(append(table, all.row("All", conns, answered)))
	if answered != int64(conns) {
		return fmt.Errorf("only %d of %d connections were asked and answered in time", answered, conns)
	}
	return nil
}

func (f footprint) row(name string, conns int, answered int64) []string {
	return []string{name, count(conns), count(answered), mebibytes(f.total.Resident), count(f.resident) + " B", count(f.live) + " B"}
}
