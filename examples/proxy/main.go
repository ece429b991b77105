// Proxy forwards TCP connections to another address, and can terminate TLS. Each
// pair of connections shares a loop, and core.Join passes backpressure, half-close
// and resets on in both directions.
//
// It knows no protocol, so it cannot tell a pause in an answer from an idle connection.
// At shutdown each pair goes on until its peers end it, or is reset at the deadline.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/handler"
)

func main() {
	var p proxy
	flag.StringVar(&p.to, "to", "", "`host:port` to forward to")
	flag.StringVar(&p.certFile, "cert", "", "PEM `file` of a certificate chain, to terminate TLS")
	flag.StringVar(&p.keyFile, "key", "", "PEM `file` of its private key")
	server.Main("127.0.0.1:7004", p.listen)
}

type proxy struct {
	to, certFile, keyFile string
	secure                *handler.TLS // nil for plain TCP
}

func (p *proxy) listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	if err := p.configure(); err != nil {
		return nil, err
	}
	listener, err := group.Listen(ctx, "tcp", addr, p.accept)
	if err != nil {
		return nil, err
	}
	return listener.Addr(), nil
}

func (p *proxy) configure() error {
	_, service, _ := net.SplitHostPort(p.to) // empty after an error, and so port 0
	if port, err := net.LookupPort("tcp", service); err != nil || port == 0 {
		return fmt.Errorf("-to needs a host:port to forward to, not %q", p.to)
	}
	if (p.certFile == "") != (p.keyFile == "") {
		return errors.New("-cert and -key go together")
	}
	if p.certFile == "" {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
	if err != nil {
		return fmt.Errorf("loading -cert and -key: %w", err)
	}
	// Many clients end with a bare FIN, and what they sent should still arrive.
	p.secure, err = handler.NewTLS(&tls.Config{Certificates: []tls.Certificate{pair}}, handler.WithOptionalCloseNotify())
	return err
}

func (p *proxy) accept(client *core.Channel) error {
	resume := client.Pause() // until there is somewhere to send its bytes
	if p.secure == nil {
		p.connect(client, resume)
		return nil
	}
	if err := client.Pipeline().Add(p.secure.Server()); err != nil {
		return err
	}
	handler.TLSHandshake(client).OnComplete(func(_ tls.ConnectionState, err error) {
		if err == nil {
			p.connect(client, resume)
		}
	})
	return nil
}

func (p *proxy) connect(client *core.Channel, resume func()) {
	initialize := func(backend *core.Channel) error { return core.Join(client, backend) }
	loop := client.Loop()
	dialled := loop.Group().DialAsync(context.Background(), "tcp", p.to, initialize, core.OnLoop(loop))
	dialled.OnComplete(func(_ *core.Channel, err error) {
		if err != nil && client.Active() {
			slog.Warn("cannot reach the backend", "client", client.RemoteAddr(), "error", err)
			client.Abort(err)
		}
		resume()
	})
}
