// Command gyre compares Gyre's transports on this machine.
//
//	gyre compare [flags]   measure NIO against OIO, and say which to use
//	gyre transports        list this OS's transports and what they can do
//
// The flags and the JSON format are described in docs/compare.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/gyre/gyre/internal/tools/measure/rig"
)

const usage = `Usage:
  gyre compare [flags]   measure NIO against OIO on this machine, and say which to use
  gyre transports        list this OS's transports and what they can do

"gyre compare -h" lists the flags.
`

// A usageError is a mistake on the command line.
type usageError struct{ error }

var errInterrupted = errors.New("interrupted")

func main() {
	rig.ServeLoadIfAsked()
	serveIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	err := dispatch(ctx, args, stdout, stderr)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	_, _ = fmt.Fprintln(stderr, "gyre:", err)
	switch {
	case errors.As(err, new(usageError)):
		return 2
	case errors.Is(err, errInterrupted):
		return 130
	}
	return 1
}

func dispatch(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 {
		return usageError{fmt.Errorf("name a command\n%s", strings.TrimSpace(usage))}
	}
	switch args[0] {
	case "compare":
		return compareCommand(ctx, args[1:], stdout, stderr)
	case "transports":
		if len(args) > 1 {
			return usageError{errors.New("transports takes no arguments")}
		}
		return listTransports(stdout)
	case "help", "-h", "-help", "--help":
		_, err := io.WriteString(stdout, usage)
		return err
	}
	return usageError{fmt.Errorf("there is no command %q; choose compare or transports", args[0])}
}
