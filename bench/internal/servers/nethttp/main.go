//go:build servers && linux

// Command nethttp is the benchmarks' HTTP server and HTTP/2 client on net/http.
package main

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen, hello.Fetch.Handle(fetch)) }

func listen(spec served.Spec) (served.Server, error) {
	if spec.Program != served.HTTP && spec.Program != served.HTTPHandler {
		return served.Server{}, spec.Unsupported()
	}
	listener, err := net.Listen("tcp", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	server := &http.Server{Handler: hello.Handler(), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	if spec.Cert != nil {
		certificate, err := tls.X509KeyPair(spec.Cert, spec.Key)
		if err != nil {
			return served.Server{}, err
		}
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}})
	}
	go func() { _ = server.Serve(listener) }()
	return served.Server{Addr: listener.Addr().String(), Stop: server.Close}, nil
}

var client = func() *http.Client {
	// Without the limit, the first requests would each dial a connection of their own.
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: transport}
}()

func fetch(f hello.Fetches) (int64, error) {
	url := "http://" + f.Addr + "/"
	return f.Repeat(func() error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(response.Body)
		return errors.Join(err, response.Body.Close(), hello.Fetched(response.StatusCode, body))
	})
}
