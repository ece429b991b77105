package compare

import (
	"fmt"

	"github.com/gyre/gyre/internal/tools/measure/report"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// idleBusy is how many connections carry requests in the idle workload.
const idleBusy = 10

type workload struct {
	name, title, description string
	program                  served.Program
	churn                    bool
	computing                int   // goroutines that compute beside the server, for each of its cores
	busy                     int   // the most connections that carry requests, if not 0
	counts                   []int // the sweep, unless the user gives one
	most                     int   // the most connections that make sense, if not 0
	whyMost                  string
}

var workloads = []workload{
	{
		name: report.Echo, title: "Echo", program: served.Echo, counts: []int{1, 10, 100, 1000, 10_000},
		description: "Every connection is busy, with one request in flight at most.",
	},
	{
		name: report.Idle, title: "Mostly idle", program: served.Echo, busy: idleBusy, counts: []int{100, 1000, 10_000},
		description: fmt.Sprintf("%d connections are busy. The others are open and silent.", idleBusy),
	},
	{
		name: report.Churn, title: "Churn", program: served.Echo, churn: true, counts: []int{1, 100},
		description: "Each request connects, waits for its echo and closes.",
		most:        1000, whyMost: "more at once would measure the kernel's queue of new connections",
	},
	{
		name: report.Blocking, title: "A handler that blocks", program: served.Block, counts: []int{1, 10, 100},
		description: "The handler sleeps for 1 ms on its loop before it answers, as a call to a database would.",
		most:        1000, whyMost: "a loop that blocks for more would take seconds to go round",
	},
	{
		name: report.Offloaded, title: "Blocking, offloaded", program: served.Offload, counts: []int{1, 10, 100},
		description: fmt.Sprintf("The same handler runs on an executor group of %d, which leaves the loop free.", served.Workers),
	},
	{
		name: report.Busy, title: "Beside busy goroutines", program: served.Echo, computing: 2, counts: []int{10, 100},
		description: "The echo again, while two goroutines for each core compute in the server's process.",
		most:        1000, whyMost: "a goroutine for each connection would take many seconds to go round",
	},
}

// Workloads returns the names of the workloads, in the order in which they run.
func Workloads() (names []string) {
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return names
}
