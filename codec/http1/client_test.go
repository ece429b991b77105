package http1_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
)

func newClient(t testing.TB, group *core.Group, options ...http1.ClientOption) *http1.Client {
	t.Helper()
	client, err := http1.NewClient(group, options...)
	require.NoError(t, err)
	return client
}

// fetch returns the status and body of a response.
func fetch(t testing.TB, client *http1.Client, request *http1.ClientRequest) (string, error) {
	response, err := client.Do(testContext(t), request)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.Status, body), err
}

func mustFetch(t testing.TB, client *http1.Client, request *http1.ClientRequest) string {
	t.Helper()
	answer, err := fetch(t, client, request)
	require.NoError(t, err)
	return answer
}

// scripted is a server that gives its nth connection to the nth function.
func scripted(t testing.TB, scripts ...func(peer)) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for _, script := range scripts {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			running.Go(func() {
				script(peer{conn, bufio.NewReader(conn)})
				_ = conn.Close()
			})
		}
		_ = listener.Close()
	})
	return "http://" + listener.Addr().String()
}

type peer struct {
	net.Conn
	in *bufio.Reader
}

// answer reads a request's head and writes text.
func (p peer) answer(text string) {
	if _, err := http.ReadRequest(p.in); err == nil {
		_, _ = io.WriteString(p, text)
	}
}

func (p peer) awaitClose() { _, _ = io.Copy(io.Discard, p.in) }

func answering(texts ...string) func(peer) {
	return func(p peer) {
		for _, text := range texts {
			p.answer(text)
		}
	}
}

func stalling(text string) func(peer) {
	return func(p peer) {
		p.answer(text)
		p.awaitClose()
	}
}

func TestClientAgainstNetHTTP(t *testing.T) {
	authority := testcert.New(t)
	secure, err := handler.NewTLS(authority.Client())
	require.NoError(t, err)
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			var connections atomic.Int32
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, err := io.ReadAll(r.Body)
				assert.NoError(t, err)
				user, password, _ := r.BasicAuth()
				w.WriteHeader(103)
				w.Header().Set(http.TrailerPrefix+"Sum", "1")
				_, _ = fmt.Fprintf(w, "%s %s %d %s%s|%s", r.Method, r.RequestURI, r.ContentLength, user, password, body)
			}))
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
				if state == http.StateNew {
					connections.Add(1)
				}
			}
			if server.TLS = authority.Server(); scheme == "https" {
				server.StartTLS()
			} else {
				server.Start()
			}
			defer server.Close()
			client := newClient(t, newGroup(t), http1.WithTLS(secure))

			big := patternOf(3 << 20)
			for want, request := range map[string]*http1.ClientRequest{
				"GET / 0 |":                     {URL: server.URL},
				"GET /a%20b?c%20d 0 up|":        {URL: strings.Replace(server.URL, "//", "//u:p@", 1) + "/a b?c d#e"},
				"POST /as%2fis 2 |hi":           {Method: "POST", URL: server.URL + "/other", Target: "/as%2fis", Body: []byte("hi")},
				"PUT / 2 |hi":                   {Method: "PUT", URL: server.URL, Stream: strings.NewReader("hi"), StreamLength: 2},
				"PUT / -1 |" + string(big):      {Method: "PUT", URL: server.URL, Stream: bytes.NewReader(big)},
				"PUT / 3145728 |" + string(big): {Method: "PUT", URL: server.URL, Body: big},
				"":                              {Method: "HEAD", URL: server.URL},
			} {
				got := mustFetch(t, client, request)
				assert.True(t, got == "200 "+want, "%.60q is not %.60q", got, want)
			}
			response, err := client.Do(testContext(t), &http1.ClientRequest{URL: server.URL})
			require.NoError(t, err)
			_, err = io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Equal(t, "1", response.Body.Trailer().Get("Sum"))
			assert.EqualValues(t, 1, connections.Load())

			if scheme == "https" {
				_, err := fetch(t, newClient(t, newGroup(t)), &http1.ClientRequest{URL: server.URL})
				assert.ErrorContains(t, err, "certificate")
			}
		})
	}
}

func TestEachLoopKeepsItsOwnConnections(t *testing.T) {
	group := newGroup(t, core.WithLoops(2))
	if group.Transport().LoopPerChannel {
		t.Skip("the transport has no fixed set of loops")
	}
	url := "http://" + serveOn(t, newGroup(t), func(w http1.ResponseWriter, r *http1.Request) {
		_ = w.RespondText(200, r.Channel().RemoteAddr().String())
	})
	client, used := newClient(t, group), map[string]int{}
	for range 3 {
		for loop := range group.Loops() {
			heard := make(chan string)
			require.NoError(t, loop.Execute(func() {
				_, err := client.Do(t.Context(), &http1.ClientRequest{URL: url})
				assert.ErrorIs(t, err, core.ErrOnLoop)
				client.DoAsync(t.Context(), loop, &http1.ClientRequest{URL: url}).OnComplete(func(r *http1.Response, err error) {
					assert.NoError(t, err)
					r.Body.Gather(99, func(body []byte, err error) {
						assert.True(t, err == nil && loop.InEventLoop())
						heard <- string(body)
					})
				})
			}))
			used[<-heard]++
		}
	}
	assert.Len(t, used, len(slices.Collect(group.Loops()))) // of which OIO starts with one
}

func TestAStaleConnection(t *testing.T) {
	for name, c := range map[string]struct {
		request http1.ClientRequest
		cut     string
		retried bool
	}{
		"GET is sent again":            {http1.ClientRequest{}, "", true},
		"so is PUT, with its body":     {http1.ClientRequest{Method: "PUT", Body: []byte("x")}, "", true},
		"POST is not":                  {http1.ClientRequest{Method: "POST"}, "", false},
		"nor a stream":                 {http1.ClientRequest{Method: "PUT", Stream: strings.NewReader("x")}, "", false},
		"nor once a response has come": {http1.ClientRequest{}, "HTTP/1.1 2", false},
	} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t, newGroup(t))
			c.request.URL = scripted(t, answering(okResponse, c.cut), stalling(okResponse))
			mustFetch(t, client, &http1.ClientRequest{URL: c.request.URL})
			_, err := fetch(t, client, &c.request)
			assert.Equal(t, c.retried, err == nil, err)
		})
	}
	t.Run("and only once", func(t *testing.T) {
		client := newClient(t, newGroup(t))
		request := &http1.ClientRequest{URL: scripted(t, answering(okResponse, ""), answering(""), answering(okResponse))}
		mustFetch(t, client, request)
		_, err := fetch(t, client, request)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestAConnectionThatCannotBeTrustedIsNotReused(t *testing.T) {
	for _, first := range []string{
		okResponse + "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\npoison",
		strings.Replace(okResponse, "1.1", "1.0", 1),
		strings.Replace(okResponse, "OK\r\n", "OK\r\nConnection: close\r\n", 1),
	} {
		client := newClient(t, newGroup(t))
		request := &http1.ClientRequest{Method: "POST", URL: scripted(t, stalling(first), answering("HTTP/1.1 201 \r\n\r\nfresh"))}
		assert.Equal(t, "200 hi", mustFetch(t, client, request))
		assert.Equal(t, "201 fresh", mustFetch(t, client, request))
	}
}

func TestClientFailures(t *testing.T) {
	const soon = 20 * time.Millisecond
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		script  func(peer)
		option  http1.Option
		request http1.ClientRequest
		want    error
	}{
		"no head in time": {script: stalling("HTTP/1.1 200"), option: http1.WithHeadTimeout(10 * soon), want: os.ErrDeadlineExceeded},
		"no body in time": {script: stalling(okResponse[:len(okResponse)-1]), option: http1.WithBodyTimeout(soon), want: os.ErrDeadlineExceeded},
		"a cut body":      {script: answering(okResponse[:len(okResponse)-1]), want: codec.ErrTruncated},
		"a large head":    {script: stalling(okResponse), option: http1.WithMaxHead(20), want: codec.ErrFrameTooLong},
		"a large body":    {script: stalling("HTTP/1.1 200 OK\r\n\r\nabc"), option: http1.WithMaxBody(2), want: codec.ErrFrameTooLong},
		"endless interim": {script: stalling(strings.Repeat("HTTP/1.1 102 \r\n\r\n", 17)), want: codec.ErrFrameTooLong},
		"not HTTP":        {script: stalling("SSH-2.0-x\r\n"), want: codec.ErrMalformed},
		"a bad stream":    {script: stalling(""), request: http1.ClientRequest{Stream: iotest.ErrReader(broken)}, want: broken},
		"a short stream":  {script: stalling(""), request: http1.ClientRequest{Stream: strings.NewReader("a"), StreamLength: 2}, want: http1.ErrInvalidMessage},
		"a bad method":    {script: stalling(""), request: http1.ClientRequest{Method: "A B"}, want: http1.ErrInvalidMessage},
	} {
		t.Run(name, func(t *testing.T) {
			if c.option == nil {
				c.option = http1.WithMaxFields(9)
			}
			c.request.URL = scripted(t, c.script)
			_, err := fetch(t, newClient(t, newGroup(t), c.option), &c.request)
			assert.ErrorIs(t, err, c.want)
		})
	}
	client := newClient(t, newGroup(t))
	for url, want := range map[string]string{
		"localhost:80":                "must start with http",
		"u:secret@127.0.0.1":          "must start with http",
		"http://u:secret@[":           "missing ']'",
		"http://u:secret/1@127.0.0.1": "escape",
		"h2c://127.0.0.1":             "package http2",
	} {
		_, err := fetch(t, client, &http1.ClientRequest{URL: url})
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestGivingUpClosesTheConnection(t *testing.T) {
	for name, giveUp := range map[string]func(context.CancelFunc, *http1.Body) error{
		"by the context": func(cancel context.CancelFunc, _ *http1.Body) error { cancel(); return context.Canceled },
		"by Close":       func(_ context.CancelFunc, body *http1.Body) error { _ = body.Close(); return http1.ErrBodyClosed },
	} {
		t.Run(name, func(t *testing.T) {
			closed := make(chan struct{})
			url := scripted(t, func(p peer) {
				stalling("HTTP/1.1 200 OK\r\n\r\n")(p)
				close(closed)
			})
			ctx, cancel := context.WithCancel(testContext(t))
			defer cancel()
			response, err := newClient(t, newGroup(t)).Do(ctx, &http1.ClientRequest{URL: url})
			require.NoError(t, err)
			want := giveUp(cancel, response.Body)
			_, err = io.ReadAll(response.Body)
			assert.ErrorIs(t, err, want)
			<-closed
		})
	}
}

func TestAnEarlyAnswerEndsAnUpload(t *testing.T) {
	group := newGroup(t)
	url := "http://" + serveOn(t, group, gatherAndEcho)
	answer := mustFetch(t, newClient(t, group), &http1.ClientRequest{Method: "PUT", URL: url, Stream: &pattern{}})
	assert.Contains(t, answer, "413 ")
}

func TestRequestsWaitForAConnectionWithinLimits(t *testing.T) {
	group, asked := newGroup(t), make(chan http1.ResponseWriter, 9)
	request := &http1.ClientRequest{URL: "http://" + serveOn(t, group, func(w http1.ResponseWriter, _ *http1.Request) { asked <- w })}
	client := newClient(t, group, http1.WithPoolLimit(1, 2))
	ctx := testContext(t)
	impatient, cancel := context.WithCancel(ctx)
	first := client.DoAsync(ctx, nil, request)
	w := <-asked
	second, third := client.DoAsync(impatient, nil, request), client.DoAsync(ctx, nil, request)
	_, err := client.Do(ctx, request)
	assert.ErrorIs(t, err, core.ErrQueueFull)
	cancel()
	_, err = second.Wait(ctx)
	assert.ErrorIs(t, err, context.Canceled)

	require.NoError(t, w.Respond(201, nil))
	require.NoError(t, (<-asked).Respond(203, nil))
	for status, future := range map[int]*core.Future[*http1.Response]{201: first, 203: third} {
		response, err := future.Wait(ctx)
		require.NoError(t, err)
		assert.Equal(t, status, response.Status)
	}
}

func TestIdleConnectionsEnd(t *testing.T) {
	url := "http://" + serveOn(t, newGroup(t), tellPath)
	for _, byClose := range []bool{false, true} {
		group, timeout := newGroup(t), 10*time.Millisecond
		if byClose {
			timeout = 0
		}
		client := newClient(t, group, http1.WithIdleTimeout(timeout))
		mustFetch(t, client, &http1.ClientRequest{URL: url})
		if byClose {
			client.Close()
			_, err := fetch(t, client, &http1.ClientRequest{URL: url})
			assert.ErrorIs(t, err, net.ErrClosed)
		}
		eventually(t, func() bool { return group.Stats().Channels == 0 })
	}
}

func TestAFailedDialFailsItsRequest(t *testing.T) {
	refused := errors.New("refused")
	client := newClient(t, newGroup(t), http1.WithPoolLimit(1, 9),
		http1.WithDialOptions(core.WithControl(func(string, string, syscall.RawConn) error { return refused })))
	request := &http1.ClientRequest{URL: scripted(t, answering())}
	var futures []*core.Future[*http1.Response]
	for range 3 {
		futures = append(futures, client.DoAsync(t.Context(), nil, request))
	}
	for _, future := range futures {
		_, err := future.Wait(testContext(t))
		assert.ErrorIs(t, err, refused)
	}
}

func TestClientUpgrade(t *testing.T) {
	heard := make(chan string, 1)
	request := &http1.ClientRequest{URL: scripted(t, func(p peer) {
		p.answer("HTTP/1.1 101 Switching Protocols\r\nUpgrade: upper\r\n\r\nbehind\n")
		line, _ := p.in.ReadString('\n')
		heard <- line
	})}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", "upper")
	ctx := testContext(t)
	response, err := newClient(t, newGroup(t)).Do(ctx, request)
	require.NoError(t, err)
	_, err = response.Upgrade(upper).Wait(ctx)
	require.NoError(t, err)
	assert.Equal(t, "BEHIND\n", <-heard)
	_, err = response.Upgrade(upper).Wait(ctx)
	assert.ErrorContains(t, err, "no connection to hand over")
}

func TestHostIsThatOfATargetThatNamesOne(t *testing.T) {
	client := newClient(t, newGroup(t))
	for want, request := range map[string]*http1.ClientRequest{
		"tunnel:443": {Method: "CONNECT", Target: "tunnel:443"},
		"origin:81":  {Target: "http://origin:81/a?b"},
		"[::1]":      {Target: "http://[::1]?b"},
	} {
		heard := make(chan string, 1)
		request.URL = scripted(t, func(p peer) {
			_, _ = p.in.ReadString('\n')
			line, _ := p.in.ReadString('\n')
			heard <- line
		})
		_, _ = client.Do(testContext(t), request)
		assert.Equal(t, "Host: "+want+"\r\n", <-heard)
	}
}

// The next protocol would otherwise write into the middle of the body.
func TestAnUpgradeTakesNoStream(t *testing.T) {
	request := &http1.ClientRequest{URL: scripted(t, answering(switchResponse)), Header: upgradeHead(0).Header, Stream: strings.NewReader("x")}
	_, err := newClient(t, newGroup(t)).Do(testContext(t), request)
	assert.ErrorIs(t, err, http1.ErrInvalidMessage)
}

func TestAShutdownLetsAWaitingRequestBeSent(t *testing.T) {
	group, asked := newGroup(t), make(chan http1.ResponseWriter, 2)
	client, loop := newClient(t, group, http1.WithPoolLimit(1, 1)), group.Next()
	url := "http://" + serveOn(t, newGroup(t), func(w http1.ResponseWriter, _ *http1.Request) { asked <- w })
	request := &http1.ClientRequest{Method: "POST", URL: url} // which is never sent twice
	client.DoAsync(testContext(t), loop, request)
	second, first := client.DoAsync(testContext(t), loop, request), <-asked
	idle := dial(t, serveOn(t, group, tellPath))
	go func() { _ = group.Shutdown(testContext(t)) }()
	_, _ = io.ReadAll(idle)
	require.NoError(t, errors.Join(idle.Close(), first.Respond(200, nil)))
	second.OnComplete(func(*http1.Response, error) { close(asked) })
	for w := range asked {
		require.NoError(t, w.Respond(200, nil))
	}
	_, err := second.Wait(testContext(t))
	assert.NoError(t, err)
}

func TestAResponseThatNobodyTakesGivesItsConnectionUp(t *testing.T) {
	large := "HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n" + strings.Repeat("x", 1<<20)
	url := scripted(t, stalling(large), answering("HTTP/1.1 204 No Content\r\n\r\n"))
	client := newClient(t, newGroup(t), http1.WithPoolLimit(1, 1))
	forgotten, err := client.Do(context.Background(), &http1.ClientRequest{URL: url, Options: []http1.Option{http1.WithBodyTimeout(100 * time.Millisecond)}})
	require.NoError(t, err)
	assert.Equal(t, "204 ", mustFetch(t, client, &http1.ClientRequest{URL: url}))
	_, err = io.ReadAll(forgotten.Body)
	assert.ErrorContains(t, err, "neither taken nor closed")
}
