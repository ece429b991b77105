package nethttp_test

// This file tests the ways of leaving HTTP.

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/rpc"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
)

type Doubler struct{}

func (Doubler) Double(n int, twice *int) error {
	*twice = 2 * n
	return nil
}

func TestNetRPC(t *testing.T) {
	server := rpc.NewServer()
	require.NoError(t, server.Register(Doubler{}))
	mux := http.NewServeMux()
	mux.Handle(rpc.DefaultRPCPath, server)
	onBoth(t, mux, func(t *testing.T, addr string) {
		client, err := rpc.DialHTTP("tcp", addr)
		require.NoError(t, err)
		var twice int
		require.NoError(t, errors.Join(client.Call("Doubler.Double", 21, &twice), client.Close()))
		assert.Equal(t, 42, twice)
	})
}

func TestHijackLeavesAnUnreadBodyAsItCame(t *testing.T) {
	const rest = "2\r\nhi\r\n0\r\n\r\nbehind"
	onBoth(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.CopyN(conn, buffered, int64(len(rest)))
			_, _, err = http.NewResponseController(w).Hijack()
			assert.Equal(t, http.ErrHijacked, err)
			_ = conn.Close()
		}
	}), func(t *testing.T, addr string) {
		_, in := dial(t, addr, request("POST /", "Transfer-Encoding: chunked")+rest)
		all, err := io.ReadAll(in)
		assert.Equal(t, rest, string(all), err)
	})
}

func TestAHalfCloseBeforeAHijackLosesNothing(t *testing.T) {
	standard := nethttp.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, buffered, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			input, err := io.ReadAll(buffered)
			_, _ = fmt.Fprintln(conn, string(input), err, r.Context().Err())
			_ = conn.Close()
		}
	}))
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		context.AfterFunc(r.Context(), func() { standard(w, r) }) // the handler starts after the FIN
	})
	require.NoError(t, err)
	addr, _ := listen(t, server.Serve)
	conn, in := dial(t, addr, request("GET /")+"input")
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	all, err := io.ReadAll(in)
	assert.Equal(t, "input <nil> <nil>\n", string(all), err)
}

func TestOnlyHTTP1CanBeHijacked(t *testing.T) {
	onAll(t, func(t *testing.T, serve func(http.HandlerFunc) string, client *http.Client) {
		response, err := client.Get(serve(func(w http.ResponseWriter, _ *http.Request) {
			_, can := w.(http.Hijacker)
			_, _ = fmt.Fprint(w, can)
		}))
		text := read(t, response, err)
		assert.Equal(t, fmt.Sprint(response.ProtoMajor == 1), text)
	})
}

func TestAConnectOverHTTP2IsATunnelOfBodies(t *testing.T) {
	onBoth(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lines := make(chan string)
		go func() { // it starts to read before the answer
			defer close(lines)
			for in := bufio.NewScanner(r.Body); in.Scan(); {
				lines <- in.Text()
			}
		}()
		if r.Host == "refused:1" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.(http.Flusher).Flush()
		for line := range lines {
			_, _ = fmt.Fprintln(w, r.Host, line)
			w.(http.Flusher).Flush()
		}
		_, _ = fmt.Fprint(w, "end")
	}), func(t *testing.T, addr string) {
		client := newClient(t, 2)
		connect := func(host string) (io.WriteCloser, *http.Response) {
			from, body := io.Pipe()
			t.Cleanup(func() { _ = body.Close() })
			response, err := client.Do(&http.Request{Method: "CONNECT", URL: &url.URL{Scheme: "http", Host: addr}, Host: host, Body: from})
			require.NoError(t, err)
			return body, response
		}
		body, response := connect("refused:1")
		assert.Equal(t, http.StatusForbidden, response.StatusCode)
		require.NoError(t, errors.Join(body.Close(), response.Body.Close()))

		body, response = connect("there:1")
		_, _ = io.WriteString(body, "a\n")
		in := bufio.NewReader(response.Body)
		line, err := in.ReadString('\n')
		assert.Equal(t, "there:1 a\n", line, err)
		require.NoError(t, body.Close())
		rest, err := io.ReadAll(in)
		require.NoError(t, err)
		assert.Equal(t, "end", string(rest))
	})
}

// extendedConnect opens a WebSocket's stream as a browser does, and sends a line once it is
// accepted. It returns the answer's fields and all of its data.
func extendedConnect(t *testing.T, addr, path string) (fields map[string]string, data string) {
	conn, in := dial(t, addr, xhttp2.ClientPreface)
	defer func() { _ = conn.Close() }()
	framer := xhttp2.NewFramer(conn, in)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, f := range [][2]string{{":method", "CONNECT"}, {":protocol", "websocket"}, {":scheme", "http"}, {":authority", "h"}, {":path", path}} {
		require.NoError(t, encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]}))
	}
	require.NoError(t, framer.WriteSettings())
	require.NoError(t, framer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))
	fields = map[string]string{}
	for {
		frame, err := framer.ReadFrame()
		require.NoError(t, err)
		switch f := frame.(type) {
		case *xhttp2.MetaHeadersFrame:
			for _, field := range f.Fields {
				fields[field.Name] = field.Value
			}
			if f.StreamEnded() {
				return fields, data
			}
			require.NoError(t, framer.WriteData(1, false, []byte("raw\n")))
		case *xhttp2.DataFrame:
			if data += string(f.Data()); f.StreamEnded() {
				return fields, data
			}
		case *xhttp2.RSTStreamFrame:
			t.Fatalf("the stream was reset with %v", f.ErrCode)
		}
	}
}

func TestAWebSocketOverHTTP2LooksLikeAnUpgrade(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hijack", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Upgrade websocket HTTP/1.1", r.Header.Get("Connection")+" "+r.Header.Get("Upgrade")+" "+r.Proto)
		assert.Len(t, r.Header.Get("Sec-WebSocket-Key"), 24)
		hijack(w, r)
	})
	mux.HandleFunc("GET /page", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "no socket") })
	mux.HandleFunc("GET /by-hand", func(w http.ResponseWriter, r *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			assert.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
			for _, b := range []byte("HTTP/1.1 " + r.URL.RawQuery + " X\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: a\r\nA: b\r\n") {
				_, _ = conn.Write([]byte{b})
			}
			_, _ = io.WriteString(conn, "\r\nbehind")
			_ = conn.Close()
		}
	})
	addr := onGyre(t, mux)
	echoed := "RAW " + http.ErrHijacked.Error() + " <nil>\n"
	for path, want := range map[string][3]string{
		"/hijack": {"200", "", echoed}, "/hijack?header": {"200", "", echoed}, "/page": {"501", "", "no socket"},
		"/by-hand?101": {"200", "b", "behind"}, "/by-hand?403": {"403", "b", "behind"},
	} {
		fields, data := extendedConnect(t, addr, path)
		assert.Equal(t, want, [3]string{fields[":status"], fields["a"], data}, path)
		assert.NotContains(t, fields, "upgrade")
		assert.False(t, want[0] == "200" && fields["sec-websocket-accept"] != "")
	}
}
