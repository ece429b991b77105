package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testcert"
)

var page = strings.Repeat("<p>A page that is worth compressing.</p>\n", 200)

func site(closed chan<- websocket.StatusCode) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, page+r.Header.Get("X-Forwarded-Proto"))
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: one\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
		for err == nil {
			var message []byte
			if _, message, err = conn.Read(context.Background()); err == nil {
				err = conn.Write(context.Background(), websocket.MessageText, message)
			}
		}
		closed <- websocket.CloseStatus(err)
	})
	return mux
}

// grpcEcho sends each piece of a call's stream back, in gRPC's manner.
func grpcEcho(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/grpc")
	for piece := make([]byte, 64); ; {
		n, err := r.Body.Read(piece)
		_, _ = w.Write(piece[:n])
		w.(http.Flusher).Flush()
		if err != nil {
			break
		}
	}
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

func TestGateway(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the test ends the gateway with a signal")
	}
	closed := make(chan websocket.StatusCode, 1)
	siteServer, grpcServer := httptest.NewServer(site(closed)), httptest.NewUnstartedServer(http.HandlerFunc(grpcEcho))
	t.Cleanup(siteServer.Close)
	grpcServer.Config.Protocols = new(http.Protocols)
	grpcServer.Config.Protocols.SetUnencryptedHTTP2(true)
	grpcServer.Start()
	t.Cleanup(grpcServer.Close)

	authority, ctx := testcert.New(t), servertest.Context(t)
	certFile, keyFile := authority.Files(t)
	gateway := servertest.Run(t, servertest.Build(t), "-cert", certFile, "-key", keyFile,
		"-site", siteServer.URL, "-grpc", "h2c://"+grpcServer.Listener.Addr().String())
	url := "https://" + gateway.Addr
	older := &http.Client{Transport: &http.Transport{TLSClientConfig: authority.Client()}, Timeout: servertest.Patience}
	newer := &http.Client{Transport: &http.Transport{TLSClientConfig: authority.Client(), ForceAttemptHTTP2: true}, Timeout: servertest.Patience}

	var streams []*bufio.Reader
	for version, client := range map[string]*http.Client{"HTTP/1.1": older, "HTTP/2.0": newer} {
		response, err := client.Get(url)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, version, response.Proto)
		assert.True(t, response.Uncompressed && string(body) == page+"https")

		response, err = client.Get(url + "/events")
		require.NoError(t, err)
		streams = append(streams, bufio.NewReader(response.Body))
		servertest.Expect(t, streams[len(streams)-1], "data: one\n\n")
	}

	t.Run("curl", func(t *testing.T) {
		curl := servertest.Tool(t, "curl")
		for _, version := range []string{"--http1.1", "--http2"} {
			assert.True(t, page+"https" == curl("", "-sSk", "--noproxy", "*", "--compressed", version, url))
		}
	})

	in, out := io.Pipe()
	go func() { _, _ = io.WriteString(out, "first") }()
	call, err := newer.Post(url+"/echo.Echo/Chat", "application/grpc", in)
	require.NoError(t, err)
	servertest.Expect(t, call.Body, "first")

	socket, _, err := websocket.Dial(ctx, url+"/socket", &websocket.DialOptions{HTTPClient: older, CompressionMode: websocket.CompressionContextTakeover})
	require.NoError(t, err)
	require.NoError(t, socket.Write(ctx, websocket.MessageText, []byte(page)))
	_, message, err := socket.Read(ctx)
	assert.True(t, err == nil && string(message) == page)

	require.NoError(t, gateway.Signal(syscall.SIGTERM))
	_, _, err = socket.Read(ctx)
	assert.Equal(t, websocket.StatusGoingAway, websocket.CloseStatus(err))
	assert.Equal(t, websocket.StatusGoingAway, <-closed)

	servertest.Send(t, out, "during the drain")
	require.NoError(t, out.Close())
	rest, err := io.ReadAll(call.Body)
	require.NoError(t, err)
	assert.Equal(t, "during the drain 0", string(rest)+" "+call.Trailer.Get("Grpc-Status"))

	for _, stream := range streams {
		_, err := io.ReadAll(stream)
		assert.Error(t, err)
	}
	log, err := gateway.Wait()
	assert.NoError(t, err)
	for _, entry := range []string{"/events", "/echo.Echo/Chat", "status=101"} {
		assert.Contains(t, log, entry)
	}
	assert.NotContains(t, log, "WARN")
}
