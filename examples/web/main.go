// Web is an HTTP server. GET / answers "Hello, World!", and POST / streams the
// request's body back, whatever its size. With -std it serves the same from an
// http.Handler.
package main

import (
	"context"
	"flag"
	"io"
	"net"
	"net/http"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
)

var std = flag.Bool("std", false, "serve from an http.Handler")

func main() { server.Main("127.0.0.1:8081", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	handler := serve
	if *std {
		handler = nethttp.Handler(routes())
	}
	web, err := http1.NewServer(handler, http1.WithMaxBody(0))
	if err != nil {
		return nil, err
	}
	return server.Addr(group.Listen(ctx, "tcp", addr, web.Serve))
}

var hello = []byte("Hello, World!")

// serve runs on the loop. An answer that fails has ended its connection, so its error
// needs no handling.
func serve(w http1.ResponseWriter, r *http1.Request) {
	switch method := r.Method(); {
	case r.Path() != "/":
		_ = w.RespondText(404, "404 page not found\n")
	case method == "GET" || method == "HEAD":
		w.Header().Set("Content-Type", "text/plain")
		_ = w.Respond(200, hello)
	case method == "POST":
		w.Header().Set("Content-Type", "application/octet-stream")
		_ = w.Relay(200, r.Body())
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		_ = w.RespondText(405, "Method Not Allowed\n")
	}
}

// routes is the same service as package net/http would have it.
func routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(hello)
	})
	mux.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		if _, err := io.Copy(flushing{w, control}, r.Body); err != nil {
			panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
		}
	})
	return mux
}

// flushing sends each piece as it is written.
type flushing struct {
	io.Writer
	control *http.ResponseController
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.Writer.Write(p)
	if err == nil {
		err = f.control.Flush()
	}
	return n, err
}
