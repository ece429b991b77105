package main

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func start(t *testing.T) (url string, shutdown func() error) {
	addr, group := servertest.Start(t, listen)
	return "http://" + addr, func() error { return group.Shutdown(servertest.Context(t)) }
}

// newClient keeps its connection open, for the server to close.
func newClient(proto string) *http.Client {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(proto == "HTTP/1.1")
	protocols.SetUnencryptedHTTP2(proto == "HTTP/2.0")
	return &http.Client{Transport: &http.Transport{Protocols: protocols}, Timeout: servertest.Patience}
}

func get(t *testing.T, client *http.Client, url string) (status int, body string) {
	response, err := client.Get(url)
	require.NoError(t, err)
	text, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(text)
}

func TestShutdownAnswersWhatIsInFlight(t *testing.T) {
	for _, proto := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(proto, func(t *testing.T) {
			t.Parallel()
			url, shutdown := start(t)
			_, greeting := get(t, newClient(proto), url) // which leaves an idle connection
			require.Contains(t, greeting, "Hello over "+proto)

			response, err := newClient(proto).Get(url + "/slow?for=300ms")
			require.NoError(t, err)
			require.NoError(t, shutdown())
			body, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			assert.Equal(t, "Waiting for 300ms\nDone\n", string(body))
		})
	}
}

func TestBadDelaysAreRefused(t *testing.T) {
	url, _ := start(t)
	client := newClient("HTTP/1.1")
	for _, query := range []string{"", "?for=soon", "?for=-1s", "?for=1h"} {
		status, body := get(t, client, url+"/slow"+query)
		assert.Equal(t, http.StatusBadRequest, status, query)
		assert.Contains(t, body, "up to 10s")
	}
}

func TestMetricsFollowTheGroup(t *testing.T) {
	url, _ := start(t)
	get(t, newClient("HTTP/1.1"), url)
	_, page := get(t, newClient("HTTP/1.1"), url+"/metrics")
	assert.Regexp(t, `(?m)^gyre_channels\{transport="[a-z]+"\} 2$`, page)
	assert.Regexp(t, `(?m)^gyre_read_bytes_total\{.*\} [1-9]\d\d$`, page)

	problems, err := promlint.New(strings.NewReader(page)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestCurl(t *testing.T) {
	version := servertest.Tool(t, "curl")("", "--version")
	for flag, proto := range map[string]string{"--http1.0": "HTTP/1.0", "--http1.1": "HTTP/1.1", "--http2-prior-knowledge": "HTTP/2.0"} {
		t.Run(flag, func(t *testing.T) {
			if proto == "HTTP/2.0" && !strings.Contains(version, "HTTP2") {
				t.Skip("this curl was built without HTTP/2")
			}
			url, shutdown := start(t)
			curl := func(path string) *exec.Cmd {
				return exec.CommandContext(servertest.Context(t), "curl", "--disable", "--silent", "--show-error", "--fail", "--no-buffer",
					"--noproxy", "*", flag, url+path)
			}
			for path, want := range map[string]string{"/": "Hello over " + proto, "/metrics": "gyre_channels{"} {
				out, err := curl(path).CombinedOutput()
				require.NoError(t, err, "%s", out)
				assert.Contains(t, string(out), want)
			}

			inFlight := curl("/slow?for=100ms")
			pipe, err := inFlight.StdoutPipe()
			require.NoError(t, errors.Join(err, inFlight.Start()))
			out := bufio.NewReader(pipe)
			_, err = out.ReadString('\n')
			require.NoError(t, errors.Join(err, shutdown()))
			rest, err := io.ReadAll(out)
			require.NoError(t, errors.Join(err, inFlight.Wait()))
			assert.Equal(t, "Done\n", string(rest))
		})
	}
}
