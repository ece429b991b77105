//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/rig"
)

// redis is a row that runs redis-benchmark against examples/redis and against redcon.
type redis struct {
	pipeline int
	requests int // of each kind in a turn
}

// redisRate matches the line of one kind of request in redis-benchmark's CSV.
var redisRate = regexp.MustCompile(`(?m)^"(?:PING_\w+|SET|GET|INCR)","([\d.]+)"`)

const redisKinds = 5 // PING is sent both inline and as an array

func (w redis) measure(ctx context.Context, t *trial) error {
	tool, err := exec.LookPath("redis-benchmark")
	if err != nil {
		return err
	}
	place := rig.Split(1)
	var rigs fleet
	defer func() { rigs.close() }()
	for _, server := range t.servers {
		p := exampleProgram("redis", server)
		if server == "redcon" {
			p = serverProgram(server, "")
		} else if transportOf(server) == "" {
			return fmt.Errorf("there is no Redis server on %s", server)
		}
		binary, err := t.build(ctx, p)
		if err != nil {
			return err
		}
		r, err := startPlain(ctx, child.Command{Path: binary}, place)
		if err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
		rigs = append(rigs, r)
	}
	samples, err := t.play(ctx, rigs, func(ctx context.Context, r *rig.Rig) (rig.Sample, error) {
		return w.turn(ctx, r, child.Command{Path: tool, CPUs: place.Load})
	})
	if err != nil {
		return err
	}
	_, err = t.report(rigs, samples, 1, false)
	return err
}

func (w redis) turn(ctx context.Context, r *rig.Rig, tool child.Command) (sample rig.Sample, err error) {
	tool.Args = []string{"-h", r.Addr.Addr().String(), "-p", strconv.Itoa(int(r.Addr.Port())), "--csv",
		"-t", "ping,set,get,incr", "-c", "50", "-n", strconv.Itoa(w.requests), "-P", strconv.Itoa(w.pipeline)}
	before, err := r.Server.CPU()
	if err != nil {
		return sample, err
	}
	process, err := child.Start(tool)
	if err != nil {
		return sample, err
	}
	defer process.Kill()
	output, err := outputOf(ctx, process, time.Minute)
	if err != nil {
		return sample, err
	}
	rates := redisRate.FindAllStringSubmatch(output, -1)
	if len(rates) != redisKinds {
		return sample, fmt.Errorf("redis-benchmark printed %q", output)
	}
	for _, match := range rates {
		rate, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			return sample, err
		}
		sample.Requests += int64(w.requests)
		sample.Elapsed += time.Duration(float64(w.requests) / rate * float64(time.Second))
	}
	after, err := r.Server.CPU()
	sample.CPU = after - before
	return sample, err
}
