package middleware_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/middleware"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
)

// text returns compressible text of that size.
func text(size int) string {
	var all []byte
	for i := 0; len(all) < size; i++ {
		all = fmt.Appendf(all, `{"id":%d,"name":"item %x"},`, i, i*i)
	}
	return string(all[:size])
}

// content returns the body as a client would see it.
func content(t *testing.T, response *http.Response) string {
	var body io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		unzipped, err := gzip.NewReader(body)
		require.NoError(t, err)
		body = unzipped
	}
	all, err := io.ReadAll(body)
	require.NoError(t, err)
	return string(all)
}

func TestEveryWayOfAnsweringIsCompressed(t *testing.T) {
	whole, dir := text(300_000), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file.txt"), []byte(whole), 0o600))
	files := nethttp.Handler(http.FileServer(http.Dir(dir)))
	h := middleware.Gzip(func(w http1.ResponseWriter, r *http1.Request) {
		if r.Path() == "/file.txt" {
			files(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/problem+json")
		switch r.Path() {
		case "/small":
			_ = w.Respond(200, []byte(whole[:2000]))
		case "/whole":
			_ = w.Respond(200, []byte(whole))
		case "/empty":
			_ = w.End()
		case "/relay":
			_ = w.Relay(200, r.Body())
		case "/pieces":
			go func() {
				random := rand.New(rand.NewPCG(1, 2))
				for rest := whole; rest != ""; {
					n := min(len(rest), random.IntN(1<<random.IntN(17)))
					_, _ = io.WriteString(w, rest[:n])
					rest = rest[n:]
				}
				w.Trailer().Set("Sum", "1")
				_ = w.End()
			}()
		}
	})
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		s := serve(h)
		for path, want := range map[string]string{"/small": whole[:2000], "/whole": whole, "/empty": "", "/relay": whole, "/pieces": whole, "/file.txt": whole} {
			method, body := "GET", ""
			if path == "/relay" {
				method, body = "POST", whole
			}
			response := s.do(method, path, body, "Accept-Encoding", "gzip")
			assert.Equal(t, "gzip", response.Header.Get("Content-Encoding"), path)
			assert.Empty(t, response.Header.Get("Accept-Ranges"), path)
			assert.True(t, want == content(t, response), path)
			assert.Equal(t, path == "/pieces", response.Trailer.Get("Sum") == "1", path)
		}
		head := s.do("HEAD", "/file.txt", "", "Accept-Encoding", "gzip")
		assert.Equal(t, []string{"gzip", ""}, []string{head.Header.Get("Content-Encoding"), head.Header.Get("Content-Length")})
		part := s.do("GET", "/file.txt", "", "Accept-Encoding", "gzip", "Range", "bytes=10-9999")
		assert.Empty(t, part.Header.Get("Content-Encoding"))
		assert.Equal(t, whole[10:10000], content(t, part))
	})
}

func TestWhatIsCompressed(t *testing.T) {
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		s := serve(middleware.Gzip(func(w http1.ResponseWriter, r *http1.Request) {
			status, size := 200, 2000
			query, _ := url.ParseQuery(r.RawQuery())
			for name, values := range query {
				switch name {
				case "status":
					status, _ = strconv.Atoi(values[0])
				case "size":
					size, _ = strconv.Atoi(values[0])
				default:
					w.Header().Set(name, values[0])
				}
			}
			_ = w.RespondText(status, text(size))
		}))
		const vary = "Accept-Encoding"
		for _, c := range []struct{ query, accept, coding, vary, tag string }{
			{"ETag=%22a%22", "gzip, deflate, br, zstd", "gzip", vary, `W/"a"`},
			{"ETag=W/%22a%22", "br;q=1.0, GZIP ; Q=0.001", "gzip", vary, `W/"a"`},
			{"ETag=%22a%22", "", "", vary, `"a"`},
			{"", "*", "gzip", vary, ""},
			{"", "*, gzip;q=0.0", "", vary, ""},
			{"", "identity, *;q=0", "", vary, ""},
			{"Vary=Origin", "x-gzip", "gzip", "Origin " + vary, ""},
			{"Vary=accept-encoding&status=404", "gzip", "gzip", "accept-encoding", ""},
			{"Content-Type=image/svg%2Bxml", "gzip", "gzip", vary, ""},
			{"Content-Type=Application/JSON%3B+charset=utf-8", "gzip", "gzip", vary, ""},
			{"Content-Type=image/png", "gzip", "", "", ""},
			{"Content-Type=application/zip", "gzip", "", "", ""},
			{"Content-Type=application/grpc%2Bjson", "gzip", "", "", ""},
			{"Content-Encoding=br", "gzip", "br", "", ""},
			{"Cache-Control=private,+no-transform", "gzip", "", "", ""},
			{"Content-Digest=sha-256", "gzip", "", "", ""},
			{"status=206", "gzip", "", "", ""},
			{"size=1023", "gzip", "", "", ""},
			{"status=204&size=0", "gzip", "", "", ""},
			{"status=304&size=0&ETag=%22held%22", "gzip", "", vary, `W/"held"`},
			{"status=304&size=0&ETag=%22a%22", "gzip", "", vary, `"a"`},
		} {
			response := s.do("GET", "/?"+c.query, "", "Accept-Encoding", c.accept, "If-None-Match", `W/"held", "a"`)
			h := response.Header
			assert.Equal(t, []string{c.coding, c.vary, c.tag}, []string{h.Get("Content-Encoding"), strings.Join(h["Vary"], " "), h.Get("ETag")}, c)
			body := content(t, response)
			assert.Equal(t, text(len(body)), body)
		}
	})
}

func TestEventsAreNotHeldBack(t *testing.T) {
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		events := make(chan string, 1)
		defer close(events)
		s := serve(middleware.Gzip(nethttp.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			for event := range events {
				_, _ = io.WriteString(w, event)
				w.(http.Flusher).Flush()
			}
		}))))
		response := s.do("GET", "/", "", "Accept-Encoding", "gzip")
		var in *gzip.Reader
		for _, event := range []string{"data: 1\n\n", "data: " + text(100_000) + "\n\n", "data: 3\n\n"} {
			var err error
			if events <- event; in == nil {
				in, err = gzip.NewReader(response.Body)
				require.NoError(t, err)
			}
			got := make([]byte, len(event))
			_, err = io.ReadFull(in, got)
			require.NoError(t, err)
			require.True(t, event == string(got))
		}
	})
}

func TestACutAnswerIsNotEndedAsAWholeOne(t *testing.T) {
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		writers := make(chan http1.ResponseWriter, 1)
		response := serve(middleware.Gzip(func(w http1.ResponseWriter, _ *http1.Request) {
			w.Header().Set("Content-Type", "text/plain")
			_, _ = io.WriteString(w, "half")
			writers <- w
		})).do("GET", "/", "", "Accept-Encoding", "gzip")
		in, err := gzip.NewReader(response.Body)
		require.NoError(t, err)
		receive(t, writers).Abort(nil)
		_, err = io.ReadAll(in)
		assert.Error(t, err)
	})
}

func TestAClientThatDoesNotReadStopsTheHandler(t *testing.T) {
	noise := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		failures := make(chan error, 1)
		s := serve(middleware.Gzip(func(w http1.ResponseWriter, _ *http1.Request) {
			w.Header().Set("Content-Type", "text/plain")
			go func() {
				var err error
				for i := 0; i < 1024 && err == nil; i++ {
					_, err = w.Write(noise)
				}
				failures <- err
			}()
		}), http1.WithStallTimeout(200*time.Millisecond))
		s.do("GET", "/", "", "Accept-Encoding", "gzip")
		assert.ErrorIs(t, receive(t, failures), core.ErrStalled)
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAWaitingStreamHoldsNoCompressor(t *testing.T) {
	const count = 50
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		s := serve(middleware.Gzip(func(w http1.ResponseWriter, _ *http1.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: 1\n\n")
			w.OnShutdown(func() { _ = w.End() })
		}))
		open := func() {
			_, err := s.do("GET", "/", "", "Accept-Encoding", "gzip").Body.Read(make([]byte, 1))
			require.NoError(t, err)
		}
		open() // a loop takes its own buffers for its first connection
		before := liveHeap()
		for range count {
			open()
		}
		assert.Less(t, (liveHeap()-before)/count, int64(64<<10), "bytes for each stream, the client's included")
	})
}
