package shape_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler/shape"
	"github.com/gyre/gyre/transport"
)

// Each client may upload 100 kB a second, and all together are sent 1 MB a second.
func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = group.Shutdown(ctx) }()

	downloads := shape.PerSecond(1_000_000)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			shape.Reads(shape.PerSecond(100_000)),
			shape.Writes(downloads),
			core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }),
		)
	})
	if err != nil {
		log.Fatal(err)
	}

	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	message := make([]byte, 12_000)
	if _, err := client.Write(message); err != nil {
		log.Fatal(err)
	}
	fmt.Println(io.ReadFull(client, message))
	// Output: 12000 <nil>
}
