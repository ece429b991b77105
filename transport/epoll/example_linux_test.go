package epoll_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/epoll"
)

func ExampleNew() {
	group, err := core.NewGroup(epoll.New(), core.WithLoops(2))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(group.Transport().Name, group.Shutdown(context.Background()))
	// Output: epoll <nil>
}
