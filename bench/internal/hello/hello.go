// Package hello is the service of examples/web's GETs, for the benchmarks' HTTP servers.
package hello

import (
	"net/http"
	"strconv"
	"sync"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// Body is the answer.
var Body = []byte("Hello, World!")

// Big returns the answer to GET /big.
var Big = sync.OnceValue(func() []byte { return make([]byte, served.BigBody) })

// Handler returns the service as an http.Handler, routed as the example routes it.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(Body)
	})
	mux.HandleFunc("GET /big", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(served.BigBody))
		_, _ = w.Write(Big())
	})
	return mux
}
