package web_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/gyre/gyre/codec/http1/middleware"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/web"
)

func ExampleListenAndServe() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello/{name}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, "Hello, ", r.PathValue("name"))
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := web.ListenAndServe(ctx, ":8080", nethttp.Handler(mux)); err != nil {
		log.Print(err)
	}
}

func ExampleListenAndServe_events() {
	news := make(chan string)
	events := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case item := <-news:
				_, _ = fmt.Fprintf(w, "data: %q\n\n", item)
			case <-r.Context().Done():
				return
			case <-nethttp.Draining(r).Done():
				return
			}
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	h := middleware.AccessLog(nil, middleware.Gzip(nethttp.Handler(http.HandlerFunc(events))))
	err := web.ListenAndServe(ctx, ":8443", h, web.WithCertificate("cert.pem", "key.pem"))
	if err != nil {
		log.Print(err)
	}
}
