//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gyre/gyre/bench/internal/micro"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func measureHandoff(ctx context.Context, t *trial) error {
	to := "Speed × " + t.servers[t.reference()]
	table := [][]string{{"Case", "Server", "Median", to, "p99", to}}
	for _, procs := range []int{1, 2} {
		for _, h := range []micro.Handoffs{{Count: 5000}, {Count: 100, Pause: 200 * time.Microsecond}} {
			name := fmt.Sprintf("GOMAXPROCS %d, back to back", procs)
			if h.Pause > 0 {
				name = fmt.Sprintf("GOMAXPROCS %d, loop asleep", procs)
			}
			p50, p99, err := t.handoffs(ctx, procs, h)
			if err != nil {
				return err
			}
			speed := func(times [][]float64, i int) rig.Spread { return rig.Ratio(times[t.reference()], times[i]) }
			for i, server := range t.servers {
				t.record(server, name, p50[i]...)
				table = append(table, []string{name, server, micros(median(p50[i])), ratio(speed(p50, i)), micros(median(p99[i])), ratio(speed(p99, i))})
			}
			t.judgeRatio(name+", median", speed(p50, 0), level, t.servers[t.reference()])
			t.judgeRatio(name+", p99", speed(p99, 0), level, t.servers[t.reference()])
		}
	}
	t.table(table)
	return nil
}

// handoffs returns each server's quantiles of every round, in nanoseconds.
func (t *trial) handoffs(ctx context.Context, procs int, h micro.Handoffs) (p50, p99 [][]float64, err error) {
	rigs, err := t.startAll(ctx, t.servers, served.Spec{Program: served.Echo, Loops: 1}, rig.Placement{Cores: procs}, load.Config{Busy: 1, Size: 1})
	if err != nil {
		return nil, nil, err
	}
	defer rigs.close()
	p50, p99 = make([][]float64, len(rigs)), make([][]float64, len(rigs))
	err = t.profiled(ctx, rigs[0], func() error {
		for _, i := range rig.Alternate(t.rounds, len(rigs)) {
			q, err := micro.Handoff.Call(ctx, rigs[i].Server, h)
			if err != nil {
				return fmt.Errorf("%s: %w", t.servers[i], err)
			}
			p50[i], p99[i] = append(p50[i], float64(q.P50)), append(p99[i], float64(q.P99))
		}
		return nil
	})
	return p50, p99, err
}

func measureTimers(ctx context.Context, t *trial) error {
	const timers = 1_000_000
	rigs, err := t.startAll(ctx, t.servers, served.Spec{Program: served.Echo}, rig.Split(1), load.Config{})
	if err != nil {
		return err
	}
	defer rigs.close()
	each := make([][]float64, len(rigs))
	err = t.profiled(ctx, rigs[0], func() error {
		for _, i := range rig.Alternate((t.rounds+1)/2, len(rigs)) { // these turns are long
			took, err := micro.Timers.Call(ctx, rigs[i].Server, timers)
			if err == nil {
				// Its garbage is not to be collected during the next server's turn.
				_, err = rigs[i].Usage(ctx, true)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", t.servers[i], err)
			}
			each[i] = append(each[i], float64(took)/timers)
		}
		return nil
	})
	if err != nil {
		return err
	}
	table := [][]string{{"Server", "For each timer", "Speed × " + t.servers[t.reference()]}}
	for i, server := range t.servers {
		t.record(server, "", each[i]...)
		table = append(table, []string{server, count(median(each[i])) + " ns", ratio(rig.Ratio(each[t.reference()], each[i]))})
	}
	t.table(table)
	t.judgeRatio("", rig.Ratio(each[t.reference()], each[0]), 1, "time.AfterFunc")
	return nil
}
