package websocket_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// The key and its answer are the example in RFC 6455.
const (
	exampleKey, exampleAccept = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

	request = "GET /chat HTTP/1.1\r\nHost: example.com\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Key: " + exampleKey + "\r\nSec-WebSocket-Version: 13\r\n\r\n"
)

func requestWith(fields ...string) string {
	return strings.TrimSuffix(request, "\r\n") + strings.Join(fields, "\r\n") + "\r\n\r\n"
}

func newServer(t testing.TB, options ...websocket.ServerOption) *websocket.Server {
	s, err := websocket.NewServer(options...)
	require.NoError(t, err)
	return s
}

func serving(t testing.TB, handle http1.Handler) core.Initializer {
	web, err := http1.NewServer(handle)
	require.NoError(t, err)
	return web.Serve
}

func echoing(s *websocket.Server) http1.Handler {
	return func(w http1.ResponseWriter, r *http1.Request) { s.Upgrade(w, r, adding(echo)) }
}

func accept(t testing.TB, handle http1.Handler) end {
	return server.on(t, looptest.NewLoop(t, quietly).NewChannel(serving(t, handle), core.AsAccepted()))
}

// answerOf returns the answer to a handshake, and the bytes behind it.
func answerOf(t testing.TB, output []byte) (*http.Response, []byte) {
	t.Helper()
	in := bufio.NewReader(bytes.NewReader(output))
	response, err := http.ReadResponse(in, nil)
	require.NoError(t, err, "%q", output)
	rest, err := io.ReadAll(in)
	require.NoError(t, err)
	return response, rest
}

func TestFramesMayFollowTheRequestAtOnce(t *testing.T) {
	frames := []frame{{fin | text, "early"}, {ping, "p"}, closing(1000, "")}
	input := append([]byte(request), server.wire(frames...)...)
	for cut := len(request) - 5; cut <= len(input); cut++ {
		e := accept(t, echoing(newServer(t)))
		e.Feed(input[:cut], input[cut:])
		response, rest := answerOf(t, e.Output())
		require.Equal(t, 101, response.StatusCode)
		assert.Equal(t, exampleAccept, response.Header.Get("Sec-WebSocket-Accept"))
		assert.Equal(t, "websocket", response.Header.Get("Upgrade"))
		assert.Equal(t, "Upgrade", response.Header.Get("Connection"))
		assert.Equal(t, []frame{frames[0], {pong, "p"}, frames[2]}, server.frames(t, rest), "cut at %d", cut)
	}
}

func TestALargeMessageMayFollowTheRequestAtOnce(t *testing.T) {
	e, large := accept(t, echoing(newServer(t))), frame{fin | data, noise(300_000)}
	e.Feed(slices.Collect(slices.Chunk(append([]byte(request), server.wire(large)...), 100_000))...)
	_, rest := answerOf(t, e.Output())
	assert.True(t, slices.Equal([]frame{large}, server.frames(t, rest)))
}

func TestRequestsThatAreRefusedOrNot(t *testing.T) {
	changed := func(old, new string) string { return strings.Replace(request, old, new, 1) }
	for input, status := range map[string]int{
		changed("Connection: Upgrade", "connection: keep-alive, UPGRADE"): 101,
		changed("websocket", "WebSocket"):                                 101,
		requestWith("Origin: https://example.com"):                        101,
		requestWith("Origin: https://evil.test"):                          403,
		requestWith("Origin: https://example.com", "Origin: null"):        403,
		changed("GET", "POST"):                                            405,
		changed("HTTP/1.1", "HTTP/1.0"):                                   426,
		changed("Connection: Upgrade\r\n", ""):                            426,
		changed("websocket", "h2c"):                                       426,
		changed("Version: 13", "Version: 8"):                              426,
		changed(exampleKey, "c2hvcnQ="):                                   400,
		changed("Sec-WebSocket-Key", "Other"):                             400,
		changed(exampleKey, exampleKey+"!"):                               400,
		requestWith("Sec-WebSocket-Key: " + exampleKey):                   400,
	} {
		var upgrade *core.Future[*core.Channel]
		e := accept(t, func(w http1.ResponseWriter, r *http1.Request) { upgrade = newServer(t).Upgrade(w, r, nil) })
		e.FeedString(input)
		response, _ := answerOf(t, e.Output())
		assert.Equal(t, status, response.StatusCode, input)
		if status == 101 {
			assert.NoError(t, outcome(t, upgrade))
		} else {
			assert.ErrorIs(t, outcome(t, upgrade), websocket.ErrHandshake)
		}
		if status == 405 {
			assert.Equal(t, "GET", response.Header.Get("Allow"))
		}
		if status == 426 {
			assert.Equal(t, "13", response.Header.Get("Sec-WebSocket-Version"))
		}
	}
}

func TestNegotiation(t *testing.T) {
	offers := requestWith("Sec-WebSocket-Protocol: v0, v1", "Sec-WebSocket-Protocol: v2",
		"Sec-WebSocket-Extensions: other", "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits")
	for _, c := range []struct {
		option                  websocket.Option
		chosen                  string
		subprotocol, extensions string
	}{
		{option: websocket.WithSubprotocols("v3", "v2", "v1"), subprotocol: "v2"},
		{option: websocket.WithSubprotocols("V1")},
		{option: websocket.WithSubprotocols("v2"), chosen: "v0", subprotocol: "v0"},
		{option: websocket.WithDeflate(), extensions: alone},
		{option: websocket.WithContextTakeover(), extensions: takeover},
	} {
		e := accept(t, func(w http1.ResponseWriter, r *http1.Request) {
			w.Header().Set("Sec-WebSocket-Extensions", "one-that-the-codec-lacks")
			if c.chosen != "" {
				w.Header().Set("Sec-WebSocket-Protocol", c.chosen)
			}
			newServer(t, c.option).Upgrade(w, r, nil)
		})
		e.FeedString(offers)
		response, _ := answerOf(t, e.Output())
		assert.Equal(t, c.subprotocol, response.Header.Get("Sec-WebSocket-Protocol"))
		assert.Equal(t, c.subprotocol, websocket.Subprotocol(e.Channel.Channel))
		assert.Equal(t, c.extensions, response.Header.Get("Sec-WebSocket-Extensions"))
	}
}

func TestASubprotocolThatWasNotOfferedIsRefused(t *testing.T) {
	e := accept(t, func(w http1.ResponseWriter, r *http1.Request) {
		w.Header().Set("Sec-WebSocket-Protocol", "v2")
		newServer(t).Upgrade(w, r, nil)
	})
	e.FeedString(requestWith("Sec-WebSocket-Protocol: v1"))
	response, _ := answerOf(t, e.Output())
	assert.Equal(t, 400, response.StatusCode)
	assert.Empty(t, response.Header.Get("Sec-WebSocket-Protocol"))
}

func TestAHandshakeIsDecidedLaterOnAGoroutine(t *testing.T) {
	for status, token := range map[int]string{101: "right", 401: "wrong"} {
		decide, decided := make(chan struct{}), make(chan struct{})
		e := accept(t, func(w http1.ResponseWriter, r *http1.Request) {
			go func() {
				defer close(decided)
				<-decide
				if r.Header().Get("Authorization") == "right" {
					echoing(newServer(t))(w, r)
				} else {
					assert.NoError(t, w.RespondText(401, "who?"))
				}
			}()
		})
		e.FeedString(requestWith("Authorization: " + token))
		e.feed(frame{fin | text, "early"})
		assert.Empty(t, e.Output())
		close(decide)
		<-decided
		e.Loop().Run()
		response, rest := answerOf(t, e.Output())
		assert.Equal(t, status, response.StatusCode)
		if status == 101 {
			assert.Equal(t, []frame{{fin | text, "early"}}, server.frames(t, rest))
		}
	}
}
