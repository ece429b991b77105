//go:build linux

package main

// This file owns the WebSocket rows. The server named push is examples/push as
// it stands. Those named gyre serve its routes, and can report their heap and take a profile.

import (
	"context"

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
	weighed := []string{"gyre", "nbiows", "gws", "gorilla", "coder"}
	addRows(
		speed("ws", "256 connections, 512 B", load.Config{Busy: 256, Size: 512}, 1.28),
		speed("ws-bursts", "bursts of 16 messages of 64 B", load.Config{Busy: 256, Size: 64, Batch: 16}, 8),
		speed("ws-large", "64 connections, 16 KiB", load.Config{Busy: 64, Size: 16 << 10}, 1.15),
		speed("ws-room", "broadcast to 2,000 members, 256 B", load.Config{Busy: 2000, Size: 256, Fanout: true}, 1.3),
		speed("ws-room-bursts", "the same broadcast in bursts of 8", load.Config{Busy: 2000, Size: 256, Batch: 8, Fanout: true}, 5),
		row{"ws-idle", "9,000 idle WebSockets", weighed, idle{program: served.WebSocket, protocol: load.WebSocket, conns: 9000}.measure},
		row{"ws-idle-deflate", "9,000 idle WebSockets that agreed to deflate", weighed, idle{program: served.WebSocketDeflate, protocol: load.WebSocketOfferingDeflate, conns: 9000}.measure},
	)
}

func startPush(ctx context.Context, s *session, _ served.Spec, place rig.Placement) (*rig.Rig, error) {
	return s.startExample(ctx, "push", "gyre", place)
}
