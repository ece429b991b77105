//go:build servers

// Command gyretls is the benchmarks' server on Gyre, with TLS. It is a program of
// its own so that the memory of the plain one does not include crypto/tls.
package main

import (
	"crypto/tls"

	"github.com/gyre/gyre/bench/internal/gyreserver"
	"github.com/gyre/gyre/bench/internal/gyresockets"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/tools/measure/programs"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { gyreserver.Main(initializer) }

func initializer(spec served.Spec) (core.Initializer, error) {
	if spec.Program == served.WebSocketDeflate { // for the soak, which has all its listeners in one group
		return gyresockets.Initializer(spec)
	}
	if spec.Program != served.TLS {
		return gyreserver.Plain(spec)
	}
	certificate, err := tls.X509KeyPair(spec.Cert, spec.Key)
	if err != nil {
		return nil, err
	}
	secure, err := handler.NewTLS(&tls.Config{Certificates: []tls.Certificate{certificate}})
	return func(ch *core.Channel) error { return ch.Pipeline().Add(secure.Server(), programs.Echo) }, err
}
