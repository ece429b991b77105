package http1_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestAnswersOnTheWire(t *testing.T) {
	whole := func(status int, body string) http1.Handler {
		return func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(status, []byte(body)) }
	}
	streamed := func(w http1.ResponseWriter, _ *http1.Request) {
		_, _ = io.WriteString(w, "ab")
		_, _ = w.Write(nil)
		_, _ = io.WriteString(w, "0123456789")
		w.Trailer().Set("Sum", "1")
		_ = w.End()
	}
	hinted := func(w http1.ResponseWriter, _ *http1.Request) {
		var hints http1.Header
		hints.Add("Link", "</a>")
		_ = w.Inform(103, &hints)
		_ = w.Respond(204, nil)
	}
	const ok, head, old = "HTTP/1.1 200 OK\r\n", "HEAD / HTTP/1.1\r\nHost: h\r\n\r\n", "GET / HTTP/1.0\r\n\r\n"
	const oldKept = "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"
	for name, c := range map[string]struct {
		request string
		handler http1.Handler
		want    string
		closes  bool
	}{
		"whole":              {get, whole(200, "hi"), ok + "Content-Length: 2\r\n\r\nhi", false},
		"unknown status":     {get, whole(799, ""), "HTTP/1.1 799 status code 799\r\nContent-Length: 0\r\n\r\n", false},
		"304":                {get, whole(304, ""), "HTTP/1.1 304 Not Modified\r\n\r\n", false},
		"HEAD":               {head, whole(200, "hi"), ok + "Content-Length: 2\r\n\r\n", false},
		"HEAD, streamed":     {head, streamed, ok + "\r\n", false},
		"chunks":             {get, streamed, ok + chunked + "\r\n\r\n2\r\nab\r\na\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n", false},
		"interim":            {get, hinted, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", false},
		"1.0":                {old + get, whole(200, "hi"), ok + "Content-Length: 2\r\nConnection: close\r\n\r\nhi", true},
		"1.0, kept":          {oldKept, whole(200, "hi"), ok + "Content-Length: 2\r\nConnection: keep-alive\r\n\r\nhi", false},
		"1.0, streamed":      {oldKept, streamed, ok + "Connection: close\r\n\r\nab0123456789", true},
		"1.0 has no interim": {oldKept, hinted, "HTTP/1.1 204 No Content\r\nConnection: keep-alive\r\n\r\n", false},
		"the client closes":  {post("Connection: x, CLOSE") + get, whole(200, ""), ok + "Content-Length: 0\r\nConnection: close\r\n\r\n", true},
		"the handler closes": {get + get, func(w http1.ResponseWriter, _ *http1.Request) {
			w.Header().Set("connection", "close")
			_ = w.Respond(200, nil)
		}, ok + "connection: close\r\nContent-Length: 0\r\n\r\n", true},
		"the handler cannot frame": {get, func(w http1.ResponseWriter, _ *http1.Request) {
			w.Header().Set("Content-Length", "9")
			w.Header().Set("Transfer-Encoding", "chunked")
			w.Header().Add("Set-Cookie", "a")
			w.Header().Add("Set-Cookie", " b ")
			_ = w.RespondText(200, "hi")
		}, ok + "Set-Cookie: a\r\nSet-Cookie: b\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: 2\r\n\r\nhi", false},
		"trailers are relayed": {post(chunked) + "2\r\nhi\r\n0\r\nA: b\r\n\r\n", echo, ok + chunked + "\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, c.handler)
			s.FeedString(c.request)
			assert.Equal(t, c.want, s.sent())
			assert.Equal(t, c.closes, s.OutputEnded())
			assert.Empty(t, s.log.String())
		})
	}
}

func TestDateFollowsTheClock(t *testing.T) {
	s := newSession(t, tellPath)
	for range 2 {
		s.FeedString(get)
		assert.Contains(t, string(s.Output()), s.Loop().Now().UTC().Format("Date: Mon, 02 Jan 2006 15:04:05 GMT\r\n"))
		s.Loop().Advance(time.Second)
	}
}

func TestTheFormsOfATarget(t *testing.T) {
	for line, want := range map[string][3]string{
		"GET /a%20b/../c?d=%zz&e?":  {"h", "/a b/../c", "d=%zz&e?"},
		"GET //x":                   {"h", "//x", ""},
		"GET http://other:1/p?q":    {"other:1", "/p", "q"},
		"GET HTTPS://[::1]?q":       {"[::1]", "/", "q"},
		"CONNECT /_goRPC_":          {"h", "/_goRPC_", ""},
		"OPTIONS *":                 {"h", "*", ""},
		"CONNECT example.test:8443": {"example.test:8443", "", ""},
	} {
		var p postponed
		newSession(t, p.serve).FeedString(line + " HTTP/1.1\r\nHost: h\r\n\r\n")
		require.Len(t, p.r, 1, line)
		r := p.r[0]
		assert.Equal(t, line, r.Method()+" "+r.Target())
		assert.Equal(t, want, [3]string{r.Host(), r.Path(), r.RawQuery()}, line)
	}
}

func TestLateAnswersGoOutInOrder(t *testing.T) {
	s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
		if len(r.Path())%2 == 0 {
			go tellPath(w, r)
		} else {
			tellPath(w, r)
		}
	})
	var requests string
	var want []string
	for i := range 300 {
		requests += getOf(fmt.Sprint("/", i))
		want = append(want, fmt.Sprint("200 /", i))
	}
	s.FeedString(requests)
	s.FeedEOF()
	s.Loop().Await(s.OutputEnded)
	assert.Equal(t, want, s.answers())
}

func TestOnlyTheFirstAnswerCounts(t *testing.T) {
	server, err := http1.NewServer(func() http1.Handler {
		var earlier *http1.ResponseWriter
		return func(w http1.ResponseWriter, r *http1.Request) {
			if earlier != nil {
				earlier.Header().Set("Stale", "yes")
				assert.ErrorIs(t, earlier.RespondText(500, "stale"), http1.ErrAnswered)
				earlier.Abort(nil)
			}
			tellPath(w, r)
			assert.ErrorIs(t, w.Respond(500, nil), http1.ErrAnswered)
			earlier = &w
		}
	}())
	require.NoError(t, err)
	s := &session{Channel: looptest.NewLoop(t, core.WithScribbling(false)).NewChannel(server.Serve), t: t}
	s.FeedString(getOf("/a") + getOf("/b"))
	assert.Equal(t, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n/aHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n/b", s.sent())
}

func TestAKeptRequestStaysWhatItWas(t *testing.T) {
	var kept postponed
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		kept.serve(w, r)
		w.Header().Set("For", r.Header().Get("Authorization"))
		tellPath(w, r)
	})
	require.NoError(t, err)
	loop := looptest.NewLoop(t, core.WithScribbling(false))
	names := []string{"ann", "bob", "cat"}
	for _, name := range names {
		loop.NewChannel(server.Serve).FeedString(post("Authorization: "+name, sized(3)) + name + post("Authorization: "+name))
	}
	for i, r := range kept.r {
		assert.Equal(t, names[i/2], r.Header().Get("Authorization"))
		assert.Equal(t, names[i/2], kept.w[i].Header().Get("For"))
		body, err := io.ReadAll(r.Body())
		require.NoError(t, err)
		assert.Equal(t, []string{names[i/2], ""}[i%2], string(body))
	}
	assert.Len(t, kept.r, 6)
}

func TestTheHandlerHearsThatTheClientHasGone(t *testing.T) {
	t.Run("by a reset", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(get)
		ctx := p.r[0].Context()
		require.NoError(t, ctx.Err())
		s.FeedError(errors.New("reset"))
		assert.Error(t, ctx.Err())
		assert.ErrorIs(t, p.w[0].Respond(200, nil), net.ErrClosed)
	})
	t.Run("by FIN, and may still answer", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(get)
		s.FeedEOF()
		assert.Error(t, p.r[0].Context().Err())
		assert.NoError(t, p.w[0].RespondText(200, "late"))
		assert.Equal(t, []string{"200 late"}, s.answers())
		assert.True(t, s.OutputEnded())
	})
	t.Run("and cannot keep the connection by never answering", func(t *testing.T) {
		s := newSession(t, new(postponed).serve)
		s.FeedString(get)
		s.Loop().Advance(time.Hour)
		assert.False(t, s.OutputEnded())
		s.FeedEOF()
		s.Loop().Advance(2 * time.Minute)
		s.refused(503)
	})
	t.Run("or that the answer has ended", func(t *testing.T) {
		var p postponed
		newSession(t, p.serve).FeedString(get)
		require.NoError(t, p.w[0].Respond(200, nil))
		assert.ErrorIs(t, context.Cause(p.r[0].Context()), http1.ErrAnswered)
	})
}

func TestLimitsByDefault(t *testing.T) {
	largest := strings.Repeat("a", 8<<20)
	padded := func(size int) string { return post("X: " + strings.Repeat("x", size-len(post("X: ")))) }
	fields := func(count int) string { return post(strings.Split(strings.Repeat(",A: b", count-1)[1:], ",")...) }
	for name, c := range map[string]struct {
		within, past string
		status       int
	}{
		"request line": {getOf("/" + strings.Repeat("a", 8000)), getOf("/" + strings.Repeat("a", 32<<10)), 414},
		"head":         {padded(32 << 10), padded(32<<10 + 1), 431},
		"fields":       {fields(128), fields(129), 431},
		"sized body":   {post(sized(8 << 20)), post(sized(8<<20 + 1)), 413},
		"chunked body": {post(chunked) + "800000\r\n" + largest, post(chunked) + "1\r\na\r\n800000\r\n" + largest, 413},
		"trailers":     {post(chunked) + "0\r\n" + strings.Repeat("A: b\r\n", 128), post(chunked) + "0\r\n" + strings.Repeat("A: b\r\n", 129), 431},
		"chunk line":   {post(chunked) + "1;" + strings.Repeat("a", 4092) + "\r\n", post(chunked) + "1;" + strings.Repeat("a", 4093) + "\r\n", 400},
		"extensions":   {post(chunked) + strings.Repeat("1;abcdefgh\r\na\r\n", 9000), post(chunked) + strings.Repeat("1;"+strings.Repeat("a", 999)+"\r\na\r\n", 20), 400},
	} {
		t.Run(name, func(t *testing.T) {
			served := 0
			take := func(_ http1.ResponseWriter, r *http1.Request) {
				served++
				r.Body().Stream(func([]byte) {}, func(error) {})
			}
			s := newSession(t, take)
			s.FeedString(c.within)
			assert.Equal(t, 1, served)
			assert.Empty(t, s.sent())

			s = newSession(t, take)
			s.FeedString(c.past)
			s.refused(c.status)
			assert.ErrorIs(t, s.Err(), codec.ErrFrameTooLong)
			assert.Empty(t, s.log.String())
		})
	}
}

func TestThePipelineIsBounded(t *testing.T) {
	t.Run("in requests", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve, http1.WithMaxPipelined(2))
		for round := range 3 { // the count is of those that wait together
			s.FeedString(get + get + get)
			for i := range 3 {
				require.NoError(t, p.w[3*round+i].Respond(200, nil))
				assert.Equal(t, []string{"200 "}, s.answers())
			}
		}
		s.FeedString(get + get + get + get)
		for i := range 3 {
			require.NoError(t, p.w[9+i].Respond(200, nil))
			s.Loop().Run()
		}
		assert.Regexp(t, `^\[200  200  200  429 .*\n\]$`, fmt.Sprint(s.answers()))
		assert.True(t, s.OutputEnded())
	})
	t.Run("in bytes", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(get, get)
		assert.True(t, s.Reading())
		s.FeedString(strings.Repeat(get, 1000))
		assert.False(t, s.Reading())
		for i := range 1002 {
			require.NoError(t, p.w[i].Respond(200, nil))
			s.Loop().Run()
		}
		assert.True(t, s.Reading())
	})
}

func TestTimeouts(t *testing.T) {
	t.Run("a trickled head", func(t *testing.T) {
		s := newSession(t, tellPath)
		s.Loop().Advance(time.Minute)
		for i := range 10 {
			require.False(t, s.OutputEnded())
			s.FeedString(get[i : i+1])
			s.Loop().Advance(time.Second)
		}
		s.refused(408)
		assert.ErrorIs(t, s.Err(), os.ErrDeadlineExceeded)
	})
	t.Run("each head has its own time", func(t *testing.T) {
		s := newSession(t, tellPath)
		s.FeedString(get[:5])
		for range 5 {
			s.Loop().Advance(9 * time.Second)
			s.FeedString(get[5:] + get[:5])
		}
		assert.Len(t, s.answers(), 5)
		assert.False(t, s.OutputEnded())
	})
	t.Run("a trickled body", func(t *testing.T) {
		s := newSession(t, gatherAndEcho)
		s.FeedString(post(sized(1 << 20)))
		for range 3 {
			s.Loop().Advance(29 * time.Second)
			s.Feed(make([]byte, 16<<10))
		}
		for range 30 {
			require.False(t, s.OutputEnded())
			s.FeedString("x")
			s.Loop().Advance(time.Second)
		}
		s.refused(408)
	})
	t.Run("a body that the handler holds back", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(post(sized(200_000)), strings.Repeat("x", 100_000))
		assert.False(t, s.Reading())
		s.Loop().Advance(time.Hour)
		gatherAndEcho(p.w[0], p.r[0])
		s.FeedString(strings.Repeat("x", 100_000))
		assert.Equal(t, []string{"200 " + strings.Repeat("x", 200_000)}, s.answers())
	})
	t.Run("idleness", func(t *testing.T) {
		s := newSession(t, tellPath)
		for range 3 {
			s.Loop().Advance(119 * time.Second)
			s.FeedString(get)
		}
		assert.Len(t, s.answers(), 3)
		s.Loop().Advance(2 * time.Minute)
		assert.Empty(t, s.sent())
		assert.True(t, s.OutputEnded())
	})
	t.Run("a client that stops reading", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.LimitOutput(10)
		s.FeedString(get)
		_, err := p.w[0].Write(make([]byte, 100_000))
		require.NoError(t, err)
		room := p.w[0].WhenWritable()
		s.Loop().Advance(59 * time.Second)
		assert.True(t, s.Active())
		s.Loop().Advance(time.Minute)
		_, err = room.Wait(t.Context())
		assert.ErrorIs(t, err, core.ErrStalled)
	})
	t.Run("none", func(t *testing.T) {
		s := newSession(t, tellPath, http1.WithHeadTimeout(0), http1.WithIdleTimeout(-1))
		s.Loop().Advance(time.Hour)
		s.FeedString("G")
		s.Loop().Advance(time.Hour)
		assert.False(t, s.OutputEnded())
	})
}

func TestAFaultOfTheProgramCostsOneConnection(t *testing.T) {
	withField := func(name, value string) http1.Handler {
		return func(w http1.ResponseWriter, _ *http1.Request) {
			w.Header().Set(name, value)
			assert.ErrorIs(t, w.Respond(200, nil), http1.ErrInvalidMessage)
		}
	}
	for name, handler := range map[string]http1.Handler{
		"a panic": func(http1.ResponseWriter, *http1.Request) { panic("boom") },
		"a panic in Gather": func(_ http1.ResponseWriter, r *http1.Request) {
			r.Body().Gather(9, func([]byte, error) { panic("boom") })
		},
		"a line break":        withField("A", "b\r\nInjected: c"),
		"a NUL":               withField("A", "\x00"),
		"a colon in the name": withField("Injected: c\r\nA", "b"),
		"no name":             withField("", "b"),
		"an interim status":   func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(100, nil) },
		"no status":           func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(1000, nil) },
		"a body with 204":     func(w http1.ResponseWriter, _ *http1.Request) { _ = w.RespondText(204, "x") },
		"an unasked upgrade":  upgradeToUpper,
		"a nil body to relay": func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Relay(200, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, handler)
			s.FeedString(post(sized(1))+"x", get)
			s.refused(500)
			assert.Equal(t, 1, strings.Count(s.log.String(), "level="), s.log)
		})
	}
}

func TestABrokenStreamDoesNotPassForWhole(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\n"
	for name, c := range map[string]struct {
		length int64
		finish func(http1.ResponseWriter)
		want   string
	}{
		"too short": {3, func(w http1.ResponseWriter) { _ = w.End() }, head + "Content-Length: 3\r\n\r\nab"},
		"too long":  {3, func(w http1.ResponseWriter) { _, _ = io.WriteString(w, "cd") }, head + "Content-Length: 3\r\n\r\nab"},
		"aborted":   {-1, func(w http1.ResponseWriter) { w.Abort(nil) }, head + chunked + "\r\n\r\n2\r\nab\r\n"},
		"a panic":   {-1, func(http1.ResponseWriter) { panic("boom") }, head + chunked + "\r\n\r\n2\r\nab\r\n"},
		"a bad trailer": {-1, func(w http1.ResponseWriter) {
			w.Trailer().Set("A", "\n")
			_ = w.End()
		}, head + chunked + "\r\n\r\n2\r\nab\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) {
				_ = w.Start(200, c.length)
				_, _ = io.WriteString(w, "ab")
				c.finish(w)
			})
			s.FeedString(get + get)
			assert.Equal(t, c.want, s.sent())
			assert.True(t, s.OutputEnded())
			assert.Error(t, s.Err())
		})
	}
}

func TestShutdown(t *testing.T) {
	var p postponed
	server, err := http1.NewServer(p.serve)
	require.NoError(t, err)
	loop := looptest.NewLoop(t)
	connect := func(input string) *session {
		s := &session{Channel: loop.NewChannel(server.Serve), t: t}
		s.FeedString(input)
		return s
	}
	idle, asked, asking := connect(""), connect(get+get), connect(get[:5])
	paused := connect("")
	paused.Pause()
	loop.Shutdown()
	loop.Await(idle.OutputEnded)
	loop.Await(paused.OutputEnded)
	asking.FeedString(get[5:])
	require.Len(t, p.w, 2)
	for i, s := range []*session{asked, asking} {
		assert.False(t, s.OutputEnded())
		require.NoError(t, p.w[i].Respond(200, nil))
		s.refused(200)
	}
}

func TestOptionsAreChecked(t *testing.T) {
	_, err := http1.NewServer(nil)
	assert.ErrorContains(t, err, "nil")
	_, err = http1.NewServer(tellPath, http1.WithMaxHead(0))
	assert.ErrorContains(t, err, "WithMaxHead")
	_, err = http1.NewClient(newGroup(t), http1.WithMaxPipelined(1))
	assert.ErrorContains(t, err, "WithMaxPipelined does not apply")
	_, err = http1.NewClient(newGroup(t), nil)
	assert.ErrorContains(t, err, "an option is nil")
	assert.ErrorContains(t, looptest.NewChannel(t).Pipeline().Add(http1.ClientCodec(http1.WithHeadTimeout(1))), "does not apply")
}

func TestNothingOfARequestReachesTheNext(t *testing.T) {
	var shared http1.Header
	shared.Add("Shared", "1")
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		assert.NoError(t, r.Context().Err())
		seen := listed(r.Header()) + listed(w.Header()) + listed(w.Trailer())
		w.Trailer().Add("Late", "1")
		w.Header().Add("Own", "1")
		switch r.Path() {
		case "/add":
			r.Header().Add("B", "2")
		case "/del":
			r.Header().Del("A")
		case "/set":
			r.Header().Set("A", "2")
		case "/assign":
			*r.Header(), *w.Header() = shared, shared
		}
		_ = w.RespondText(200, seen)
	})
	require.NoError(t, err)
	s := &session{Channel: looptest.NewLoop(t, core.WithScribbling(false)).NewChannel(server.Serve), t: t}
	var requests string
	var want []string
	for _, path := range []string{"/", "/longer", "/", "/add", "/del", "/set", "/assign", "/"} {
		requests += "GET " + path + " HTTP/1.1\r\nHost: h\r\nA: 1\r\n\r\n"
		want = append(want, "200 Host=h|A=1|")
	}
	s.FeedString(requests + "GET / HTTP/1.1\r\nHost: h\r\nA: 3\r\n\r\n" + get)
	assert.Equal(t, append(want, "200 Host=h|A=3|", "200 Host=h|"), s.answers())
	assert.Equal(t, "Shared=1|", listed(&shared))
}
