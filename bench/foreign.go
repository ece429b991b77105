//go:build linux

package main

// This file has the echo servers that are not in Go, and the row beside them: a
// bare epoll loop in C, which is the limit, and Netty, whose model Gyre follows.

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

var (
	//go:embed internal/servers/c/echo.c
	cSource []byte
	//go:embed internal/servers/netty/Echo.java
	nettySource []byte
)

// nettyJars come from Debian's libnetty-java.
var nettyJars = []string{
	"/usr/share/java/netty-common.jar", "/usr/share/java/netty-buffer.jar", "/usr/share/java/netty-resolver.jar",
	"/usr/share/java/netty-transport.jar", "/usr/share/java/jctools-core.jar",
}

var (
	smallEcho = load.Config{Busy: 256, Size: 512}
	churnEcho = load.Config{Busy: 32, Size: 64, Churn: true}
	// jitWarmUp is how long Netty gets each kind of load before it is measured.
	jitWarmUp = 3 * time.Second
)

func init() {
	launchers["c"] = launcher{needs: []string{"cc"}, start: startC}
	launchers["netty"] = launcher{needs: append([]string{"java", "javac"}, nettyJars...), start: startNetty}
	addRows(row{"limit", "Beside C and Netty: 256 connections, 512 B", []string{"gyre", "c", "netty", "bare"}, throughput{load: smallEcho, target: 0.9}.measure})
}

// compile writes source to a file in the directory of binaries, and runs a compiler on it there.
func (s *session) compile(ctx context.Context, file string, source []byte, compiler string, flags ...string) error {
	if _, done := s.built[program{pkg: file}]; done || s.prebuilt {
		return nil
	}
	if err := s.writeFile(file, source); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, compiler, append(flags, file)...)
	cmd.Dir = s.bin
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s: %w\n%s", file, err, output)
	}
	s.built[program{pkg: file}] = s.bin
	return nil
}

func startC(ctx context.Context, s *session, spec served.Spec, place rig.Placement) (*rig.Rig, error) {
	if spec.Program != served.Echo {
		return nil, spec.Unsupported()
	}
	if err := s.compile(ctx, "echo.c", cSource, "cc", "-O2", "-o", "c"); err != nil {
		return nil, err
	}
	return startPlain(ctx, child.Command{Path: s.path("c")}, place)
}

func startNetty(ctx context.Context, s *session, spec served.Spec, place rig.Placement) (*rig.Rig, error) {
	if spec.Program != served.Echo {
		return nil, spec.Unsupported()
	}
	classPath := strings.Join(nettyJars, ":")
	if err := s.compile(ctx, "Echo.java", nettySource, "javac", "-cp", classPath); err != nil {
		return nil, err
	}
	// The settings after the class path let Netty use its fastest buffers and selector.
	r, err := startPlain(ctx, child.Command{Path: "java", Args: []string{
		"-cp", classPath + ":" + s.bin, "-Dio.netty.tryReflectionSetAccessible=true",
		"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED", "Echo",
	}}, place)
	if err != nil {
		return nil, err
	}
	for _, cfg := range []load.Config{churnEcho, smallEcho} {
		cfg.Addr = r.Addr
		if err := exercise(ctx, cfg); err != nil {
			r.Close()
			return nil, fmt.Errorf("warming the JVM up: %w", err)
		}
	}
	return r, nil
}

func exercise(ctx context.Context, cfg load.Config) error {
	client, err := load.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Run(ctx, load.Turn{Length: jitWarmUp})
	return err
}
