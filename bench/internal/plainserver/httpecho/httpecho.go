//go:build servers

// Package httpecho is the net/http server of the benchmarks. It is a package of its
// own so that the other servers do not link net/http.
package httpecho

import (
	"io"
	"net"
	"net/http"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// Serve answers each request with its path.
func Serve(listener net.Listener) served.Server {
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, r.URL.Path) // the load notices a missing answer
	})}
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	return served.Server{Addr: listener.Addr().String(), Stop: server.Close}
}
