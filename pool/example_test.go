package pool_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/pool"
	"github.com/gyre/gyre/transport"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	defer func() { check(group.Shutdown(ctx)) }()
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", nil)
	check(err)
	addr, initialize := listener.Addr().String(), core.Initializer(nil)

	channels, err := pool.New(group, func(ctx context.Context) (*core.Channel, error) {
		return group.Dial(ctx, "tcp", addr, initialize)
	}, pool.WithLimit(8, 1000), pool.WithIdleTimeout(5*time.Minute))
	check(err)
	ch, err := channels.Acquire(ctx)
	check(err)
	defer channels.Release(ch)

	fmt.Println(ch.Write("PING\r\n"))
	// Output: <nil>
}
