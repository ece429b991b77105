package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// inBothModes runs the example with and without -std, on channels that hold at most 1 MiB.
func inBothModes(t *testing.T, test func(t *testing.T, addr string)) {
	for _, *std = range []bool{false, true} {
		t.Run(fmt.Sprint("std=", *std), func(t *testing.T) {
			addr, _ := servertest.Start(t, listen, core.WithMaxBacklog(1<<20))
			test(t, addr)
		})
	}
}

func newClient(t *testing.T) *http.Client {
	client := &http.Client{Transport: &http.Transport{}, Timeout: servertest.Patience}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func describe(t *testing.T, client *http.Client, method, url string) string {
	request, err := http.NewRequest(method, url, nil)
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	_, err = http.ParseTime(response.Header.Get("Date"))
	assert.NoError(t, err)
	response.Header.Del("Date")
	return fmt.Sprintf("%d %v %s", response.StatusCode, response.Header, body)
}

func TestPages(t *testing.T) {
	inBothModes(t, func(t *testing.T, addr string) {
		client, url := newClient(t), "http://"+addr
		assert.Equal(t, "200 map[Content-Length:[13] Content-Type:[text/plain]] Hello, World!", describe(t, client, "GET", url))
		assert.Equal(t, "200 map[Content-Length:[13] Content-Type:[text/plain]] ", describe(t, client, "HEAD", url))
		assert.Regexp(t, `^200 .*\] $`, describe(t, client, "POST", url))
		assert.Regexp(t, "^404 ", describe(t, client, "GET", url+"/other"))
		assert.Regexp(t, "^405 .*GET, HEAD, POST", describe(t, client, "PUT", url))
	})
}

func TestBothVersionsOnOnePort(t *testing.T) {
	authority := testcert.New(t)
	defer func() { *certFile, *keyFile = "", "" }()
	for _, scheme := range []string{"http", "https"} {
		if scheme == "https" {
			*certFile, *keyFile = authority.Files(t)
		}
		inBothModes(t, func(t *testing.T, addr string) {
			for _, version := range []int{1, 2} {
				protocols := new(http.Protocols)
				protocols.SetHTTP1(version == 1)
				protocols.SetHTTP2(version == 2)
				protocols.SetUnencryptedHTTP2(version == 2)
				client := newClient(t)
				client.Transport = &http.Transport{Protocols: protocols, TLSClientConfig: authority.Client()}
				response, err := client.Get(scheme + "://" + addr + "/big")
				require.NoError(t, err)
				size, err := io.Copy(io.Discard, response.Body)
				require.NoError(t, err)
				assert.Equal(t, []int{version, 200, 1 << 20}, []int{response.ProtoMajor, response.StatusCode, int(size)})
			}
		})
	}
}

func TestABodyOfAnySizeComesBack(t *testing.T) {
	size := int64(12 << 20) // more than the default limit
	if testenv.Long() {
		size = 120 << 20
	}
	inBothModes(t, func(t *testing.T, addr string) {
		sent, got := sha256.New(), sha256.New()
		response, err := newClient(t).Post("http://"+addr, "", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent))
		require.NoError(t, err)
		_, err = io.Copy(got, response.Body)
		require.NoError(t, err)
		assert.Equal(t, sent.Sum(nil), got.Sum(nil))
	})
}

func TestManyPipelinedRequestsAreAllAnswered(t *testing.T) {
	const count = 5000
	inBothModes(t, func(t *testing.T, addr string) {
		conn := servertest.Dial(t, addr)
		go func() {
			_, _ = io.WriteString(conn, strings.Repeat("GET / HTTP/1.1\r\nHost: h\r\n\r\n", count))
			_ = conn.CloseWrite()
		}()
		answers, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, count, bytes.Count(answers, hello))
	})
}

func TestWithCurl(t *testing.T) {
	upload := strings.Repeat("0123456789", 200_000) // large enough for curl to expect a 100
	inBothModes(t, func(t *testing.T, addr string) {
		run := servertest.Tool(t, "curl")
		curl := func(input string, args ...string) string {
			return run(input, append([]string{"-sSf", "--noproxy", "*", "--expect100-timeout", "600", addr}, args...)...)
		}
		assert.Equal(t, "Hello, World!1Hello, World!0", curl("", addr, "-w", "%{num_connects}"))
		assert.True(t, upload == curl(upload, "--data-binary", "@-"))
		assert.True(t, upload == curl(upload, "--data-binary", "@-", "-H", "Transfer-Encoding: chunked"))
		assert.Equal(t, "old", curl("old", "--data-binary", "@-", "--http1.0"))
		assert.Equal(t, "Hello, World!", curl("", "--http2"), "the offer of h2c is declined")
	})
}

func TestWithWrk(t *testing.T) {
	if !testenv.Long() {
		t.Skip("wrk runs for a second at least: set " + testenv.LongVariable)
	}
	inBothModes(t, func(t *testing.T, addr string) {
		report := servertest.Tool(t, "wrk")("", "-t1", "-c64", "-d1s", "--timeout", "60s", "http://"+addr)
		assert.Regexp(t, `[1-9]\d* requests in`, report)
		assert.NotRegexp(t, "Socket errors|Non-2xx", report)
	})
}

func TestBehindNginx(t *testing.T) {
	inBothModes(t, func(t *testing.T, addr string) {
		front := servertest.Nginx(t, "upstream web { server "+addr+"; keepalive 2; }", `
			location /old { proxy_pass http://web/; }
			location /new { proxy_pass http://web/; proxy_http_version 1.1; proxy_set_header Connection ""; }`)
		client := newClient(t)
		for _, path := range []string{"/old", "/new", "/new"} {
			assert.Regexp(t, "^200 .* Hello, World!$", describe(t, client, "GET", "http://"+front+path))
			response, err := client.Post("http://"+front+path, "", strings.NewReader("back"))
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			assert.Equal(t, "back", string(body), err)
		}
	})
}

func TestAThirdPartyRouterAnswersAsUnderNetHTTP(t *testing.T) {
	router := chi.NewRouter()
	router.Use(middleware.GetHead, middleware.Compress(1), middleware.Timeout(servertest.Patience), middleware.StripSlashes, middleware.NoCache)
	router.Route("/users/{name}", func(r chi.Router) {
		r.Get("/", func(w http.ResponseWriter, r *http.Request) {
			wrapped := middleware.NewWrapResponseWriter(w, r.ProtoMajor)
			_, hijacks := wrapped.(http.Hijacker)
			wrapped.Header().Set("Content-Type", "text/plain")
			_, _ = fmt.Fprint(wrapped, strings.Repeat(chi.URLParam(r, "name"), 3000), hijacks)
			wrapped.(http.Flusher).Flush()
		})
	})
	router.Mount("/web", http.StripPrefix("/web", routes()))
	theirs := httptest.NewServer(router)
	defer theirs.Close()
	server, err := nethttp.NewServer(router)
	require.NoError(t, err)
	ours, err := servertest.Group(t).Listen(servertest.Context(t), "tcp", "127.0.0.1:0", server.Serve)
	require.NoError(t, err)

	client := newClient(t)
	for _, line := range []string{"GET /users/a%20b", "GET /users/c/", "HEAD /users/d", "PUT /users/e", "GET /none", "GET /web/"} {
		method, path, _ := strings.Cut(line, " ")
		assert.Equal(t, describe(t, client, method, theirs.URL+path), describe(t, client, method, "http://"+ours.Addr().String()+path), line)
	}
}
