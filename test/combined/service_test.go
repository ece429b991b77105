// This file owns the service under test.

package combined

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/proxyprotocol"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var (
	patience   = testenv.Scaled(20 * time.Second)
	transports = map[string]core.Transport{"default": transport.Default()}
)

type service struct {
	t         *testing.T
	transport core.Transport
	group     *core.Group
	server    *http1.Server
	addFront  core.Initializer // adds the PROXY handler and TLS, or in plaintext nothing
	addr      string
	backend   string      // where every tunnel leads
	client    *tls.Config // nil in plaintext
	sockets   *websocket.Server
	members   *core.ChannelSet
	std       http1.Handler

	// A request with a Wait field is reported on arrived, and served once release is closed.
	arrived, release chan struct{}
}

// everywhere runs test against a new service for each transport and front.
func everywhere(t *testing.T, test func(t *testing.T, s *service), options ...core.Option) {
	onFronts(t, []string{"plain", "secure"}, test, options)
}

func onFronts(t *testing.T, fronts []string, test func(t *testing.T, s *service), options []core.Option) {
	for name, transport := range transports {
		for _, front := range fronts {
			t.Run(name+"/"+front, func(t *testing.T) {
				t.Parallel()
				test(t, newService(t, transport, front == "secure", options))
			})
		}
	}
}

// failOnError takes the log of a group, in which nothing that peers do may be an error.
type failOnError struct{ t *testing.T }

func (f failOnError) Write(line []byte) (int, error) {
	f.t.Errorf("logged: %s", line)
	return len(line), nil
}

func newGroup(t *testing.T, transport core.Transport, options ...core.Option) *core.Group {
	logger := slog.New(slog.NewTextHandler(failOnError{t}, &slog.HandlerOptions{Level: slog.LevelError}))
	group, err := core.NewGroup(transport, append([]core.Option{core.WithLogger(logger), core.WithLoops(2)}, options...)...)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NotErrorIs(t, <-shutDown(group, patience), context.DeadlineExceeded) })
	return group
}

func newService(t *testing.T, transport core.Transport, secure bool, options []core.Option) *service {
	s := &service{t: t, transport: transport, backend: startBackend(t), members: core.NewChannelSet(core.AbortSlow),
		arrived: make(chan struct{}, 64), release: make(chan struct{})}
	s.group = newGroup(t, transport, options...)
	s.std = nethttp.Handler(s.stdRoutes())
	var err error
	s.sockets, err = websocket.NewServer(websocket.WithDeflate())
	require.NoError(t, err)
	s.server, err = http1.NewServer(s.route)
	require.NoError(t, err)
	s.addFront = func(*core.Channel) error { return nil }
	if secure {
		authority := testcert.New(t)
		s.client = authority.Client()
		s.client.ServerName = "localhost"
		config := authority.Server()
		config.NextProtos = []string{"h2", "http/1.1"}
		secured, err := handler.NewTLS(config)
		require.NoError(t, err)
		receiver, err := proxyprotocol.NewReceiver([]string{"127.0.0.1"})
		require.NoError(t, err)
		s.addFront = func(ch *core.Channel) error { return ch.Pipeline().Add(receiver.Handler(), secured.Server()) }
	}
	s.listen(s.addFront, s.server.Serve)
	return s
}

// listen starts a listener that runs each of steps, and has later clients connect to it.
func (s *service) listen(steps ...core.Initializer) {
	listener, err := s.group.Listen(s.t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) (err error) {
		for _, step := range steps {
			err = errors.Join(err, step(ch))
		}
		return err
	})
	require.NoError(s.t, err)
	s.addr = listener.Addr().String()
}

func shutDown(group *core.Group, within time.Duration) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), within)
		defer cancel()
		outcome <- group.Shutdown(ctx)
	}()
	return outcome
}

func (s *service) route(w http1.ResponseWriter, r *http1.Request) {
	if r.Header().Has("Wait") {
		s.arrived <- struct{}{}
		go func() {
			select {
			case <-s.release:
			case <-r.Context().Done():
			}
			s.serve(w, r)
		}()
		return
	}
	s.serve(w, r)
}

func (s *service) serve(w http1.ResponseWriter, r *http1.Request) {
	switch r.Path() {
	case "":
		s.tunnel(w, r)
	case "/bytes":
		_ = w.Respond(200, content(sizeIn(r.Header().Get("Size"))))
	case "/later":
		go func() { _ = w.Respond(200, content(sizeIn(r.Header().Get("Size")))) }()
	case "/echo":
		_ = w.Relay(200, r.Body())
	case "/gather":
		r.Body().Gather(8<<20, func(body []byte, _ error) { _ = w.Respond(200, body) })
	case "/ws":
		s.sockets.Upgrade(w, r, echoMessages)
	case "/later/ws":
		go s.sockets.Upgrade(w, r, echoMessages)
	case "/room":
		s.sockets.Upgrade(w, r, s.joinRoom)
	default:
		s.std(w, r)
	}
}

func sizeIn(field string) int {
	size, _ := strconv.Atoi(field)
	return size
}

func (s *service) stdRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/std/bytes", func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(content(sizeIn(r.Header.Get("Size")))) })
	mux.HandleFunc("/std/echo", func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(w, r.Body); err != nil {
			panic(http.ErrAbortHandler)
		}
	})
	mux.HandleFunc("/std/ws", func(w http.ResponseWriter, r *http.Request) {
		_ = nethttp.Delegate(w, r, func(w http1.ResponseWriter, r *http1.Request) { s.sockets.Upgrade(w, r, echoMessages) })
	})
	mux.HandleFunc("/std/hijack", func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
			greetAndEcho(conn)
		}
	})
	return mux
}

func echoMessages(ch *core.Channel) error {
	return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, m *websocket.Message) { c.Write(m) }))
}

func (s *service) joinRoom(ch *core.Channel) error {
	s.members.Add(ch)
	return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, m *websocket.Message) { c.FireError(s.members.Broadcast(m, nil)) }))
}

// tunnel keeps the backend paused until the client has had its 200.
func (s *service) tunnel(w http1.ResponseWriter, r *http1.Request) {
	var resume func()
	pause := func(backend *core.Channel) error {
		resume = backend.Pause()
		return nil
	}
	s.group.DialAsync(context.Background(), "tcp", s.backend, pause).OnComplete(func(backend *core.Channel, err error) {
		if err != nil {
			_ = w.RespondText(502, "no backend\n")
			return
		}
		w.Upgrade(func(client *core.Channel) error { return core.Join(client, backend) }).OnComplete(func(_ *core.Channel, err error) {
			if resume(); err != nil {
				backend.Abort(err)
			}
		})
	})
}

const greeting, farewell = "hello\n", "goodbye\n"

// greetAndEcho speaks first, and last: after its input has ended.
func greetAndEcho(conn net.Conn) {
	_, _ = io.WriteString(conn, greeting)
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	_, _ = io.WriteString(conn, farewell)
	_ = conn.Close()
}

func startBackend(t *testing.T) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { greetAndEcho(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().String()
}

// awaitEmpty waits until the service has let go of every connection, and all their memory.
func (s *service) awaitEmpty() {
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		stats, held := s.group.Stats(), s.group.MemoryStats()
		assert.Zero(t, stats.Channels, "channels")
		assert.Zero(t, held.InputHeld, "input")
		assert.Zero(t, held.OutputHeld, "backlog")
	}, patience, 5*time.Millisecond)
}
