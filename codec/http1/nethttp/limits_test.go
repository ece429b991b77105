package nethttp_test

// This file tests deadlines, and the server's limits as a handler meets and changes them.

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
)

func TestFlushAndFullDuplex(t *testing.T) {
	onAll(t, func(t *testing.T, serve func(http.HandlerFunc) string, client *http.Client) {
		body, response := upload(t, client, serve(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(t, control.EnableFullDuplex())
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				_, _ = fmt.Fprintln(w, lines.Text())
				assert.NoError(t, control.Flush())
			}
		}))
		_, _ = io.WriteString(body, "a\n")
		answer := response()
		_, err := io.ReadFull(answer.Body, make([]byte, 2))
		require.NoError(t, err)
		_, _ = io.WriteString(body, "b\n")
		require.NoError(t, body.Close())
		assert.Equal(t, "b\n", read(t, answer, nil))
	})
}

// flood writes until that fails.
func flood(w io.Writer) (err error) {
	for piece := make([]byte, 64<<10); err == nil; {
		_, err = w.Write(piece)
	}
	return err
}

func TestAWriteDeadlineEndsAWaitingWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large")
	file, err := os.Create(path)
	require.NoError(t, err)
	require.NoError(t, errors.Join(file.Truncate(1<<28), file.Close()))
	writers := map[string]func(http.ResponseWriter) error{
		"/bytes": func(w http.ResponseWriter) error { return flood(w) },
		"/file": func(w http.ResponseWriter) error {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			_, err = io.CopyN(w, file, 1<<28)
			return err
		},
	}
	onAll(t, func(t *testing.T, serve func(http.HandlerFunc) string, client *http.Client) {
		controls, failures := make(chan *http.ResponseController, 1), make(chan error, 1)
		url := serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "a/b")
			control := http.NewResponseController(w)
			assert.NoError(t, control.Flush())
			controls <- control
			err := writers[r.URL.Path](w)
			<-controls // net/http's controller must not be in use when the handler returns
			if r.ProtoMajor == 1 {
				assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			}
			failures <- err
		})
		for path := range writers {
			for _, delay := range []time.Duration{0, 10 * time.Millisecond} {
				response, err := client.Get(url + path)
				require.NoError(t, err)
				control := receive(t, controls)
				time.Sleep(10 * time.Millisecond) // the write is usually waiting by then
				require.NoError(t, control.SetWriteDeadline(time.Now().Add(delay)))
				controls <- nil
				assert.Error(t, receive(t, failures))
				_, err = io.Copy(io.Discard, response.Body)
				assert.Error(t, err, "the client must see that the answer was cut")
			}
		}
	})
}

func TestFlushedBytesArriveAfterAMissedWriteDeadline(t *testing.T) {
	failures := make(chan error, 1)
	onBoth(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		_, _ = w.Write(make([]byte, 30_000))
		assert.NoError(t, errors.Join(control.Flush(), control.SetWriteDeadline(time.Now())))
		_, _ = io.WriteString(w, "late")
		failures <- control.Flush()
	}), func(t *testing.T, addr string) {
		_, in := dial(t, addr, request("GET /"))
		assert.ErrorIs(t, receive(t, failures), os.ErrDeadlineExceeded)
		response, err := http.ReadResponse(in, nil)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		assert.Len(t, body, 30_000)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestADeadlineThatNoCallHasMetCanBeMoved(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		url := "http://" + onGyre(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			for _, at := range []time.Time{time.Now(), {}} {
				assert.NoError(t, errors.Join(control.SetReadDeadline(at), control.SetWriteDeadline(at)))
			}
			_, _ = io.Copy(w, r.Body)
		}))
		response, err := newClient(t, major).Post(url, "", strings.NewReader("in time"))
		assert.Equal(t, "in time", read(t, response, err))
	})
}

func TestAMissedReadDeadlineLetsTheHandlerAnswer(t *testing.T) {
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		_, err := io.ReadAll(r.Body)
		_, _ = fmt.Fprint(w, errors.Is(err, os.ErrDeadlineExceeded))
	})
	onAll(t, func(t *testing.T, serve func(http.HandlerFunc) string, client *http.Client) {
		body, response := upload(t, client, serve(h))
		_, _ = io.WriteString(body, "part")
		answer := response()
		assert.Equal(t, "true", read(t, answer, nil))
		assert.Equal(t, answer.ProtoMajor == 1, answer.Close)
	})
	onBoth(t, h, func(t *testing.T, addr string) {
		_, in := dial(t, addr, request("POST /", "Content-Length: 9"))
		response, err := http.ReadResponse(in, nil)
		read(t, response, err)
		assert.True(t, response.Close)
	})
}

func TestTheServersTimeoutsHold(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		failures := make(chan error, 1)
		url := "http://" + onGyre(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			if err == nil {
				err = flood(w)
			}
			failures <- err
		}), http1.WithBodyTimeout(50*time.Millisecond), http1.WithStallTimeout(100*time.Millisecond))
		body, response := upload(t, newClient(t, major), url)
		_, _ = io.WriteString(body, "part")
		assert.Equal(t, http.StatusRequestTimeout, response().StatusCode)
		assert.ErrorIs(t, receive(t, failures), os.ErrDeadlineExceeded)

		unread, err := newClient(t, major).Get(url)
		require.NoError(t, err)
		assert.ErrorIs(t, receive(t, failures), core.ErrStalled)
		_ = unread.Body.Close()
	})
}

func TestAHandlerChangesItsOwnLimits(t *testing.T) {
	const timeout = 100 * time.Millisecond
	onVersions(t, func(t *testing.T, major int) {
		ready := make(chan bool, 1)
		url := "http://" + onGyre(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/large":
				time.Sleep(10 * time.Millisecond) // the body has its chance to come first
				assert.NoError(t, nethttp.Configure(r, http1.WithMaxBody(1<<20)))
			case "/small":
				assert.NoError(t, nethttp.Configure(r, http1.WithMaxBody(10)))
			case "/patient":
				assert.NoError(t, nethttp.Configure(r, http1.WithBodyTimeout(0)))
				ready <- true
			case "/deadline":
				assert.NoError(t, http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)))
				ready <- true
			}
			assert.Error(t, nethttp.Configure(r, http1.WithMaxHead(1)))
			n, _ := io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprint(w, n)
		}), http1.WithMaxBody(1000), http1.WithBodyTimeout(testenv.Scaled(timeout)))
		client := newClient(t, major)
		for _, c := range []struct {
			path         string
			size, status int
		}{{"/large", 1 << 20, 200}, {"/", 1001, 413}, {"/small", 11, 413}, {"/", 1000, 200}} {
			response, err := client.Post(url+c.path, "", bytes.NewReader(make([]byte, c.size)))
			if text := read(t, response, err); assert.Equal(t, c.status, response.StatusCode, c) && c.status == 200 {
				assert.Equal(t, fmt.Sprint(c.size), text)
			}
		}
		var bodies []io.Closer
		var responses []func() *http.Response
		for _, path := range []string{"/patient", "/deadline"} {
			body, response := upload(t, client, url+path)
			_, _ = io.WriteString(body, "slow")
			receive(t, ready)
			bodies, responses = append(bodies, body), append(responses, response)
		}
		// A later request that keeps the server's timeout shows that it has passed.
		body, response := upload(t, client, url)
		_, _ = io.WriteString(body, "slow")
		require.Equal(t, http.StatusRequestTimeout, response().StatusCode)
		for i, body := range bodies {
			require.NoError(t, body.Close())
			assert.Equal(t, "4", read(t, responses[i](), nil))
		}
	})
	assert.ErrorIs(t, nethttp.Configure(httptest.NewRequest("GET", "/", nil)), errors.ErrUnsupported)
}

func TestUnreadUploadsStayWithinTheBudget(t *testing.T) {
	const budget, count = 1 << 20, 40
	onVersions(t, func(t *testing.T, major int) {
		release := make(chan struct{})
		addr, group := onGroup(t, func(http.ResponseWriter, *http.Request) { <-release }, core.WithInputBudget(budget))
		failures := make(chan error, count)
		var uploads sync.WaitGroup
		defer uploads.Wait()
		defer close(release)
		content := make([]byte, 1<<20)
		for range count {
			client := newClient(t, major)
			uploads.Go(func() {
				response, err := client.Post("http://"+addr, "", bytes.NewReader(content))
				if err == nil {
					_ = response.Body.Close()
				}
				failures <- err
			})
		}
		// Each upload makes the server hold 64 KiB or more, so over half of them cannot stay.
		for range count / 2 {
			assert.Error(t, receive(t, failures))
		}
		assert.Eventually(t, func() bool {
			held := group.MemoryStats().InputHeld
			return held > 0 && held <= budget
		}, patience, time.Millisecond)
	})
}

func TestCurlShowsAnEarlyRefusal(t *testing.T) {
	curl, err := exec.LookPath("curl")
	if err != nil || !testenv.Long() {
		t.Skip("it needs curl and " + testenv.LongVariable)
	}
	url, _, _ := onTLS(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "who?", http.StatusUnauthorized) })
	path := filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(path, make([]byte, 4<<20), 0o600))
	for _, version := range []string{"1.1", "2"} {
		for range 25 {
			output, err := exec.CommandContext(testContext(t), curl, "-sSk", "--noproxy", "*", "--http"+version, "-H", "Expect:",
				"-w", "%{http_code} %{http_version}", "--data-binary", "@"+path, url).CombinedOutput()
			require.Equal(t, "who?\n401 "+version, string(output), err)
		}
	}
}
