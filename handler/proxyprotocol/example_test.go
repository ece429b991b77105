package proxyprotocol_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler/proxyprotocol"
	"github.com/gyre/gyre/transport"
)

type greeter struct{}

func (greeter) OnActive(c *core.Context) {
	c.Write(fmt.Sprintln("hello,", c.Channel().RemoteAddr()))
	c.Close()
}

func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = group.Shutdown(ctx) }()

	receiver, err := proxyprotocol.NewReceiver([]string{"127.0.0.1", "10.0.0.0/8"})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(receiver.Handler(), greeter{})
	})
	if err != nil {
		log.Fatal(err)
	}

	// This stands in for the load balancer.
	proxy, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = proxy.Close() }()
	_, _ = io.WriteString(proxy, "PROXY TCP4 198.51.100.7 203.0.113.1 50000 443\r\n")
	_, _ = io.Copy(os.Stdout, proxy)
	// Output: hello, 198.51.100.7:50000
}
