//go:build servers && linux

// Command nbiohttp is the benchmarks' HTTP server on nbio.
package main

import (
	"context"
	"net/http"
	"strconv"

	"github.com/lesismal/nbio/nbhttp"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	page, length := hello.Handler(), []string{strconv.Itoa(len(hello.Body))}
	sized := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Length"] = length // without which nbio answers in chunks
		page.ServeHTTP(w, r)
	})
	config := nbhttp.Config{Network: "tcp4", Addrs: []string{spec.Addr}, NPoller: spec.Loops, Handler: sized}
	switch spec.Program {
	case served.HTTP: // its quickest way, in which handlers must not block
		config.ServerExecutor = func(work func()) { work() }
	case served.HTTPHandler:
	default:
		return served.Server{}, spec.Unsupported()
	}
	engine := nbhttp.NewEngine(config)
	if err := engine.Start(); err != nil {
		return served.Server{}, err
	}
	return served.Server{Addr: engine.AddrConfigs[0].Addr, Stop: func() error { return engine.Shutdown(context.Background()) }}, nil
}
