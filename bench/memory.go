//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// A footprint is what connections add to a server, after a garbage collection.
type footprint struct {
	live, resident float64 // bytes for each connection
	total          rig.Usage
}

func weigh(ctx context.Context, r *rig.Rig, cfg load.Config) (footprint, error) {
	before, err := r.Usage(ctx, true)
	if err != nil {
		return footprint{}, err
	}
	if err := r.Connect(ctx, cfg); err != nil {
		return footprint{}, err
	}
	after, err := r.Usage(ctx, true)
	each := func(before, after uint64) float64 {
		return (float64(after) - float64(before)) / float64(cfg.Busy+cfg.Idle)
	}
	return footprint{each(before.Live, after.Live), each(before.Resident, after.Resident), after}, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// coresUsed returns the share of a core that the server takes over the next d.
func coresUsed(ctx context.Context, r *rig.Rig, d time.Duration) (float64, error) {
	before, err := r.Server.CPU()
	if err != nil {
		return 0, err
	}
	if err := pause(ctx, d); err != nil {
		return 0, err
	}
	after, err := r.Server.CPU()
	return (after - before).Seconds() / d.Seconds(), err
}

// idle is a row that weighs connections that have made one round trip and fallen silent.
type idle struct {
	program served.Program
	conns   int
}

func (w idle) measure(ctx context.Context, t *trial) error {
	table := [][]string{{"Server", "Heap and stacks, each", "Resident, each", "Resident", "Goroutines", "CPU in an idle second"}}
	footprints, cores := make([]footprint, len(t.servers)), make([]float64, len(t.servers))
	for i, server := range t.servers {
		f, used, err := w.observe(ctx, t, server)
		if err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
		footprints[i], cores[i] = f, used
		table = append(table, []string{server, count(f.live) + " B", count(f.resident) + " B", mebibytes(f.total.Resident), count(f.total.Goroutines), micros(used * 1e9)})
	}
	t.table(table)
	ours, theirs, rival := footprints[0], footprints[t.reference()], t.servers[t.reference()]
	t.judge("heap and stacks, each", fmt.Sprintf("%s's %s B", rival, count(theirs.live)), count(ours.live)+" B", ours.live <= theirs.live)
	t.judge("resident, each", fmt.Sprintf("%s's %s B", rival, count(theirs.resident)), count(ours.resident)+" B", ours.resident <= theirs.resident)
	t.judge("CPU in a second", "none (under 100 µs)", micros(cores[0]*1e9), cores[0] < 100e-6)
	return nil
}

func (w idle) observe(ctx context.Context, t *trial, server string) (f footprint, cores float64, err error) {
	spec, err := specOf(w.program)
	if err != nil {
		return f, 0, err
	}
	r, err := t.start(ctx, server, spec, rig.Split(1))
	if err != nil {
		return f, 0, err
	}
	defer r.Close()
	if f, err = weigh(ctx, r, load.Config{Busy: 1, Idle: w.conns - 1, Size: 512}); err != nil {
		return f, 0, err
	}
	if err := pause(ctx, t.turn); err != nil { // the runtime settles after the collection
		return f, 0, err
	}
	cores, err = coresUsed(ctx, r, 5*t.turn)
	return f, cores, err
}

// measureFlatness asks whether a request or a channel costs more among many. The
// kernel's sockets fall out of the cache for every server alike, so what the
// second server adds to a request is taken as the kernel's share.
func measureFlatness(ctx context.Context, t *trial) error {
	var rigs fleet // every server with few connections, then with many
	defer func() { rigs.close() }()
	var footprints []footprint
	for _, conns := range []int{1000, 10_000} {
		for _, server := range t.servers {
			r, err := t.start(ctx, server, served.Spec{Program: served.Echo}, rig.Split(1))
			if err != nil {
				return err
			}
			rigs = append(rigs, r)
			f, err := weigh(ctx, r, load.Config{Busy: conns, Size: 512})
			if err != nil {
				return fmt.Errorf("%s: %w", server, err)
			}
			footprints = append(footprints, f)
		}
	}
	samples, err := t.play(ctx, rigs)
	if err != nil {
		return err
	}
	cost := func(i int) []float64 {
		return rig.Each(samples[i], func(s rig.Sample) float64 { return 1e9 / s.PerCPUSecond() })
	}
	n, reference := len(t.servers), t.reference()
	table := [][]string{{"Server", "CPU a request, 1,000", "10,000", "Growth", "Heap and stacks each, 1,000", "10,000"}}
	for i, server := range t.servers {
		table = append(table, []string{server, micros(median(cost(i))), micros(median(cost(n + i))), ratio(rig.Ratio(cost(n+i), cost(i))),
			count(footprints[i].live) + " B", count(footprints[n+i].live) + " B"})
	}
	t.table(table)

	expected, few, many := cost(0), cost(reference), cost(n+reference)
	for round := range expected {
		expected[round] += many[round] - few[round]
	}
	t.judgeRatio("speed", rig.Ratio(expected, cost(n)), level, "that at 1,000, less what "+t.servers[reference]+" loses")
	growth := footprints[n].live / footprints[0].live
	t.judge("memory for each", "at most 1.10 × that at 1,000", fmt.Sprintf("%.2f", growth), growth <= 1.10)
	return nil
}
