package rig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
)

// loadRole is the environment variable that makes a process the load of a rig.
// Each rig has its own, because one process may not have descriptors for all.
const loadRole = "GYRE_LOAD_PROCESS"

type dialRequest struct {
	Config load.Config
	Cert   []byte // PEM; if set, connections use TLS and trust it alone
}

const (
	opDial    child.Op[dialRequest, child.None]  = "dial"
	opRun     child.Op[load.Turn, load.Result]   = "run"
	opLatency child.Op[child.None, load.Latency] = "latency"
	opClose   child.Op[child.None, child.None]   = "close"
)

// ServeLoadIfAsked never returns in a process that [Rig.Connect] started, and does
// nothing in any other. A program that uses rigs calls it first in main or TestMain.
func ServeLoadIfAsked() {
	if os.Getenv(loadRole) == "" {
		return
	}
	ctx := context.Background()
	var client *load.Client
	child.Serve(
		opDial.Handle(func(r dialRequest) (none child.None, err error) {
			if r.Cert != nil {
				r.Config.TLS = Trusting(r.Cert)
				if r.Config.Protocol == load.HTTP2 {
					r.Config.TLS.NextProtos = []string{"h2"}
				}
			}
			client, err = load.Dial(ctx, r.Config)
			if errors.Is(err, syscall.EMFILE) {
				err = fmt.Errorf("%w (see ulimit -Hn)", err)
			}
			return none, err
		}),
		opRun.Handle(func(t load.Turn) (load.Result, error) { return client.Run(ctx, t) }),
		opLatency.Handle(func(child.None) (load.Latency, error) {
			defer client.ResetLatency()
			return client.Latency(), nil
		}),
		opClose.Handle(func(none child.None) (child.None, error) {
			if client != nil {
				client.Close()
			}
			return none, nil
		}),
	)
}

// Trusting returns a client's configuration for a server named localhost with the given PEM certificate.
func Trusting(cert []byte) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return &tls.Config{RootCAs: roots, ServerName: "localhost"}
}
