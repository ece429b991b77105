package nethttp_test

// This file tests how a handler hears of the end: its context, failed writes and shutdown.

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
)

func TestTheContextEnds(t *testing.T) {
	onAll(t, func(t *testing.T, serve func(http.HandlerFunc) string, client *http.Client) {
		contexts, notified := make(chan context.Context, 1), make(chan bool, 1)
		url := serve(func(w http.ResponseWriter, r *http.Request) {
			derived, cancel := context.WithCancel(r.Context())
			defer cancel()
			if contexts <- r.Context(); r.URL.Path == "/wait" {
				gone := closeNotify(w)
				w.(http.Flusher).Flush()
				<-derived.Done()
				notified <- <-gone
			}
		})
		response, err := client.Get(url + "/return")
		read(t, response, err)
		receive(t, receive(t, contexts).Done())

		response, err = client.Get(url + "/wait")
		require.NoError(t, err)
		ctx := receive(t, contexts)
		require.NoError(t, ctx.Err())
		require.NoError(t, response.Body.Close())
		assert.True(t, receive(t, notified))
		assert.Equal(t, context.Canceled, context.Cause(ctx))
	})
}

func closeNotify(w http.ResponseWriter) <-chan bool {
	return w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

func TestCloseNotifyIsSilentWhileTheClientStays(t *testing.T) {
	notifiers := make(chan (<-chan bool), 3)
	onBoth(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { notifiers <- closeNotify(w) }), func(t *testing.T, addr string) {
		client := newClient(t, 1)
		for range cap(notifiers) {
			response, err := client.Get("http://" + addr)
			read(t, response, err)
		}
		for range cap(notifiers) {
			assert.Empty(t, receive(t, notifiers))
		}
	})
}

func TestALongPollHearsOfACloseBehindOtherInput(t *testing.T) {
	waiting, ended := make(chan bool, 1), make(chan bool, 1)
	addr := onGyre(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/poll" {
			waiting <- true
			<-r.Context().Done()
			ended <- true
		}
	}))
	for _, behind := range []string{"\r\n", request("GET /next")} {
		conn, _ := dial(t, addr, request("GET /poll"))
		receive(t, waiting)
		_, err := io.WriteString(conn, behind)
		require.NoError(t, errors.Join(err, conn.Close()))
		receive(t, ended)
	}
}

func TestSmallWritesFailOnceTheClientHasGone(t *testing.T) {
	onAll(t, func(t *testing.T, serve func(http.HandlerFunc) string, client *http.Client) {
		failures := make(chan error, 1)
		response, err := client.Get(serve(func(w http.ResponseWriter, r *http.Request) {
			var err error
			for limit := time.Now().Add(patience); err == nil && time.Now().Before(limit); time.Sleep(time.Millisecond) {
				_, err = fmt.Fprint(w, "data: x\n\n")
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
			failures <- err
		}))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Error(t, receive(t, failures))
	})
}

func TestAConnectionEndsIfItsHandlerWritesAfterTheClientHasGone(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		addr, group := onGroup(t, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			for range 2 {
				_, _ = fmt.Fprint(w, "data: x\n\n")
				w.(http.Flusher).Flush()
				time.Sleep(5 * time.Millisecond) // lets the reset come back, as between real events
			}
		})
		client := newClient(t, major)
		response, err := client.Get("http://" + addr)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Eventually(t, func() bool {
			client.CloseIdleConnections()
			return group.Stats().Channels == 0
		}, patience, time.Millisecond)
	})
}

func TestACutUploadIsUnexpected(t *testing.T) {
	failures := make(chan error, 1)
	onBoth(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		failures <- err
	}), func(t *testing.T, addr string) {
		conn, _ := dial(t, addr, request("POST /", "Content-Length: 9")+"half")
		require.NoError(t, conn.(*net.TCPConn).CloseWrite())
		assert.Equal(t, io.ErrUnexpectedEOF, receive(t, failures))
	})
}

func TestARefusedUploadDoesNotBreakTheNextRequest(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		url := "http://" + onGyre(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = w.Write(make([]byte, len(r.URL.Path)*1000))
		}))
		client := newClient(t, major)
		for i := range 40 {
			var body io.Reader = bytes.NewReader(make([]byte, 400_000))
			if i%4 >= 2 {
				body = struct{ io.Reader }{body} // which makes it chunked
			}
			response, err := client.Post(url+[]string{"/", "/long"}[i%2], "", body)
			read(t, response, err)
			require.Equal(t, http.StatusUnauthorized, response.StatusCode)
		}
	})
}

func TestShutdownWaitsForAHandlerWhoseClientHasGone(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		var finished atomic.Bool
		proceed := make(chan struct{})
		addr, group := onGroup(t, func(w http.ResponseWriter, _ *http.Request) {
			for http.NewResponseController(w).Flush() == nil {
				_, _ = w.Write(make([]byte, 64<<10))
			}
			<-proceed
			finished.Store(true)
		})
		client := newClient(t, major)
		response, err := client.Get("http://" + addr)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		time.AfterFunc(100*time.Millisecond, func() { close(proceed) })
		require.NoError(t, group.Shutdown(testContext(t)))
		assert.True(t, finished.Load())
	})
}

func TestAnEventStreamHearsOfTheShutdown(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		addr, group := onGroup(t, func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, nethttp.Draining(r).Err())
			w.(http.Flusher).Flush()
			select {
			case <-nethttp.Draining(r).Done():
				_, _ = fmt.Fprint(w, "bye ", r.Context().Err())
			case <-r.Context().Done():
			}
		})
		response, err := newClient(t, major).Get("http://" + addr)
		require.NoError(t, err)
		done := make(chan error, 1)
		go func() { done <- group.Shutdown(testContext(t)) }()
		assert.Equal(t, "bye <nil>", read(t, response, nil))
		assert.NoError(t, receive(t, done))
	})
	assert.Nil(t, nethttp.Draining(httptest.NewRequest("GET", "/", nil)).Done())
}

func TestAHijackedConnectionHearsOfTheShutdown(t *testing.T) {
	addr, group := onGroup(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/late" {
			w.(http.Flusher).Flush()
			<-nethttp.Draining(r).Done()
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "hello\n")
			context.AfterFunc(nethttp.Draining(r), func() { // the connection outlives the handler
				_, _ = io.WriteString(conn, "bye")
				_ = conn.Close()
			})
		}
	})
	var readers []*bufio.Reader
	for _, path := range []string{"/", "/late"} {
		_, in := dial(t, addr, request("GET "+path))
		_, err := in.Peek(1)
		require.NoError(t, err)
		readers = append(readers, in)
	}
	done := make(chan error, 1)
	go func() { done <- group.Shutdown(testContext(t)) }()
	for _, in := range readers {
		all, err := io.ReadAll(in)
		assert.Regexp(t, "hello\nbye$", string(all), err)
	}
	assert.NoError(t, receive(t, done))
}

func TestFaultsOfAHandlerReachTheGroupsLogger(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		var book logBook
		addr, _ := onGroup(t, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/coded":
				w.Header().Set("Transfer-Encoding", "gzip")
				_, err := w.Write([]byte("\x1f\x8b"))
				assert.ErrorIs(t, err, http1.ErrInvalidMessage)
			case "/late":
				_ = nethttp.Delegate(w, r, func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(500, nil) })
				panic("after the answer")
			default:
				panic("before the answer")
			}
		}, book.option())
		for path, logged := range map[string]string{"/coded": "transfer coding", "/late": "after the answer", "/": "before the answer"} {
			response, err := newClient(t, major).Get("http://" + addr + path)
			read(t, response, err)
			assert.Equal(t, 500, response.StatusCode)
			book.expect(t, logged)
		}
	})
}

func TestTemporaryFilesAreRemoved(t *testing.T) {
	onVersions(t, func(t *testing.T, major int) {
		names := make(chan string, 1)
		url := "http://" + onGyre(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			assert.NoError(t, r.ParseMultipartForm(1))
			if file, _, err := r.FormFile("f"); assert.NoError(t, err) {
				names <- file.(*os.File).Name()
				_ = file.Close()
			}
			if r.URL.Path == "/panic" {
				panic(http.ErrAbortHandler)
			}
		}))
		for _, path := range []string{"/", "/panic"} {
			form := "--z\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ncontent\r\n--z--\r\n"
			response, err := newClient(t, major).Post(url+path, "multipart/form-data; boundary=z", strings.NewReader(form))
			read(t, response, err)
			name := receive(t, names)
			assert.Eventually(t, func() bool {
				_, err := os.Stat(name)
				return errors.Is(err, os.ErrNotExist)
			}, patience, time.Millisecond)
		}
	})
}
