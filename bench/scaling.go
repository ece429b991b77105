//go:build linux

package main

// This file has the rows that ask how the cost of a reply grows with the loops and with the connections.

import (
	"context"
	"fmt"

	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// A scaling is a row that has each server up in several sizes at once, all of which take turns.
type scaling []size

type size struct {
	name  string
	place rig.Placement
	conns int
}

var (
	// Two loops and their load need three cores, so on a small machine nothing can be pinned.
	byLoops       = scaling{{"1", rig.Placement{Cores: 1}, 256}, {"2", rig.Placement{Cores: 2}, 256}}
	byConnections = scaling{{"100", rig.Split(1), 100}, {"1,000", rig.Split(1), 1000}, {"15,000", rig.Split(1), 15_000}}
)

func (sizes scaling) measure(ctx context.Context, t *trial) error {
	var rigs fleet // every server in the first size, then in the second
	defer func() { rigs.close() }()
	header := []string{"CPU for a reply"}
	for _, size := range sizes {
		started, err := t.startAll(ctx, t.servers, served.Spec{Program: served.Echo}, size.place, load.Config{Busy: size.conns, Size: 512, Loops: 1})
		if err != nil {
			return fmt.Errorf("at %s: %w", size.name, err)
		}
		rigs, header = append(rigs, started...), append(header, size.name)
	}
	samples, err := t.play(ctx, rigs, t.loadTurn)
	if err != nil {
		return err
	}
	cost := func(size, server int) []float64 {
		return rig.Each(samples[size*len(t.servers)+server], func(s rig.Sample) float64 { return 1e9 / s.PerCPUSecond() })
	}
	growth := func(server int) rig.Spread { return rig.Ratio(cost(len(sizes)-1, server), cost(0, server)) }
	table := [][]string{append(header, "Growth")}
	for i, server := range t.servers {
		line := []string{server}
		for j, size := range sizes {
			t.record(server, size.name, cost(j, i)...)
			line = append(line, micros(median(cost(j, i))))
		}
		table = append(table, append(line, ratio(growth(i))))
	}
	t.table(table)
	// Sockets fall out of the cache for every server alike, so the second server's growth is taken as the kernel's.
	ours, theirs := growth(0), growth(t.reference())
	t.judge("growth", fmt.Sprintf("within a tenth of %s's %.2f", t.servers[t.reference()], theirs.Median), ratio(ours), ours.Median <= 1.1*theirs.Median)
	return nil
}
