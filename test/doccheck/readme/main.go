// Readme is the whole program that the README shows, kept here so that it compiles.
package main

import (
	"context"
	"log"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func main() {
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	echo := core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })
	_, err = group.Listen(context.Background(), "tcp", "127.0.0.1:7000", func(ch *core.Channel) error {
		return ch.Pipeline().Add(echo)
	})
	if err != nil {
		log.Fatal(err)
	}
	<-group.Terminated().Done()
}
