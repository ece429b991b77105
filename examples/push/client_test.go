package main

// This file tests Gyre's client against other libraries' servers.

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/handler"
)

func gorillaEcho(w http.ResponseWriter, r *http.Request) {
	upgrader := gorilla.Upgrader{EnableCompression: true, Subprotocols: []string{"echo"}}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	for {
		if kind, data, err := conn.ReadMessage(); err != nil || conn.WriteMessage(kind, data) != nil {
			return
		}
	}
}

func coderEcho(w http.ResponseWriter, r *http.Request) {
	conn, err := coder.Accept(w, r, &coder.AcceptOptions{CompressionMode: coder.CompressionContextTakeover, Subprotocols: []string{"echo"}})
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(maxEcho)
	for {
		if kind, data, err := conn.Read(r.Context()); err != nil || conn.Write(r.Context(), kind, data) != nil {
			return
		}
	}
}

func TestTheClientAgainstOtherServers(t *testing.T) {
	for name, echo := range map[string]http.HandlerFunc{"gorilla": gorillaEcho, "coder": coderEcho} {
		t.Run(name, func(t *testing.T) {
			plain, secure := httptest.NewServer(echo), httptest.NewTLSServer(echo)
			defer plain.Close()
			defer secure.Close()
			trusting, err := handler.NewTLS(secure.Client().Transport.(*http.Transport).TLSClientConfig, handler.WithOptionalCloseNotify())
			require.NoError(t, err)
			converse(t, plain.URL)
			converse(t, plain.URL, websocket.WithDeflate())
			converse(t, secure.URL, websocket.WithTLS(trusting), websocket.WithContextTakeover())
		})
	}
}

func converse(t *testing.T, url string, options ...websocket.DialOption) {
	ctx, texts := servertest.Context(t), samples()
	answers := make(chan *websocket.Message, 2*len(texts))
	ch, err := websocket.Dial(ctx, servertest.Group(t), url, func(ch *core.Channel) error {
		return ch.Pipeline().Add(core.OnMessage(func(_ *core.Context, m *websocket.Message) { answers <- m.Clone() }))
	}, append(options, websocket.WithSubprotocols("other", "echo"))...)
	require.NoError(t, err)
	assert.Equal(t, "echo", websocket.Subprotocol(ch))
	for _, text := range texts {
		require.NoError(t, ch.WriteContext(ctx, websocket.Text(text)))
		require.NoError(t, ch.WriteContext(ctx, &websocket.Piece{Data: text[:len(text)/2], First: true}))
		require.NoError(t, ch.WriteContext(ctx, &websocket.Piece{Data: text[len(text)/2:], Last: true}))
	}
	ch.CloseWrite()
	_, err = ch.Closed().Wait(ctx)
	require.NoError(t, err)
	assert.Equal(t, websocket.CodeNormalClosure, websocket.PeerStatus(ch).Code)
	require.Len(t, answers, cap(answers))
	for i := range cap(answers) {
		answer := <-answers
		assert.True(t, answer.IsText() == (i%2 == 0) && bytes.Equal(texts[i/2], answer.Bytes()), "answer %d", i)
	}
}
