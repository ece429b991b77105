package nethttp_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var patience = testenv.Scaled(30 * time.Second)

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func listen(t testing.TB, initialize core.Initializer) (addr string, group *core.Group) {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1), core.WithScribbling(true), core.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(testContext(t))) })
	listener, err := group.Listen(testContext(t), "tcp", "127.0.0.1:0", initialize)
	require.NoError(t, err)
	return listener.Addr().String(), group
}

func onGyre(t testing.TB, h http.Handler, options ...http1.Option) (addr string) {
	server, err := nethttp.NewServer(h, options...)
	require.NoError(t, err)
	addr, _ = listen(t, server.Serve)
	return addr
}

func onNetHTTP(t testing.TB, h http.Handler) (addr string) {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func onBoth(t *testing.T, h http.Handler, test func(t *testing.T, addr string)) {
	t.Run("net-http", func(t *testing.T) { test(t, onNetHTTP(t, h)) })
	t.Run("gyre", func(t *testing.T) { test(t, onGyre(t, h)) })
}

func dial(t testing.TB, addr, text string) (net.Conn, *bufio.Reader) {
	conn, err := net.DialTimeout("tcp", addr, patience)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn, bufio.NewReader(conn)
}

func request(line string, fields ...string) string {
	return line + " HTTP/1.1\r\nHost: h\r\n" + strings.Join(append(fields, "\r\n"), "\r\n")
}

// ask sends a request, and another behind it, and describes all that comes back.
func ask(t testing.TB, addr, text string) string {
	conn, in := dial(t, addr, text+request("GET /last", "Connection: close"))
	defer func() { _ = conn.Close() }()
	method, _, _ := strings.Cut(text, " ")
	var seen strings.Builder
	for {
		r, err := http.ReadResponse(in, &http.Request{Method: method})
		if err != nil {
			return seen.String() + "the end"
		}
		body, err := io.ReadAll(r.Body)
		_, dated := r.Header["Date"]
		r.Header.Del("Date")
		fmt.Fprintln(&seen, r.Status, r.ContentLength, r.TransferEncoding, r.Close, dated && r.StatusCode >= 200, r.Header, r.Trailer, err != nil)
		fmt.Fprintf(&seen, "%q\n", body)
		if r.StatusCode == 101 {
			line, _ := in.ReadString('\n')
			return seen.String() + line
		} else if r.StatusCode >= 200 {
			method = "GET"
		}
	}
}

func describe(w http.ResponseWriter, r *http.Request) {
	declared := fmt.Sprint(r.Trailer)
	body, err := io.ReadAll(r.Body)
	_, local := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	_, server := r.Context().Value(http.ServerContextKey).(*http.Server)
	remote, _, _ := net.SplitHostPort(r.RemoteAddr)
	_, _ = fmt.Fprintf(w, "%s %#v %s %s %d.%d %s %v\n", r.Method, *r.URL, r.RequestURI, r.Proto, r.ProtoMajor, r.ProtoMinor, r.Host, r.Header)
	_, _ = fmt.Fprintln(w, r.ContentLength, r.TransferEncoding, r.Close, r.Body == http.NoBody, declared, r.Trailer, r.TLS, r.Pattern, r.PathValue("rest"))
	_, _ = fmt.Fprintln(w, string(body), err, local, server, remote, r.Context().Err())
}

// hijack answers one line in capitals.
func hijack(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("header") {
		w.Header().Set("Connection", "Upgrade")
		w.Header().Set("Upgrade", "upper")
		w.WriteHeader(101)
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	defer func() { _ = conn.Close() }()
	if !r.URL.Query().Has("header") {
		_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: upper\r\n\r\n")
		_ = buffered.Flush()
	}
	line, _ := buffered.ReadString('\n')
	_, refused := w.Write([]byte("x"))
	_, _ = fmt.Fprintln(conn, strings.ToUpper(strings.TrimSpace(line)), refused, r.Context().Err())
}

// scriptedHandler does what its query says, a step at a time.
func scriptedHandler(w http.ResponseWriter, r *http.Request) {
	var failures []error
	for step := range strings.SplitSeq(r.URL.RawQuery, "&") {
		verb, argument, _ := strings.Cut(step, "=")
		argument, _ = url.QueryUnescape(argument)
		var number int
		_, _ = fmt.Sscan(argument, &number)
		var err error
		switch verb {
		case "status":
			w.WriteHeader(number)
		case "text":
			_, err = io.WriteString(w, argument)
		case "bytes":
			_, err = w.Write([]byte(strings.Repeat("x", number)))
		case "flush":
			w.(http.Flusher).Flush()
		case "untyped":
			w.Header()["Content-Type"] = nil
		case "abort":
			panic(http.ErrAbortHandler)
		case "errors":
			w.Header().Set(http.TrailerPrefix+"Errors", fmt.Sprint(failures))
		default:
			w.Header().Add(verb, argument)
		}
		failures = append(failures, err)
	}
}

func routes(t testing.TB) *http.ServeMux {
	files := t.TempDir()
	for name, content := range map[string]string{"small.txt": "small", "large": strings.Repeat("<p>0123456789", 20_000), "empty": ""} {
		require.NoError(t, os.WriteFile(filepath.Join(files, name), []byte(content), 0o600))
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/describe/{rest...}", describe)
	mux.HandleFunc("GET /only", describe)
	mux.HandleFunc("/do", scriptedHandler)
	mux.HandleFunc("/hijack", hijack)
	mux.HandleFunc("/form", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.FormValue("a")) })
	mux.Handle("/limited", http.MaxBytesHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		w.Header().Set("Connection", "close") // net/http adds this by a hook that only its own writer can have
		http.Error(w, fmt.Sprint(err), http.StatusRequestEntityTooLarge)
	}), 2))
	mux.Handle("/files/", http.StripPrefix("/files", http.FileServer(http.Dir(files))))
	mux.Handle("/slow", http.TimeoutHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), time.Millisecond, "late"))
	mux.Handle("/quick", http.TimeoutHandler(http.HandlerFunc(describe), patience, "late"))
	return mux
}

func TestAnswersAreThoseOfNetHTTP(t *testing.T) {
	mux := routes(t)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: onNetHTTP(t, mux)})
	backend := &http.Transport{}
	t.Cleanup(backend.CloseIdleConnections)
	proxy.Transport, proxy.ErrorLog = backend, log.New(io.Discard, "", 0)
	mux.Handle("/proxy/", http.StripPrefix("/proxy", proxy))
	theirs, ours := onNetHTTP(t, mux), onGyre(t, mux)

	const chunked, upgrade = "Transfer-Encoding: chunked", "Connection: Upgrade\r\nUpgrade: upper"
	requests := []string{
		request("GET /describe/a%2Fb/%C3%A9?x=%zz#f", "a-b: 1", "A-B: 2", "Empty:", "Pragma: no-cache", "Cookie: a=b"),
		request("GET http://other:1/describe/"),
		request("GET /describe"),
		request("GET /a/../only"),
		request("DELETE /only"),
		request("OPTIONS *"),
		request("CONNECT h:1", "Connection: close"),
		request("GET /describe/", "Connection: close"),
		"GET /describe/ HTTP/1.0\r\n\r\n",
		"GET /describe/ HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
		"GET /do?text=a&flush HTTP/1.0\r\n\r\n",
		request("POST /describe/", "Content-Length: 2", "Content-Length: 2") + "hi",
		request("POST /describe/", "Content-Length: 2", "Expect: 100-continue") + "hi",
		request("POST /describe/", chunked, "Trailer: a, B") + "2\r\nhi\r\n0\r\nA: 1\r\nC: 3\r\n\r\n",
		request("POST /do", "Content-Length: 6") + "unread",
		request("POST /form", "Content-Length: 5", "Content-Type: application/x-www-form-urlencoded") + "a=b+c",
		request("POST /form", "Content-Length: 61", "Content-Type: multipart/form-data; boundary=z") + "--z\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nbcd\r\n--z--\r\n",
		request("POST /limited", "Content-Length: 3") + "abc",
		request("GET /files/"),
		request("GET /files/missing"),
		request("GET /files/empty"),
		request("GET /files/small.txt"),
		request("GET /files/large"),
		request("HEAD /files/large"),
		request("GET /files/large", "Range: bytes=7-100006"),
		request("GET /files/large", "Range: bytes=999999-"),
		request("GET /files/large", "If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT"),
		request("GET /slow"),
		request("GET /quick"),
		request("GET /hijack", upgrade) + "raw\n",
		request("GET /hijack?header", upgrade) + "raw\n",
		request("GET /proxy/files/large"),
		request("GET /proxy/do?Trailer=T&text=a&flush&T=u"),
		request("GET /proxy/do?text=a&flush&abort"),
		request("POST /proxy/describe/", chunked) + "2\r\nhi\r\n0\r\n\r\n",
	}
	for _, script := range []string{
		"status=201", "text=<html>", "text=<ht&bytes=0&text=ml>&bytes=5000", "untyped&text=a", "Content-Encoding=gzip&text=a",
		"bytes=2048", "bytes=2049", "bytes=2000&text=a&bytes=100&bytes=1000&bytes=1000&bytes=1000&bytes=1000&bytes=1000", "bytes=200000",
		"flush", "text=a&flush&text=b", "status=404&status=500&Late=1&text=a", "status=204&text=a", "Content-Type=a/b&status=304",
		"Link=a&status=103&Link=b&text=a", "A=b%0D%0AC:+d", "Connection=close", "Transfer-Encoding=chunked&text=a",
		"Content-Length=3&text=abc", "Content-Length=3&text=a", "Content-Length=5000&bytes=5000", "Content-Length=1&text=a&flush&text=b",
		"Trailer=T,+Host&text=a&T=u&Host=v&Undeclared=w", "text=a&flush&errors", "errors&text=a", "text=a&flush&abort", "status=599",
	} {
		requests = append(requests, request("GET /do?"+script), request("HEAD /do?"+script))
	}
	for _, text := range requests {
		want, got := ask(t, theirs, text), ask(t, ours, text)
		assert.True(t, want == got, "%q\nnet/http: %.900s\ngyre:     %.900s", text, want, got)
		assert.NotEqual(t, "the end", want, text)
	}
}

func TestReverseProxyCarriesAnUpgrade(t *testing.T) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: onGyre(t, http.HandlerFunc(hijack))})
	onBoth(t, proxy, func(t *testing.T, addr string) {
		conn, in := dial(t, addr, request("GET /", "Connection: Upgrade", "Upgrade: upper"))
		response, err := http.ReadResponse(in, nil)
		require.NoError(t, err)
		require.Equal(t, 101, response.StatusCode)
		_, _ = io.WriteString(conn, "raw\n")
		line, _ := in.ReadString('\n')
		assert.Equal(t, "RAW "+http.ErrHijacked.Error()+" <nil>\n", line)
	})
}

func TestTheContextEnds(t *testing.T) {
	contexts := make(chan context.Context)
	onBoth(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		derived, cancel := context.WithCancel(r.Context())
		defer cancel()
		if contexts <- r.Context(); r.URL.Path == "/wait" {
			<-derived.Done()
		}
	}), func(t *testing.T, addr string) {
		dial(t, addr, request("GET /return"))
		<-(<-contexts).Done()
		conn, _ := dial(t, addr, request("GET /wait"))
		ctx := <-contexts
		require.NoError(t, ctx.Err())
		require.NoError(t, conn.Close())
		<-ctx.Done()
		assert.ErrorIs(t, ctx.Err(), context.Canceled)
	})
}

func TestFlushAndFullDuplex(t *testing.T) {
	onBoth(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		assert.NoError(t, control.EnableFullDuplex())
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			_, _ = fmt.Fprintln(w, lines.Text())
			assert.NoError(t, control.Flush())
		}
	}), func(t *testing.T, addr string) {
		conn, in := dial(t, addr, request("POST /", "Content-Length: 4")+"a\n")
		response, err := http.ReadResponse(in, nil)
		require.NoError(t, err)
		_, err = io.ReadFull(response.Body, make([]byte, 2))
		require.NoError(t, err)
		_, _ = io.WriteString(conn, "b\n")
		rest, err := io.ReadAll(response.Body)
		assert.Equal(t, "b\n", string(rest), err)
	})
}

func TestDeadlines(t *testing.T) {
	failures := make(chan error, 1)
	onBoth(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control, soon := http.NewResponseController(w), time.Now().Add(20*time.Millisecond)
		var err error
		if r.Method == "POST" {
			err = control.SetReadDeadline(soon)
			_, failure := io.ReadAll(r.Body)
			err = cmp.Or(err, failure)
		} else {
			for err = control.SetWriteDeadline(soon); err == nil; {
				_, err = w.Write(make([]byte, 64<<10))
			}
		}
		failures <- err
	}), func(t *testing.T, addr string) {
		for _, text := range []string{request("POST /", "Content-Length: 9"), request("GET /")} {
			dial(t, addr, text)
			err := <-failures
			assert.True(t, errors.Is(err, os.ErrDeadlineExceeded), err)
		}
	})
}
