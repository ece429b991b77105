//go:build linux

package main

// This file owns the command that holds WebSockets over several processes, and
// broadcasts to them all.

import (
	"context"
	"flag"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() { commands["ws-hold"] = holdSocketsCommand }

func holdSocketsCommand(flags *flag.FlagSet) func(context.Context, *session) error {
	conns, each, rounds, transport := 100_000, 10_000, 5, "epoll"
	flags.Func("conns", "`number` of WebSockets in all (default 100k)", choice.CountInto(&conns))
	flags.Func("each", "`number` of WebSockets for each server process (default 10k)", choice.CountInto(&each))
	flags.Func("rounds", "`number` of broadcasts (default 5)", choice.CountInto(&rounds))
	flags.Func("transport", "`name` of the transport (default epoll)", choice.OneInto(&transport, transports))

	return func(ctx context.Context, s *session) error {
		if (conns+each-1)/each > mostProcesses {
			return fmt.Errorf("that takes more than %d processes: raise -each", mostProcesses)
		}
		s.printf("%v. Broadcasting 256 B to %s WebSockets on %s.\n\n", rig.ThisMachine(), count(conns), transport)
		var rooms fleet
		defer func() { rooms.close() }()
		var resident uint64
		var added, live float64
		for left := conns; left > 0; left -= each {
			r, err := s.start(ctx, "gyre-"+transport, served.Spec{Program: served.WebSocket}, rig.Placement{Cores: 1})
			if err != nil {
				return err
			}
			rooms = append(rooms, r)
			members := min(left, each)
			f, err := weigh(ctx, r, load.Config{Protocol: load.WebSocket, Busy: members, Size: 256, Fanout: true})
			if err != nil {
				return fmt.Errorf("%v: %w", r.Addr, err)
			}
			resident, added, live = resident+f.total.Resident, added+f.resident*float64(members), live+f.live*float64(members)
		}
		s.table([][]string{
			{"Processes", "WebSockets", "Resident", "Resident, each", "Heap and stacks, each"},
			{count(len(rooms)), count(conns), mebibytes(resident), count(added/float64(conns)) + " B", count(live/float64(conns)) + " B"},
		})
		return s.broadcast(ctx, rooms, conns, rounds)
	}
}

// broadcast has one member of every room speak at the same moment. The members
// share the machine with the servers, so the time includes their reading.
func (s *session) broadcast(ctx context.Context, rooms fleet, conns, rounds int) error {
	table := [][]string{{"Broadcast", "Delivered", "To the last delivery", "Servers' CPU", "Resident afterwards"}}
	for round := range rounds {
		var speakers errgroup.Group
		var delivered, cpu, resident atomic.Int64
		start := time.Now()
		for _, r := range rooms {
			speakers.Go(func() error {
				sample, err := r.Turn(ctx, load.Turn{Length: 1}) // too short for a second message
				delivered.Add(sample.Requests)
				cpu.Add(int64(sample.CPU))
				memory, _ := r.Server.Resident() // zero where the OS does not tell
				resident.Add(int64(memory))
				return err
			})
		}
		if err := speakers.Wait(); err != nil {
			return err
		}
		elapsed := time.Since(start)
		if delivered.Load() != int64(conns) {
			return fmt.Errorf("a broadcast reached %d of %d members", delivered.Load(), conns)
		}
		table = append(table, []string{count(round + 1), count(conns), elapsed.Round(time.Millisecond).String(),
			time.Duration(cpu.Load()).Round(time.Millisecond).String(), mebibytes(resident.Load())})
	}
	s.table(table)
	return nil
}
