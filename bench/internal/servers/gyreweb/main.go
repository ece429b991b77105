//go:build servers

// Command gyreweb serves examples/web's GET / in a process that can report its heap and take a profile.
package main

import (
	"github.com/gyre/gyre/bench/internal/gyreserver"
	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { gyreserver.Main(initializer) }

func initializer(spec served.Spec) (core.Initializer, error) {
	handler, known := map[served.Program]http1.Handler{served.HTTP: serve, served.HTTPHandler: nethttp.Handler(hello.Handler())}[spec.Program]
	if !known {
		return nil, spec.Unsupported()
	}
	server, err := http1.NewServer(handler)
	return server.Serve, err
}

func serve(w http1.ResponseWriter, r *http1.Request) {
	if r.Path() != "/" || r.Method() != "GET" {
		_ = w.Respond(404, nil)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_ = w.Respond(200, hello.Body)
}
