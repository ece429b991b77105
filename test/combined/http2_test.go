package combined

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1/nethttp"
)

// http2Client returns a client that can use only one connection, on which it chooses h2.
func (s *service) http2Client() *http.Client {
	c, config := s.connect(), s.client.Clone()
	c.send(proxyHeader)
	config.NextProtos = []string{"h2"}
	conn := tls.Client(c.socket, config)
	transport := &http.Transport{ForceAttemptHTTP2: true, DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	s.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

func TestShutdownFinishesHTTP2BesideHTTP1AndWebSocket(t *testing.T) {
	const size = 300_000
	onFronts(t, []string{"secure"}, func(t *testing.T, s *service) {
		routes := s.stdRoutes()
		routes.HandleFunc("/waiting", func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "192.0.2.1:1000", r.RemoteAddr)
			_ = http.NewResponseController(w).Flush()
			<-s.release
			_, _ = io.Copy(w, r.Body)
		})
		server, err := nethttp.NewServer(routes)
		require.NoError(t, err)
		s.listen(s.addFront, server.Serve)

		echoOver := func(client *http.Client, path string) io.Reader {
			response, err := client.Post("https://localhost"+path, "", bytes.NewReader(content(size)))
			require.NoError(t, err)
			require.Equal(t, "HTTP/2.0", response.Proto)
			return response.Body
		}
		silent, idle, busy := s.connect(), s.http2Client(), s.http2Client()
		silent.expect(echoOver(idle, "/std/echo"), content(size))
		streams := []io.Reader{echoOver(busy, "/waiting"), echoOver(busy, "/waiting"), echoOver(busy, "/waiting")}
		socket, older := s.dialSocket("/std/ws", true), s.dial()
		socket.send(message(content(3000), true))
		socket.expectMessage(content(3000))
		older.sendMeanwhile(post("/waiting", size), false)
		streams = append(streams, older.head(200).Body)

		outcome := shutDown(s.group, patience)
		silent.expectEnd()
		socket.send(message(content(3000), true)) // It stays open while any request is in flight.
		socket.expectMessage(content(3000))
		close(s.release)
		for _, stream := range streams {
			older.expect(stream, content(size))
		}
		older.expectEnd()
		socket.expectClose(1001)
		socket.send(closeFrame(1001))
		socket.expectEnd()
		require.NoError(t, <-outcome)
	}, nil)
}
