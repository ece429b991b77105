// Rpc is a server whose methods block, and a client that many goroutines share
// through a pool.
//
//	rpc                        serve until SIGINT, then answer what is in flight
//	rpc call upper one two     make a call for each argument, all on one connection
//	rpc call -timeout 1s sleep 2s
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/transport"
)

const (
	defaultAddr = "127.0.0.1:7002"
	maxSleep    = 5 * time.Second
)

var methods = service{
	"upper": func(text string) (string, error) { return strings.ToUpper(text), nil },
	"sleep": func(text string) (string, error) {
		duration, err := time.ParseDuration(text)
		if err != nil || duration < 0 || duration > maxSleep {
			return "", fmt.Errorf("sleep takes a duration of up to %v, such as 250ms", maxSleep)
		}
		time.Sleep(duration)
		return "slept " + text, nil
	},
}

func main() {
	if len(os.Args) < 2 || os.Args[1] != "call" {
		server.Main(defaultAddr, methods.listen)
	} else if err := call(os.Args[2:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func call(args []string, out io.Writer) (err error) {
	flags := flag.NewFlagSet("rpc call", flag.ExitOnError)
	addr := flags.String("addr", defaultAddr, "`host:port` of the server")
	timeout := flags.Duration("timeout", 10*time.Second, "how long to wait for the answers")
	if err := flags.Parse(args); err != nil || flags.NArg() < 2 {
		return errors.New("usage: rpc call [-addr host:port] [-timeout 10s] upper|sleep ARGUMENTS")
	}
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Shutdown(context.Background())) }()
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	defer cancel()
	client, err := newClient(group, *addr)
	if err != nil {
		return err
	}

	method, texts := flags.Arg(0), flags.Args()[1:]
	results, errs := make([]string, len(texts)), make([]error, len(texts))
	var calls sync.WaitGroup
	for i, text := range texts {
		calls.Go(func() { results[i], errs[i] = client.call(ctx, method, text) })
	}
	calls.Wait()
	for i, result := range results {
		if errs[i] == nil {
			_, errs[i] = fmt.Fprintf(out, "%q\n", result)
		}
	}
	return errors.Join(errs...)
}
