// Gateway ends TLS for a site and a gRPC service. It compresses and logs, carries WebSockets,
// and drains on SIGINT or SIGTERM.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/gyre/gyre/codec/http1/middleware"
	"github.com/gyre/gyre/codec/http1/reverseproxy"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/web"
)

var (
	addr     = flag.String("addr", "127.0.0.1:8443", "`host:port` to listen on")
	cert     = flag.String("cert", "cert.pem", "`file` of the certificate chain")
	key      = flag.String("key", "key.pem", "`file` of its key")
	siteURLs = flag.String("site", "http://127.0.0.1:8081", "the site's `servers`, between commas")
	grpcURLs = flag.String("grpc", "h2c://127.0.0.1:50051", "the gRPC `servers`, between commas")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	site, siteErr := reverseproxy.NewBackends(strings.Split(*siteURLs, ",")...)
	grpc, grpcErr := reverseproxy.NewBackends(strings.Split(*grpcURLs, ",")...)
	group, groupErr := core.NewGroup(transport.Default())
	if err := errors.Join(siteErr, grpcErr, groupErr); err != nil {
		return err
	}
	client, err := http2.NewClient(group)
	if err != nil {
		return err
	}
	proxy := reverseproxy.New(client, func(f *reverseproxy.Forward) {
		f.To = site
		if strings.HasPrefix(f.Head.Header.Get("Content-Type"), "application/grpc") {
			f.To = grpc
		}
	})
	return web.ListenAndServe(ctx, *addr, middleware.AccessLog(slog.Default(), middleware.Gzip(proxy)),
		web.WithGroup(group), web.WithCertificate(*cert, *key),
		web.WithListening(func(addr net.Addr) { fmt.Println("gateway: listening on", addr) }))
}
