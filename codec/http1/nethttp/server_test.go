package nethttp_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
)

// onTLS serves h, and returns a client for each major version of HTTP.
func onTLS(t *testing.T, h http.HandlerFunc, options ...http1.Option) (url string, clients map[int]*http.Client, group *core.Group) {
	authority := testcert.New(t)
	config := authority.Server()
	config.NextProtos = []string{"h2", "http/1.1"}
	secure, err := handler.NewTLS(config)
	require.NoError(t, err)
	server, err := nethttp.NewServer(h, options...)
	require.NoError(t, err)
	addr, group := listen(t, func(ch *core.Channel) error { return errors.Join(ch.Pipeline().Add(secure.Server()), server.Serve(ch)) })
	clients = map[int]*http.Client{}
	for _, major := range []int{1, 2} {
		clients[major] = &http.Client{Transport: &http.Transport{TLSClientConfig: authority.Client(), ForceAttemptHTTP2: major == 2}, Timeout: patience}
		t.Cleanup(clients[major].CloseIdleConnections)
	}
	return "https://" + addr, clients, group
}

func read(t *testing.T, response *http.Response, err error) string {
	t.Helper()
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func TestBothVersionsShareAPortAndAHandler(t *testing.T) {
	url, clients, _ := onTLS(t, func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		if err != nil {
			return // the server has answered
		}
		_, _ = fmt.Fprint(w, r.ProtoMajor, " ", r.TLS.ServerName, " ", n)
	}, http1.WithMaxBody(1<<20))
	for major, client := range clients {
		response, err := client.Post(url, "", strings.NewReader(strings.Repeat("x", 1<<20)))
		assert.Equal(t, fmt.Sprint(major, " localhost ", 1<<20), read(t, response, err))
		response, err = client.Post(url, "", strings.NewReader(strings.Repeat("x", 1<<20+1)))
		if err == nil || major == 2 { // the client of HTTP/1.1 may find first that its upload has been cut off
			read(t, response, err)
			assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
		}
	}
}

func TestShutdownAnswersBothVersions(t *testing.T) {
	for _, major := range []int{1, 2} {
		var group *core.Group
		ready, done := make(chan struct{}), make(chan error, 1)
		url, clients, group := onTLS(t, func(w http.ResponseWriter, _ *http.Request) {
			<-ready
			go func() { done <- group.Shutdown(testContext(t)) }()
			for group.Next().State() < core.StateShuttingDown {
				runtime.Gosched()
			}
			_, _ = io.WriteString(w, "in time")
		})
		close(ready)
		response, err := clients[major].Get(url)
		assert.Equal(t, "in time", read(t, response, err))
		assert.NoError(t, <-done)
	}
}

func TestAnIdleConnectionHasNoGoroutine(t *testing.T) {
	addr := onGyre(t, http.NotFoundHandler())
	ask(t, addr, request("GET /"))
	if !strings.Contains(transportName(t), "oio") { // which gives each channel a goroutine by design
		before := goleak.IgnoreCurrent()
		for range 20 {
			_, in := dial(t, addr, request("GET /"))
			response, err := http.ReadResponse(in, nil)
			read(t, response, err)
		}
		goleak.VerifyNone(t, before)
	}
}

func transportName(t *testing.T) string {
	_, group := listen(t, func(*core.Channel) error { return nil })
	return group.Transport().Name
}

func TestAHandlerThatDoesNotReturnCostsOneConnection(t *testing.T) {
	addr := onGyre(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/panic":
			panic("boom")
		case "/exit":
			runtime.Goexit()
		}
	}))
	for _, path := range []string{"/panic", "/exit"} {
		assert.Regexp(t, `^500 [^\n]*\n[^\n]*\nthe end$`, ask(t, addr, request("GET "+path)))
	}
	assert.Regexp(t, `^200 `, ask(t, addr, request("GET /")))
}

func TestDelegate(t *testing.T) {
	upgrade := func(w http1.ResponseWriter, r *http1.Request) {
		assert.True(t, r.Channel().Loop().InEventLoop())
		w.Header().Set("Upgrade", "echo")
		w.Upgrade(func(ch *core.Channel) error {
			return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }))
		})
	}
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "a=b")
		if err := nethttp.Delegate(struct{ http.ResponseWriter }{w}, r, upgrade); err != nil {
			_, _ = fmt.Fprint(w, errors.Is(err, errors.ErrUnsupported))
			return
		}
		assert.ErrorIs(t, nethttp.Delegate(w, r, upgrade), http1.ErrAnswered)
	})
	text := request("GET /", "Connection: Upgrade", "Upgrade: echo") + "behind\n"
	assert.Regexp(t, `(?s)^101 .*Set-Cookie:\[a=b\].*behind\n$`, ask(t, onGyre(t, h), text))
	assert.Regexp(t, `(?s)^200 .*"true"`, ask(t, onNetHTTP(t, h), text))
}

func TestNoRequestWaitsForAnother(t *testing.T) {
	const count = 100
	var arrived sync.WaitGroup
	arrived.Add(count)
	addr := onGyre(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	}))
	var answers []*bufio.Reader
	for range count {
		_, in := dial(t, addr, request("GET /"))
		answers = append(answers, in)
	}
	for _, in := range answers {
		response, err := http.ReadResponse(in, nil)
		read(t, response, err)
	}
}

func TestPlainHTTPToATLSPortIsAnswered400(t *testing.T) {
	secure, err := handler.NewTLS(testcert.New(t).Server())
	require.NoError(t, err)
	both, err := nethttp.NewServer(nil)
	require.NoError(t, err)
	onlyHTTP1, err := http1.NewServer(nethttp.Handler(nil))
	require.NoError(t, err)
	for _, serve := range []core.Initializer{both.Serve, onlyHTTP1.Serve} {
		addr, _ := listen(t, func(ch *core.Channel) error { return errors.Join(ch.Pipeline().Add(secure.Server()), serve(ch)) })
		assert.Regexp(t, `(?s)^400 .*HTTPS.*the end$`, ask(t, addr, request("GET /")))
		_, in := dial(t, addr, "\x00\x01 not HTTP")
		answer, err := io.ReadAll(in)
		require.NoError(t, err)
		assert.Empty(t, answer)
	}
}

// The client has chosen HTTP/2, but sends its preface only once the shutdown has begun.
func TestShutdownEndsHTTP2ThatHasNotStarted(t *testing.T) {
	url, clients, group := onTLS(t, http.NotFound)
	config := clients[2].Transport.(*http.Transport).TLSClientConfig.Clone()
	config.NextProtos, config.ServerName = []string{"h2"}, "localhost"
	socket, _ := dial(t, strings.TrimPrefix(url, "https://"), "")
	conn := tls.Client(socket, config)
	require.NoError(t, conn.Handshake())
	response, err := clients[2].Get(url) // The end of this connection shows that the shutdown has begun.
	read(t, response, err)

	done := make(chan error, 1)
	go func() { done <- group.Shutdown(testContext(t)) }()
	require.Eventually(t, func() bool { return group.Stats().Channels <= 1 }, patience, time.Millisecond)
	_, _ = io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00") // and empty settings
	_, err = io.ReadAll(conn)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.NoError(t, errors.Join(socket.Close(), <-done))
}
