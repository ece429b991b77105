package http2_test

import (
	"context"
	"fmt"
	"io"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	defer func() { check(group.Shutdown(ctx)) }()

	server, err := http2.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		_ = w.RespondText(200, "You speak "+r.Version())
	})
	check(err)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", server.Serve)
	check(err)

	for _, scheme := range []string{"http", "h2c"} {
		url := scheme + "://" + listener.Addr().String()
		client, err := http2.NewClient(group)
		check(err)
		response, err := client.Do(ctx, &http1.ClientRequest{URL: url})
		check(err)
		body, err := io.ReadAll(response.Body)
		check(err)
		fmt.Println(string(body))
	}
	// Output:
	// You speak HTTP/1.1
	// You speak HTTP/2.0
}

// repeater answers a stream with the stream's own bytes.
type repeater struct{}

func (repeater) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *http2.Headers:
		if m.Get(":method") != "" {
			c.Write(&http2.Headers{Fields: []http2.Field{{Name: ":status", Value: "200"}}})
		}
	case *core.Buffer:
		c.Write(m)
	}
}

func (repeater) OnEOF(c *core.Context) { c.Close() }

func ExampleServerMultiplexer() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	defer func() { check(group.Shutdown(ctx)) }()

	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(http2.ServerMultiplexer(func(stream *core.Channel) error {
			return stream.Pipeline().Add(repeater{})
		}))
	})
	check(err)

	connection, err := group.Dial(ctx, "tcp", listener.Addr().String(), func(ch *core.Channel) error {
		return ch.Pipeline().Add(http2.ClientMultiplexer())
	})
	check(err)
	stream, err := http2.OpenStream(connection, func(stream *core.Channel) error {
		return stream.Pipeline().Add(
			core.OnMessage(func(_ *core.Context, h *http2.Headers) { fmt.Println(h.Get(":status")) }),
			core.OnMessage(func(_ *core.Context, b *core.Buffer) { fmt.Println(b) }))
	}).Wait(ctx)
	check(err)
	check(stream.Write(&http2.Headers{Fields: []http2.Field{
		{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: "/"},
	}}))
	check(stream.Write("again"))
	stream.CloseWrite()
	_, err = stream.Closed().Wait(ctx)
	check(err)
	// Output:
	// 200
	// again
}
