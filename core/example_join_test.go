package core_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// A TCP proxy in front of a server that greets and hangs up.
func ExampleJoin() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	server, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		defer ch.Close()
		return ch.Write("hello\n")
	})
	if err != nil {
		log.Fatal(err)
	}

	proxy, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(client *core.Channel) error {
		resume := client.Pause() // until there is somewhere to send its bytes
		join := func(backend *core.Channel) error { return core.Join(client, backend) }
		dialled := group.DialAsync(ctx, "tcp", server.Addr().String(), join, core.OnLoop(client.Loop()))
		dialled.OnComplete(func(_ *core.Channel, err error) {
			if err != nil {
				client.Abort(err)
			}
			resume()
		})
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}

	conn, err := net.Dial("tcp", proxy.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(os.Stdout, conn); err != nil {
		log.Fatal(err)
	}
	fmt.Println(conn.Close(), group.Shutdown(ctx))
	// Output:
	// hello
	// <nil> <nil>
}
