package oio_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/oio"
)

func ExampleNew() {
	ctx := context.Background()
	group, err := core.NewGroup(oio.New(oio.WithMaxChannels(2)))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = group.Shutdown(ctx) }()

	first, _ := group.ListenPacket(ctx, "udp", "127.0.0.1:0", nil)
	second, _ := group.ListenPacket(ctx, "udp", "127.0.0.1:0", nil)
	fmt.Println("a loop each:", first.Loop() != second.Loop())

	_, err = group.ListenPacket(ctx, "udp", "127.0.0.1:0", nil)
	fmt.Println("a third is refused:", errors.Is(err, core.ErrTooManyChannels))
	// Output:
	// a loop each: true
	// a third is refused: true
}
