package core_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// converse serves one client, which sends request and prints the answer until the
// server closes.
func converse(initialize core.Initializer, request string) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", initialize)
	check(err)
	conn, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	_, err = io.WriteString(conn, request)
	check(err)
	_, err = io.Copy(os.Stdout, conn)
	check(err)
	check(conn.Close())
	check(group.Shutdown(ctx))
}

// A lookup that blocks runs on a goroutine, and the answer is written on the loop.
func ExampleAwait() {
	lookUp := func(id string) (string, error) { return "user " + id, nil }

	answer := core.OnMessage(func(c *core.Context, in *core.Buffer) {
		id := in.String() // a copy, since the buffer is only lent
		user, complete := core.NewPromise[string](c.Loop())
		go func() { complete(lookUp(id)) }()

		core.Await(c.Channel(), user, time.Minute, func(name string, err error) {
			if err != nil {
				c.Fail(err)
				return
			}
			c.Write("hello, " + name)
			c.Close()
		})
	})
	converse(func(ch *core.Channel) error { return ch.Pipeline().Add(answer) }, "7")
	// Output: hello, user 7
}

// impatient says goodbye to a peer that has been silent for 50 ms.
type impatient struct{ silence *core.Timeout }

func (h *impatient) OnActive(c *core.Context) {
	h.silence = c.NewInputTimeout(func() {
		c.Write("goodbye")
		c.Close()
	})
	h.silence.Reset(50 * time.Millisecond)
}

func (h *impatient) OnRead(*core.Context, any) { h.silence.Reset(50 * time.Millisecond) }

// One Timeout serves a channel for life, and each read starts it again.
func ExampleTimeout() {
	converse(func(ch *core.Channel) error { return ch.Pipeline().Add(&impatient{}) }, "hi")
	// Output: goodbye
}

// An encoder lets the handlers after it, and any goroutine, write a type of their own.
func ExampleOnWrite() {
	type point struct{ x, y int }
	encoder := core.OnWrite(func(c *core.Context, p point) error {
		c.Write(fmt.Sprintf("(%d, %d)\n", p.x, p.y))
		return nil
	})
	converse(func(ch *core.Channel) error {
		if err := ch.Pipeline().Add(encoder); err != nil {
			return err
		}
		defer ch.Close()
		return ch.Write(point{3, 4})
	}, "")
	// Output: (3, 4)
}
