// Http runs net/http on a group's channels, speaking HTTP/1.1 and unencrypted
// HTTP/2, and serves the group's stats for Prometheus.
//
//	curl http://127.0.0.1:8080/
//	curl --http2-prior-knowledge http://127.0.0.1:8080/
//	curl http://127.0.0.1:8080/metrics
//	curl http://127.0.0.1:8080/slow?for=5s  # answered even if the server is interrupted
package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/netconn"
)

const maxDelay = 10 * time.Second

func main() { server.Main("127.0.0.1:8080", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	listener, err := netconn.Listen(ctx, group, "tcp", addr, nil)
	if err != nil {
		return nil, err
	}
	web := &http.Server{
		Handler:      routes(group),
		Protocols:    new(http.Protocols),
		ReadTimeout:  20 * time.Second,
		WriteTimeout: 20 * time.Second,
		IdleTimeout:  time.Minute,
	}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		// The group's shutdown closes the listener, which ends Serve. It then waits
		// while the server answers what is in flight and closes its connections.
		_ = web.Serve(listener)
		_ = web.Shutdown(context.Background())
	}()
	return listener.Addr(), nil
}

func routes(group *core.Group) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(groupCollector{group}, collectors.NewGoCollector())

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /slow", slow)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "Hello over %s on %s\n", r.Proto, group.Transport().Name)
	})
	return mux
}

// slow may block, since net/http runs it on a goroutine and not on a loop.
func slow(w http.ResponseWriter, r *http.Request) {
	delay, err := time.ParseDuration(r.URL.Query().Get("for"))
	if err != nil || delay < 0 || delay > maxDelay {
		http.Error(w, fmt.Sprintf("give a delay of up to %v, as in /slow?for=2s", maxDelay), http.StatusBadRequest)
		return
	}
	_, _ = fmt.Fprintln(w, "Waiting for", delay)
	_ = http.NewResponseController(w).Flush()
	select {
	case <-time.After(delay):
		_, _ = fmt.Fprintln(w, "Done")
	case <-r.Context().Done():
	}
}
