package nethttp_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	defer func() { check(group.Shutdown(ctx)) }()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello/{name}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, "Hello, ", r.PathValue("name"))
	})
	server, err := nethttp.NewServer(mux)
	check(err)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", server.Serve)
	check(err)

	response, err := http.Get("http://" + listener.Addr().String() + "/hello/you")
	check(err)
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Println(string(body))
	// Output: Hello, you
}
