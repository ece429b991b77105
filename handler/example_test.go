package handler_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/transport"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// serve listens with initialize, and returns a connection to that.
func serve(initialize core.Initializer) (conn net.Conn, stop func()) {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	check(err)
	listener, err := group.Listen(ctx, "tcp", "127.0.0.1:0", initialize)
	check(err)
	conn, err = net.Dial("tcp", listener.Addr().String())
	check(err)
	return conn, func() {
		check(conn.Close())
		check(group.Shutdown(ctx))
	}
}

// configs borrows the certificate of package httptest, which is for example.com.
func configs() (server, client *tls.Config) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	roots := lender.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	return &tls.Config{Certificates: lender.TLS.Certificates}, &tls.Config{RootCAs: roots, ServerName: "example.com"}
}

func ask(conn io.ReadWriter, question string) {
	_, err := io.WriteString(conn, question)
	check(err)
	line, err := bufio.NewReader(conn).ReadString('\n')
	check(err)
	fmt.Print(line)
}

func ExampleOffload() {
	executors, err := core.NewExecutorGroup(core.WithLoops(16))
	check(err)
	defer func() { check(executors.Shutdown(context.Background())) }()
	offloader, err := handler.NewOffloader(executors)
	check(err)

	conn, stop := serve(func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			codec.LineDecoder(1024),
			codec.LineEncoder("\n"),
			handler.Offload(offloader, func(ch *core.Channel, line *core.Buffer) error {
				time.Sleep(time.Millisecond) // a query, say
				return ch.Write(strings.ToUpper(line.String()))
			}),
		)
	})
	defer stop()
	ask(conn, "hello\n")
	// Output: HELLO
}

// heartbeat pings a silent peer, and gives up on it the third time.
type heartbeat struct{}

func (heartbeat) OnEvent(c *core.Context, event any) {
	switch idle, ok := event.(handler.IdleEvent); {
	case !ok:
		c.FireEvent(event)
	case idle.Count < 3:
		c.Write("PING\n")
	default:
		c.Close()
	}
}

func ExampleIdle() {
	conn, stop := serve(func(ch *core.Channel) error {
		return ch.Pipeline().Add(handler.Idle(handler.ReadIdle, 5*time.Millisecond), heartbeat{})
	})
	defer stop()
	pings, err := io.ReadAll(conn)
	check(err)
	fmt.Printf("%s", pings)
	// Output:
	// PING
	// PING
}

func ExampleReadTimeout() {
	cause := make(chan error)
	_, stop := serve(func(ch *core.Channel) error {
		ch.Closed().OnComplete(func(_ struct{}, err error) { cause <- err })
		return ch.Pipeline().Add(handler.ReadTimeout(5*time.Millisecond), handler.WriteTimeout(time.Minute))
	})
	defer stop()
	fmt.Println(<-cause)
	// Output: gyre: read timed out: nothing arrived for 5ms
}

type farewell struct{}

func (farewell) OnError(c *core.Context, err error) { c.Write("bye: " + err.Error() + "\n") }

// OnError hears of a timeout in time to tell the peer.
func ExampleReadTimeout_lastWords() {
	conn, stop := serve(func(ch *core.Channel) error {
		return ch.Pipeline().Add(handler.ReadTimeout(5*time.Millisecond), farewell{})
	})
	defer stop()
	words, err := io.ReadAll(conn)
	check(err)
	fmt.Print(string(words))
	// Output: bye: gyre: read timed out: nothing arrived for 5ms
}

func ExampleConnectionLimit() {
	limit := handler.NewConnectionLimit(10_000)
	conn, stop := serve(func(ch *core.Channel) error {
		if err := limit.Admit(ch); err != nil {
			return err
		}
		return ch.Pipeline().Add(handler.Log(slog.Default(), slog.LevelDebug), echo)
	})
	defer stop()
	ask(conn, "admitted\n")
	fmt.Println(limit.Open())
	// Output:
	// admitted
	// 1
}

func ExampleTLS() {
	serverConfig, clientConfig := configs()
	secure, err := handler.NewTLS(serverConfig, handler.WithHandshakeTimeout(time.Minute))
	check(err)
	conn, stop := serve(func(ch *core.Channel) error {
		return ch.Pipeline().Add(secure.Server(), core.OnMessage(func(c *core.Context, in *core.Buffer) {
			c.Write(in)
		}))
	})
	defer stop()
	ask(tls.Client(conn, clientConfig), "hello\n")
	// Output: hello
}

func ExampleTLS_startTLS() {
	serverConfig, clientConfig := configs()
	secure, err := handler.NewTLS(serverConfig)
	check(err)
	conn, stop := serve(func(ch *core.Channel) error {
		plain := codec.LineDecoder(1024)
		return ch.Pipeline().Add(plain, core.OnMessage(func(c *core.Context, line *core.Buffer) {
			switch decoder := c.Pipeline().Context(plain); {
			case decoder == nil:
				c.Write("in private: " + line.String() + "\n")
			case line.String() == "STARTTLS":
				c.Write("go ahead\n")
				c.FireError(decoder.Replace(secure.Server(), codec.LineDecoder(1024)))
			}
		}))
	})
	defer stop()
	ask(conn, "STARTTLS\n")
	ask(tls.Client(conn, clientConfig), "hello\n")
	// Output:
	// go ahead
	// in private: hello
}
