package uring_test

import (
	"context"
	"errors"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/epoll"
	"github.com/gyre/gyre/transport/uring"
)

// A program that may run where io_uring is forbidden chooses its own fallback.
func ExampleNew() {
	group, err := core.NewGroup(uring.New(), core.WithLoops(1))
	if errors.Is(err, errors.ErrUnsupported) {
		log.Print(err)
		group, err = core.NewGroup(epoll.New(), core.WithLoops(1))
	}
	if err != nil {
		log.Fatal(err)
	}
	if err := group.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
}
