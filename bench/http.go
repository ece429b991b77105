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
	"strings"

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
		row{"http", "HTTP, 256 connections", all, speed(served.HTTP, 1, 1.25)},
		row{"http-pipelined", "HTTP, 16 pipelined requests on each", all, speed(served.HTTP, 16, 1.9)},
		row{"http-handler", "HTTP, an http.Handler", []string{"web", "nethttp", "nbiohttp"}, speed(served.HTTPHandler, 1, 1.3)},
		row{"http-idle", "9,000 idle keep-alive connections", []string{"gyre", "fasthttp", "nethttp", "nbiohttp"}, idleSockets{served.HTTP, load.HTTP}.measure},
		row{"http-handler-idle", "the same, under an http.Handler", []string{"gyre", "nethttp"}, idleSockets{served.HTTPHandler, load.HTTP}.measure},
	)
}

func startWeb(ctx context.Context, s *session, spec served.Spec, place rig.Placement) (*rig.Rig, error) {
	binary, err := s.build(ctx, exampleProgram("web", "gyre"))
	if err != nil {
		return nil, err
	}
	return startPlain(ctx, child.Command{Path: binary, Args: []string{fmt.Sprint("-std=", spec.Program == served.HTTPHandler)}}, place)
}

// startHertz builds that server first, in its own module.
func startHertz(ctx context.Context, s *session, _ served.Spec, place rig.Placement) (*rig.Rig, error) {
	binary, err := filepath.Abs(filepath.Join(s.bin, "hertz"))
	if err != nil {
		return nil, err
	}
	if !s.prebuilt {
		bench, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module+"/bench").Output()
		if err != nil {
			return nil, fmt.Errorf("finding the bench's directory: %w", err)
		}
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", binary)
		build.Dir, build.Env = filepath.Join(strings.TrimSpace(string(bench)), "hertz"), append(os.Environ(), "GOWORK=off")
		if output, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("building: %w\n%s", err, output)
		}
	}
	return startPlain(ctx, child.Command{Path: binary}, place)
}
