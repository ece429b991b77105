package transport_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func ExampleDefault() {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
	if err != nil {
		log.Fatal(err)
	}
	// The name is "epoll" on Linux, unless a tag chose another.
	fmt.Println(group.Transport().Name == transport.Default().Info().Name)
	if err := group.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: true
}
