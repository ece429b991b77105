package http1_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// ask serves one POST with initialize, and prints the answer.
func ask(initialize core.Initializer, content string) {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	defer func() { check(group.Shutdown(ctx)) }()
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", initialize)
	check(err)
	client, err := http1.NewClient(group)
	check(err)
	response, err := client.Do(ctx, &http1.ClientRequest{Method: "POST", URL: "http://" + listener.Addr().String(), Body: []byte(content)})
	check(err)
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Println(response.Status, string(body))
}

func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	defer func() { check(group.Shutdown(ctx)) }()

	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		_ = w.RespondText(200, "You asked for "+r.Path())
	})
	check(err)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", server.Serve)
	check(err)

	client, err := http1.NewClient(group)
	check(err)
	response, err := client.Do(ctx, &http1.ClientRequest{URL: "http://" + listener.Addr().String() + "/tea"})
	check(err)
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Println(response.Status, string(body))
	// Output: 200 You asked for /tea
}

// The body is gathered on the loop, and the answer comes from a goroutine, which may block.
func ExampleBody_Gather() {
	lookUp := func(_ context.Context, key []byte) string { return strings.ToUpper(string(key)) }
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		r.Body().Gather(1<<10, func(body []byte, err error) {
			if err != nil {
				return // the server has answered
			}
			ctx := r.Context()
			go func() { _ = w.RespondText(200, lookUp(ctx, body)) }()
		})
	})
	check(err)
	ask(server.Serve, "key")
	// Output: 200 KEY
}

// On a goroutine, Write waits for the client, and fails once it has gone.
func ExampleResponseWriter_Write() {
	server, err := http1.NewServer(func(w http1.ResponseWriter, _ *http1.Request) {
		go func() {
			for i := range 3 {
				if _, err := fmt.Fprint(w, i); err != nil {
					return
				}
			}
			_ = w.End()
		}()
	})
	check(err)
	ask(server.Serve, "")
	// Output: 200 012
}

func ExampleServerCodec() {
	ask(func(ch *core.Channel) error {
		return ch.Pipeline().Add(http1.ServerCodec(), core.OnMessage(func(c *core.Context, msg any) {
			switch m := msg.(type) {
			case *http1.RequestHead:
				c.Write(&http1.ResponseHead{Status: 200, ContentLength: m.ContentLength})
			case *core.Buffer, *http1.End:
				c.Write(m)
			}
		}))
	}, "echo")
	// Output: 200 echo
}
