// Web is a server of HTTP/1.1 and HTTP/2, on one port. GET / answers "Hello, World!", GET /big
// answers with 1 MiB, and POST / streams the request's body back, whatever its size. With -std
// it serves the same from an http.Handler, and with -cert and -key it serves HTTPS.
package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/handler"
)

var (
	std      = flag.Bool("std", false, "serve from an http.Handler")
	certFile = flag.String("cert", "", "serve HTTPS with the certificate in this PEM `file`")
	keyFile  = flag.String("key", "", "the PEM `file` with the certificate's key")
)

func main() { server.Main("127.0.0.1:8081", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	answer := serve
	if *std {
		answer = nethttp.Handler(routes())
	}
	web, err := http2.NewServer(answer, http1.WithMaxBody(0))
	if err != nil {
		return nil, err
	}
	if *certFile == "" && *keyFile == "" {
		return server.Addr(group.Listen(ctx, "tcp", addr, web.Serve))
	}
	certificate, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		return nil, fmt.Errorf("HTTPS needs both -cert and -key: %w", err)
	}
	secure, err := handler.NewTLS(&tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}})
	if err != nil {
		return nil, err
	}
	return server.Addr(group.Listen(ctx, "tcp", addr, func(ch *core.Channel) error {
		return errors.Join(ch.Pipeline().Add(secure.Server()), web.Serve(ch))
	}))
}

var (
	hello = []byte("Hello, World!")
	big   = bytes.Repeat([]byte("0123456789abcde\n"), 1<<16)
)

// serve runs on the loop. An answer that fails has ended its request, so its error
// needs no handling.
func serve(w http1.ResponseWriter, r *http1.Request) {
	switch method, path := r.Method(), r.Path(); {
	case path == "/big" && (method == "GET" || method == "HEAD"):
		w.Header().Set("Content-Type", "text/plain")
		_ = w.Respond(200, big)
	case path != "/":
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
	mux.HandleFunc("GET /big", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Content-Length", strconv.Itoa(len(big)))
		_, _ = w.Write(big)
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
