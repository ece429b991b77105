//go:build linux

package main

// This file owns the WebSocket rows. The server named push is examples/push as
// it stands. Those named gyre serve its routes, and can report their heap and take a profile.

import (
	"context"
	"fmt"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	gyrePrograms[served.WebSocket], gyrePrograms[served.WebSocketDeflate] = "gyrews", "gyrews"
	launchers["push"] = launcher{start: startPush}

	others := []string{"gws", "gorilla", "coder", "nbiows"}
	speed := func(name, title string, cfg load.Config, target float64) row {
		cfg.Protocol = load.WebSocket
		return row{name, "WebSocket, " + title, append([]string{"push"}, others...), throughput{program: served.WebSocket, load: cfg, target: target}.measure}
	}
	weighed := append([]string{"gyre"}, others...)
	addRows(
		speed("ws", "256 connections, 512 B", load.Config{Busy: 256, Size: 512}, 1.28),
		speed("ws-bursts", "bursts of 16 messages of 64 B", load.Config{Busy: 256, Size: 64, Batch: 16}, 8),
		speed("ws-large", "64 connections, 16 KiB", load.Config{Busy: 64, Size: 16 << 10}, 1.15),
		speed("ws-room", "broadcast to 2,000 members, 256 B", load.Config{Busy: 2000, Size: 256, Fanout: true}, 1.45),
		speed("ws-room-bursts", "the same broadcast in bursts of 8", load.Config{Busy: 2000, Size: 256, Batch: 8, Fanout: true}, 5),
		row{"ws-idle", "9,000 idle WebSockets", weighed, idleSockets{served.WebSocket, load.WebSocket}.measure},
		row{"ws-idle-deflate", "9,000 idle WebSockets that agreed to deflate", weighed, idleSockets{served.WebSocketDeflate, load.WebSocketOfferingDeflate}.measure},
	)
}

func startPush(ctx context.Context, s *session, _ served.Spec, place rig.Placement) (*rig.Rig, error) {
	binary, err := s.build(ctx, exampleProgram("push", "gyre"))
	if err != nil {
		return nil, err
	}
	return startPlain(ctx, child.Command{Path: binary}, place)
}

// idleSockets is a row that measures the memory of connections that have made their handshake.
type idleSockets struct {
	program  served.Program
	protocol string
}

func (w idleSockets) measure(ctx context.Context, t *trial) error {
	table := [][]string{{"Server", "Heap and stacks, each", "Resident, each", "Goroutines"}}
	for i, server := range t.servers {
		r, err := t.start(ctx, server, served.Spec{Program: w.program}, rig.Split(1))
		if err != nil {
			return err
		}
		f, err := weigh(ctx, r, load.Config{Protocol: w.protocol, Busy: 9000, Size: 1})
		if r.Close(); err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
		table = append(table, []string{server, count(f.live) + " B", count(f.resident) + " B", count(f.total.Goroutines)})
		if i == 0 {
			t.judge("resident, each", "under 1,000 B", count(f.resident)+" B", f.resident < 1000)
		}
	}
	t.table(table)
	return nil
}
