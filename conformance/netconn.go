package conformance

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
)

func netConnRules() []rule {
	return []rule{
		must("A `netconn.Conn` is a `net.Conn` as `golang.org/x/net/nettest` defines one.",
			by("TestConn", netTestConn)),
		must("It buffers a bounded amount, and carries half-close both ways.",
			by("Bounded", netConnIsBounded)),
		must("Package net/http serves and fetches HTTP/1.1 and HTTP/2 on it.",
			by("HTTP1", servesHTTP(1)), by("HTTP2", servesHTTP(2))),
		must("A channel that is wrapped after the peer's FIN reads EOF.",
			by("WrapAfterFIN", wrapAfterFIN)),
	}
}

func (x *trial) listenNetConn(g *core.Group) *netconn.Listener {
	listener, err := netconn.Listen(x.limited(), g, "tcp", anyPort, nil)
	require.NoError(x, err)
	x.closeAtEnd(listener)
	return listener
}

func netTestConn(x *trial) {
	g := x.group(core.WithLoops(2))
	listener := x.listenNetConn(g)
	nettest.TestConn(x.test(), func() (net.Conn, net.Conn, func(), error) {
		dialled, err := netconn.Dial(x.limited(), g, "tcp", listener.Addr().String(), nil)
		if err != nil {
			return nil, nil, nil, err
		}
		accepted, err := listener.Accept()
		return dialled, accepted, func() { _, _ = dialled.Close(), accepted.Close() }, err
	})
}

func netConnIsBounded(x *trial) {
	g := x.group()
	listener := x.listenNetConn(g)
	far := x.dialRaw(listener.Addr())
	near := x.acceptRaw(listener)
	for _, ends := range [][2]*peer{{far, near}, {near, far}} {
		from, to := ends[0], ends[1]
		sent := x.spawn(func() {
			from.send(payload(deluge))
			from.closeWrite()
		})
		x.idles(g, "while nobody reads")
		require.False(x, isDone(sent), "expected a write to block while nobody reads")
		to.expect(payload(deluge))
		to.expectEOF()
	}
}

func servesHTTP(major int) func(x *trial) {
	return func(x *trial) {
		g := x.group(core.WithLoops(2))
		listener := x.listenNetConn(g)
		var protocols http.Protocols
		protocols.SetHTTP1(major == 1)
		protocols.SetUnencryptedHTTP2(major == 2)
		server := &http.Server{Protocols: &protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			assert.NoError(x, err)
			_, _ = w.Write(body) // the client checks what arrives
		})}
		x.closeAtEnd(server)
		x.spawn(func() { assert.ErrorIs(x, server.Serve(listener), http.ErrServerClosed) })

		client := &http.Client{Transport: &http.Transport{Protocols: &protocols,
			DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return netconn.Dial(ctx, g, network, listener.Addr().String(), nil)
			}}}
		x.cleanup(client.CloseIdleConnections)
		x.together(3, func(i int) {
			for _, size := range []int{i, 200*kib + i} {
				request, err := http.NewRequestWithContext(x.limited(), http.MethodPost, "http://localhost/", strings.NewReader(string(payload(size))))
				require.NoError(x, err)
				response, err := client.Do(request)
				require.NoError(x, err)
				body, err := io.ReadAll(response.Body)
				require.NoError(x, err)
				require.NoError(x, response.Body.Close())
				require.Equal(x, major, response.ProtoMajor, "the HTTP version")
				x.sameBytes(payload(size), body, "the response")
			}
		})
	}
}
