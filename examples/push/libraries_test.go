package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
)

// A browser that has a connection of HTTP/2 opens its WebSockets on it. The libraries know
// nothing of that, and must work all the same.
func TestABrowserReachesOtherLibrariesOverHTTP2(t *testing.T) {
	b := startBrowser(t)
	sockets, err := websocket.NewServer()
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<title>here</title>") })
	mux.HandleFunc("GET /gorilla", gorillaEcho)
	mux.HandleFunc("GET /coder", coderEcho)
	mux.HandleFunc("GET /gyre", func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, nethttp.Delegate(w, r, func(w http1.ResponseWriter, r *http1.Request) { sockets.Upgrade(w, r, startEcho) }))
	})
	var streams atomic.Int32
	standard := nethttp.Handler(mux)
	server, err := http2.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		if r.Method() == "CONNECT" {
			streams.Add(1)
		}
		standard(w, r)
	})
	require.NoError(t, err)
	config := testcert.New(t).Server()
	config.NextProtos = []string{"h2", "http/1.1"}
	secure, err := handler.NewTLS(config)
	require.NoError(t, err)
	listener, err := servertest.Group(t).Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return errors.Join(ch.Pipeline().Add(secure.Server()), server.Serve(ch))
	})
	require.NoError(t, err)

	b.call("Security.setIgnoreCertificateErrors", object{"ignore": true})
	b.visit("https://" + listener.Addr().String())
	b.await(`document.title == "here"`)
	for _, library := range []string{"gorilla", "coder", "gyre"} {
		assert.Equal(t, "true 1000", b.await(fmt.Sprintf(`new Promise(done => {
			const socket = new WebSocket("wss://" + location.host + "/%s"), text = "é".repeat(200000);
			let same = false;
			socket.onopen = () => socket.send(text);
			socket.onmessage = m => { same = m.data == text; socket.close(1000); };
			socket.onclose = e => done(same + " " + e.code);
		})`, library)), library)
	}
	assert.EqualValues(t, 3, streams.Load())
}
