// Package hello is the service of examples/web's GET /, for the benchmarks' HTTP servers.
package hello

import "net/http"

// Body is the answer.
var Body = []byte("Hello, World!")

// Handler returns the service as an http.Handler, routed as the example routes it.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(Body)
	})
	return mux
}
