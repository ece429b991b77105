package reverseproxy_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/oio"
)

func askFor(protocol string) string {
	return "GET / HTTP/1.1\r\nHost: h\r\nConnection: keep-alive, Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"
}

// switching is a backend that accepts an upgrade, with greeting right behind its 101.
func switching(protocol, greeting string, serve func(net.Conn, *bufio.Reader)) http.HandlerFunc {
	return func(w http.ResponseWriter, got *http.Request) {
		if got.Header.Get("Upgrade") == "" {
			_, _ = io.WriteString(w, "plain")
			return
		}
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(patience))
		_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: "+protocol+"\r\nChoice: 1\r\n\r\n"+greeting)
		serve(conn, buffered.Reader)
	}
}

func echoBytes(conn net.Conn, in *bufio.Reader) { _, _ = io.Copy(conn, in) }

func (r *rig) expect(in io.Reader, want string) {
	r.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(in, got)
	require.NoError(r, err)
	assert.True(r, want == string(got), "%.40q is not %.40q", got, want)
}

func TestAnUpgradeLosesNoBytes(t *testing.T) {
	for _, r := range []*rig{{T: t}, {T: t, transport: oio.New()}} {
		r.serve(switching("echo", "hello ", echoBytes))
		conn, in := r.raw(askFor("other, echo") + "early ")
		response := r.read(in)
		assert.Equal(t, "101 Switching Protocols echo 1", response.Status+" "+response.Header.Get("Upgrade")+" "+response.Header.Get("Choice"))
		r.expect(in, "hello early ")
		_, err := io.WriteString(conn, "late")
		require.NoError(t, err)
		require.NoError(t, conn.CloseWrite())
		rest, err := io.ReadAll(in)
		assert.NoError(t, err)
		assert.Equal(t, "late", string(rest))
	}
}

func TestUpgradesThatDoNotPass(t *testing.T) {
	r := &rig{T: t}
	r.serve(switching("h2c", "", echoBytes))
	_, in := r.raw(askFor("h2c"))
	assert.Equal(t, "200 plain", r.text(r.read(in)), "requests in that tunnel would pass by the route function")
	_, in = r.raw(askFor("websocket"))
	assert.Equal(t, 502, r.read(in).StatusCode)
}

func TestAShutdownClosesAWebSocketBetweenItsMessages(t *testing.T) {
	first := "\x01\x7e\x01\x00" + strings.Repeat("a", 256) + "\x89\x00" + "\x00\x7f\x00\x00\x00"
	rest := "\x00\x00\x01\x00\x00" + strings.Repeat("b", 1<<16) + "\x80\x01c"
	const goingAway, clientClose = "\x88\x02\x03\xe9", "\x88\x82\x00\x00\x00\x00\x03\xe9"
	r, draining, done := &rig{T: t}, make(chan struct{}), make(chan struct{})
	r.serve(switching("WebSocket", first, func(conn net.Conn, in *bufio.Reader) {
		defer close(done)
		<-draining
		_, _ = io.WriteString(conn, rest+"\x81\x04late")
		r.expect(in, clientClose)
		_, _ = io.WriteString(conn, goingAway)
	}))
	conn, in := r.raw(askFor("websocket"))
	r.read(in)
	r.expect(in, first)
	ended := make(chan error, 1)
	go func() { ended <- r.group.Shutdown(r.ctx) }()
	assert.Eventually(t, func() bool { return r.group.Next().State() >= core.StateShuttingDown }, patience, time.Millisecond)
	_, _ = core.Submit(r.group, func() (int, error) { return 0, nil }).Wait(r.ctx) // the pipelines have heard by now
	close(draining)
	r.expect(in, rest+goingAway)
	_, err := io.WriteString(conn, clientClose)
	require.NoError(t, err)
	left, err := io.ReadAll(in)
	assert.NoError(t, err)
	assert.Empty(t, left)
	require.NoError(t, conn.Close())
	r.await(done)
	assert.NoError(t, <-ended)
}

func TestAWebSocketThatIgnoresItsCloseHoldsNoShutdownUp(t *testing.T) {
	t.Parallel()
	r := &rig{T: t}
	r.serve(switching("websocket", "", echoBytes))
	_, in := r.raw(askFor("websocket"))
	r.read(in)
	assert.NoError(t, r.group.Shutdown(r.ctx))
	r.expect(in, "\x88\x02\x03\xe9")
}
