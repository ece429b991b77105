package reverseproxy_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/reverseproxy"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/transport/oio"
)

func viaOf(http2 bool) string {
	if http2 {
		return "2 gyre"
	}
	return "1.1 gyre"
}

func TestFieldsAndTrailersPassBothWays(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			body, _ := io.ReadAll(got.Body)
			assert.Equal(r, "PUT site //a%2fb?c body 7", fmt.Sprint(got.Method, " ", got.Host, " ", got.RequestURI, " ", string(body), " ", got.Trailer.Get("Sum")))
			assert.Equal(r, []string{"1.0 earlier", viaOf(r.frontHTTP2)}, got.Header["Via"])
			assert.Equal(r, "trailers", got.Header.Get("TE"))
			assert.Empty(r, got.Header["Proxy-Authorization"])
			w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			w.Header().Set("Proxy-Authenticate", "Basic")
			w.Header().Set("Trailer", "Sum")
			w.WriteHeader(http.StatusTeapot)
			_, _ = io.WriteString(w, "tea")
			w.Header().Set("Sum", "8")
		})
		request := r.request("PUT", "//a%2fb?c", io.MultiReader(strings.NewReader("body")), "Via", "1.0 earlier", "TE", "trailers", "Proxy-Authorization", "secret")
		request.Host, request.Trailer = "site", http.Header{"Sum": {"7"}}
		response := r.do(request)
		assert.Equal(r, "418 tea", r.text(response))
		assert.Equal(r, []string{"a=1", "b=2"}, response.Header["Set-Cookie"])
		assert.Empty(r, response.Header["Proxy-Authenticate"])
		assert.Equal(r, viaOf(r.backHTTP2), response.Header.Get("Via"))
		assert.Equal(r, "8", response.Trailer.Get("Sum"))
	})
}

func TestWhatConnectionNamesStopsAtTheProxy(t *testing.T) {
	r := &rig{T: t}
	r.serve(func(w http.ResponseWriter, got *http.Request) {
		_, _ = io.ReadAll(got.Body)
		assert.Equal(t, "site /?q  |127.0.0.1", fmt.Sprint(got.Host, " ", got.RequestURI, " ", got.Header.Get("Hop"), " |", got.Header.Get("X-Forwarded-For")))
		assert.Equal(t, http.Header{"Kept": {"1"}}, got.Trailer)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: Hop\r\nHop: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nHop: 2\r\nKept: 2\r\n\r\n")
		_ = conn.Close()
	})
	_, in := r.raw("POST http://site?q HTTP/1.1\r\nHost: other\r\nConnection: Hop, Host, X-Forwarded-For\r\nHop: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nHop: 2\r\nKept: 1\r\n\r\n")
	response := r.read(in)
	assert.Equal(t, "200 ", r.text(response))
	assert.Empty(t, response.Header["Hop"])
	assert.Equal(t, http.Header{"Kept": {"2"}}, response.Trailer)
}

func TestOnlyATrustedPeerSaysWhereARequestCameFrom(t *testing.T) {
	for network, want := range map[string]string{
		"10.0.0.0/8":  "127.0.0.1|site|http|||",
		"127.0.0.0/8": "192.0.2.1, 127.0.0.1|far|https|for=x|192.0.2.2|192.0.2.3",
	} {
		r := &rig{T: t, trusted: []netip.Prefix{netip.MustParsePrefix(network)}}
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			var values []string
			for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded", "X-Real-IP", "X_Forwarded_For"} {
				values = append(values, strings.Join(got.Header.Values(name), "+"))
			}
			_, _ = io.WriteString(w, strings.Join(values, "|"))
		})
		request := r.request("GET", "/", nil, "X-Forwarded-For", "192.0.2.1", "X-Forwarded-Host", "far", "X-Forwarded-Proto", "https",
			"Forwarded", "for=x", "X-Real-IP", "192.0.2.2", "X_Forwarded_For", "192.0.2.3")
		request.Host = "site"
		assert.Equal(t, "200 "+want, r.text(r.do(request)))
	}
}

func TestMaxForwardsAndCONNECT(t *testing.T) {
	r := &rig{T: t}
	r.serve(func(w http.ResponseWriter, got *http.Request) {
		_, _ = io.WriteString(w, got.Header.Get("Max-Forwards"))
	})
	for asked, want := range map[string]string{"OPTIONS 3": "200 2", "TRACE 1": "200 0", "OPTIONS 0": "200 ", "GET 0": "200 0", "OPTIONS x": "200 x"} {
		method, hops, _ := strings.Cut(asked, " ")
		assert.Equal(t, want, r.text(r.do(r.request(method, "/", nil, "Max-Forwards", hops))), asked)
	}
	assert.Equal(t, 501, r.do(r.request("TRACE", "/", nil, "Max-Forwards", "0")).StatusCode)
	_, in := r.raw("CONNECT site:1 HTTP/1.1\r\n\r\n")
	assert.Equal(t, 501, r.read(in).StatusCode)
}

func TestAnswersWithoutABody(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			if got.Method == "HEAD" {
				w.Header().Set("Content-Length", "99")
			} else {
				w.WriteHeader(304)
			}
		})
		for range 2 {
			assert.EqualValues(r, 99, r.do(r.request("HEAD", "/", nil)).ContentLength)
			assert.Equal(r, "304 ", r.get("/"))
		}
	})
}

func TestInterimResponsesPass(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			if got.URL.Path == "/private" {
				w.WriteHeader(401)
				return
			}
			w.Header().Set("Link", "</a>")
			w.WriteHeader(103)
			body, _ := io.ReadAll(got.Body)
			_, _ = w.Write(body)
		})
		for path, want := range map[string][]string{"/private": {"401 "}, "/": {"103 </a>", "100 ", "200 hi"}} {
			var mu sync.Mutex
			var seen []string
			note := func(text string) { mu.Lock(); seen = append(seen, text); mu.Unlock() }
			request := r.request("PUT", path, strings.NewReader("hi"), "Expect", "100-continue")
			note(r.text(r.do(request.WithContext(httptrace.WithClientTrace(r.ctx, &httptrace.ClientTrace{
				Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
					note(fmt.Sprint(status, " ", header.Get("Link")))
					return nil
				},
			})))))
			assert.Equal(r, want, seen)
		}
	})
}

func TestBodiesOfAnySizeStreamBothWaysAtOnce(t *testing.T) {
	content := make([]byte, 9<<20) // over the server's limit
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	overBothVersions(t, func(r *rig) {
		r.serve(echo)
		body, err := io.ReadAll(r.do(r.request("POST", "/", bytes.NewReader(content))).Body)
		require.NoError(r, err)
		assert.True(r, bytes.Equal(content, body))
	})
}

func TestOnlyTheDefaultLimitIsLiftedAndOnlyForABodyThatIsForwarded(t *testing.T) {
	const large = "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 9000000\r\n\r\n"
	for name, r := range map[string]*rig{
		"the server's": {serverOptions: []http1.Option{http1.WithMaxBody(8 << 20)}},
		"the request's": {edit: func(f *reverseproxy.Forward) {
			assert.NoError(t, f.Request.Configure(http1.WithMaxBody(8<<20)))
		}},
		"not forwarded": {edit: func(f *reverseproxy.Forward) {
			f.To = nil
			_ = f.Writer.Relay(200, f.Request.Body())
		}},
	} {
		r.T = t
		t.Cleanup(func() { assert.Zero(t, r.blamed.Load(), name) })
		r.serve(func(_ http.ResponseWriter, got *http.Request) { _, _ = io.ReadAll(got.Body) })
		_, in := r.raw(large)
		assert.Equal(t, 413, r.read(in).StatusCode, name)
	}
}

func TestWhatIsKeptOfARequestIsCounted(t *testing.T) {
	r, arrived, finish := &rig{T: t, backHTTP2: true}, make(chan struct{}), make(chan struct{})
	r.serve(func(_ http.ResponseWriter, got *http.Request) {
		_, _ = io.ReadAll(got.Body)
		close(arrived)
		<-finish
	})
	large := strings.Repeat("x", 20_000)
	_, in := r.raw("POST / HTTP/1.1\r\nHost: h\r\nLarge: " + large + "\r\nContent-Length: 20000\r\n\r\n" + large)
	r.await(arrived)
	assert.GreaterOrEqual(t, r.group.MemoryStats().InputHeld, int64(3*len(large)), "the head, its copy, and the body's")
	close(finish)
	r.read(in)
	assert.Eventually(t, func() bool { return r.group.MemoryStats().InputHeld == 0 }, patience, time.Millisecond)
}

func TestARequestThatWaitsForAConnectionLeavesWithItsClient(t *testing.T) {
	t.Parallel()
	r := &rig{T: t, clientOptions: []http1.ClientOption{http1.WithPoolLimit(1, 1)}}
	t.Cleanup(func() { assert.Zero(t, r.blamed.Load()) })
	r.serve(func(w http.ResponseWriter, got *http.Request) {
		flush(w, "busy")
		<-got.Context().Done()
	})
	r.do(r.request("GET", "/", nil))
	conn, in := r.raw("GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, conn.CloseWrite())
	assert.Equal(t, 504, r.read(in).StatusCode)
}

func TestASlowSideHoldsTheOtherBack(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		done := make(chan struct{})
		r.serve(func(w http.ResponseWriter, _ *http.Request) {
			defer close(done)
			_ = http.NewResponseController(w).EnableFullDuplex()
			for piece := make([]byte, 64<<10); ; {
				if _, err := w.Write(piece); err != nil {
					return
				}
			}
		})
		response := r.do(r.request("POST", "/", zeros{}))
		last := int64(-1)
		require.Eventually(r, func() bool {
			before := last
			last = r.group.Stats().BytesRead
			return before == last
		}, patience, 50*time.Millisecond)
		held := r.group.MemoryStats()
		assert.Less(r, held.InputHeld+held.OutputHeld, int64(32<<20))
		assert.Less(r, last, int64(128<<20))
		require.NoError(r, response.Body.Close())
		r.await(done)
	})
}

func TestAQuietStreamIsNotCut(t *testing.T) {
	const limit = 30 * time.Millisecond
	overBothVersions(t, func(r *rig) {
		r.serverOptions, r.clientOptions = []http1.Option{http1.WithBodyTimeout(limit)}, []http1.ClientOption{http1.WithBodyTimeout(limit)}
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			echo(w, got)
			time.Sleep(4 * limit)
			flush(w, "3")
		})
		in, out := io.Pipe()
		go func() {
			_, _ = io.WriteString(out, "1")
			time.Sleep(4 * limit)
			_, _ = io.WriteString(out, "2")
			_ = out.Close()
		}()
		assert.Equal(r, "200 123", r.text(r.do(r.request("POST", "/", in, "Content-Type", "application/grpc"))))
	})
}

func TestAClientThatLeavesCancelsItsRequest(t *testing.T) {
	t.Parallel()
	for _, begun := range []bool{false, true} {
		t.Run(fmt.Sprint("begun ", begun), func(t *testing.T) {
			overBothVersions(t, func(r *rig) {
				cancelled := make(chan struct{})
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				r.serve(func(w http.ResponseWriter, got *http.Request) {
					if begun {
						flush(w, "part")
					} else {
						cancel()
					}
					select {
					case <-got.Context().Done():
						close(cancelled)
					case <-time.After(patience):
					}
				})
				_, err := r.client.Do(r.request("GET", "/", nil).WithContext(ctx))
				assert.Equal(r, begun, err == nil)
				cancel()
				r.await(cancelled)
			})
		})
	}
}

func TestAClientThatOnlyStopsSendingIsAnswered(t *testing.T) {
	r := &rig{T: t}
	r.serve(func(w http.ResponseWriter, got *http.Request) { _, _ = io.WriteString(w, got.Header.Get("Via")) })
	conn, in := r.raw("GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, conn.CloseWrite())
	assert.Equal(t, "200 1.0 gyre", r.text(r.read(in)))
}

func TestACutUploadDoesNotPassForAWholeOne(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		in, out := io.Pipe()
		done := make(chan struct{})
		r.serve(func(_ http.ResponseWriter, got *http.Request) {
			defer close(done)
			_, _ = io.ReadFull(got.Body, make([]byte, 4))
			_ = out.CloseWithError(os.ErrInvalid)
			_, err := io.ReadAll(got.Body)
			assert.Error(r, err)
		})
		go func() { _, _ = io.WriteString(out, "part") }()
		_, _ = r.client.Do(r.request("POST", "/", in))
		r.await(done)
	})
}

func TestABackendsFailureIsTold(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		r.edit = func(f *reverseproxy.Forward) {
			if f.Request.Path() == "/slow" {
				f.Options = []http1.Option{http1.WithHeadTimeout(20 * time.Millisecond)}
			}
		}
		cut := make(chan struct{})
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			switch got.URL.Path {
			case "/slow":
				<-got.Context().Done()
			case "/cut":
				flush(w, "part")
				<-cut
			}
			panic(http.ErrAbortHandler)
		})
		assert.Contains(r, r.get("/"), "502 ")
		assert.Contains(r, r.get("/slow"), "504 ")
		assert.EqualValues(r, 2, r.blamed.Load())
		response := r.do(r.request("GET", "/cut", nil))
		close(cut)
		_, err := io.ReadAll(response.Body)
		assert.Error(r, err)
	})
}

func TestAnEarlyRefusalReachesTheClient(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		r.serve(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusRequestEntityTooLarge) })
		for range 5 {
			assert.Equal(r, "413 no\n", r.text(r.do(r.request("POST", "/", bytes.NewReader(make([]byte, 2<<20))))))
		}
	})
}

func TestTheRouteFunctionEditsBothMessages(t *testing.T) {
	r := &rig{T: t}
	r.edit = func(f *reverseproxy.Forward) {
		switch f.Request.Path() {
		case "/own":
			f.To = nil
			_ = f.Writer.RespondText(404, "none")
		case "/panic":
			f.OnAnswer = func(*http1.ResponseHead) { panic("in OnAnswer") }
		default:
			f.Head.Target = "/v2" + f.Head.Target
			f.Head.Header.Del("Host")
			f.Writer.Header().Set("Early", "1")
			f.OnAnswer = func(answer *http1.ResponseHead) {
				answer.Status = 202
				answer.Header.Del("Secret")
			}
		}
	}
	backend := r.backend(func(w http.ResponseWriter, got *http.Request) {
		_, _ = io.ReadAll(got.Body)
		w.Header().Set("Secret", "1")
		user, _, _ := got.BasicAuth()
		_, _ = fmt.Fprint(w, "http://", got.Host, got.RequestURI, " ", user)
	})
	r.start(strings.Replace(backend, "//", "//ann:secret@", 1))
	response := r.do(r.request("GET", "/a", nil))
	assert.Equal(t, "202 "+backend+"/v2/a ann", r.text(response))
	assert.Equal(t, "1", response.Header.Get("Early")+response.Header.Get("Secret"))
	assert.Equal(t, "404 none", r.get("/own"))
	assert.Contains(t, r.get("/panic"), "500 ")
}

func TestAnUnhandledRequestGoesToAnotherBackend(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		named := func(name string) string {
			return r.backend(func(w http.ResponseWriter, got *http.Request) {
				body, _ := io.ReadAll(got.Body)
				_, _ = io.WriteString(w, name+string(body))
			})
		}
		r.start(named("a"), deadAddress(r), named("b"))
		answers, start := map[string]int{}, time.Now()
		for range 12 {
			answers[r.text(r.do(r.request("POST", "/", strings.NewReader("!"))))]++
		}
		assert.Len(r, answers, 2)
		assert.Equal(r, 12, answers["200 a!"]+answers["200 b!"])
		assert.InDelta(r, 1, r.blamed.Load(), float64(time.Since(start)/(2*time.Second)), "a backend that failed is left alone for a while")
	})
}

func TestARequestThatMayHaveBeenHandledGoesNowhereElse(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		var asked atomic.Int32
		crash := func(http.ResponseWriter, *http.Request) { asked.Add(1); panic(http.ErrAbortHandler) }
		r.start(r.backend(crash), r.backend(crash))
		assert.Equal(r, 502, r.do(r.request("POST", "/", nil)).StatusCode)
		assert.EqualValues(r, 1, asked.Load())
	})
}

func TestARequestFailsOnceEachBackendHasBeenTried(t *testing.T) {
	r := &rig{T: t}
	r.start(deadAddress(t), deadAddress(t))
	assert.Contains(t, r.get("/"), "502 ")
	assert.EqualValues(t, 2, r.blamed.Load())
}

func TestBackendsOverTLSAndUnixSockets(t *testing.T) {
	tellVersion := http.HandlerFunc(func(w http.ResponseWriter, got *http.Request) { _, _ = io.WriteString(w, got.Proto) })
	authority := testcert.New(t)
	secure, err := handler.NewTLS(authority.Client())
	require.NoError(t, err)
	for http2, want := range map[bool]string{false: "200 HTTP/1.1", true: "200 HTTP/2.0"} {
		server := httptest.NewUnstartedServer(tellVersion)
		server.TLS, server.EnableHTTP2 = authority.Server(), http2
		server.StartTLS()
		t.Cleanup(server.Close)
		r := &rig{T: t, clientOptions: []http1.ClientOption{http1.WithTLS(secure)}}
		r.start(server.URL)
		assert.Equal(t, want, r.get("/"))

		dir, err := os.MkdirTemp("", "gyre") // a socket's path must be short
		require.NoError(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		listener, err := net.Listen("unix", dir+"/s")
		require.NoError(t, err)
		local := &http.Server{Handler: tellVersion, Protocols: protocols(http2)}
		go func() { _ = local.Serve(listener) }()
		t.Cleanup(func() { _ = local.Close() })
		r = &rig{T: t}
		r.start(map[bool]string{false: "unix:", true: "h2c+unix://"}[http2] + dir + "/s")
		assert.Equal(t, want, r.get("/"))
	}
}

func TestBadBackends(t *testing.T) {
	for address, want := range map[string]string{"": "name a host", "unix:": "path is missing", "ftp://a": "must start with", "http://u:secret@a/api": "has a path"} {
		_, err := reverseproxy.NewBackends("127.0.0.1:1", address)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "backend 2")
		assert.NotContains(t, err.Error(), "secret")
	}
	_, err := reverseproxy.NewBackends()
	assert.Error(t, err)
}

func TestALoopForEachClientStillSharesTheBackendsConnections(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		var seen sync.Map
		r.transport = oio.New()
		r.start(deadAddress(r), r.backend(func(w http.ResponseWriter, got *http.Request) {
			seen.Store(got.RemoteAddr, true)
			body, _ := io.ReadAll(got.Body)
			_, _ = w.Write(body)
		}))
		for size := 1; size < 1<<20; size *= 4 {
			content := strings.Repeat("x", size)
			assert.True(r, "200 "+content == r.text(r.do(r.request("POST", "/", strings.NewReader(content)))))
			r.client.CloseIdleConnections()
		}
		connections := 0
		for range seen.Range {
			connections++
		}
		assert.Equal(r, 1, connections)
	})
}

func TestAShutdownFinishesAnswersAndCutsEventStreams(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		draining := make(chan struct{})
		r.serve(func(w http.ResponseWriter, got *http.Request) {
			w.Header().Set("Content-Type", got.URL.RawQuery)
			flush(w, "data: 1\n\n")
			<-draining
			if got.URL.RawQuery == "text/event-stream" {
				<-got.Context().Done()
			}
		})
		events, other := r.do(r.request("GET", "/?text/event-stream", nil)), r.do(r.request("GET", "/?text/plain", nil))
		ended := make(chan error, 1)
		go func() { ended <- r.group.Shutdown(r.ctx) }()
		assert.Eventually(r, func() bool { return r.group.Next().State() >= core.StateShuttingDown }, patience, time.Millisecond)
		close(draining)
		assert.Equal(r, "200 data: 1\n\n", r.text(other))
		body, err := io.ReadAll(events.Body)
		assert.Equal(r, "data: 1\n\n", string(body))
		assert.Error(r, err, "the backend had not ended the stream")
		assert.NoError(r, <-ended)
	})
}

func TestAPathThatABackendCouldResolveToAnotherIsRefused(t *testing.T) {
	overBothVersions(t, func(r *rig) {
		r.serve(func(http.ResponseWriter, *http.Request) {})
		for target, status := range map[string]int{
			"/public/../admin": 400, "/public/%2e%2E/admin": 400, "/public/..%2Fadmin": 400, "/public/..": 400,
			"/public/..%5Cadmin": 400, "/public/..;/admin": 400, "/./admin": 400,
			"/.well-known/a..b/.../c.": 200, "/diff/a...b?up=../..": 200,
		} {
			assert.Equal(r, status, r.do(r.request("GET", target, nil)).StatusCode, target)
		}
	})
}
