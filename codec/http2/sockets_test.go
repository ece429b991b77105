package http2_test

// This file runs servers and clients, ours and Go's, against each other over sockets.

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/transport/oio"
)

var patience = testenv.Scaled(20 * time.Second)

var transports = map[string]core.Transport{"default": transport.Default(), "oio": oio.New()}

func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newGroup(t testing.TB, on core.Transport, options ...core.Option) *core.Group {
	group, err := core.NewGroup(on, append(options, core.WithLoops(1), quiet)...)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(deadline(t))) })
	return group
}

// A service is a server of ours on a port, in cleartext unless it has an authority.
type service struct {
	group       *core.Group
	addr        string
	authority   *testcert.Authority
	connections atomic.Int32
}

func start(t testing.TB, group *core.Group, authority *testcert.Authority, serve core.Initializer) *service {
	s := &service{group: group, authority: authority}
	var secure *handler.TLS
	if authority != nil {
		config := authority.Server()
		config.NextProtos = []string{"h2", "http/1.1"}
		var err error
		secure, err = handler.NewTLS(config)
		require.NoError(t, err)
	}
	listener, err := group.Listen(deadline(t), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		s.connections.Add(1)
		if secure == nil {
			return serve(ch)
		}
		return errors.Join(ch.Pipeline().Add(secure.Server()), serve(ch))
	})
	require.NoError(t, err)
	s.addr = listener.Addr().String()
	return s
}

func (s *service) url() string {
	if s.authority != nil {
		return "https://" + s.addr
	}
	return "http://" + s.addr
}

// goClient returns net/http's client for one version.
func (s *service) goClient(t testing.TB, version int) *http.Client {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(version == 1)
	protocols.SetHTTP2(version == 2)
	protocols.SetUnencryptedHTTP2(version == 2)
	sender := &http.Transport{Protocols: protocols, ExpectContinueTimeout: patience}
	if s.authority != nil {
		sender.TLSClientConfig = s.authority.Client()
	}
	t.Cleanup(sender.CloseIdleConnections)
	return &http.Client{Transport: sender, Timeout: patience}
}

func newClient(t testing.TB, group *core.Group, config *tls.Config, options ...http1.ClientOption) *http1.Client {
	if config != nil {
		secure, err := handler.NewTLS(config)
		require.NoError(t, err)
		options = append(options, http1.WithTLS(secure))
	}
	client, err := http2.NewClient(group, options...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// everywhere runs a test on each transport, with and without TLS.
func everywhere(t *testing.T, test func(t *testing.T, on core.Transport, authority *testcert.Authority)) {
	for name, on := range transports {
		for security, authority := range map[string]*testcert.Authority{"cleartext": nil, "TLS": testcert.New(t)} {
			t.Run(name+"/"+security, func(t *testing.T) { test(t, on, authority) })
		}
	}
}

// fullSite is site with every other way to answer. ended hears why an endless answer has ended.
func fullSite(t testing.TB, ended chan<- error) http1.Handler {
	name := filepath.Join(t.TempDir(), "big")
	require.NoError(t, os.WriteFile(name, big, 0o600))
	return func(w http1.ResponseWriter, r *http1.Request) {
		switch r.Path() {
		case "/who":
			_, secured := handler.TLSState(r.Channel())
			go func() { _ = w.RespondText(200, fmt.Sprint(r.Version(), " ", secured, " ", r.RawQuery())) }()
		case "/copy":
			go func() {
				if _, err := io.Copy(w, r.Body()); err == nil {
					w.Trailer().Set("Sum", r.Body().Trailer().Get("Sum"))
					_ = w.End()
				}
			}()
		case "/file":
			file, err := os.Open(name)
			assert.NoError(t, err)
			_ = w.Start(200, int64(len(big)))
			w.WriteFile(core.FileRegion{File: file, Length: int64(len(big))}).OnComplete(func(struct{}, error) { _ = file.Close() })
			_ = w.End()
		case "/hints":
			_ = w.Inform(103, nil)
			_ = w.Respond(204, nil)
		case "/refuse":
			_ = w.RespondText(401, "who are you?")
		case "/endless":
			go func() {
				var err error
				for err == nil {
					_, err = w.Write(big)
				}
				ended <- err
			}()
		default:
			site(w, r)
		}
	}
}

// A reply is what either client has got.
type reply struct {
	status  int
	body    io.ReadCloser
	trailer func(name string) string
}

// A caller makes a request with one of the clients.
type caller func(ctx context.Context, method, path string, body io.Reader) (reply, error)

func goCaller(client *http.Client, url string) caller {
	return func(ctx context.Context, method, path string, body io.Reader) (reply, error) {
		request, err := http.NewRequestWithContext(ctx, method, url+path, body)
		if err != nil {
			return reply{}, err
		}
		response, err := client.Do(request)
		if err != nil {
			return reply{}, err
		}
		return reply{response.StatusCode, response.Body, func(name string) string { return response.Trailer.Get(name) }}, nil
	}
}

func ourCaller(client *http1.Client, url string) caller {
	return func(ctx context.Context, method, path string, body io.Reader) (reply, error) {
		response, err := client.Do(ctx, &http1.ClientRequest{Method: method, URL: url + path, Stream: body})
		if err != nil {
			return reply{}, err
		}
		return reply{response.Status, response.Body, func(name string) string { return response.Body.Trailer().Get(name) }}, nil
	}
}

func (call caller) fetch(t testing.TB, method, path string, body io.Reader) (status int, content []byte) {
	r, err := call(deadline(t), method, path, body)
	if assert.NoError(t, err, path) {
		content, err = io.ReadAll(r.body)
		assert.NoError(t, errors.Join(err, r.body.Close()), path)
	}
	return r.status, content
}

func (s *service) ourCaller(t testing.TB, group *core.Group, options ...http1.ClientOption) caller {
	if s.authority == nil {
		return ourCaller(newClient(t, group, nil, options...), "h2c://"+s.addr)
	}
	return ourCaller(newClient(t, group, s.authority.Client(), options...), s.url())
}

func TestOneHandlerServesBothVersionsToBothClients(t *testing.T) {
	everywhere(t, func(t *testing.T, on core.Transport, authority *testcert.Authority) {
		ended := make(chan error, 1)
		group, serve := newGroup(t, on, core.WithMaxBacklog(2<<20)), serving(t, fullSite(t, ended))
		for name, connect := range map[string]func(*service) caller{
			"HTTP/1.1 from Go":   func(s *service) caller { return goCaller(s.goClient(t, 1), s.url()) },
			"HTTP/2.0 from Go":   func(s *service) caller { return goCaller(s.goClient(t, 2), s.url()) },
			"HTTP/2.0 from Gyre": func(s *service) caller { return s.ourCaller(t, newGroup(t, on)) },
		} {
			s := start(t, group, authority, serve)
			call := connect(s)
			_, who := call.fetch(t, "GET", "/who?a", nil)
			assert.Equal(t, fmt.Sprint(name[:8], " ", authority != nil, " a"), string(who))
			exercise(t, call)

			stalled, err := call(deadline(t), "GET", "/endless", nil)
			require.NoError(t, err)
			var callers sync.WaitGroup
			for i := range 20 {
				callers.Go(func() {
					_, who := call.fetch(t, "GET", fmt.Sprint("/who?", i), nil)
					assert.True(t, strings.HasSuffix(string(who), fmt.Sprint(" ", i)), name)
				})
			}
			callers.Wait()
			require.NoError(t, stalled.body.Close())
			assert.ErrorIs(t, <-ended, net.ErrClosed, name)
			if name[5] == '2' {
				assert.EqualValues(t, 1, s.connections.Load(), "%s keeps its one connection", name)
			}
		}
	})
}

func exercise(t *testing.T, call caller) {
	for _, path := range []string{"/big", "/file"} {
		_, got := call.fetch(t, "GET", path, nil)
		assert.True(t, bytes.Equal(big, got), path)
		_, got = call.fetch(t, "HEAD", path, nil)
		assert.Empty(t, got, path)
	}
	upload := bytes.Repeat(big, 3) // more than a backlog may hold
	for _, path := range []string{"/echo", "/copy"} {
		_, got := call.fetch(t, "POST", path, bytes.NewReader(upload))
		assert.True(t, bytes.Equal(upload, got), path)
	}
	for path, want := range map[string]int{"/hints": 204, "/panic": 500} {
		status, _ := call.fetch(t, "GET", path, nil)
		assert.Equal(t, want, status)
	}
	status, got := call.fetch(t, "POST", "/refuse", bytes.NewReader(big))
	assert.Equal(t, "401 who are you?", fmt.Sprint(status, " ", string(got)))

	cut, err := call(deadline(t), "GET", "/cut", nil)
	if err == nil {
		_, err = io.ReadAll(cut.body)
	}
	assert.Error(t, err, "a cut answer does not pass for a whole one")

	// Each line is answered before the next is sent.
	lines, writer := io.Pipe()
	go func() { _, _ = writer.Write([]byte("a")) }()
	chat, err := call(deadline(t), "POST", "/echo", lines)
	require.NoError(t, err)
	for _, line := range []string{"b", "c"} {
		_, err = io.ReadFull(chat.body, make([]byte, 1))
		require.NoError(t, err)
		_, err = writer.Write([]byte(line))
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	got, err = io.ReadAll(chat.body)
	assert.Equal(t, "c", string(got), err)
}

func TestInterimResponsesAndTrailersReachGosClient(t *testing.T) {
	s := start(t, newGroup(t, transport.Default()), nil, serving(t, fullSite(t, nil)))
	var interim []int
	ctx := httptrace.WithClientTrace(deadline(t), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
		interim = append(interim, status)
		return nil
	}})
	request, err := http.NewRequestWithContext(ctx, "POST", s.url()+"/copy", io.MultiReader(strings.NewReader("tea")))
	require.NoError(t, err)
	request.Header.Set("Expect", "100-continue")
	request.Trailer = http.Header{"Sum": {"3"}}
	response, err := s.goClient(t, 2).Do(request)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "[100] tea 3", fmt.Sprint(interim, " ", string(body), " ", response.Trailer.Get("Sum")))
}

func TestTheClientAgainstGosServer(t *testing.T) {
	everywhere(t, func(t *testing.T, on core.Transport, authority *testcert.Authority) {
		theirs := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/big", "/file":
				_, _ = w.Write(big)
			case "/echo", "/copy":
				for p := make([]byte, 32<<10); ; {
					n, err := r.Body.Read(p)
					_, _ = w.Write(p[:n])
					w.(http.Flusher).Flush()
					if err != nil {
						break
					}
				}
				w.Header().Set(http.TrailerPrefix+"Proto", r.Proto)
			case "/hints":
				w.WriteHeader(103)
				w.WriteHeader(204)
			case "/panic":
				w.WriteHeader(500)
			case "/refuse":
				w.WriteHeader(401)
				_, _ = io.WriteString(w, "who are you?")
			case "/cut":
				_, _ = w.Write(big)
				panic(http.ErrAbortHandler)
			}
		}))
		theirs.Config.Protocols = new(http.Protocols)
		theirs.Config.Protocols.SetUnencryptedHTTP2(true)
		theirs.Config.Protocols.SetHTTP2(true)
		if authority == nil {
			theirs.Start()
		} else {
			theirs.TLS, theirs.EnableHTTP2 = authority.Server(), true
			theirs.StartTLS()
		}
		t.Cleanup(theirs.Close)
		call := (&service{addr: theirs.Listener.Addr().String(), authority: authority}).ourCaller(t, newGroup(t, on))
		exercise(t, call)
		r, err := call(deadline(t), "POST", "/echo", strings.NewReader("x"))
		require.NoError(t, err)
		_, err = io.ReadAll(r.body)
		assert.Equal(t, "HTTP/2.0", r.trailer("Proto"), err)
	})
}

func TestTheClientFallsBackToHTTP1(t *testing.T) {
	authority := testcert.New(t)
	theirs := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto) }))
	theirs.TLS = authority.Server()
	theirs.StartTLS()
	t.Cleanup(theirs.Close)
	_, got := ourCaller(newClient(t, newGroup(t, transport.Default()), authority.Client()), theirs.URL).fetch(t, "GET", "/", nil)
	assert.Equal(t, "HTTP/1.1", string(got))
}

func TestTheClientKeepsToTheServersLimitOnStreams(t *testing.T) {
	s := start(t, newGroup(t, transport.Default()), nil, serving(t, fullSite(t, nil), http2.WithMaxStreams(3)))
	call := s.ourCaller(t, newGroup(t, transport.Default()), http1.WithPoolLimit(1, 1000))
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			for range 4 {
				status, _ := call.fetch(t, "POST", "/who", nil)
				assert.Equal(t, 200, status)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1, s.connections.Load())
}

// Each connection is closed by its server after a few requests, with others on their way.
func TestTheClientRetriesWhatWasNotHandled(t *testing.T) {
	var handled atomic.Int32
	served := core.NewKey[int]("requests so far")
	s := start(t, newGroup(t, transport.Default()), nil, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		handled.Add(1)
		_ = w.Respond(200, nil)
		count, _ := served.Get(r.Channel())
		served.Set(r.Channel(), count+1)
		if count == 20 {
			r.Channel().Close()
		}
	}))
	call := s.ourCaller(t, newGroup(t, transport.Default()))
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			for range 30 {
				call.fetch(t, "POST", "/", nil)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 300, handled.Load())
	assert.Greater(t, s.connections.Load(), int32(5))
}

func TestShutdownUnderLoadAnswersEveryRequestThatItHandles(t *testing.T) {
	everywhere(t, func(t *testing.T, on core.Transport, authority *testcert.Authority) {
		var handled, answered atomic.Int32
		busy := make(chan struct{})
		s := start(t, newGroup(t, on), authority, serving(t, func(w http1.ResponseWriter, _ *http1.Request) {
			if handled.Add(1) == 100 {
				close(busy)
			}
			go func() { _ = w.Respond(200, big[:100<<10]) }()
		}))
		var callers sync.WaitGroup
		for _, call := range []caller{goCaller(s.goClient(t, 2), s.url()), s.ourCaller(t, newGroup(t, on))} {
			for range 8 {
				callers.Go(func() {
					for {
						r, err := call(deadline(t), "POST", "/", nil)
						if err != nil {
							return
						}
						if n, _ := io.Copy(io.Discard, r.body); n == 100<<10 {
							answered.Add(1)
						}
					}
				})
			}
		}
		<-busy
		assert.NoError(t, s.group.Shutdown(deadline(t)))
		callers.Wait()
		assert.Equal(t, handled.Load(), answered.Load())
	})
}

func TestTheClientOpensATunnel(t *testing.T) {
	s := start(t, newGroup(t, transport.Default()), nil, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		assert.Equal(t, "example.test:443", r.Target())
		w.Upgrade(func(ch *core.Channel) error { return errors.Join(ch.Write("hello "), ch.Pipeline().Add(echo)) })
	}))
	client := newClient(t, newGroup(t, transport.Default()), nil)
	response, err := client.Do(deadline(t), &http1.ClientRequest{Method: "CONNECT", URL: "h2c://" + s.addr, Target: "example.test:443"})
	require.NoError(t, err)
	var got bytes.Buffer
	tunnel, err := response.Upgrade(adding(core.OnMessage(func(_ *core.Context, b *core.Buffer) { got.Write(b.Bytes()) }))).Wait(deadline(t))
	require.NoError(t, err)
	require.NoError(t, tunnel.Write(big))
	tunnel.CloseWrite()
	_, err = tunnel.Closed().Wait(deadline(t))
	require.NoError(t, err)
	assert.True(t, "hello "+string(big) == got.String())
}

func TestTheClientSendsTargetsAndTrailersAndRefusesWrongLengths(t *testing.T) {
	group := newGroup(t, transport.Default())
	client := newClient(t, group, nil)
	back := "h2c://" + start(t, group, nil, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		r.Body().Gather(100, func(body []byte, _ error) {
			_ = w.RespondText(200, fmt.Sprint(r.Host(), r.Target(), " ", string(body), " ", r.Body().Trailer().Get("Sum")))
		})
	})).addr
	front := start(t, group, nil, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		onward := &http1.ClientRequest{Method: "POST", URL: back, Target: "http://origin.test/a?b", Stream: r.Body()}
		client.DoAsync(r.Context(), r.Channel().Loop(), onward).OnComplete(func(response *http1.Response, err error) {
			if assert.NoError(t, err) {
				_ = w.Relay(200, response.Body)
			}
		})
	}))
	request, err := http.NewRequestWithContext(deadline(t), "POST", front.url(), io.MultiReader(strings.NewReader("tea")))
	require.NoError(t, err)
	request.Trailer = http.Header{"Sum": {"3"}}
	response, err := front.goClient(t, 2).Do(request)
	require.NoError(t, err)
	got, err := io.ReadAll(response.Body)
	assert.Equal(t, "origin.test/a?b tea 3", string(got), err)

	for _, length := range []int64{2, 4} {
		_, err = client.Do(deadline(t), &http1.ClientRequest{Method: "POST", URL: back, Stream: strings.NewReader("tea"), StreamLength: length})
		assert.ErrorIs(t, err, http1.ErrInvalidMessage, length)
	}
}

func TestAnUpgradedStreamCanBeJoinedToASocket(t *testing.T) {
	group := newGroup(t, transport.Default(), core.WithMaxBacklog(2<<20))
	backend := start(t, newGroup(t, transport.Default()), nil, adding(echo))
	s := start(t, group, nil, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		group.DialAsync(r.Context(), "tcp", backend.addr, nil, core.OnLoop(r.Channel().Loop())).OnComplete(func(far *core.Channel, err error) {
			if assert.NoError(t, err) {
				w.Upgrade(func(near *core.Channel) error { return core.Join(near, far) })
			}
		})
	}))
	upload := bytes.Repeat(big, 4)
	_, got := goCaller(s.goClient(t, 2), s.url()).fetch(t, "CONNECT", "", io.MultiReader(bytes.NewReader(upload)))
	assert.True(t, bytes.Equal(upload, got))
}
