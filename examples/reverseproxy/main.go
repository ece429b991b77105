// Reverseproxy passes HTTP requests on to one server. Bodies of any size stream both
// ways at the pace of the slower side, with no goroutine, and each loop keeps its
// own connections to the server.
package main

import (
	"context"
	"errors"
	"flag"
	"net"
	"os"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
)

var backend = flag.String("to", "http://127.0.0.1:8081", "`URL` or host:port of the server behind the proxy")

func main() { server.Main("127.0.0.1:8000", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	client, err := http1.NewClient(group)
	if err != nil {
		return nil, err
	}
	p := &proxy{client: client, backend: *backend}
	if !strings.Contains(p.backend, "://") {
		p.backend = "http://" + p.backend
	}
	front, err := http1.NewServer(p.serve, http1.WithMaxBody(0))
	if err != nil {
		return nil, err
	}
	return server.Addr(group.Listen(ctx, "tcp", addr, front.Serve))
}

type proxy struct {
	client  *http1.Client
	backend string
}

func (p *proxy) serve(w http1.ResponseWriter, r *http1.Request) {
	if r.Method() == "CONNECT" {
		_ = w.RespondText(405, "This proxy makes no tunnels.\n")
		return
	}
	request := &http1.ClientRequest{
		Method: r.Method(), URL: p.backend, Target: r.Target(),
		Header: r.Header().EndToEnd(), Stream: r.Body(),
	}
	if host, _, err := net.SplitHostPort(r.Channel().RemoteAddr().String()); err == nil {
		request.Header.Set("X-Forwarded-For", host)
	}
	// The request's context gives the call up if the client goes.
	p.client.DoAsync(r.Context(), r.Channel().Loop(), request).OnComplete(func(response *http1.Response, err error) {
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			_ = w.RespondText(504, "The server did not answer in time.\n")
		case err != nil:
			_ = w.RespondText(502, "The server could not be reached.\n")
		default:
			*w.Header() = response.Header.EndToEnd()
			_ = w.Relay(response.Status, response.Body)
		}
	})
}
