package netconn_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
)

func TestUnacceptedConnectionsWaitInTheKernel(t *testing.T) {
	const clients, limit = 100, 64
	group := newGroup(t)
	listener := listen(t, group, nil)
	for i := range int64(clients) {
		dialPlain(t, listener.Addr())
		eventually(t, func() bool { return group.Stats().Channels >= min(i+1, limit) }, "the channel opens")
		for loop := range group.Loops() { // so that a pause has been asked for
			_, _ = core.Submit(loop, func() (bool, error) { return true, nil }).Wait(patient(t))
		}
	}
	assert.LessOrEqual(t, group.Stats().Channels, int64(limit+2))
	for range clients {
		conn, err := listener.Accept()
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
}

func TestListenerClose(t *testing.T) {
	group := newGroup(t)
	listener := listen(t, group, nil)
	served := dialPlain(t, listener.Addr())
	conn, err := listener.Accept()
	require.NoError(t, err)
	closeLater(t, conn)
	unserved := dialPlain(t, listener.Addr())
	eventually(t, func() bool { return group.Stats().Channels == 2 }, "both channels open")

	require.NoError(t, listener.Close())
	_, err = listener.Accept()
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.ErrorIs(t, listener.Close(), net.ErrClosed)
	again, err := net.Listen("tcp", listener.Addr().String())
	require.NoError(t, err, "the address is free")
	closeLater(t, again)

	_, err = io.ReadAll(unserved)
	failure, ok := errors.AsType[net.Error](err)
	require.True(t, ok && !failure.Timeout(), "want a reset, got %v", err)
	_, err = conn.Write([]byte("x"))
	require.NoError(t, err)
	_, err = served.Read(make([]byte, 1))
	assert.NoError(t, err)
}

func TestShutdownWaitsForTheOwner(t *testing.T) {
	group := newGroup(t)
	listener := listen(t, group, nil)
	conn, peer := accepted(t, group, nil)
	ctx := patient(t)
	shutdown := inBackground(func() error { return group.Shutdown(ctx) })
	_, err := listener.Accept()
	require.ErrorIs(t, err, net.ErrClosed)

	for range 100 {
		_, err = peer.Write([]byte("x"))
		require.NoError(t, err)
		_, err = io.CopyN(conn, conn, 1)
		require.NoError(t, err)
	}
	require.NoError(t, conn.Close())
	echo, err := io.ReadAll(peer)
	require.NoError(t, errors.Join(err, peer.Close(), <-shutdown))
	assert.Len(t, echo, 100)
}

func TestShutdownOutOfTimeEndsReads(t *testing.T) {
	group := newGroup(t)
	conn, _ := accepted(t, group, nil)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, group.Shutdown(ctx), context.Canceled)
	_, err := conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, context.Canceled)
}

func TestHTTP(t *testing.T) {
	for name, c := range map[string]struct{ tls, http2 bool }{
		"HTTP/1.1": {}, "HTTP/1.1 on TLS": {tls: true}, "HTTP/2.0": {http2: true}, "HTTP/2.0 on TLS": {tls: true, http2: true},
	} {
		t.Run(name, func(t *testing.T) {
			group := newGroup(t)
			var protocols http.Protocols
			protocols.SetHTTP1(!c.http2)
			protocols.SetHTTP2(c.http2)
			protocols.SetUnencryptedHTTP2(c.http2 && !c.tls)
			server := &httptest.Server{Listener: listen(t, group, nil), EnableHTTP2: c.http2, Config: &http.Server{
				Protocols: &protocols,
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					body, _ := io.ReadAll(r.Body)
					_, _ = w.Write(body)
				}),
			}}
			if c.tls {
				server.StartTLS()
			} else {
				server.Start()
			}
			defer server.Close()
			client := server.Client().Transport.(*http.Transport)
			client.Protocols = &protocols
			dials := make(chan struct{}, 8)
			client.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				dials <- struct{}{}
				return netconn.Dial(ctx, group, network, address, nil)
			}

			for _, size := range []int{0, 10, 2 << 20} {
				body := string(noise(size))
				response, err := server.Client().Post(server.URL, "application/octet-stream", strings.NewReader(body))
				require.NoError(t, err)
				echo, err := io.ReadAll(response.Body)
				require.NoError(t, errors.Join(err, response.Body.Close()))
				assert.Equal(t, strings.TrimSuffix(name, " on TLS"), response.Proto)
				assert.True(t, body == string(echo), "the echo of %d bytes", size)
			}
			assert.NotEmpty(t, dials)
		})
	}
}
