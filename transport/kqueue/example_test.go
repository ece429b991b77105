//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/kqueue"
)

func ExampleNew() {
	group, err := core.NewGroup(kqueue.New(), core.WithLoops(2))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(group.Transport().Name)
	if err := group.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: kqueue
}
