//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// level is the ratio that counts as a draw: a server measured against itself is within 3%.
const level = 0.97

func basicRows() []row {
	all := slices.Concat([]string{"gyre"}, peers, []string{"bare"})
	versus := []string{"gyre", "gnet"}
	uring := []string{"gyre-uring", "gnet", "gyre"}
	small, large, many := load.Config{Busy: 256, Size: 512}, load.Config{Busy: 64, Size: 16 << 10}, load.Config{Busy: 10_000, Size: 512}
	return []row{
		{"echo", "256 connections, 512 B", all, throughput{load: small, target: 1.12, best: true}.measure},
		{"bare", "Beside a bare loop in Go, 256 connections, 512 B", []string{"gyre", "bare"}, throughput{load: small, target: 0.94}.measure},
		{"large", "64 connections, 16 KiB", all, throughput{load: large, target: 1.10, best: true}.measure},
		{"single", "1 connection, 64 B", all, throughput{load: load.Config{Busy: 1, Size: 64}, target: 1, best: true}.measure},
		{"many", "10,000 connections, 512 B", all, throughput{load: many, target: 1.03, best: true, memory: true}.measure},
		{"frames", "32 pipelined lines of 32 B, 64 connections", versus, throughput{program: served.Lines, load: load.Config{Busy: 64, Size: 32 * 32, Line: 32}, target: level}.measure},
		{"frames-encoded", "The same lines, answered through an encoder", versus, throughput{program: served.EncodedLines, load: load.Config{Busy: 64, Size: 32 * 32, Line: 32}, target: level}.measure},
		{"churn", "Connect, echo 64 B, close; 32 at once", all, throughput{load: load.Config{Busy: 32, Size: 64, Churn: true}, target: 1.10}.measure},
		{"handoff", "Goroutine to loop and back", versus, measureHandoff},
		{"timers", "A million timers scheduled and cancelled", []string{"gyre", "net"}, measureTimers},
		{"idle", "9,000 idle connections", slices.Concat(gyres[:1], peers, gyres[1:]), idle{program: served.Echo, conns: 9000}.measure},
		{"loops", "From 1 to 2 loops, unpinned, 256 connections, 512 B", []string{"gyre", "bare", "gnet", "gyre-uring"}, byLoops.measure},
		{"conns", "From 100 to 15,000 connections, 512 B", []string{"gyre", "bare", "gnet", "gyre-uring"}, byConnections.measure},
		{"adapter", "The gnet adapter, 256 connections, 512 B", []string{"gyre-gnet", "gnet"}, throughput{load: small, target: 0.92}.measure},
		{"oio", "OIO, 256 connections, 512 B", []string{"gyre-oio", "net"}, throughput{load: small, target: 1}.measure},
		{"uring", "io_uring, 256 connections, 512 B", []string{"gyre-uring", "bare", "gyre"}, throughput{load: small, target: 1}.measure},
		{"uring-large", "io_uring, 64 connections, 16 KiB", uring, throughput{load: large, target: level}.measure},
		{"uring-many", "io_uring, 10,000 connections, 512 B", uring, throughput{load: many, target: 1.10}.measure},
		{"tls", "TLS, 256 connections, 512 B", []string{"gyre", "net"}, throughput{program: served.TLS, load: small, target: 0.95}.measure},
		{"tls-idle", "2,000 idle TLS connections", []string{"gyre", "net"}, idle{program: served.TLS, secure: true, conns: 2000}.measure},
		{"redis", "redis-benchmark, 50 connections", []string{"gyre", "redcon"}, redis{pipeline: 1, requests: 3200}.measure},
		{"redis-pipelined", "redis-benchmark, 50 connections, 16 pipelined", []string{"gyre", "redcon"}, redis{pipeline: 16, requests: 32_000}.measure},
	}
}

// A trial is the run of one row.
type trial struct {
	*session
	row
	rounds   int
	turn     time.Duration
	profile  string
	verdicts [][]string
	figures  map[string][]float64 // of each round, by the names that record gives them
}

// record keeps a figure of each round for the published tables, under the server's name
// and the aspect, as in "gnet p99". Replies per second of CPU have no aspect.
func (t *trial) record(server, aspect string, rounds ...float64) {
	if t.figures == nil {
		t.figures = map[string][]float64{}
	}
	t.figures[strings.TrimSpace(server+" "+aspect)] = rounds
}

// run measures the row with the servers that this machine has, and leaves at least one verdict if it cannot.
func (t *trial) run(ctx context.Context) error {
	t.printf("### %s (`%s`)\n\n", t.title, t.name)
	if !t.dropAbsent() {
		t.verdicts = [][]string{{t.title, "", "", "peer absent"}}
		return nil
	}
	err := t.measure(ctx, t)
	if err != nil {
		t.printf("Not measured: %q\n\n", err)
		t.verdicts = [][]string{{t.title, "", "", "**not measured**"}}
		return fmt.Errorf("row %s: %w", t.name, err)
	}
	return nil
}

// judge adds a line to the closing table.
func (t *trial) judge(aspect, target, measured string, met bool) {
	verdict := "**missed**"
	if met {
		verdict = "met"
	}
	t.verdicts = append(t.verdicts, []string{strings.TrimSuffix(t.title+": "+aspect, ": "), target, measured, verdict})
}

// judgeRatio judges a ratio to rival in which more is better.
func (t *trial) judgeRatio(aspect string, r rig.Spread, target float64, rival string) {
	t.judge(aspect, fmt.Sprintf("%.2f × %s", target, rival), ratio(r), r.Median >= target)
}

// reference returns the index of the server that ratios are to.
func (t *trial) reference() int { return min(1, len(t.servers)-1) }

// profiled runs f, under a CPU profile of the server on trial if one was asked for.
func (t *trial) profiled(ctx context.Context, r *rig.Rig, f func() error) error {
	if t.profile == "" {
		return f()
	}
	if err := r.Profile(ctx, t.profile); err != nil {
		return err
	}
	if err := f(); err != nil {
		return err
	}
	return r.Profile(ctx, "")
}

func speedCommand(flags *flag.FlagSet) func(context.Context, *session) error {
	var names []string
	help := "`names` of the rows to run (default all):"
	for _, r := range rows() {
		names = append(names, r.name)
		help += fmt.Sprintf("\n  %-22s %s", r.name, r.title)
	}
	chosen, servers := names, []string(nil)
	flags.Func("rows", help, choice.Into(&chosen, names))
	flags.Func("servers", "`names` in place of each row's own; the first is on trial, and ratios are to the second:\n"+strings.Join(knownServers(), ", ")+
		"\nNAME@DIR is the binary that another version left in the directory DIR inside -bin", serversInto(&servers))
	rounds := flags.Int("rounds", 20, "turns for each server")
	turn := flags.Duration("turn", 200*time.Millisecond, "length of a turn")
	profile := flags.String("cpuprofile", "", "write a CPU profile of the first server to this `file` (one row; not idle or redis)")

	return func(ctx context.Context, s *session) error {
		switch {
		case *rounds < 1 || *turn <= 0:
			return errors.New("-rounds and -turn must be positive")
		case *profile != "" && len(chosen) > 1:
			return errors.New("-cpuprofile needs one row: add, say, -rows echo")
		}
		s.printf("%v. %d rounds of %v; medians, with quartiles in brackets.\n\n", rig.ThisMachine(), *rounds, *turn)
		var failures []error
		verdicts := [][]string{{"Work", "Target", "Measured", "Verdict"}}
		for _, name := range chosen {
			t := &trial{session: s, rounds: *rounds, turn: *turn, profile: *profile}
			t.row, _ = rowNamed(name)
			if servers != nil {
				t.servers = servers
			}
			failures = append(failures, t.run(ctx))
			if ctx.Err() != nil {
				break
			}
			verdicts = append(verdicts, t.verdicts...)
		}
		if servers == nil { // the targets are for the rows' own servers
			s.printf("### Targets\n\nA ratio of %.2f counts as level.\n\n", level)
			s.table(verdicts)
		}
		return errors.Join(failures...)
	}
}
