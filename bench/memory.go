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
	program  served.Program
	protocol string
	secure   bool
	conns    int
	most     float64 // resident bytes that each may take; if 0, what the second server's take
}

func (w idle) measure(ctx context.Context, t *trial) error {
	table := [][]string{{"Server", "Heap and stacks, each", "Resident, each", "Resident", "Goroutines", "CPU in an idle second"}}
	footprints := make([]footprint, len(t.servers))
	for i, server := range t.servers {
		f, cores, err := w.observe(ctx, t, server)
		if err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
		footprints[i] = f
		t.record(server, "", f.resident)
		t.record(server, "heap", f.live)
		table = append(table, []string{server, count(f.live) + " B", count(f.resident) + " B", mebibytes(f.total.Resident), count(f.total.Goroutines), micros(cores * 1e9)})
	}
	t.table(table)
	ours, most, whose := footprints[0].resident, w.most, ""
	if most == 0 {
		most, whose = footprints[t.reference()].resident, t.servers[t.reference()]+"'s "
	}
	t.judge("resident, each", "under "+whose+count(most)+" B", count(ours)+" B", ours < most)
	return nil
}

func (w idle) observe(ctx context.Context, t *trial, server string) (f footprint, cores float64, err error) {
	spec, err := specOf(w.program, w.secure)
	if err != nil {
		return f, 0, err
	}
	r, err := t.start(ctx, server, spec, rig.Split(1))
	if err != nil {
		return f, 0, err
	}
	defer r.Close()
	if f, err = weigh(ctx, r, load.Config{Protocol: w.protocol, Busy: 1, Idle: w.conns - 1, Size: 512}); err != nil {
		return f, 0, err
	}
	if err := pause(ctx, t.turn); err != nil { // the runtime settles after the collection
		return f, 0, err
	}
	cores, err = coresUsed(ctx, r, 2*t.turn)
	return f, cores, err
}
