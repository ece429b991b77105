//go:build servers && linux

// Command fasthttp is the benchmarks' HTTP server on fasthttp.
package main

import (
	"net"

	"github.com/valyala/fasthttp"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	if spec.Program != served.HTTP {
		return served.Server{}, spec.Unsupported()
	}
	listener, err := net.Listen("tcp", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	server := &fasthttp.Server{NoDefaultServerHeader: true, Handler: func(c *fasthttp.RequestCtx) {
		if string(c.Path()) != "/" || !c.IsGet() {
			c.NotFound()
			return
		}
		c.SetContentType("text/plain")
		c.SetBody(hello.Body)
	}}
	go func() { _ = server.Serve(listener) }()
	return served.Server{Addr: listener.Addr().String(), Stop: server.Shutdown}, nil
}
