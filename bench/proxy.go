//go:build linux

package main

// This file has the rows of examples/proxy beside HAProxy. Each proxy has a core
// to itself, and an echo server of its own that shares the load's.

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// haproxyPath is where Debian puts it, which is not on an ordinary user's PATH.
const haproxyPath = "/usr/sbin/haproxy"

// haproxyOptions holds what sets the two HAProxy servers apart.
var haproxyOptions = map[string]string{
	"haproxy":        "",
	"haproxy-splice": "option splice-request\n\toption splice-response",
}

const haproxyConfig = `global
	nbthread 1
	maxconn 1000
listen proxy
	mode tcp
	bind %v
	timeout connect 10s
	timeout client 1h
	timeout server 1h
	%s
	server echo %v
`

func init() {
	for name := range haproxyOptions {
		launchers[name] = launcher{needs: []string{haproxyPath}, start: func(_ context.Context, _ *session, spec served.Spec, _ rig.Placement) (*rig.Rig, error) {
			return nil, spec.Unsupported() // it serves only the rows below, which start it themselves
		}}
	}
	copying, splicing := []string{"gyre", "haproxy", "haproxy-splice"}, []string{"gyre", "haproxy-splice", "haproxy"}
	addRows(
		row{"proxy", "A proxy, 128 connections, 512 B", copying, proxied{load.Config{Busy: 128, Size: 512}, 1}.measure},
		row{"proxy-medium", "A proxy, 32 connections, 16 KiB", splicing, proxied{load.Config{Busy: 32, Size: 16 << 10}, level}.measure},
		row{"proxy-large", "A proxy, 8 connections, 256 KiB", splicing, proxied{load.Config{Busy: 8, Size: 256 << 10}, level}.measure},
	)
}

// proxied is a row that compares round trips through a proxy per second of the proxy's CPU.
type proxied struct {
	load   load.Config
	target float64
}

func (w proxied) measure(ctx context.Context, t *trial) error {
	var rigs fleet
	defer func() { rigs.close() }()
	for _, server := range t.servers {
		r, err := t.startProxy(ctx, server, rig.Split(1))
		if err == nil {
			rigs = append(rigs, r)
			err = r.Connect(ctx, w.load)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
	}
	samples, err := t.play(ctx, rigs)
	if err == nil {
		_, err = t.report(rigs, samples, w.target, false)
	}
	return err
}

func (s *session) startProxy(ctx context.Context, server string, place rig.Placement) (r *rig.Rig, err error) {
	backend, err := s.start(ctx, "gyre", served.Spec{Program: served.Echo}, rig.Placement{Cores: place.Cores, Server: place.Load})
	if err != nil {
		return nil, err
	}
	if _, isHAProxy := haproxyOptions[server]; isHAProxy {
		r, err = s.startHAProxy(ctx, server, backend.Addr, place)
	} else {
		r, err = s.startExampleProxy(ctx, server, backend.Addr, place)
	}
	if err != nil {
		backend.Close()
		return nil, err
	}
	r.Helpers = append(r.Helpers, backend.Server)
	return r, nil
}

func (s *session) startExampleProxy(ctx context.Context, server string, to netip.AddrPort, place rig.Placement) (*rig.Rig, error) {
	if transportOf(server) == "" {
		return nil, fmt.Errorf("there is no proxy on %s", server)
	}
	binary, err := s.build(ctx, exampleProgram("proxy", server))
	if err != nil {
		return nil, err
	}
	return startPlain(ctx, child.Command{Path: binary, Args: []string{"-to", to.String()}}, place)
}

func (s *session) startHAProxy(ctx context.Context, server string, to netip.AddrPort, place rig.Placement) (*rig.Rig, error) {
	addr, err := freeAddr() // HAProxy refuses port 0
	if err != nil {
		return nil, err
	}
	file := server + ".cfg"
	if err := s.writeFile(file, fmt.Appendf(nil, haproxyConfig, addr, haproxyOptions[server], to)); err != nil {
		return nil, err
	}
	process, err := child.Start(child.Command{Path: haproxyPath, Args: []string{"-db", "-f", filepath.Join(s.bin, file)}, CPUs: place.Server})
	if err != nil {
		return nil, err
	}
	if err := awaitListener(ctx, process, addr); err != nil {
		process.Kill()
		return nil, err
	}
	return rig.Around(process, addr, place), nil
}

func freeAddr() (netip.AddrPort, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.MustParseAddrPort(listener.Addr().String()), listener.Close()
}

// awaitListener is for a process that prints nothing when it is ready.
func awaitListener(ctx context.Context, process *child.Process, addr netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		conn, err := dial(ctx, addr)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-process.Exited():
			output, _ := process.Output()
			return fmt.Errorf("it ended after printing %q", output)
		case <-ctx.Done():
			return err
		}
	}
}
