// Guide is the server that docs/guide.md builds: it answers each line in capitals.
// The guide's other code is in the tests beside it.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7003", "`host:port` to listen on")
	loops := flag.Int("loops", 0, "number of event loops (default one for each CPU)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	announce := func(addr string) { fmt.Println("listening on", addr) }
	if err := serve(ctx, *addr, shout, announce, core.WithLoops(*loops)); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, addr string, initialize core.Initializer, ready func(addr string), options ...core.Option) error {
	group, err := core.NewGroup(transport.Default(), options...)
	if err != nil {
		return err
	}
	listener, err := group.Listen(ctx, "tcp", addr, initialize)
	if err == nil {
		ready(listener.Addr().String())
		<-ctx.Done()
	}
	drain, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return errors.Join(err, group.Shutdown(drain))
}

func shout(ch *core.Channel) error {
	return ch.Pipeline().Add(
		codec.LineDecoder(1024),
		codec.LineEncoder("\n"),
		core.OnMessage(shoutBack),
	)
}

func shoutBack(c *core.Context, line *core.Buffer) {
	c.Write(bytes.ToUpper(line.Bytes()))
}
