// Package compare runs one server program on each transport, over a sweep of
// workloads and numbers of connections.
package compare

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/report"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

const (
	rounds = 5
	// mostCores keeps a large machine's run light, and a busy loop's share of the sweep meaningful.
	mostCores = 4
	// spareDescriptors is what a process needs besides its connections.
	spareDescriptors = 64
	// mostThreads is safely below where a threaded transport begins to refuse channels.
	mostThreads = 9000
)

// A Transport is one to measure.
type Transport struct {
	Name        string
	Model       string // report.NIO or report.OIO
	Descriptors int    // for each connection
	Threaded    bool   // each connection takes an OS thread
}

// A Plan says what to measure.
type Plan struct {
	Server     child.Command // a program that serves on any of the transports
	Transports []Transport
	Workloads  []string
	Conns      []int // nil for each workload's own sweep
	Size       int
	Rate       int           // requests a second, or 0 for a closed loop
	Duration   time.Duration // of all the rounds of one row
	// Progress hears of each point of the sweep as it begins.
	Progress func(done, total int, now string)
}

// A point is one workload at one number of connections.
type point struct {
	workload
	conns int
}

func (p Plan) points() (points []point) {
	for _, w := range workloads {
		if !slices.Contains(p.Workloads, w.name) {
			continue
		}
		if p.Conns != nil {
			w.counts = slices.Compact(slices.Sorted(slices.Values(p.Conns)))
		}
		for _, conns := range w.counts {
			points = append(points, point{w, conns})
		}
	}
	return points
}

// Run measures until it is done or ctx ends, and leaves no process behind. It
// always returns a report of the rows that it finished. A row that a limit stops
// says so; the only error is that of a server that sent a wrong byte.
func (p Plan) Run(ctx context.Context) (*report.Report, error) {
	place := rig.Split(mostCores)
	r := &report.Report{
		Version: report.Version, Started: time.Now().Truncate(time.Second), Machine: rig.ThisMachine(), Workloads: []report.Workload{},
		Settings: report.Settings{
			Size: p.Size, Rate: p.Rate, Rounds: rounds, RoundSeconds: (p.Duration / rounds).Seconds(),
			Cores: place.Cores, Pinned: place.Server != nil,
		},
	}
	defer r.Conclude()
	var wrong error
	points := p.points()
	for done, at := range points {
		p.Progress(done, len(points), at.name+" × "+humanize.Comma(int64(at.conns)))
		var rows []report.Row
		for batch := range slices.Chunk(p.Transports, together(at.conns)) {
			rows = append(rows, p.measure(ctx, at, batch, place)...)
		}
		if ctx.Err() != nil {
			return r, wrong
		}
		for _, row := range rows {
			if strings.Contains(row.Stopped, load.ErrWrongReply.Error()) {
				wrong = errors.Join(wrong, fmt.Errorf("%s, %s: %s", row.Transport, at.name, row.Stopped))
			}
		}
		if done == 0 || at.name != points[done-1].name {
			r.Workloads = append(r.Workloads, report.Workload{Name: at.name, Title: at.title, Description: at.description})
		}
		last := &r.Workloads[len(r.Workloads)-1]
		last.Rows = append(last.Rows, rows...)
	}
	r.Complete = true
	return r, wrong
}

// together returns how many servers may hold that many connections at once.
// Linux lets connections to different servers share a port; elsewhere all may
// have to fit in one range of 16,384.
func together(conns int) int {
	if runtime.GOOS == "linux" {
		return max(1, 50_000/conns)
	}
	return max(1, 10_000/conns)
}

// A contender is a row in the making.
type contender struct {
	report.Row
	rig     *rig.Rig // nil once it has stopped
	samples []rig.Sample
}

// try runs a step unless the contender has stopped, and stops it if the step fails.
func (c *contender) try(step func() error) {
	if c.Stopped != "" {
		return
	}
	err := step()
	if err == nil {
		return
	}
	c.Stopped = "stopped: " + err.Error()
	if c.rig != nil {
		c.rig.Close()
		// The server often knows the cause of what the load only sees as a reset.
		if output, _ := c.rig.Server.Output(); output != "" {
			first, _, _ := strings.Cut(strings.TrimSpace(output), "\n")
			c.Stopped += fmt.Sprintf("; the server said %.200q", first)
		}
		c.rig = nil
	}
}

// measure keeps the transports' servers up together, and gives them turns.
func (p Plan) measure(ctx context.Context, at point, transports []Transport, place rig.Placement) (rows []report.Row) {
	turn := load.Turn{Length: p.Duration / rounds, Rate: float64(p.Rate)}
	contenders := make([]contender, len(transports))
	for i, t := range transports {
		c := &contenders[i]
		c.Row = report.Row{Transport: t.Name, Model: t.Model, Connections: at.conns, Stopped: at.beyond(t)}
		c.try(func() (err error) {
			if err := ctx.Err(); err != nil {
				return err
			}
			c.rig, err = rig.Start(ctx, p.Server, served.Spec{Program: at.program, Transport: t.Name}, place)
			return err
		})
		c.try(func() error {
			c.rig.Background.Busy = at.computing * place.Cores
			return c.rig.Connect(ctx, at.load(p.Size))
		})
		c.try(func() error { return c.rig.WarmUp(ctx, load.Turn{Length: turn.Length / 4, Rate: turn.Rate}) })
	}
	for _, i := range rig.Alternate(rounds, len(contenders)) {
		c := &contenders[i]
		c.try(func() error {
			sample, err := c.rig.Turn(ctx, turn)
			c.samples = append(c.samples, sample)
			return err
		})
	}
	for i := range contenders {
		c := &contenders[i]
		c.try(func() error { return c.finish(ctx) })
		rows = append(rows, c.Row)
	}
	return rows
}

// beyond names the known limit that rules the point out, if there is one.
func (at point) beyond(t Transport) string {
	comma := func(n int) string { return humanize.Comma(int64(n)) }
	switch descriptors := rig.DescriptorLimit(); {
	case at.most > 0 && at.conns > at.most:
		return fmt.Sprintf("not run: this workload stops at %s connections, since %s", comma(at.most), at.whyMost)
	case t.Threaded && at.conns > mostThreads:
		return "not run: too near Go's limit of 10,000 threads"
	case at.conns*t.Descriptors > descriptors-spareDescriptors:
		return fmt.Sprintf("not run: needs %s descriptors; ulimit -Hn is %s", comma(at.conns*t.Descriptors+spareDescriptors), comma(descriptors))
	}
	return ""
}

func (at point) load(size int) load.Config {
	busy := at.conns
	if at.busy > 0 {
		busy = min(busy, at.busy)
	}
	return load.Config{Busy: busy, Idle: at.conns - busy, Size: size, Churn: at.churn}
}

func (c *contender) finish(ctx context.Context) error {
	latency, err := c.rig.Latency(ctx)
	if err != nil {
		return err
	}
	usage, err := c.rig.Usage(ctx, false)
	if err != nil {
		return err
	}
	micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	throughput := rig.SpreadOf(rig.Each(c.samples, rig.Sample.PerSecond))
	if throughput.Median == 0 {
		return errors.New("most rounds were too short for a request: raise -duration")
	}
	result := &report.Result{
		Throughput: throughput.Median, Noise: (throughput.High - throughput.Low) / 2 / throughput.Median,
		Contention: rig.ContentionOf(c.samples),
		P50:        micros(latency.P50), P99: micros(latency.P99), P999: micros(latency.P999),
		Resident: usage.Resident, Loops: usage.Loops, Goroutines: usage.Goroutines, Threads: usage.Threads,
	}
	var requests int64
	var cpu time.Duration
	for _, s := range c.samples {
		requests, cpu, result.Missed = requests+s.Requests, cpu+s.CPU, result.Missed+s.Missed
		result.Rounds = append(result.Rounds, report.Round{Requests: s.Requests, Seconds: s.Elapsed.Seconds(), CPUSeconds: s.CPU.Seconds()})
	}
	result.CPU = micros(cpu) / float64(requests)
	c.Result = result
	c.rig.Close()
	return nil
}
