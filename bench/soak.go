//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func soakCommand(flags *flag.FlagSet) func(context.Context, *session) error {
	conns, transport := 0, "epoll"
	flags.Func("conns", "`number` of lasting connections (default 10k, or as many as the descriptors allow)", choice.CountInto(&conns))
	flags.Func("transport", "`name` of the transport: epoll (the default), uring, gnet or oio", choice.OneInto(&transport, transports))
	duration := flags.Duration("duration", time.Minute, "how long to run, after a warm-up")
	seed := flags.Uint64("seed", 1, "seed of the streams' sizes and manners")

	return func(ctx context.Context, s *session) error {
		if *duration <= 0 {
			return errors.New("-duration must be positive")
		}
		if conns == 0 {
			room := rig.DescriptorLimit() - 1000 // for the other clients
			if transport == "gnet" {
				room /= 2 // it takes two for a stream
			}
			conns = max(1, min(10_000, room))
		}
		s.printf("%v. Soaking %s for %v, seed %d.\n\n", rig.ThisMachine(), transport, *duration, *seed)
		spec, err := specOf(served.TLS, true)
		if err != nil {
			return err
		}
		r, err := s.start(ctx, "gyre-"+transport, spec, rig.Placement{Cores: 2})
		if err != nil {
			return err
		}
		defer r.Close()
		m, err := newMix(ctx, r, spec.Cert, conns, *seed)
		if err == nil {
			err = s.soak(ctx, m, *duration)
		}
		if output, size := r.Server.Output(); size > 0 {
			s.printf("The server printed %s bytes, starting %q\n\n", count(size), output[:min(len(output), 1000)])
		}
		if err == nil {
			s.printf("Passed: no wrong byte, no hang, and the server is back at its baseline.\n")
		}
		return err
	}
}

// newMix adds a plain listener, and one for HTTP and WebSocket, to the group of a TLS server.
func newMix(ctx context.Context, r *rig.Rig, cert []byte, conns int, seed uint64) (*mix, error) {
	m := &mix{server: r, secure: r.Addr, trust: rig.Trusting(cert), conns: conns, seed: seed}
	for program, bound := range map[served.Program]*netip.AddrPort{served.Echo: &m.plain, served.WebSocketDeflate: &m.web.addr} {
		addr, err := served.Listen.Call(ctx, r.Server, served.Spec{Program: program, Addr: "127.0.0.1:0"})
		if err == nil {
			*bound, err = netip.ParseAddrPort(addr)
		}
		if err != nil {
			return nil, err
		}
	}
	return m, nil
}

// holdings is what a server must give back.
type holdings struct {
	rig.Usage
	descriptors int
}

// soak compares goroutines and descriptors with those of the fresh server. It
// compares memory with that after a warm-up, which has grown the tables that the
// server and the runtime keep for good.
func (s *session) soak(ctx context.Context, m *mix, duration time.Duration) error {
	fresh, err := holdingsOf(ctx, m.server)
	if err != nil {
		return err
	}
	table := [][]string{{"Server", "Goroutines", "Descriptors", "Heap and stacks", "Resident"}, fresh.row("Fresh")}
	defer func() { s.table(m.tally()); s.table(table) }()
	var after [2]holdings
	for i, phase := range []struct {
		name   string
		length time.Duration
	}{{"After the warm-up", min(duration, 5*time.Second)}, {"At the end", duration}} {
		if err := m.run(ctx, phase.length); err != nil {
			return err
		}
		after[i], err = returnTo(ctx, m.server, fresh)
		if table = append(table, after[i].row(phase.name)); err != nil {
			return err
		}
	}
	if allowed := after[0].Live + after[0].Live/10 + 1<<20; after[1].Live > allowed {
		return fmt.Errorf("the server keeps %s of heap and stacks, up from %s", mebibytes(after[1].Live), mebibytes(after[0].Live))
	}
	return nil
}

// returnTo waits for the server to hold no more goroutines and descriptors than baseline.
func returnTo(ctx context.Context, r *rig.Rig, baseline holdings) (holdings, error) {
	const longest = 40 * time.Second // more than a lingering close may take
	for start := time.Now(); ; {
		now, err := holdingsOf(ctx, r)
		if err != nil || now.Goroutines <= baseline.Goroutines && now.descriptors <= baseline.descriptors {
			return now, err
		}
		if time.Since(start) > longest {
			return now, fmt.Errorf("%v after its last client left, the server has %d goroutines and %d descriptors, up from %d and %d",
				longest, now.Goroutines, now.descriptors, baseline.Goroutines, baseline.descriptors)
		}
		if err := pause(ctx, 200*time.Millisecond); err != nil {
			return now, err
		}
	}
}

func holdingsOf(ctx context.Context, r *rig.Rig) (holdings, error) {
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.Server.Pid()))
	if err != nil {
		return holdings{}, err
	}
	usage, err := r.Usage(ctx, true)
	return holdings{usage, len(descriptors)}, err
}

func (h holdings) row(name string) []string {
	return []string{name, count(h.Goroutines), count(h.descriptors), mebibytes(h.Live), mebibytes(h.Resident)}
}
