//go:build linux

package main

// This file has the rows of examples/proxy and examples/reverseproxy. Each proxy has
// a core to itself, and a backend of its own that shares the load's.

import (
	"context"
	"fmt"

	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	stream := func(conns, size int, target float64) proxied {
		return proxied{"proxy", served.Proxy, served.Echo, load.Config{Busy: conns, Size: size}, target}
	}
	gateway := proxied{"reverseproxy", served.Gateway, served.HTTP, load.Config{Protocol: load.HTTP, Busy: 128, Size: 1}, 1.15}
	servers := []string{"gyre", "haproxy", "haproxy-splice"}
	addRows(
		row{"proxy", "A proxy, 128 connections, 512 B", servers, stream(128, 512, 1).measure},
		row{"proxy-medium", "A proxy, 32 connections, 16 KiB", servers, stream(32, 16<<10, level).measure},
		row{"proxy-large", "A proxy, 8 connections, 256 KiB", servers, stream(8, 256<<10, level).measure},
		row{"gateway", "A reverse proxy, 128 connections kept alive on both sides", []string{"gyre", "haproxy", "nginx"}, gateway.measure},
	)
}

// proxied is a row that compares round trips through a proxy per second of the proxy's CPU.
type proxied struct {
	example          string
	program, backend served.Program
	load             load.Config
	target           float64 // as a ratio to the best of the other proxies
}

func (w proxied) measure(ctx context.Context, t *trial) error {
	var rigs fleet
	defer func() { rigs.close() }()
	for _, server := range t.servers {
		r, err := w.start(ctx, t.session, server, rig.Split(1))
		if err == nil {
			rigs = append(rigs, r)
			err = r.Connect(ctx, w.load)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
	}
	samples, err := t.play(ctx, rigs, t.loadTurn)
	if err == nil {
		_, err = t.report(rigs, samples, w.target, true)
	}
	return err
}

func (w proxied) start(ctx context.Context, s *session, server string, place rig.Placement) (r *rig.Rig, err error) {
	backend, err := s.start(ctx, "gyre", served.Spec{Program: w.backend}, rig.Placement{Cores: place.Cores, Server: place.Load})
	if err != nil {
		return nil, err
	}
	if transportOf(server) == "" {
		r, err = s.start(ctx, server, served.Spec{Program: w.program, Backend: backend.Addr.String()}, place)
	} else {
		r, err = s.startExample(ctx, w.example, server, place, "-to", backend.Addr.String())
	}
	if err != nil {
		backend.Close()
		return nil, err
	}
	r.Helpers = append(r.Helpers, backend.Server)
	return r, nil
}
