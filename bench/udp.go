//go:build linux

package main

// This file is the row of UDP.

import (
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	gyrePrograms[served.UDP] = "gyreudp"
	// A default receive buffer holds a datagram from each of this many sockets, so none is lost.
	clients := load.Config{Protocol: "udp", Busy: 128, Size: 64}
	addRows(row{"udp", "UDP echo, 128 sockets, 64 B", []string{"gyre", "gnet", "net"},
		throughput{program: served.UDP, load: clients, target: 1.15, best: true}.measure})
}
