package nethttp_test

import (
	"bufio"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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
		seen.WriteString(quote(body))
		if r.StatusCode == 101 {
			line, _ := in.ReadString('\n')
			return seen.String() + line
		} else if r.StatusCode >= 200 {
			method = "GET"
		}
	}
}

// quote returns a line that stands for a body.
func quote(body []byte) string {
	if len(body) > 1000 {
		return fmt.Sprintf("%d bytes with the sum %x\n", len(body), crc32.ChecksumIEEE(body))
	}
	return fmt.Sprintf("%q\n", body)
}

func describe(w http.ResponseWriter, r *http.Request) {
	declared := fmt.Sprint(r.Trailer)
	body, err := io.ReadAll(r.Body)
	_, local := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	_, server := r.Context().Value(http.ServerContextKey).(*http.Server)
	remote, _, _ := net.SplitHostPort(r.RemoteAddr)
	_, _ = fmt.Fprintf(w, "%s %#v %s %s %d.%d %s %v\n", r.Method, *r.URL, r.RequestURI, r.Proto, r.ProtoMajor, r.ProtoMinor, r.Host, r.Header)
	_, _ = fmt.Fprintln(w, r.ContentLength, r.TransferEncoding, r.Close, r.Body == http.NoBody && r.ProtoMajor == 1, declared, r.Trailer, r.TLS, r.Pattern, r.PathValue("rest"))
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
		case "unmeasured":
			w.Header()["Content-Length"] = nil
		case "read":
			_, err = io.Copy(io.Discard, r.Body)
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
		request("GET /describe/Az-09._/b?x=1?y#z"),
		request("GET /describe/?"),
		request("GET /describe/??"),
		request("GET /describe/[a]@`b"),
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
		request("POST /describe/", chunked, "Trailer: a, B") + "2\r\nhi\r\n0\r\nA: 1\r\n\r\n",
		request("GET /describe/", "Cookie: a=b; c=d", "Pragma: no-cache"),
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
		request("GET /hijack?header", "Upgrade: upper") + "raw\n",
		request("GET /hijack?header") + "raw\n",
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
		"Content-Length=3&text=abc", "Content-Length=3&text=a", "Content-Length=5000&bytes=5000", "Content-Length=1&text=ab", "unmeasured&text=a", "unmeasured",
		"Content-Length=1&Transfer-Encoding=chunked&text=a", "bytes=4096", "bytes=4097", "text=a&errors",
		"Trailer=T,+Host&text=a&T=u&Host=v&Undeclared=w", "text=a&flush&errors", "errors&text=a", "text=a&flush&abort", "status=599",
	} {
		requests = append(requests, request("GET /do?"+script), request("HEAD /do?"+script))
	}
	client := newClient(t, 2)
	for _, text := range requests {
		want := ask(t, theirs, text)
		assertSame(t, text, want, ask(t, ours, text))
		assert.NotEqual(t, "the end", want, text)
		if !onlyHTTP1.MatchString(text) {
			assertSame(t, "HTTP/2: "+text, askOverHTTP2(t, client, theirs, text), askOverHTTP2(t, client, ours, text))
		}
	}
}

// onlyHTTP1 matches the requests that HTTP/2 cannot carry. It also matches those in which
// net/http's HTTP/2 drops an undeclared trailer or a field with a line break, or misses a write
// beyond the length. Gyre does there what both do over HTTP/1.1.
var onlyHTTP1 = regexp.MustCompile(`HTTP/1\.0|hijack|%zz|C: 3|%0D%0A|Content-Length=1&text=ab`)

func assertSame(t assert.TestingT, asked, want, got string) {
	assert.True(t, want == got, "%q\nnet/http: %.900s\ngyre:     %.900s", asked, want, got)
}

// askOverHTTP2 sends the request that text stands for, and describes the answer.
func askOverHTTP2(t require.TestingT, client *http.Client, addr, text string) string {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
	require.NoError(t, err)
	r.RequestURI, r.URL.Scheme, r.URL.Host = "", "http", addr
	var seen strings.Builder
	trace := &httptrace.ClientTrace{Got1xxResponse: func(status int, fields textproto.MIMEHeader) error {
		if status != 100 { // a server need not send it once the body has come
			fmt.Fprintln(&seen, status, fields)
		}
		return nil
	}}
	response, err := client.Transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(context.Background(), trace)))
	if err != nil {
		return "cut"
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "cut" // a reset may overtake what was sent before it
	}
	_, dated := response.Header["Date"]
	response.Header.Del("Date")
	fmt.Fprintln(&seen, response.Status, dated, response.Header, response.Trailer)
	seen.WriteString(quote(body))
	return seen.String()
}

func TestAWriteBeyondTheLengthCostsNothingElse(t *testing.T) {
	addr := onGyre(t, http.HandlerFunc(scriptedHandler))
	text := request("GET /?Content-Length=1&text=a&flush&text=b")
	assert.Regexp(t, `^200 OK 1 .* false\n"a"\n200 OK`, ask(t, addr, text))
	assert.Regexp(t, `^200 OK .*\n"a"\n$`, askOverHTTP2(t, newClient(t, 2), addr, text))
}

func TestRandomProgramsAnswerAsUnderNetHTTP(t *testing.T) {
	theirs, ours := onNetHTTP(t, http.HandlerFunc(scriptedHandler)), onGyre(t, http.HandlerFunc(scriptedHandler))
	client := newClient(t, 2)
	fields := []string{"A=b", "A=c", "Content-Type=a/b", "Content-Encoding=br", "untyped", "unmeasured", "Trailer=T"}
	steps := []string{
		"status=103", "status=200", "status=204", "status=404", "text=<html>", "flush", "T=u", "A=late", "errors",
		"bytes=1", "bytes=600", "bytes=2047", "bytes=3000", "bytes=4096", "bytes=70000",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var script []string
		for range random.IntN(3) {
			script = append(script, fields[random.IntN(len(fields))])
		}
		for range 1 + random.IntN(6) {
			script = append(script, steps[random.IntN(len(steps))])
		}
		target := "/?" + strings.Join(script, "&")
		text := []string{request("GET " + target), request("HEAD " + target), request("POST /?read&"+target[2:], "Content-Length: 2") + "hi"}[random.IntN(3)]
		assertSame(t, text, ask(t, theirs, text), ask(t, ours, text))
		assertSame(t, "HTTP/2: "+text, askOverHTTP2(t, client, theirs, text), askOverHTTP2(t, client, ours, text))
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
