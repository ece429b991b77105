//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gyre/gyre/internal/tools/measure/rig"
)

// A command declares its flags, and returns what to run once they are parsed.
type command func(*flag.FlagSet) func(context.Context, *session) error

var commands = map[string]command{"speed": speedCommand, "publish": publishCommand, "faults": faultsCommand, "soak": soakCommand, "hold": holdCommand}

func main() {
	rig.ServeLoadIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	name := "speed"
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		name, args = args[0], args[1:]
	}
	if commands[name] == nil {
		return fmt.Errorf("unknown command %q: choose speed (the default), publish, faults, soak, hold or ws-hold", name)
	}
	s := &session{out: out, built: map[program]string{}}
	flags := flag.NewFlagSet("bench "+name, flag.ExitOnError)
	flags.StringVar(&s.bin, "bin", "", "keep the servers' binaries in this `directory`, for pprof or perf")
	flags.BoolVar(&s.prebuilt, "prebuilt", false, "build nothing, and use what an earlier run left in -bin")
	act := commands[name](flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: the command comes first, then its flags", flags.Arg(0))
	}
	if s.bin == "" {
		if s.prebuilt {
			return errors.New("-prebuilt needs -bin")
		}
		if s.bin, err = os.MkdirTemp("", "gyre-bench"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(s.bin)) }()
	}
	if s.bin, err = filepath.Abs(s.bin); err != nil {
		return err
	}
	return act(ctx, s)
}
