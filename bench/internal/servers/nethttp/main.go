//go:build linux

// Command nethttp is the benchmarks' HTTP server on net/http.
package main

import (
	"net"
	"net/http"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	if spec.Program != served.HTTP && spec.Program != served.HTTPHandler {
		return served.Server{}, spec.Unsupported()
	}
	listener, err := net.Listen("tcp", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	server := &http.Server{Handler: hello.Handler()}
	go func() { _ = server.Serve(listener) }()
	return served.Server{Addr: listener.Addr().String(), Stop: server.Close}, nil
}
