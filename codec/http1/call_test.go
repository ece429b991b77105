package http1_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/transport/oio"
)

func headerOf(fields ...string) http1.Header {
	header := headOf("GET", 0, fields...).Header
	header.Del("Host")
	return header
}

// heardBy returns the request that a scripted server reads, given what makes it of the server's URL.
func heardBy(t *testing.T, makeRequest func(url string) *http1.ClientRequest) *http.Request {
	heard := make(chan *http.Request, 1)
	_, _ = newClient(t, newGroup(t)).Do(testContext(t), makeRequest(scripted(t, func(p peer) {
		request, err := http.ReadRequest(p.in)
		assert.NoError(t, err)
		heard <- request
	})))
	return <-heard
}

func TestCredentialsGoOnlyToThePartyOfTheURL(t *testing.T) {
	const basic = "Basic YW5uOnNlY3JldA=="
	for target, field := range map[string]string{
		"": "Authorization", "/path": "Authorization",
		"http://origin/": "Proxy-Authorization", "HTTP://origin/100%25?a": "Proxy-Authorization", "origin:443": "Proxy-Authorization",
	} {
		got := heardBy(t, func(url string) *http1.ClientRequest {
			request := &http1.ClientRequest{URL: strings.Replace(url, "//", "//ann:secret@", 1), Target: target}
			if target == "origin:443" {
				request.Method = "CONNECT"
			}
			return request
		})
		assert.Equal(t, http.Header{field: {basic}}, got.Header, target)
	}
}

func TestATargetKeepsItsEscapes(t *testing.T) {
	got := heardBy(t, func(url string) *http1.ClientRequest { return &http1.ClientRequest{URL: url + "/o/a%2Fé.bin"} })
	assert.Equal(t, "/o/a%2F%C3%A9.bin", got.RequestURI)
}

func TestAFINWithoutCloseNotifyEndsOnlyAFramedResponse(t *testing.T) {
	authority := testcert.New(t)
	secure, err := handler.NewTLS(authority.Client())
	require.NoError(t, err)
	client := newClient(t, newGroup(t), http1.WithTLS(secure))
	for text, want := range map[string]error{
		"\r\npart":                      handler.ErrTLSTruncated,
		"Content-Length: 5\r\n\r\npart": codec.ErrTruncated,
		"Content-Length: 4\r\n\r\npart": nil,
		"Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n0\r\n\r\n": nil,
	} {
		url := scripted(t, func(p peer) {
			conn := tls.Server(p.Conn, authority.Server())
			peer{conn, bufio.NewReader(conn)}.answer("HTTP/1.1 200 OK\r\n" + text)
		})
		answer, err := fetch(t, client, &http1.ClientRequest{URL: strings.Replace(url, "http", "https", 1)})
		assert.ErrorIs(t, err, want, text)
		assert.Equal(t, "200 part", answer)
	}
}

func TestAConnectionWithAnUnreadUploadIsNotReused(t *testing.T) {
	for _, size := range []int{16 << 20, 512 << 10} { // the second fits the kernel's buffers
		for _, streamed := range []bool{false, true} {
			ctx := testContext(t)
			finished := make(chan struct{})
			request := &http1.ClientRequest{Method: "POST", Body: make([]byte, size), URL: scripted(t, func(p peer) {
				p.answer("HTTP/1.1 403 No\r\nContent-Length: 2\r\n\r\nno")
				select {
				case <-finished:
				case <-ctx.Done():
				}
			}, answering(okResponse))}
			if streamed {
				request.Stream, request.Body = bytes.NewReader(request.Body), nil
			}
			group := newGroup(t)
			client := newClient(t, group)
			assert.Equal(t, "403 no", mustFetch(t, client, request))
			assert.Equal(t, "200 hi", mustFetch(t, client, &http1.ClientRequest{Method: "POST", URL: request.URL})) // which is never sent twice
			eventually(t, func() bool { return group.MemoryStats().OutputHeld == 0 })
			close(finished)
		}
	}
}

func TestARequestDoesNotWaitForAnAbandonedDial(t *testing.T) {
	var dials atomic.Int32
	ctx, cancel := context.WithCancel(testContext(t))
	stuck := make(chan struct{})
	defer close(stuck)
	client := newClient(t, newGroup(t), http1.WithDialOptions(core.WithControl(func(string, string, syscall.RawConn) error {
		if dials.Add(1) == 1 {
			cancel()
			<-stuck
		}
		return nil
	})))
	request := &http1.ClientRequest{URL: scripted(t, answering(okResponse))}
	_, err := client.Do(ctx, request)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "200 hi", mustFetch(t, client, request))
}

func TestABodyThatIsClosedJustBeforeItsEndKeepsItsConnection(t *testing.T) {
	closed := make(chan struct{})
	request := &http1.ClientRequest{URL: scripted(t, func(p peer) {
		p.answer("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n")
		<-closed
		send(t, p, "0\r\n\r\n")
		p.answer(okResponse)
	})}
	group := newGroup(t)
	client := newClient(t, group, http1.WithPoolLimit(1, 1))
	ctx, cancel := context.WithCancel(testContext(t))
	response, err := client.Do(ctx, request)
	require.NoError(t, err)
	_, err = io.ReadFull(response.Body, make([]byte, 2))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	cancel()
	next := client.DoAsync(testContext(t), nil, request)
	require.NoError(t, group.Execute(func() { close(closed) }))
	_, err = next.Wait(testContext(t))
	assert.NoError(t, err)
}

func TestTheRestOfAClosedBodyIsReadOnlyWithinLimits(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	for _, rest := range []io.Reader{strings.NewReader(""), io.MultiReader(strings.NewReader("fffffffff\r\n"), &pattern{})} {
		over := make(chan struct{})
		url := scripted(t, func(p peer) {
			p.answer(head)
			_, _ = io.Copy(p, rest)
			p.awaitClose()
			close(over)
		})
		response, err := newClient(t, newGroup(t)).Do(testContext(t), &http1.ClientRequest{URL: url})
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		<-over
	}
}

func TestAConnectionIsNotKeptPastItsKeepAliveTimeout(t *testing.T) {
	for hint, want := range map[string]string{"max=5, Timeout = 0": "201 fresh", "timeout=99": "200 hi", "timeout=soon": "200 hi"} {
		first := strings.Replace(okResponse, "OK\r\n", "OK\r\nKeep-Alive: "+hint+"\r\n", 1)
		client := newClient(t, newGroup(t))
		request := &http1.ClientRequest{Method: "POST", URL: scripted(t, answering(first, okResponse), answering("HTTP/1.1 201 \r\n\r\nfresh"))}
		mustFetch(t, client, request)
		assert.Equal(t, want, mustFetch(t, client, request), hint)
	}
}

func TestARetryAvoidsConnectionsThatHaveBeenIdleForLonger(t *testing.T) {
	var asked atomic.Int32
	stale := func(p peer) {
		_, _ = http.ReadRequest(p.in)
		asked.Add(1)
		eventually(t, func() bool { return asked.Load() == 2 })
		send(t, p, okResponse)
		p.answer("")
	}
	client, ctx := newClient(t, newGroup(t)), testContext(t)
	request := &http1.ClientRequest{URL: scripted(t, stale, stale, answering(okResponse))}
	for _, future := range []*core.Future[*http1.Response]{client.DoAsync(ctx, nil, request), client.DoAsync(ctx, nil, request)} {
		response, err := future.Wait(ctx)
		require.NoError(t, err)
		_, _ = io.ReadAll(response.Body)
	}
	assert.Equal(t, "200 hi", mustFetch(t, client, request))
}

func TestRepliesOfSloppyDevices(t *testing.T) {
	client := newClient(t, newGroup(t))
	for _, script := range []func(peer){
		answering("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2  \r\nhi\r\n0\r\n\r\n"),
		answering("HTTP/1.1 200 OK\r\nX-Mode : on\r\nContent-Length: 2\r\n\r\nhi"),
		func(p peer) { // This one does not wait to be asked.
			send(t, p, "HTTP/1.0 200 OK\nContent-Length: 2\n\nhi")
			p.awaitClose()
		},
	} {
		assert.Equal(t, "200 hi", mustFetch(t, client, &http1.ClientRequest{URL: scripted(t, script)}))
	}
}

func TestOneCallChangesItsLimits(t *testing.T) {
	const soon = 20 * time.Millisecond
	client := newClient(t, newGroup(t), http1.WithMaxBody(1))
	url := scripted(t, answering(okResponse, okResponse), stalling(""), stalling(okResponse[:len(okResponse)-1]))
	assert.Equal(t, "200 hi", mustFetch(t, client, &http1.ClientRequest{URL: url, Options: []http1.Option{http1.WithMaxBody(0)}}))
	_, err := fetch(t, client, &http1.ClientRequest{URL: url})
	assert.ErrorIs(t, err, codec.ErrFrameTooLong)
	for _, option := range []http1.Option{http1.WithHeadTimeout(soon), http1.WithBodyTimeout(soon)} {
		_, err = fetch(t, client, &http1.ClientRequest{URL: url, Options: []http1.Option{http1.WithMaxBody(2), option}})
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	_, err = fetch(t, client, &http1.ClientRequest{URL: url, Options: []http1.Option{http1.WithIdleTimeout(soon)}})
	assert.ErrorContains(t, err, "does not apply")

	deaf, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = deaf.Close() }()
	_, err = fetch(t, client, &http1.ClientRequest{URL: "http://" + deaf.Addr().String(), Stream: &pattern{}, Options: []http1.Option{http1.WithStallTimeout(soon)}})
	assert.ErrorIs(t, err, core.ErrStalled)
}

// slowReader gives a byte after each pause.
type slowReader struct {
	left  int
	pause time.Duration
}

func (r *slowReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	r.left--
	time.Sleep(r.pause)
	return copy(p, "x"), nil
}

func TestAServerIsNotBlamedForASlowUpload(t *testing.T) {
	limit := patience / 300
	client := newClient(t, newGroup(t), http1.WithHeadTimeout(limit), http1.WithBodyTimeout(limit))
	url := "http://" + serveOn(t, newGroup(t), echo)
	assert.Equal(t, "200 xx", mustFetch(t, client, &http1.ClientRequest{Method: "PUT", URL: url, Stream: &slowReader{2, limit * 3 / 2}}))
}

func TestACallSeesInterimResponses(t *testing.T) {
	var seen []string
	assert.Equal(t, "200 hi", mustFetch(t, newClient(t, newGroup(t)), &http1.ClientRequest{
		URL:     scripted(t, answering("HTTP/1.1 103 \r\nLink: a\r\n\r\nHTTP/1.1 103 \r\nLink: b\r\n\r\n"+okResponse)),
		Interim: func(head *http1.ResponseHead) { seen = append(seen, head.Header.Get("Link")) },
	}))
	assert.Equal(t, []string{"a", "b"}, seen)
}

func TestContentWaitsForThe100ThatItExpects(t *testing.T) {
	client := newClient(t, newGroup(t))
	ask := func(script func(peer)) string {
		return mustFetch(t, client, &http1.ClientRequest{Method: "PUT", URL: scripted(t, script), Header: headerOf("Expect: 100-continue"), Body: []byte("hi")})
	}
	for _, interim := range []string{"HTTP/1.1 100 Continue\r\n\r\n", ""} { // a server may ignore the expectation
		assert.Equal(t, "200 hi", ask(func(p peer) {
			p.answer(interim)
			send(t, p, "HTTP/1.1 200 OK\r\n\r\n")
			_, _ = io.CopyN(p, p.in, 2)
		}))
	}
	rest := make(chan []byte, 1)
	assert.Equal(t, "401 ", ask(func(p peer) {
		p.answer("HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
		content, _ := io.ReadAll(p.in)
		rest <- content
	}))
	assert.Empty(t, <-rest)
}

func TestLoopsOfOneChannelShareTheirConnections(t *testing.T) {
	var connections atomic.Int32
	server, err := http1.NewServer(echo)
	require.NoError(t, err)
	backend := "http://" + listen(t, newGroup(t), func(ch *core.Channel) error {
		connections.Add(1)
		return server.Serve(ch)
	})
	group, err := core.NewGroup(oio.New())
	require.NoError(t, err)
	defer func() { assert.NoError(t, group.Shutdown(testContext(t))) }()
	client := newClient(t, group)
	front := serveOn(t, group, func(w http1.ResponseWriter, r *http1.Request) {
		loop := r.Channel().Loop()
		client.DoAsync(r.Context(), loop, &http1.ClientRequest{Method: "PUT", URL: backend, Stream: r.Body()}).OnComplete(func(response *http1.Response, err error) {
			assert.True(t, err == nil && loop.InEventLoop())
			response.Body.Gather(1<<20, func(body []byte, err error) {
				assert.True(t, err == nil && loop.InEventLoop())
				_ = w.Respond(200, body)
			})
		})
	})
	outside := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	for size := 1; size < 1<<20; size *= 4 {
		response, err := outside.Post("http://"+front, "", bytes.NewReader(patternOf(size)))
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(patternOf(size), body))
	}
	assert.EqualValues(t, 1, connections.Load())
}

func TestACallIsTheSameOverBothVersions(t *testing.T) {
	const soon = 20 * time.Millisecond
	group, left := newGroup(t), make(chan struct{}, 1)
	server, err := http2.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		switch r.Path() {
		case "/":
			_ = w.Inform(103, nil)
			echo(w, r)
			return
		case "/refuse":
			_ = w.Respond(403, nil)
			return
		case "/begun":
			_ = w.Start(200, -1)
		}
		context.AfterFunc(r.Context(), func() {
			w.Abort(nil)
			left <- struct{}{}
		})
	})
	require.NoError(t, err)
	addr := listen(t, newGroup(t), server.Serve)
	client, err := http2.NewClient(group, http1.WithPoolLimit(1, 1))
	require.NoError(t, err)
	for _, url := range []string{"http://" + addr, "h2c://" + addr} {
		var interim []int
		content := patternOf(1 << 20)
		answer := mustFetch(t, client, &http1.ClientRequest{
			Method: "PUT", URL: url, Header: headerOf("Expect: 100-continue"), Stream: bytes.NewReader(content),
			Interim: func(head *http1.ResponseHead) { interim = append(interim, head.Status) },
		})
		assert.True(t, answer == "200 "+string(content))
		assert.Equal(t, []int{103, 100}, interim)
		assert.Equal(t, "403 ", mustFetch(t, client, &http1.ClientRequest{Method: "PUT", URL: url + "/refuse", Stream: &pattern{}}))

		_, err := fetch(t, client, &http1.ClientRequest{Method: "PUT", URL: url, Stream: strings.NewReader("hi"), Options: []http1.Option{http1.WithMaxBody(1)}})
		assert.ErrorIs(t, err, codec.ErrFrameTooLong)
		_, err = fetch(t, client, &http1.ClientRequest{Method: "PUT", URL: url, Stream: strings.NewReader("hi"), StreamLength: 3})
		assert.ErrorIs(t, err, http1.ErrInvalidMessage)
		for path, option := range map[string]http1.Option{"/silent": http1.WithHeadTimeout(10 * soon), "/begun": http1.WithBodyTimeout(soon)} {
			_, err = fetch(t, client, &http1.ClientRequest{URL: url + path, Options: []http1.Option{option}})
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			<-left
		}
	}
	client.Close()
	eventually(t, func() bool { return group.Stats().Channels == 0 })
}

func TestAnEarlyAnswerOutlivesTheResetOfItsUpload(t *testing.T) {
	client, content := newClient(t, newGroup(t)), make([]byte, 6<<20)
	for range 20 {
		url := scripted(t, answering("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\nConnection: close\r\n\r\nno"))
		assert.Equal(t, "413 no", mustFetch(t, client, &http1.ClientRequest{Method: "POST", URL: url, Body: content}))
	}
}
