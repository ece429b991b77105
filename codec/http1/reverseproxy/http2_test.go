package reverseproxy_test

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// connect opens a WebSocket by RFC 8441, sends early at once, and returns all that comes back.
func (r *rig) connect(early string) (fields, echoed string) {
	conn, in := r.raw(http2.ClientPreface)
	framer := http2.NewFramer(conn, in)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "CONNECT"}, {":protocol", "websocket"}, {":scheme", "http"}, {":authority", "h"}, {":path", "/chat"}} {
		require.NoError(r, encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
	}
	require.NoError(r, framer.WriteSettings())
	require.NoError(r, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))
	require.NoError(r, framer.WriteData(1, true, []byte(early)))
	for ended := false; !ended; {
		frame, err := framer.ReadFrame()
		require.NoError(r, err)
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			for _, field := range f.Fields {
				fields += field.Name + "=" + field.Value + " "
			}
			ended = f.StreamEnded()
		case *http2.DataFrame:
			echoed, ended = echoed+string(f.Data()), f.StreamEnded()
		}
	}
	require.NoError(r, conn.Close())
	return fields, echoed
}

func TestAWebSocketOverHTTP2ReachesABackendOfHTTP1(t *testing.T) {
	r := &rig{T: t}
	r.serve(func(w http.ResponseWriter, got *http.Request) {
		assert.Equal(t, "GET /chat websocket", got.Method+" "+got.RequestURI+" "+got.Header.Get("Upgrade"))
		assert.Len(t, got.Header.Get("Sec-WebSocket-Key"), 24)
		switching("websocket\r\nSec-WebSocket-Accept: x", "", echoBytes)(w, got)
	})
	fields, echoed := r.connect("\x81\x02hi")
	assert.Equal(t, ":status=200 choice=1 via=1.1 gyre ", fields)
	assert.Equal(t, "\x81\x02hi", echoed)

	r = &rig{T: t}
	r.serve(say("a page"))
	fields, _ = r.connect("")
	assert.Contains(t, fields, ":status=502")
}

// refusing is a backend that reads each request whole, and then turns it away.
func refusing(t *testing.T) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			in := bufio.NewReader(conn)
			_, _ = in.Discard(len(http2.ClientPreface))
			framer := http2.NewFramer(conn, in)
			_, _ = framer.WriteSettings(), framer.WriteSettingsAck()
			for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
				if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
					_, _ = framer.WriteWindowUpdate(0, 64<<10), framer.WriteRSTStream(data.StreamID, http2.ErrCodeRefusedStream)
				}
			}
			_ = conn.Close()
		}
	})
	return "h2c://" + listener.Addr().String()
}

func TestARefusedRequestGoesElsewhereIfItsBodyWasKept(t *testing.T) {
	for size, want := range map[int]int{32 << 10: 200, 32<<10 + 1: 502} {
		r := &rig{T: t}
		good := r.backend(func(w http.ResponseWriter, got *http.Request) {
			body, _ := io.ReadAll(got.Body)
			assert.Len(t, body, size)
		})
		r.start(good, refusing(t)) // the turns start with the second
		assert.Equal(t, want, r.do(r.request("POST", "/", strings.NewReader(strings.Repeat("x", size)))).StatusCode)
	}
}
