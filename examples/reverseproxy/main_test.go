package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testenv"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// proxyTo starts the example on channels that hold at most 1 MiB.
func proxyTo(t *testing.T, backends string) (url string, client *http.Client) {
	to = strings.Split(backends, ",")
	addr, _ := servertest.Start(t, listen, core.WithMaxBacklog(1<<20))
	client = &http.Client{Transport: &http.Transport{}, Timeout: servertest.Patience}
	t.Cleanup(client.CloseIdleConnections)
	return "http://" + addr, client
}

func proxyFor(t *testing.T, h http.HandlerFunc) (url string, client *http.Client) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return proxyTo(t, server.URL)
}

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func TestFieldsAndTrailersArePassedOn(t *testing.T) {
	url, client := proxyFor(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.Header().Set("Keep-Alive", "timeout=1")
		w.Header().Set(http.TrailerPrefix+"Sum", r.Trailer.Get("Sum"))
		w.WriteHeader(http.StatusTeapot)
		_, _ = fmt.Fprintf(w, "%s %s %s %s|%s|%s", r.Method, r.Host, r.RequestURI, r.Header.Get("X-Forwarded-For"), r.Header.Get("Hop"), body)
	})
	request, err := http.NewRequest("PUT", url+"//a%2fb?c", io.MultiReader(strings.NewReader("body")))
	require.NoError(t, err)
	request.Host, request.Trailer = "site", http.Header{"Sum": {"7"}}
	request.Header = http.Header{"Connection": {"Hop"}, "Hop": {"1"}, "X-Forwarded-For": {"forged"}}
	response, err := client.Do(request)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "PUT site //a%2fb?c 127.0.0.1||body", string(body))
	assert.Equal(t, http.StatusTeapot, response.StatusCode)
	assert.Equal(t, []string{"a=1", "b=2"}, response.Header["Set-Cookie"])
	assert.Empty(t, response.Header["Keep-Alive"])
	assert.Equal(t, "7", response.Trailer.Get("Sum"))
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	url, client := proxyFor(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
		_, _ = io.Copy(w, r.Body)
	})
	content := noise(16 << 20)
	response, err := client.Post(url, "", bytes.NewReader(content))
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, body))
}

func TestAFailureOnOneSideReachesTheOther(t *testing.T) {
	cancelled := make(chan struct{})
	url, client := proxyFor(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/silent" {
			_, _ = io.WriteString(w, "part")
			w.(http.Flusher).Flush()
		}
		if r.URL.Path != "/wait" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
		close(cancelled)
	})
	response, err := client.Get(url + "/silent")
	require.NoError(t, err)
	assert.Equal(t, http.StatusBadGateway, response.StatusCode)
	require.NoError(t, response.Body.Close())

	response, err = client.Get(url + "/cut")
	require.NoError(t, err)
	_, err = io.ReadAll(response.Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)

	response, err = client.Get(url + "/wait")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	<-cancelled
}

func TestInFrontOfNginx(t *testing.T) {
	root, content := t.TempDir(), noise(4<<20)
	require.NoError(t, os.WriteFile(filepath.Join(root, "file"), content, 0o600))
	// nginx ends each connection after three requests, so the pool is renewed all the time.
	url, _ := proxyTo(t, servertest.Nginx(t, "", "root "+root+"; keepalive_requests 3; gzip on; gzip_types *; location = / { return 200 hello; }"))

	run := servertest.Tool(t, "curl")
	curl := func(args ...string) string { return run("", append([]string{"-sS", "--noproxy", "*"}, args...)...) }
	assert.True(t, string(content) == curl(url+"/file"))
	assert.True(t, string(content) == curl(url+"/file", "--compressed"))
	assert.True(t, string(content[5:10]) == curl(url+"/file", "-r", "5-9", "--http1.0"))
	assert.Contains(t, curl(url+"/file", "-I"), "Content-Length: 4194304\r\n")
	assert.Equal(t, strings.Repeat("hello", 20), curl(url+"/?[1-20]"))

	if testenv.Long() {
		report := servertest.Tool(t, "wrk")("", "-t1", "-c32", "-d1s", "--timeout", "60s", url)
		assert.Regexp(t, `[1-9]\d* requests in`, report)
		assert.NotRegexp(t, "Socket errors|Non-2xx", report)
	}
}
