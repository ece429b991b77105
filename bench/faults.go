//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// A fault is something that happens to servers in the field.
type fault struct {
	name, title string
	program     served.Program
	descriptors int // the server's limit, if not 0
	inflict     func(context.Context, *patient) (outcome, error)
}

type outcome struct {
	ok   bool
	text string
}

var faults = []fault{
	{"no-read", "Peer sends 512 MiB and never reads", served.Echo, 0, neverRead},
	{"half-close", "Peer sends 8 MiB, half-closes, reads slowly", served.Echo, 0, halfClose},
	{"close", "Write 16 MiB, then close †", served.Dump, 0, closeAfterWrite},
	{"descriptors", "Out of descriptors", served.Echo, descriptorLimit, exhaustDescriptors},
	{"panic", "A handler panics †", served.Panic, 0, panicInHandler},
	{"stop", "Stop with 16 MiB pending †", served.Spill, 0, stopWithOutput},
	{"stop-echo", "Stop with echoes pending", served.Echo, 0, stopWithEchoes},
	{"short-frames", "300 peers stop one byte short of a 1 MiB frame † ‡", served.Frames, 0, stopShortOfFrames},
}

// A patient is a server that is about to suffer a fault.
type patient struct {
	*rig.Rig
	// stop asks for a graceful stop, and returns once the process has ended.
	stop func(context.Context)
}

func faultsCommand(flags *flag.FlagSet) func(context.Context, *session) error {
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
	}
	known := slices.Concat(gyres, peers)
	chosen, servers := names, known
	flags.Func("rows", "`names` of the faults (default all): "+strings.Join(names, ", "), choice.Into(&chosen, names))
	flags.Func("servers", "`names` of the servers (default all): "+strings.Join(known, ", "), choice.Into(&servers, known))

	return func(ctx context.Context, s *session) error {
		s.printf("%v. Default options. Gyre runs examples/echo under each build tag, or for † a server with the handler that the row needs. For ‡ it is sized as docs/production.md says, with an input budget of 64 MiB and a GOMEMLIMIT of 96 MiB; the others have no such budget. Package net has no graceful stop: its server closes the listener and exits.\n\n", rig.ThisMachine())
		var inflicted []fault
		for _, name := range chosen {
			inflicted = append(inflicted, faults[slices.Index(names, name)])
		}
		table, err := s.faultTable(ctx, inflicted, servers)
		s.table(table)
		return err
	}
}

// faultTable inflicts each fault on each server. It fails if Gyre comes to harm, or a trial cannot be made.
func (s *session) faultTable(ctx context.Context, faults []fault, servers []string) ([][]string, error) {
	table := [][]string{append([]string{"Fault"}, servers...)}
	var failures []error
	for _, f := range faults {
		line := []string{f.title}
		for _, server := range servers {
			result, err := s.try(ctx, f, server)
			if ctx.Err() != nil {
				return table, ctx.Err()
			}
			if err != nil {
				result = outcome{text: fmt.Sprintf("not measured: %q", err)}
			}
			if err != nil || !result.ok && transportOf(server) != "" {
				failures = append(failures, fmt.Errorf("%s on %s: %s", f.name, server, result.text))
			}
			if !result.ok {
				result.text = "**" + result.text + "**"
			}
			line = append(line, result.text)
		}
		table = append(table, line)
	}
	return table, errors.Join(failures...)
}

func (s *session) try(ctx context.Context, f fault, server string) (outcome, error) {
	p, err := s.admit(ctx, f, server)
	if err != nil {
		return outcome{}, err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, p.Server.Kill)() // which ends any read or write
	return f.inflict(ctx, p)
}

func (s *session) admit(ctx context.Context, f fault, server string) (*patient, error) {
	example := f.program == served.Echo && transportOf(server) != ""
	program := serverProgram(server, f.program)
	if example {
		program = exampleProgram("echo", server)
	}
	binary, err := s.build(ctx, program)
	if err != nil {
		return nil, err
	}
	command := child.Command{Path: binary, Procs: 1}
	if f.descriptors > 0 { // from the start, since io_uring notes the limit when it begins to accept
		command.Path, command.Args = "sh", []string{"-c", "ulimit -n " + strconv.Itoa(f.descriptors) + ` && exec "$0" "$@"`, binary}
	}
	p := &patient{}
	if example {
		p.Rig, err = startPlain(ctx, command, rig.Placement{Cores: 1})
		p.stop = func(context.Context) {
			_ = p.Server.Signal(syscall.SIGTERM)
			<-p.Server.Exited()
		}
		return p, err
	}
	p.Rig, err = rig.Start(ctx, command, served.Spec{Program: f.program}, rig.Placement{Cores: 1})
	p.stop = func(ctx context.Context) {
		_, _ = served.Stop.Call(ctx, p.Server, child.None{}) // what counts is what arrives
		p.Server.Kill()                                      // as main would return
	}
	return p, err
}

func (p *patient) alive() bool {
	select {
	case <-p.Server.Exited():
		return false
	default:
		return true
	}
}

func hexPort(addr netip.AddrPort) string { return fmt.Sprintf(":%04X", addr.Port()) }
