//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/gnet"
)

func ExampleNew() {
	ctx := context.Background()
	group, err := core.NewGroup(gnet.New(), core.WithLoops(2))
	if err != nil {
		log.Fatal(err)
	}
	heard := make(chan string, 1)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) {
			heard <- string(in.Bytes())
		}))
	})
	if err != nil {
		log.Fatal(err)
	}
	ch, err := group.Dial(ctx, "tcp", listener.Addr().String(), nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := ch.Write("hello"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-heard)
	fmt.Println(group.Shutdown(ctx))
	// Output:
	// hello
	// <nil>
}
