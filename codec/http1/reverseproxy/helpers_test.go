package reverseproxy_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/reverseproxy"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var patience = testenv.Scaled(20 * time.Second)

// A rig is a proxy between net/http's client and server, whose versions it knows.
type rig struct {
	*testing.T
	frontHTTP2, backHTTP2 bool

	// These may be set before start.
	transport     core.Transport
	asShipped     bool // lent bytes are not scribbled over, which allocates
	serverOptions []http1.Option
	clientOptions []http1.ClientOption
	trusted       []netip.Prefix
	edit          func(*reverseproxy.Forward)

	ctx    context.Context
	group  *core.Group
	addr   string
	client *http.Client
	blamed blameCount
}

// blameCount is a log that counts the lines in which a backend is blamed.
type blameCount struct{ atomic.Int32 }

func (c *blameCount) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(" backend=")) {
		c.Add(1)
	}
	return len(line), nil
}

// overBothVersions runs a test with each version on each side of the proxy.
func overBothVersions(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, versions := range [][2]int{{1, 1}, {1, 2}, {2, 1}, {2, 2}} {
		t.Run(fmt.Sprintf("%d to %d", versions[0], versions[1]), func(t *testing.T) {
			t.Parallel()
			test(&rig{T: t, frontHTTP2: versions[0] == 2, backHTTP2: versions[1] == 2})
		})
	}
}

func protocols(http2 bool) *http.Protocols {
	var only http.Protocols
	only.SetHTTP1(!http2)
	only.SetUnencryptedHTTP2(http2)
	return &only
}

// backend starts a server, and returns its URL.
func (r *rig) backend(h http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(h)
	server.Config.Protocols, server.Config.ErrorLog = protocols(r.backHTTP2), log.New(io.Discard, "", 0)
	server.Start()
	r.Cleanup(server.Close)
	return r.urlOf(server.Listener.Addr().String())
}

func (r *rig) urlOf(addr string) string {
	if r.backHTTP2 {
		return "h2c://" + addr
	}
	return "http://" + addr
}

func (r *rig) serve(h http.HandlerFunc) { r.start(r.backend(h)) }

func (r *rig) start(addresses ...string) {
	backends, err := reverseproxy.NewBackends(addresses...)
	require.NoError(r, err)
	if r.transport == nil {
		r.transport = transport.Default()
	}
	r.group, err = core.NewGroup(r.transport, core.WithLoops(1), core.WithLogger(slog.New(slog.NewTextHandler(&r.blamed, nil))), core.WithScribbling(!r.asShipped))
	require.NoError(r, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.ctx, r.client = ctx, &http.Client{Transport: &http.Transport{Protocols: protocols(r.frontHTTP2), ExpectContinueTimeout: patience}}
	r.Cleanup(func() {
		defer cancel()
		r.client.CloseIdleConnections()
		assert.NoError(r, r.group.Shutdown(ctx))
	})
	client, err := http2.NewClient(r.group, r.clientOptions...)
	require.NoError(r, err)
	server, err := http2.NewServer(reverseproxy.New(client, func(f *reverseproxy.Forward) {
		f.To = backends
		if r.edit != nil {
			r.edit(f)
		}
	}, r.trusted...), r.serverOptions...)
	require.NoError(r, err)
	listener, err := r.group.Listen(ctx, "tcp", "127.0.0.1:0", server.Serve)
	require.NoError(r, err)
	r.addr = listener.Addr().String()
}

// request returns a request whose fields are given as pairs of a name and a value.
func (r *rig) request(method, target string, body io.Reader, fields ...string) *http.Request {
	request, err := http.NewRequestWithContext(r.ctx, method, "http://"+r.addr+target, body)
	require.NoError(r, err)
	for i := 0; i < len(fields); i += 2 {
		request.Header.Add(fields[i], fields[i+1])
	}
	return request
}

func (r *rig) do(request *http.Request) *http.Response {
	r.Helper()
	response, err := r.client.Do(request)
	require.NoError(r, err)
	r.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// text returns the status and the body of a response.
func (r *rig) text(response *http.Response) string {
	r.Helper()
	body, err := io.ReadAll(response.Body)
	require.NoError(r, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func (r *rig) get(target string) string { return r.text(r.do(r.request("GET", target, nil))) }

// raw sends text to the proxy on a connection of its own.
func (r *rig) raw(text string) (*net.TCPConn, *bufio.Reader) {
	conn, err := net.Dial("tcp", r.addr)
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	require.NoError(r, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(r, err)
	return conn.(*net.TCPConn), bufio.NewReader(conn)
}

func (r *rig) read(in *bufio.Reader) *http.Response {
	r.Helper()
	response, err := http.ReadResponse(in, nil)
	require.NoError(r, err)
	return response
}

func (r *rig) await(event <-chan struct{}) {
	r.Helper()
	select {
	case <-event:
	case <-r.ctx.Done():
		r.Fatal("timed out")
	}
}

// deadAddress returns a path on which no socket listens. A port could be taken by another test.
func deadAddress(t testing.TB) string { return "unix:" + t.TempDir() + "/none" }

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func echo(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	for piece := make([]byte, 32<<10); ; {
		n, err := r.Body.Read(piece)
		flush(w, string(piece[:n]))
		if err != nil {
			return
		}
	}
}

// zeros is an endless body.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }
