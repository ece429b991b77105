//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// throughput is a row that compares round trips per second of server CPU.
type throughput struct {
	program    served.Program // Echo if empty
	load       load.Config
	target     float64
	best       bool // the target is relative to the best of the libraries, not to the second server
	memory     bool // resident memory is to be no more than the second server's
	background served.Background
	unpinned   int // if not 0, this many loops on any CPU
}

func (w throughput) measure(ctx context.Context, t *trial) error {
	place := rig.Split(1)
	if w.unpinned > 0 {
		place = rig.Placement{Cores: w.unpinned}
	}
	spec, err := specOf(cmp.Or(w.program, served.Echo), w.program == served.TLS)
	if err != nil {
		return err
	}
	rigs, err := t.startAll(ctx, t.servers, spec, place, w.load)
	if err != nil {
		return err
	}
	defer rigs.close()
	for _, r := range rigs {
		r.Background = w.background
	}
	if w.background.Busy > 0 {
		t.lengthenTurns(busyTurn, 5)
	}
	samples, err := t.play(ctx, rigs, t.loadTurn)
	if err != nil {
		return err
	}
	resident, err := t.report(rigs, samples, w.target, w.best)
	if err == nil && w.memory {
		theirs := resident[t.reference()]
		t.judge("resident memory", fmt.Sprintf("%s's %s", t.servers[t.reference()], mebibytes(theirs)), mebibytes(resident[0]), resident[0] <= theirs)
	}
	return err
}

// busyTurn is the shortest turn beside busy goroutines. They start anew in each turn and run
// for up to 20 ms at a time, so a short turn would measure little but their first time slices.
const busyTurn = 800 * time.Millisecond

// lengthenTurns makes the trial's turns last at least as long as given. It cuts the rounds to match, but not below fewest.
func (t *trial) lengthenTurns(least time.Duration, fewest int) {
	if t.turn < least {
		t.rounds = max(min(t.rounds, fewest), t.rounds*int(t.turn.Milliseconds())/int(least.Milliseconds()))
		t.turn = least
		t.printf("Turns of %v, %d for each server.\n\n", t.turn, t.rounds)
	}
}

// loadTurn is a turn of the rig's own load.
func (t *trial) loadTurn(ctx context.Context, r *rig.Rig) (rig.Sample, error) {
	return r.Turn(ctx, load.Turn{Length: t.turn})
}

// play gives each rig a turn to warm up, and returns each one's sample of every round after it.
func (t *trial) play(ctx context.Context, rigs fleet, turn func(context.Context, *rig.Rig) (rig.Sample, error)) ([][]rig.Sample, error) {
	name := func(i int) string { return t.servers[i%len(t.servers)] }
	for i, r := range rigs {
		if _, err := turn(ctx, r); err != nil {
			return nil, fmt.Errorf("%s: %w", name(i), err)
		}
	}
	samples := make([][]rig.Sample, len(rigs))
	err := t.profiled(ctx, rigs[0], func() error {
		for _, i := range rig.Alternate(t.rounds, len(rigs)) {
			sample, err := turn(ctx, rigs[i])
			if err != nil {
				return fmt.Errorf("%s: %w", name(i), err)
			}
			samples[i] = append(samples[i], sample)
		}
		return nil
	})
	if taken := rig.ContentionOf(slices.Concat(samples...)); taken > rig.Crowded {
		t.printf("**Other programs took %.0f%% of the load's core: run this again on a quiet machine.**\n\n", 100*taken)
	}
	return samples, err
}

// report prints and judges the samples, and returns each server's resident memory.
func (t *trial) report(rigs fleet, samples [][]rig.Sample, target float64, best bool) (resident []uint64, err error) {
	versus := func(i, j int, figure func(rig.Sample) float64) rig.Spread {
		return rig.Ratio(rig.Each(samples[i], figure), rig.Each(samples[j], figure))
	}
	reference := t.reference()
	rival, to := reference, "× "+t.servers[reference]
	table := [][]string{{"Server", "Per CPU second", to, "Per second", to, "Cores busy", "Resident"}}
	for i, server := range t.servers {
		memory, err := rigs[i].Server.Resident()
		if err != nil {
			return nil, err
		}
		resident = append(resident, memory)
		t.record(server, "", rig.Each(samples[i], rig.Sample.PerCPUSecond)...)
		table = append(table, []string{
			server,
			count(median(rig.Each(samples[i], rig.Sample.PerCPUSecond))), ratio(versus(i, reference, rig.Sample.PerCPUSecond)),
			count(median(rig.Each(samples[i], rig.Sample.PerSecond))), ratio(versus(i, reference, rig.Sample.PerSecond)),
			fmt.Sprintf("%.2f", median(rig.Each(samples[i], rig.Sample.Busy))),
			mebibytes(memory),
		})
		if best && i > 0 && transportOf(server) == "" && server != "bare" && versus(0, i, rig.Sample.PerCPUSecond).Median < versus(0, rival, rig.Sample.PerCPUSecond).Median {
			rival = i
		}
	}
	if rigs[0].Background.Busy > 0 {
		steps := func(s rig.Sample) float64 { return s.Steps }
		table[0] = append(table[0], "Busy goroutines' work "+to)
		for i, server := range t.servers {
			t.record(server, "work", rig.Each(samples[i], steps)...)
			table[i+1] = append(table[i+1], ratio(versus(i, reference, steps)))
		}
	}
	t.table(table)
	name := t.servers[rival]
	if best {
		name = "the best peer (" + name + ")"
	}
	t.judgeRatio("", versus(0, rival, rig.Sample.PerCPUSecond), target, name)
	return resident, nil
}
