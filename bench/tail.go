//go:build linux

package main

// This file has the rows that measure the slowest replies at a fixed rate.

import (
	"context"
	"fmt"
	"math"

	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	servers := []string{"gyre", "gnet", "net", "gyre-uring"}
	addRows(
		row{"tail", "Latency at half of capacity, 256 connections, 512 B", servers, tail{}.measure},
		row{"tail-gc", "The same latency beside heavy garbage collection", servers, tail{served.Background{Garbage: true}}.measure},
	)
}

// tail is a row that offers every server one rate: half of what the slowest can serve.
// A request is timed from when it was due, so a stall counts for all that it delays.
type tail struct{ background served.Background }

func (w tail) measure(ctx context.Context, t *trial) error {
	rigs, err := t.startAll(ctx, t.servers, served.Spec{Program: served.Echo}, rig.Split(1), load.Config{Busy: 256, Size: 512})
	if err != nil {
		return err
	}
	defer rigs.close()
	turn := load.Turn{Length: t.turn, Rate: math.Inf(1)}
	for i, r := range rigs {
		r.Background = w.background
		most, err := capacity(ctx, r, load.Turn{Length: t.turn})
		if err != nil {
			return fmt.Errorf("%s: %w", t.servers[i], err)
		}
		turn.Rate = min(turn.Rate, most/2)
	}
	p50, p99, p999 := make([][]float64, len(rigs)), make([][]float64, len(rigs)), make([][]float64, len(rigs))
	for _, i := range rig.Alternate(t.rounds, len(rigs)) {
		var q load.Latency
		if _, err = rigs[i].Turn(ctx, turn); err == nil {
			q, err = rigs[i].Latency(ctx)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.servers[i], err)
		}
		p50[i], p99[i], p999[i] = append(p50[i], float64(q.P50)), append(p99[i], float64(q.P99)), append(p999[i], float64(q.P999))
	}

	t.printf("%s requests a second. Each quantile is the median of the rounds'.\n\n", count(turn.Rate))
	to := "Speed × " + t.servers[t.reference()]
	table := [][]string{{"Server", "Median", "p99", to, "p99.9", to}}
	for i, server := range t.servers {
		t.record(server, "p99", p99[i]...)
		t.record(server, "p99.9", p999[i]...)
		table = append(table, []string{
			server, micros(median(p50[i])),
			micros(median(p99[i])), ratio(rig.Ratio(p99[t.reference()], p99[i])),
			micros(median(p999[i])), ratio(rig.Ratio(p999[t.reference()], p999[i])),
		})
	}
	t.table(table)
	for i, server := range t.servers {
		if transportOf(server) == "" {
			t.judgeRatio("p99", rig.Ratio(p99[i], p99[0]), level, server)
			t.judgeRatio("p99.9", rig.Ratio(p999[i], p999[0]), level, server)
		}
	}
	return nil
}

// capacity returns the requests a second that a warm server answers in a closed loop.
func capacity(ctx context.Context, r *rig.Rig, turn load.Turn) (float64, error) {
	if err := r.WarmUp(ctx, turn); err != nil {
		return 0, err
	}
	sample, err := r.Turn(ctx, turn)
	if err == nil {
		_, err = r.Latency(ctx) // Reading the latencies clears them, so this turn's do not count.
	}
	return sample.PerSecond(), err
}
