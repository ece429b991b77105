package core_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// An echo server, and a client of it.
func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
			c.Write(in)
		}))
	})
	if err != nil {
		log.Fatal(err)
	}

	client, err := group.Dial(ctx, "tcp", listener.Addr().String(), func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) {
			fmt.Print(in)
		}))
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := client.Write("hello\n"); err != nil {
		log.Fatal(err)
	}
	client.CloseWrite() // the server answers, then closes
	if _, err := client.Closed().Wait(ctx); err != nil {
		log.Fatal(err)
	}
	if err := group.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: hello
}

func ExampleSubmit() {
	ctx := context.Background()
	group, err := core.NewExecutorGroup(core.WithLoops(1))
	if err != nil {
		log.Fatal(err)
	}
	loop := group.Next()
	fmt.Println(core.Submit(loop, func() (bool, error) { return loop.InEventLoop(), nil }).Wait(ctx))
	fmt.Println(group.Shutdown(ctx))
	// Output:
	// true <nil>
	// <nil>
}

func ExampleTimer_Cancel() {
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	timer, err := group.Schedule(time.Hour, func() { fmt.Println("never") })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(timer.Cancel(), timer.Cancel(), group.Shutdown(context.Background()))
	// Output: true false <nil>
}

// A datagram echo server.
func ExampleGroup_ListenPacket() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	server, err := group.ListenPacket(ctx, "udp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Datagram) {
			c.Write(in) // back to in.Addr
		}))
	})
	if err != nil {
		log.Fatal(err)
	}

	replies := make(chan string, 1)
	client, err := group.Dial(ctx, "udp", server.LocalAddr().String(), func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Datagram) {
			replies <- string(in.Data)
		}))
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := client.Send("ping").Wait(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-replies, group.Shutdown(ctx))
	// Output: ping <nil>
}

// A room is a set of channels. A member that stops reading is closed, and what it
// lags behind by is one copy, however many lag.
func ExampleChannelSet() {
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		panic(err)
	}
	defer func() { _ = group.Shutdown(context.Background()) }()

	room := core.NewChannelSet(core.AbortSlow)
	listener, err := group.Listen(context.Background(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		room.Add(ch)
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) {
			_ = room.Broadcast(in, nil)
		}))
	})
	if err != nil {
		panic(err)
	}

	heard := make(chan string, 1)
	member, err := group.Dial(context.Background(), "tcp", listener.Addr().String(), func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, in *core.Buffer) { heard <- in.String() }))
	})
	if err != nil {
		panic(err)
	}
	_ = member.Write("hello, room")
	fmt.Println(<-heard)
	// Output: hello, room
}
