//go:build linux

package main

// This file has the rows of servers that share their process with goroutines:
// ones that compute, and ones that do the server's work.

import (
	"github.com/gyre/gyre/bench/internal/plainserver"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	small, single := load.Config{Busy: 256, Size: 512}, load.Config{Busy: 1, Size: 64}
	shared := load.Config{Busy: 256, Size: 512, Loops: 1}
	for _, w := range []struct {
		name, title string
		load        load.Config
		busy, cores int
	}{
		{"busy", "Beside 2 busy goroutines, 256 connections, 512 B", small, 2, 0},
		{"busy-many", "Beside 2 busy goroutines, 1,000 connections, 64 B", load.Config{Busy: 1000, Size: 64}, 2, 0},
		{"busy-churn", "Beside 2 busy goroutines, short connections", load.Config{Busy: 32, Size: 64, Churn: true}, 2, 0},
		{"busy-two", "Two cores, beside 8 busy goroutines, 256 connections, 512 B", shared, 8, 2},
		{"busy-two-churn", "Two cores, beside 8 busy goroutines, short connections", load.Config{Busy: 32, Size: 64, Churn: true, Loops: 1}, 8, 2},
	} {
		native := throughput{load: w.load, background: served.Background{Busy: w.busy}, unpinned: w.cores, target: 3}
		adapter := native
		adapter.target = 1
		addRows(
			row{w.name, w.title, []string{"gyre", "net", "gyre-uring"}, native.measure},
			row{w.name + "-adapter", w.title + ", the gnet adapter", []string{"gyre-gnet", "gnet"}, adapter.measure},
		)
	}

	gyrePrograms[plainserver.Echo], gyrePrograms[plainserver.Offloaded], gyrePrograms[plainserver.HTTP] = "gyrenetconn", "gyreoffload", "gyrenetconn"
	versus := []string{"gyre", "net"}
	addRows(
		row{"netconn", "netconn, 256 connections, 512 B", versus, throughput{program: plainserver.Echo, load: small, target: 1}.measure},
		row{"netconn-single", "netconn, 1 connection, 64 B", versus, throughput{program: plainserver.Echo, load: single, target: 0.95}.measure},
		row{"netconn-busy", "netconn beside 2 busy goroutines, 256 connections, 512 B", versus,
			throughput{program: plainserver.Echo, load: small, background: served.Background{Busy: 2}, target: level}.measure},
		row{"netconn-http", "net/http on netconn, 256 connections", []string{"gyre", "nethttpecho"},
			throughput{program: plainserver.HTTP, load: load.Config{Protocol: "http-echo", Busy: 256, Size: 16}, target: 1.10}.measure},
		row{"offload", "Offload, 256 connections, 512 B", versus, throughput{program: plainserver.Offloaded, load: small, target: 0.95}.measure},
		row{"offload-two", "Offload on two cores, 256 connections, 512 B", versus,
			throughput{program: plainserver.Offloaded, load: shared, unpinned: 2, target: 0.95}.measure},
	)
}
