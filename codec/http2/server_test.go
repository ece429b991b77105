package http2_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestARequestLooksAsItDoesInHTTP1(t *testing.T) {
	var r *http1.Request
	p := dial(t, func(w http1.ResponseWriter, request *http1.Request) {
		r = request
		for _, name := range []string{"Connection", "Keep-Alive", "Transfer-Encoding", "X-Mixed-Case"} {
			w.Header().Set(name, "x")
		}
		w.Header().Set("X-Long", strings.Repeat("#", 40<<10))
		_ = w.Respond(200, []byte("unsent"))
	})
	p.headers(1, true, request("HEAD", "/a%20b?c=d", "cookie", "a=1", "accept", "*/*", "cookie", "b=2")...)
	answer := p.stream(1)
	assert.Equal(t, []string{"HEAD", "/a b", "c=d", "example.test", "HTTP/2.0", "a=1; b=2", "*/*"},
		[]string{r.Method(), r.Path(), r.RawQuery(), r.Host(), r.Version(), r.Header().Get("Cookie"), r.Header().Get("Accept")})
	require.Len(t, answer.heads, 1)
	assert.NotEmpty(t, answer.heads[0]["date"])
	delete(answer.heads[0], "date")
	assert.Equal(t, map[string]string{":status": "200", "content-length": "6", "x-mixed-case": "x", "x-long": strings.Repeat("#", 40<<10)}, answer.heads[0])
	assert.Empty(t, answer.body)
	assert.True(t, answer.ended)
}

func TestBodiesGoBothWaysWithContinueAndTrailers(t *testing.T) {
	p := dial(t, site)
	p.set(xhttp2.SettingInitialWindowSize, 4)
	p.post(1, "/echo", "expect", "100-continue")
	assert.Equal(t, "100", p.stream(1).status())
	p.data(1, false, "one")
	assert.Equal(t, "one", string(p.stream(1).body))
	p.data(1, false, "two")
	p.headers(1, true, "sum", "6")
	assert.Len(t, p.stream(1).heads, 2, "the trailers wait behind the data")
	p.widen(1, 2)
	assert.Equal(t, "onetwo", string(p.stream(1).body))
	assert.Equal(t, map[string]string{"sum": "6"}, p.stream(1).heads[2])
	assert.True(t, p.stream(1).ended)
	p.requireNothingHeld()
}

func TestAnEarlyAnswerIsFollowedByAResetButNotAtOnce(t *testing.T) {
	p := dial(t, site)
	p.post(1, "/")
	p.fill(1, 50_000)
	assert.True(t, p.stream(1).ended)
	assert.Empty(t, p.stream(1).reset)
	p.ch.Loop().Advance(time.Second)
	assert.Equal(t, "NO_ERROR", p.stream(1).reset)
	p.fill(1, 50_000)
	p.requireUsable(3)
	p.requireNothingHeld()
}

func TestACutAnswerArrivesAsFarAsItWentAndIsReset(t *testing.T) {
	p := dial(t, site)
	p.get(1, "/cut")
	p.sync()
	p.openWindows()
	assert.Len(t, p.stream(1).body, 100<<10)
	assert.False(t, p.stream(1).ended)
	assert.Equal(t, "INTERNAL_ERROR", p.stream(1).reset)
	p.requireUsable(3)
}

func TestAHandlerHearsThatItsClientHasGone(t *testing.T) {
	for name, leave := range map[string]func(*peer){
		"a reset":       func(p *peer) { p.reset(1, http2.CodeCancel) },
		"a FIN":         func(p *peer) { p.ch.FeedEOF() },
		"a cut frame":   func(p *peer) { p.ch.FeedString("\x00\x00"); p.ch.FeedEOF() },
		"a broken link": func(p *peer) { p.ch.FeedError(errors.New("broken")) },
	} {
		for _, written := range []int{0, len(big)} {
			t.Run(name, func(t *testing.T) {
				var ctx context.Context
				var writer http1.ResponseWriter
				p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
					ctx, writer = r.Context(), w
					_, _ = w.Write(big[:written])
				})
				p.get(1, "/")
				p.sync()
				leave(p)
				p.requireNothingHeld()
				assert.Error(t, ctx.Err())
				assert.ErrorIs(t, writer.End(), net.ErrClosed)
				assert.Equal(t, name != "a reset", p.ch.OutputEnded())
			})
		}
	}
}

var echo = core.OnMessage(func(c *core.Context, b *core.Buffer) { c.Write(b) })

func TestATunnelIsAChannel(t *testing.T) {
	for name, head := range map[string][]string{
		"CONNECT":          {":method", "CONNECT", ":authority", "example.test:443"},
		"extended CONNECT": request("CONNECT", "/chat", ":protocol", "websocket"),
	} {
		t.Run(name, func(t *testing.T) {
			var accept func()
			var tunnel *core.Channel
			p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
				assert.True(t, r.Upgrading())
				accept = func() { w.Upgrade(adding(echo)).OnComplete(func(ch *core.Channel, _ error) { tunnel = ch }) }
			})
			p.headers(1, false, head...)
			p.data(1, false, "early ")
			p.sync()
			accept()
			assert.Equal(t, "200", p.stream(1).status())
			assert.NotContains(t, p.stream(1).heads[0], "content-length")
			p.data(1, false, "late")
			assert.Equal(t, "early late", string(p.stream(1).body))
			assert.NotSame(t, p.ch.Channel, tunnel)
			p.ch.Loop().Advance(time.Hour)
			p.data(1, true, "!")
			assert.Equal(t, "early late!", string(p.stream(1).body))
			assert.True(t, p.stream(1).ended)
			assert.False(t, tunnel.Active())
			assert.NoError(t, tunnel.Err())
			p.requireNothingHeld()
		})
	}
}

func TestAHijackAsksForHTTP1(t *testing.T) {
	var failure error
	p := dial(t, func(w http1.ResponseWriter, _ *http1.Request) {
		w.Hijack(adding(echo)).OnComplete(func(_ *core.Channel, err error) { failure = err })
	})
	p.get(1, "/")
	assert.Equal(t, "HTTP_1_1_REQUIRED", p.stream(1).reset)
	assert.ErrorIs(t, failure, errors.ErrUnsupported)
}

func TestShutdownSendsTwoGoAwaysAndLosesNoRequest(t *testing.T) {
	for _, answersPing := range []bool{true, false} {
		p := dial(t, site)
		p.post(1, "/gather")
		p.get(3, "/big")
		p.sync()
		loop := p.ch.Loop()
		loop.Shutdown()
		loop.Await(func() bool { p.sync(); return len(p.pings) > 0 })
		assert.Equal(t, []goAway{{1<<31 - 1, 0}}, p.goAways)
		p.post(5, "/gather") // It was on its way.
		if answersPing {
			_ = p.WritePing(true, p.pings[0])
		} else {
			p.sync()
			loop.Advance(time.Second)
		}
		p.get(7, "/")
		p.sync()
		assert.Equal(t, []goAway{{1<<31 - 1, 0}, {5, 0}}, p.goAways)
		p.data(1, true, "first")
		p.data(5, true, "second")
		p.sync()
		assert.False(t, p.ch.OutputEnded())
		p.openWindows()
		assert.Equal(t, big, p.stream(3).body)
		assert.Equal(t, "firstsecond", string(p.stream(1).body)+string(p.stream(5).body))
		assert.Empty(t, p.stream(7).heads)
		assert.True(t, p.ch.OutputEnded())
		assert.NoError(t, p.ch.Err())
	}
}

func TestClosingTheConnectionSendsWhatWasWritten(t *testing.T) {
	p := dial(t, site)
	p.get(1, "/big")
	p.sync()
	p.ch.Close()
	p.sync()
	p.openWindows()
	assert.Equal(t, big, p.stream(1).body)
	assert.True(t, p.stream(1).ended)
	assert.Equal(t, []goAway{{1, 0}}, p.goAways)
	assert.True(t, p.ch.OutputEnded())
}

func TestTheServerHoweverTheInputIsSplit(t *testing.T) {
	outcome := looptest.CheckSplits(t, conversation(), serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		w.Header().Set("Date", "today")
		r.Body().Gather(100, func(body []byte, err error) {
			if err == nil {
				_ = w.RespondText(200, r.Header().Get("Cookie")+r.Body().Trailer().Get("checksum")+string(body[:min(len(body), 5)]))
			}
		})
	}))
	assert.Contains(t, string(outcome.Output), "a=1; b=2")
	assert.Contains(t, string(outcome.Output), "12hello")
}

// FuzzServer checks that whatever a client sends, the server sends valid frames, and holds
// nothing once the client has gone.
func FuzzServer(f *testing.F) {
	f.Add(conversation()[len(http2.Preface):], uint8(50))
	s := newScript()
	repeat(3, func(i uint32) { s.get(1+2*i, []string{"/big", "/cut", "/"}[i]) })
	s.widen(0, 20_000)
	s.widen(1, 20_000)
	s.reset(3, 0)
	f.Add(s.unsent.Bytes(), uint8(7))
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		p := dialOn(t, looptest.NewLoop(t, nothingLogged(t)), serving(t, func(w http1.ResponseWriter, r *http1.Request) {
			if r.Upgrading() {
				w.Upgrade(adding(echo))
			} else if r.Path() != "/panic" {
				site(w, r)
			}
		}, http2.WithMaxStreams(8)))
		p.feed(input, int(piece)+1)
	})
}

func TestShutdownClosesTunnels(t *testing.T) {
	p := dial(t, func(w http1.ResponseWriter, _ *http1.Request) { w.Upgrade(adding(echo)) })
	p.headers(1, false, ":method", "CONNECT", ":authority", "example.test:443")
	p.sync()
	loop := p.ch.Loop()
	loop.Shutdown()
	loop.Await(func() bool { p.sync(); return len(p.pings) > 0 })
	_ = p.WritePing(true, p.pings[0])
	loop.Await(func() bool { p.sync(); return p.ch.OutputEnded() })
	assert.True(t, p.stream(1).ended)
}

func TestAKeptRequestTouchesNoLaterStream(t *testing.T) {
	var writers []http1.ResponseWriter
	var requests []*http1.Request
	p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
		writers, requests = append(writers, w), append(requests, r)
		site(w, r)
	})
	p.get(1, "/")
	p.get(3, "/never")
	p.sync()
	w, r := writers[0], requests[0]
	_, err := w.Write([]byte("late"))
	assert.ErrorIs(t, err, http1.ErrAnswered)
	assert.False(t, w.Writable())
	w.Abort(nil)
	w.Hijack(adding(echo))
	_ = errors.Join(r.Configure(http1.WithStallTimeout(time.Second)), r.Body().Close())
	assert.Equal(t, &heard{}, p.stream(3))
	require.NoError(t, writers[1].RespondText(200, "its own"))
	assert.Equal(t, "its own", string(p.stream(3).body))
}
