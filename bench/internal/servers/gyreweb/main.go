//go:build servers

// Command gyreweb serves examples/web's GETs in a process that can report its heap and take
// a profile. It is also the benchmarks' HTTP/2 client.
package main

import (
	"crypto/tls"

	"github.com/gyre/gyre/bench/internal/gyreserver"
	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { gyreserver.Main(initializer, hello.Fetch.Handle(new(fetcher).fetch)) }

func initializer(spec served.Spec) (core.Initializer, error) {
	answer, known := map[served.Program]http1.Handler{served.HTTP: serve, served.HTTPHandler: nethttp.Handler(hello.Handler())}[spec.Program]
	if !known {
		return nil, spec.Unsupported()
	}
	server, err := http2.NewServer(answer)
	if err != nil || spec.Cert == nil {
		return server.Serve, err
	}
	certificate, err := tls.X509KeyPair(spec.Cert, spec.Key)
	if err != nil {
		return nil, err
	}
	secure, err := handler.NewTLS(&tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}})
	return func(ch *core.Channel) error {
		if err := ch.Pipeline().Add(secure.Server()); err != nil {
			return err
		}
		return server.Serve(ch)
	}, err
}

func serve(w http1.ResponseWriter, r *http1.Request) {
	switch path := r.Path(); {
	case r.Method() != "GET":
		_ = w.Respond(405, nil)
	case path == "/":
		w.Header().Set("Content-Type", "text/plain")
		_ = w.Respond(200, hello.Body)
	case path == "/big":
		w.Header().Set("Content-Type", "application/octet-stream")
		_ = w.Respond(200, hello.Big())
	default:
		_ = w.Respond(404, nil)
	}
}
