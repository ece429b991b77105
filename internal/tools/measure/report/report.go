// Package report holds what gyre compare measured, draws conclusions from it, and
// writes it as text, JSON, HTML and SVG.
package report

import (
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/rig"
)

// Version is that of the JSON format. It changes when a field goes or changes its meaning.
const Version = 1

// The names of the workloads.
const (
	Echo      = "echo"
	Idle      = "idle"
	Churn     = "churn"
	Blocking  = "blocking"
	Offloaded = "offloaded"
	Busy      = "busy"
)

// The models.
const (
	NIO = "nio"
	OIO = "oio"
)

// A Report is one run.
type Report struct {
	Version   int         `json:"version"`
	Started   time.Time   `json:"started"`
	Complete  bool        `json:"complete"` // false if the run was interrupted
	Machine   rig.Machine `json:"machine"`
	Settings  Settings    `json:"settings"`
	Workloads []Workload  `json:"workloads"`
	Findings  []string    `json:"findings"`
}

// Settings are what all rows share.
type Settings struct {
	Size         int     `json:"size_bytes"`
	Rate         int     `json:"rate"` // requests a second, or 0 for a closed loop
	Rounds       int     `json:"rounds"`
	RoundSeconds float64 `json:"round_seconds"`
	Cores        int     `json:"cores"` // for the server, and as many for the load
	Pinned       bool    `json:"pinned"`
}

// A Workload is one kind of traffic, on each transport at each number of connections.
type Workload struct {
	Name        string `json:"name"`
	Title       string `json:"title"`
	Description string `json:"description"`
	Rows        []Row  `json:"rows"`
}

// A Row has either a Result, or the reason why it was stopped.
type Row struct {
	Transport   string  `json:"transport"`
	Model       string  `json:"model"`
	Connections int     `json:"connections"`
	Stopped     string  `json:"stopped,omitempty"`
	Result      *Result `json:"result,omitempty"`
}

// Result is a row's figures. Those that the OS does not tell are 0.
type Result struct {
	Throughput float64 `json:"requests_per_second"` // the median of the rounds
	Noise      float64 `json:"noise"`               // half the distance between their quartiles, over that median
	Contention float64 `json:"contention"`          // the share of the load's cores that other programs took
	Missed     int64   `json:"missed"`              // requests of a fixed rate that were never sent
	P50        float64 `json:"p50_us"`
	P99        float64 `json:"p99_us"`
	P999       float64 `json:"p999_us"`
	CPU        float64 `json:"cpu_us_per_request"`
	Resident   uint64  `json:"resident_bytes"`
	Loops      int     `json:"loops"`
	Goroutines int     `json:"goroutines"`
	Threads    int     `json:"threads"`
	Rounds     []Round `json:"rounds"`
}

// A Round is one turn of one row.
type Round struct {
	Requests   int64   `json:"requests"`
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
}

// WriteJSON writes the report in the format that docs/compare.md describes.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// workload returns the named workload, which has no rows if it was not run.
func (r *Report) workload(name string) Workload {
	for _, w := range r.Workloads {
		if w.Name == name {
			return w
		}
	}
	return Workload{}
}

// transports returns those that have a row, in their order.
func (r *Report) transports() (names []string) {
	for _, w := range r.Workloads {
		for _, row := range w.Rows {
			if !slices.Contains(names, row.Transport) {
				names = append(names, row.Transport)
			}
		}
	}
	return names
}

// counts returns the numbers of connections, ascending as the rows do.
func (w Workload) counts() (counts []int) {
	for _, row := range w.Rows {
		counts = append(counts, row.Connections)
	}
	return slices.Compact(counts)
}

func (w Workload) result(transport string, conns int) *Result {
	for _, row := range w.Rows {
		if row.Transport == transport && row.Connections == conns {
			return row.Result
		}
	}
	return nil
}

// Measured reports whether any row has a result.
func (r *Report) Measured() bool { return r.firstOf(NIO) != "" || r.firstOf(OIO) != "" }
