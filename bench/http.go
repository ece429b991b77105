//go:build linux

package main

// This file owns the HTTP rows. The server named web is examples/web as it stands.
// Those named gyre serve the same page, and can report their heap and take a profile.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	gyrePrograms[served.HTTP], gyrePrograms[served.HTTPHandler] = "gyreweb", "gyreweb"
	launchers["web"], launchers["hertz"] = launcher{start: startWeb}, launcher{start: startHertz}

	speed := func(program served.Program, batch int, target float64) func(context.Context, *trial) error {
		return throughput{program: program, load: load.Config{Protocol: load.HTTP, Busy: 256, Size: 1, Batch: batch}, target: target}.measure
	}
	all := []string{"web", "fasthttp", "nethttp", "hertz", "nbiohttp"}
	addRows(
		row{"http", "HTTP, 256 connections", all, speed(served.HTTP, 1, 1.4)},
		row{"http-pipelined", "HTTP, 16 pipelined requests on each, whose fields vary", all, speed(served.HTTP, 16, 1.6)},
		row{"http-handler", "HTTP, an http.Handler", []string{"web", "nethttp", "nbiohttp"}, speed(served.HTTPHandler, 1, 2)},
		row{"http-idle", "9,000 idle keep-alive connections", []string{"gyre", "fasthttp", "nethttp", "nbiohttp"}, idle{program: served.HTTP, protocol: load.HTTP, conns: 9000, most: 1000}.measure},
		row{"http-handler-idle", "the same, under an http.Handler", []string{"gyre", "nethttp"}, idle{program: served.HTTPHandler, protocol: load.HTTP, conns: 9000, most: 1000}.measure},
	)
}

func startWeb(ctx context.Context, s *session, spec served.Spec, place rig.Placement) (*rig.Rig, error) {
	args := []string{fmt.Sprint("-std=", spec.Program == served.HTTPHandler)}
	if spec.Cert != nil {
		if err := s.writeSite(spec); err != nil {
			return nil, err
		}
		args = append(args, "-cert", s.path(certFile), "-key", s.path(keyFile))
	}
	return s.startExample(ctx, "web", "gyre", place, args...)
}

// startHertz builds that server first, in its own module.
func startHertz(ctx context.Context, s *session, _ served.Spec, place rig.Placement) (*rig.Rig, error) {
	binary := s.path("hertz")
	if !s.prebuilt {
		root, err := checkout(ctx)
		if err != nil {
			return nil, err
		}
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", binary)
		build.Dir, build.Env = filepath.Join(root, "bench", "hertz"), append(os.Environ(), "GOWORK=off")
		if output, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("building: %w\n%s", err, output)
		}
	}
	return startPlain(ctx, child.Command{Path: binary}, place)
}
