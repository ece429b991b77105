//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

const module = "github.com/gyre/gyre"

var (
	transports = []string{"epoll", "uring", "gnet", "oio"}
	gyres      = []string{"gyre", "gyre-uring", "gyre-gnet", "gyre-oio"} // in the order of transports
	peers      = []string{"gnet", "nbio", "netpoll", "net"}
)

// A program is a package to build, and its build tag. If build is set, the binary
// is already in the directory of that name inside -bin.
type program struct{ pkg, tag, build string }

// transportOf returns the transport of a Gyre server, or "" for a peer.
func transportOf(server string) string {
	server, _, _ = strings.Cut(server, "@")
	if server == "gyre" {
		return "epoll"
	}
	if transport, _ := strings.CutPrefix(server, "gyre-"); transport != server && slices.Contains(transports, transport) {
		return transport
	}
	return ""
}

func serverProgram(server string, needs served.Program) program {
	const servers = "bench/internal/servers/"
	name, build, _ := strings.Cut(server, "@")
	if transport := transportOf(server); transport != "" {
		return program{servers + cmp.Or(gyrePrograms[needs], "gyre"), "gyre_" + transport, build}
	}
	return program{servers + name, "", build}
}

func exampleProgram(example, server string) program {
	_, build, _ := strings.Cut(server, "@")
	return program{"examples/" + example, "gyre_" + transportOf(server), build}
}

// A session builds and starts servers, and prints.
type session struct {
	out      io.Writer
	bin      string // an absolute path
	prebuilt bool   // the binaries in bin are used as they are
	built    map[program]string
}

// path returns the path of a file in the directory of binaries.
func (s *session) path(names ...string) string { return filepath.Join(s.bin, filepath.Join(names...)) }

// writeFile puts a file in the directory of binaries.
func (s *session) writeFile(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(s.path(name)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(s.path(name), content, 0o600)
}

// checkout returns the root of the repository.
func checkout(ctx context.Context) (string, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding the repository: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

func (s *session) build(ctx context.Context, p program) (string, error) {
	if binary, ok := s.built[p]; ok {
		return binary, nil
	}
	binary := s.path(p.build, path.Base(p.pkg)+strings.Replace(p.tag, "gyre_", "-", 1))
	if s.prebuilt || p.build != "" {
		if _, err := os.Stat(binary); err != nil {
			return "", fmt.Errorf("%w: build it by a run with -bin %s", err, filepath.Dir(binary))
		}
		return binary, nil
	}
	if output, err := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-tags", "servers,"+p.tag, "-o", binary, module+"/"+p.pkg).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", p.pkg, err, output)
	}
	s.built[p] = binary
	return binary, nil
}

func (s *session) start(ctx context.Context, server string, spec served.Spec, place rig.Placement) (*rig.Rig, error) {
	if l, ok := launchers[server]; ok {
		r, err := l.start(ctx, s, spec, place)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", server, err)
		}
		r.Cert = spec.Cert
		return r, nil
	}
	binary, err := s.build(ctx, serverProgram(server, spec.Program))
	if err != nil {
		return nil, err
	}
	r, err := rig.Start(ctx, child.Command{Path: binary}, spec, place)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", server, err)
	}
	return r, nil
}

// A fleet is rigs that are up together.
type fleet []*rig.Rig

// startAll starts each of the servers, and connects it if cfg has any connections.
func (s *session) startAll(ctx context.Context, servers []string, spec served.Spec, place rig.Placement, cfg load.Config) (f fleet, err error) {
	for _, server := range servers {
		r, err := s.start(ctx, server, spec, place)
		if err != nil {
			f.close()
			return nil, err
		}
		f = append(f, r)
	}
	if cfg.Busy == 0 {
		return f, nil
	}
	// Building a later server can take longer than an earlier one keeps an idle connection.
	for i, r := range f {
		if err := r.Connect(ctx, cfg); err != nil {
			f.close()
			return nil, fmt.Errorf("%s: %w", servers[i], err)
		}
	}
	return f, nil
}

func (f fleet) close() {
	for _, r := range f {
		r.Close()
	}
}

var printedAddr = regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`)

// startPlain runs a program that takes -addr and prints where it listens.
func startPlain(ctx context.Context, c child.Command, place rig.Placement) (*rig.Rig, error) {
	c.Args = append(c.Args, "-addr", "127.0.0.1:0")
	c.CPUs, c.Procs = place.Server, place.Cores
	process, err := child.Start(c)
	if err != nil {
		return nil, err
	}
	var addr netip.AddrPort
	printed, err := process.Await(ctx, printedAddr)
	if err == nil {
		addr, err = netip.ParseAddrPort(printed)
	}
	if err != nil {
		process.Kill()
		return nil, err
	}
	return rig.Around(process, addr, place), nil
}

// startExample runs an example as it stands, on the transport of a Gyre server.
func (s *session) startExample(ctx context.Context, example, server string, place rig.Placement, args ...string) (*rig.Rig, error) {
	binary, err := s.build(ctx, exampleProgram(example, server))
	if err != nil {
		return nil, err
	}
	return startPlain(ctx, child.Command{Path: binary, Args: args}, place)
}

// outputOf waits for a tool to end, and returns what it printed.
func outputOf(ctx context.Context, tool *child.Process, longest time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	select {
	case <-tool.Exited():
		output, _ := tool.Output()
		return output, nil
	case <-ctx.Done():
		output, _ := tool.Output()
		return "", fmt.Errorf("%w, after the tool printed %q", ctx.Err(), output)
	}
}
