// Reverseproxy passes HTTP requests on to some servers in turn, and speaks both versions of
// HTTP on both sides. Bodies of any size stream both ways at the pace of the slower side.
//
//	reverseproxy -to 127.0.0.1:8081,h2c://127.0.0.1:8082,unix:/run/app.sock
package main

import (
	"context"
	"flag"
	"net"
	"strings"

	"github.com/gyre/gyre/codec/http1/reverseproxy"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
)

var to []string

func main() {
	flag.Func("to", "`servers` behind the proxy, between commas or in several flags: each is host:port,\n"+
		"an http://, https:// or h2c:// URL, or unix:/path (default 127.0.0.1:8081)", func(list string) error {
		to = append(to, strings.Split(list, ",")...)
		return nil
	})
	server.Main("127.0.0.1:8000", listen)
}

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	if to == nil {
		to = []string{"http://127.0.0.1:8081"}
	}
	backends, err := reverseproxy.NewBackends(to...)
	if err != nil {
		return nil, err
	}
	client, err := http2.NewClient(group)
	if err != nil {
		return nil, err
	}
	front, err := http2.NewServer(reverseproxy.New(client, func(f *reverseproxy.Forward) { f.To = backends }))
	if err != nil {
		return nil, err
	}
	return server.Addr(group.Listen(ctx, "tcp", addr, front.Serve))
}
