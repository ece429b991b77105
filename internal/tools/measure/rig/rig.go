// Package rig measures servers by the paired method: each server stays up with a
// load process of its own, they take short turns in alternating order, and
// figures are compared within a round, where the machine's mood is the same.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// Placement shares the machine between a server and its load.
type Placement struct {
	Cores        int   // for each of the two
	Server, Load []int // the CPUs to pin them to, or nil
}

// Split gives the server and the load half of the cores each, but no more than
// most, and pins them apart where the OS allows it.
func Split(most int) Placement {
	p := Placement{Cores: max(1, min(most, runtime.GOMAXPROCS(0)/2))}
	if cpus := child.Pinnable(); len(cpus) >= 2*p.Cores {
		p.Server, p.Load = cpus[:p.Cores], cpus[p.Cores:2*p.Cores]
	}
	return p
}

// A Rig is a server process and, once connected, the process that loads it.
// One goroutine may use it at a time.
type Rig struct {
	Server *child.Process
	Addr   netip.AddrPort
	// Background is what else the server's process does during a turn.
	Background served.Background
	// Cert is the PEM certificate of a server that speaks TLS.
	Cert  []byte
	place Placement
	load  *child.Process
	// A foreign server answers no calls.
	foreign bool
	// Helpers are further processes, such as a proxy's backend, that end with the rig.
	Helpers  []*child.Process
	spinning int // threads of the load that never sleep during a turn
}

// Start runs a program that calls [served.Main], and has it listen: on a free
// port of 127.0.0.1 and with a loop for each core, unless spec says otherwise.
func Start(ctx context.Context, server child.Command, spec served.Spec, place Placement) (*Rig, error) {
	server.CPUs, server.Procs = place.Server, place.Cores
	if spec.Addr == "" {
		spec.Addr = "127.0.0.1:0"
	}
	if spec.Loops == 0 {
		spec.Loops = place.Cores
	}
	process, err := child.Start(server)
	if err != nil {
		return nil, err
	}
	r := &Rig{Server: process, place: place, Cert: spec.Cert}
	addr, err := served.Listen.Call(ctx, process, spec)
	if err == nil {
		r.Addr, err = netip.ParseAddrPort(addr)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Around returns the rig of a server that was started in some other way, and listens at addr.
func Around(server *child.Process, addr netip.AddrPort, place Placement) *Rig {
	return &Rig{Server: server, Addr: addr, place: place, foreign: true}
}

// Connect starts the load process, which is this program run again (see
// [ServeLoadIfAsked]), and opens its connections.
func (r *Rig) Connect(ctx context.Context, cfg load.Config) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	r.load, err = child.Start(child.Command{Path: self, Env: []string{loadRole + "=1"}, CPUs: r.place.Load, Procs: r.place.Cores})
	if err != nil {
		return err
	}
	// A load that spins would starve the helpers, which share its cores.
	cfg.Addr, cfg.Spin = r.Addr, r.place.Load != nil && len(r.Helpers) == 0
	if cfg.Loops == 0 {
		cfg.Loops = r.place.Cores
	}
	if cfg.Spin && r.Cert == nil {
		r.spinning = min(cfg.Loops, cfg.Busy)
	}
	_, err = opDial.Call(ctx, r.load, dialRequest{cfg, r.Cert})
	return err
}

// A Sample is one turn's outcome.
type Sample struct {
	load.Result
	CPU time.Duration // the server's; 0 where the OS does not tell
	// Contention is the share of its cores that other programs took from the load.
	// It is known only for a load that spins, and is otherwise 0.
	Contention float64
	// Steps is how many steps a second the busy goroutines beside the server made.
	Steps float64
}

// Crowded is the contention from which figures are not to be trusted.
const Crowded = 0.1

// PerSecond returns the raw throughput.
func (s Sample) PerSecond() float64 { return float64(s.Requests) / s.Elapsed.Seconds() }

// PerCPUSecond returns the round trips for each second of the server's CPU.
func (s Sample) PerCPUSecond() float64 { return float64(s.Requests) / s.CPU.Seconds() }

// Busy returns how many cores the server kept busy.
func (s Sample) Busy() float64 { return s.CPU.Seconds() / s.Elapsed.Seconds() }

// ContentionOf returns the median contention of samples.
func ContentionOf(samples []Sample) float64 {
	return SpreadOf(Each(samples, func(s Sample) float64 { return s.Contention })).Median
}

// Turn loads the server once.
func (r *Rig) Turn(ctx context.Context, t load.Turn) (sample Sample, err error) {
	if r.Background == (served.Background{}) {
		return r.turn(ctx, t)
	}
	if _, err := served.Work.Call(ctx, r.Server, r.Background); err != nil {
		return Sample{}, err
	}
	if sample, err = r.turn(ctx, t); err == nil {
		// The work stops between turns, which belong to other servers.
		sample.Steps, err = served.Work.Call(ctx, r.Server, served.Background{})
	}
	return sample, err
}

func (r *Rig) turn(ctx context.Context, t load.Turn) (Sample, error) {
	before, errBefore := r.Server.CPU()
	loadBefore, _ := r.load.CPU() // it does not fail where a load can be pinned
	result, err := opRun.Call(ctx, r.load, t)
	if err != nil {
		return Sample{}, err
	}
	sample := Sample{Result: result}
	if after, err := r.Server.CPU(); err == nil && errBefore == nil {
		sample.CPU = after - before
	}
	if loadAfter, err := r.load.CPU(); err == nil && r.spinning > 0 {
		sample.Contention = max(0, 1-(loadAfter-loadBefore).Seconds()/result.Elapsed.Seconds()/float64(r.spinning))
	}
	return sample, nil
}

// WarmUp plays a turn that does not count.
func (r *Rig) WarmUp(ctx context.Context, t load.Turn) error {
	if _, err := r.Turn(ctx, t); err != nil {
		return err
	}
	_, err := r.Latency(ctx)
	return err
}

// Latency returns the quantiles of the turns since the last call, or since the warm-up.
func (r *Rig) Latency(ctx context.Context) (load.Latency, error) {
	return opLatency.Call(ctx, r.load, child.None{})
}

// Usage is what a server holds.
type Usage struct {
	served.Stats
	Resident uint64 // 0 where the OS does not tell
}

// Usage reads the server's counts and memory, after a collection if collect is true.
// Of a server from [Around], only the resident memory is known.
func (r *Rig) Usage(ctx context.Context, collect bool) (Usage, error) {
	if r.foreign {
		resident, err := r.Server.Resident()
		return Usage{Resident: resident}, err
	}
	stats, err := served.Inspect.Call(ctx, r.Server, collect)
	if err != nil {
		return Usage{}, fmt.Errorf("inspecting the server: %w", err)
	}
	resident, _ := r.Server.Resident()
	return Usage{stats, resident}, nil
}

// Close ends the processes and waits for them.
func (r *Rig) Close() {
	r.Server.Kill()
	for _, helper := range r.Helpers {
		helper.Kill()
	}
	if r.load == nil {
		return
	}
	// Given the chance, the load resets its connections, which frees their ports at once.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = opClose.Call(ctx, r.load, child.None{})
	r.load.Kill()
}

// Profile has the server write a CPU profile to a file, until it is called with no file.
func (r *Rig) Profile(ctx context.Context, file string) error {
	if r.foreign {
		return errors.New("this server cannot write a profile: put gyre first in its place, or use perf")
	}
	_, err := served.Profile.Call(ctx, r.Server, file)
	return err
}
