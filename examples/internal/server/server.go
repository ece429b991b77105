// Package server is what the example servers share: their flags, and draining
// on a signal.
package server

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// drainTime is how long clients get to take what they are owed.
const drainTime = 30 * time.Second

// A Listen function starts an example's listener, and returns its address.
type Listen func(ctx context.Context, group *core.Group, addr string) (net.Addr, error)

// Main parses the flags, calls listen, and serves until SIGINT or SIGTERM. It
// then drains the group; a second signal ends the program at once.
func Main(defaultAddr string, listen Listen) {
	addr := flag.String("addr", defaultAddr, "`host:port` to listen on")
	loops := flag.Int("loops", 0, "number of event loops (default one for each CPU)")
	flag.Parse()
	if err := run(*addr, *loops, listen); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(addr string, loops int, listen Listen) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: give the address with -addr", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	group, err := core.NewGroup(transport.Default(), core.WithLoops(loops))
	if err != nil {
		return err
	}
	bound, err := listen(ctx, group, addr)
	if err == nil {
		fmt.Printf("%s: listening on %s\n", group.Transport().Name, bound)
		<-ctx.Done()
	}
	stop()
	drain, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	return errors.Join(err, group.Shutdown(drain))
}
