package nethttp_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var patience = testenv.Scaled(30 * time.Second)

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func listen(t testing.TB, initialize core.Initializer, options ...core.Option) (addr string, group *core.Group) {
	defaults := []core.Option{core.WithLoops(1), core.WithScribbling(true), core.WithLogger(slog.New(slog.DiscardHandler))}
	group, err := core.NewGroup(transport.Default(), append(defaults, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	listener, err := group.Listen(testContext(t), "tcp", "127.0.0.1:0", initialize)
	require.NoError(t, err)
	return listener.Addr().String(), group
}

func onGyre(t testing.TB, h http.Handler, options ...http1.Option) (addr string) {
	server, err := nethttp.NewServer(h, options...)
	require.NoError(t, err)
	addr, _ = listen(t, server.Serve)
	return addr
}

func onNetHTTP(t testing.TB, h http.Handler) (addr string) {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func onBoth(t *testing.T, h http.Handler, test func(t *testing.T, addr string)) {
	t.Run("net-http", func(t *testing.T) { test(t, onNetHTTP(t, h)) })
	t.Run("gyre", func(t *testing.T) { test(t, onGyre(t, h)) })
}

func dial(t testing.TB, addr, text string) (net.Conn, *bufio.Reader) {
	conn, err := net.DialTimeout("tcp", addr, patience)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn, bufio.NewReader(conn)
}

func request(line string, fields ...string) string {
	return line + " HTTP/1.1\r\nHost: h\r\n" + strings.Join(append(fields, "\r\n"), "\r\n")
}

// onGroup is onGyre for tests that look at the group.
func onGroup(t testing.TB, h http.HandlerFunc, options ...core.Option) (addr string, group *core.Group) {
	server, err := nethttp.NewServer(h)
	require.NoError(t, err)
	return listen(t, server.Serve, options...)
}

// newClient returns a client that speaks one major version of HTTP, in cleartext.
func newClient(t testing.TB, major int) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

func onVersions(t *testing.T, test func(t *testing.T, major int)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) { test(t, major) })
	}
}

// onAll runs a test against net/http and against Gyre, over both versions.
func onAll(t *testing.T, test func(t *testing.T, serve func(http.HandlerFunc) (url string), client *http.Client)) {
	onVersions(t, func(t *testing.T, major int) {
		t.Run("net-http", func(t *testing.T) {
			test(t, func(h http.HandlerFunc) string { return "http://" + onNetHTTP(t, h) }, newClient(t, major))
		})
		t.Run("gyre", func(t *testing.T) {
			test(t, func(h http.HandlerFunc) string { return "http://" + onGyre(t, h) }, newClient(t, major))
		})
	})
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came in time")
	}
	return value
}

// upload starts a POST whose body the caller writes. The body ends with the test.
func upload(t testing.TB, client *http.Client, url string) (body *io.PipeWriter, response func() *http.Response) {
	from, body := io.Pipe()
	t.Cleanup(func() { _ = body.Close() })
	type result struct {
		response *http.Response
		err      error
	}
	results := make(chan result, 1)
	go func() {
		response, err := client.Post(url, "", from)
		results <- result{response, err}
	}()
	return body, func() *http.Response {
		r := receive(t, results)
		require.NoError(t, r.err)
		t.Cleanup(func() { _, _ = body.Close(), r.response.Body.Close() })
		return r.response
	}
}

// A logBook is the output of a logger, which any goroutine may read.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) option() core.Option { return core.WithLogger(slog.New(slog.NewTextHandler(b, nil))) }

func (b *logBook) expect(t testing.TB, text string) {
	t.Helper()
	assert.Eventually(t, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return strings.Contains(b.text.String(), text)
	}, patience, time.Millisecond, "%q was not logged", text)
}
