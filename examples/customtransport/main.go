// Customtransport shows how to write a transport with only Gyre's exported API.
// This one carries streams through memory.
//
// Read driver.go first: it is all that Gyre asks of a transport. network.go and
// conn.go stand in for the kernel, and conformance_test.go runs the suite.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/gyre/gyre/core"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// run sends a greeting to an echo server, and prints what comes back.
func run(ctx context.Context, out io.Writer) (err error) {
	group, err := core.NewGroup(newNetwork(), core.WithLoops(2))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Shutdown(ctx)) }()

	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }))
	})
	if err != nil {
		return err
	}
	var answer []byte
	client, err := group.Dial(ctx, "tcp", listener.Addr().String(), func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) {
			answer = append(answer, in.Bytes()...)
		}))
	})
	if err != nil {
		return err
	}
	if err := client.Write("hello"); err != nil {
		return err
	}
	client.CloseWrite()
	if _, err := client.Closed().Wait(ctx); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s: %q came back\n", group.Transport().Name, answer)
	return err
}
