package netconn_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
	"github.com/gyre/gyre/transport"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleListen() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)

	listener, err := netconn.Listen(ctx, group, "tcp", "127.0.0.1:0", nil)
	check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, "hello over ", r.Proto)
	})}
	go func() { _ = server.Serve(listener) }()

	response, err := http.Get("http://" + listener.Addr().String())
	check(err)
	body, err := io.ReadAll(response.Body)
	check(err)
	check(response.Body.Close())
	fmt.Println(string(body))

	// The server closes its connections, and the group sends what they still owe.
	check(server.Shutdown(ctx))
	check(group.Shutdown(ctx))
	// Output: hello over HTTP/1.1
}

// A handler reads a one-byte version on the loop, and then hands the rest of the
// stream to code that blocks.
func ExampleWrap() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)

	serve := func(conn *netconn.Conn, version byte) {
		request, _ := io.ReadAll(conn)
		_, _ = fmt.Fprintf(conn, "version %c: %s", version, bytes.ToUpper(request))
		_ = conn.Close()
	}
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) {
			conn, err := netconn.Wrap(c.Channel())
			if err != nil {
				c.FireError(err)
				return
			}
			go serve(conn, in.Next(1)[0])
			c.Remove()
			c.FireRead(in)
		}))
	})
	check(err)

	conn, err := netconn.Dial(ctx, group, "tcp", listener.Addr().String(), nil)
	check(err)
	_, err = io.WriteString(conn, "2hello")
	check(err)
	check(conn.CloseWrite())
	answer, err := io.ReadAll(conn)
	check(err)
	fmt.Println(string(answer))

	check(conn.Close())
	check(group.Shutdown(ctx))
	// Output: version 2: HELLO
}
