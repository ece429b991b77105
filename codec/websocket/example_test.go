package websocket_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// serve starts an HTTP server for an example.
func serve(handle http1.Handler) (group *core.Group, url string, stop func()) {
	ctx := context.Background()
	group = must(core.NewGroup(transport.Default()))
	listener := must(group.Listen(ctx, "tcp", "127.0.0.1:0", must(http1.NewServer(handle)).Serve))
	return group, "ws://" + listener.Addr().String(), func() { _ = group.Shutdown(ctx) }
}

func shout(ch *core.Channel) error {
	return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, m *websocket.Message) {
		c.Write(websocket.Text(strings.ToUpper(m.String())))
	}))
}

func ask(ctx context.Context, group *core.Group, url, question string) error {
	ch, err := websocket.Dial(ctx, group, url, func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, m *websocket.Message) {
			fmt.Println(m)
			c.Close()
		}))
	})
	if err != nil {
		return err
	}
	if err := ch.WriteContext(ctx, websocket.Text(question)); err != nil {
		return err
	}
	_, err = ch.Closed().Wait(ctx)
	return err
}

func Example() {
	sockets := must(websocket.NewServer())
	group, url, stop := serve(func(w http1.ResponseWriter, r *http1.Request) {
		sockets.Upgrade(w, r, shout)
	})
	defer stop()

	if err := ask(context.Background(), group, url, "hello"); err != nil {
		log.Fatal(err)
	}
	// Output: HELLO
}

// An http.Handler that runs on Gyre's server hands its request to the loop. Its
// goroutine then ends.
func ExampleServer_Upgrade_httpHandler() {
	sockets := must(websocket.NewServer())
	mux := http.NewServeMux()
	mux.HandleFunc("GET /shout", func(w http.ResponseWriter, r *http.Request) {
		err := nethttp.Delegate(w, r, func(w http1.ResponseWriter, r *http1.Request) { sockets.Upgrade(w, r, shout) })
		if err != nil {
			http.Error(w, "no WebSocket on this server", http.StatusNotImplemented)
		}
	})
	group, url, stop := serve(nethttp.Handler(mux))
	defer stop()

	if err := ask(context.Background(), group, url+"/shout", "hello"); err != nil {
		log.Fatal(err)
	}
	// Output: HELLO
}

func newRoom() core.Initializer {
	members := core.NewChannelSet(core.AbortSlow)
	speak := core.OnMessage(func(c *core.Context, m *websocket.Message) {
		c.FireError(members.Broadcast(m, nil))
	})
	return func(ch *core.Channel) error {
		members.Add(ch) // A channel leaves the set when it closes.
		return ch.Pipeline().Add(speak)
	}
}

// Each member of a room hears what any of them says.
func Example_room() {
	sockets, join := must(websocket.NewServer()), newRoom()
	group, url, stop := serve(func(w http1.ResponseWriter, r *http1.Request) { sockets.Upgrade(w, r, join) })
	defer stop()

	if err := ask(context.Background(), group, url, "anyone?"); err != nil {
		log.Fatal(err)
	}
	// Output: anyone?
}

// lookUp stands for a query that blocks.
func lookUp(token string) (user string, found bool) { return "ada", token == "Bearer sesame" }

// A handshake can be decided on a goroutine, while the loop serves others.
func ExampleServer_Upgrade() {
	sockets := must(websocket.NewServer())
	authenticate := func(w http1.ResponseWriter, r *http1.Request) {
		go func() {
			user, found := lookUp(r.Header().Get("Authorization"))
			if !found {
				_ = w.RespondText(401, "who are you?")
				return
			}
			sockets.Upgrade(w, r, func(ch *core.Channel) error {
				return websocket.Close(ch, 4000, "no news for "+user)
			})
		}()
	}
	group, url, stop := serve(authenticate)
	defer stop()

	ctx := context.Background()
	_, err := websocket.Dial(ctx, group, url, nil)
	if refused, ok := errors.AsType[*websocket.RefusedError](err); ok {
		fmt.Println(refused.Response.Status, string(refused.Body))
	}
	ch := must(websocket.Dial(ctx, group, url, nil, websocket.WithHeader("Authorization", "Bearer sesame")))
	<-ch.Closed().Done()
	fmt.Println(websocket.PeerStatus(ch))
	// Output:
	// 401 who are you?
	// 4000 "no news for ada"
}

func upload(ctx context.Context, ch *core.Channel, source io.Reader) error {
	buffer := make([]byte, 32<<10)
	for first := true; ; first = false {
		n, err := source.Read(buffer)
		if err != nil && err != io.EOF {
			return errors.Join(err, websocket.Close(ch, websocket.CodeInternalError, "cannot read"))
		}
		piece := &websocket.Piece{Data: buffer[:n], First: first, Last: err == io.EOF}
		if err := ch.WriteContext(ctx, piece); err != nil || piece.Last {
			return err
		}
	}
}

// Neither end holds the whole of a message that is sent and received in pieces.
func ExamplePiece() {
	sockets := must(websocket.NewServer(websocket.WithStreaming(1 << 30)))
	group, url, stop := serve(func(w http1.ResponseWriter, r *http1.Request) {
		sockets.Upgrade(w, r, func(ch *core.Channel) error {
			size := 0
			return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, piece *websocket.Piece) {
				size += len(piece.Data)
				if piece.Last {
					fmt.Println(size, "bytes")
				}
			}))
		})
	})
	defer stop()

	ctx := context.Background()
	ch := must(websocket.Dial(ctx, group, url, nil))
	if err := upload(ctx, ch, strings.NewReader(strings.Repeat("x", 3_000_000))); err != nil {
		log.Fatal(err)
	}
	must(ch.Close().Wait(ctx))
	// Output: 3000000 bytes
}
