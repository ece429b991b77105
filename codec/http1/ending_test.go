package http1_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

// A write that meets EPIPE ends the output as CloseWrite does, and leaves the channel open.
func TestNobodyWaitsForAnOutputThatHasEnded(t *testing.T) {
	var p postponed
	s := newSession(t, p.serve)
	s.FeedString(get)
	require.NoError(t, p.w[0].Start(200, -1))
	s.CloseWrite()
	var waited error
	p.w[0].WhenWritable().OnComplete(func(_ struct{}, err error) { waited = err })
	s.Loop().Run()
	assert.ErrorIs(t, waited, net.ErrClosed)
	_, err := p.w[0].Write([]byte("lost"))
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.Error(t, p.r[0].Context().Err())
}

func TestBytesBehindARefusedConnectAreNoRequest(t *testing.T) {
	s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(407, nil) })
	s.FeedString("CONNECT h:1 HTTP/1.1\r\nHost: h:1\r\n\r\n" + get)
	s.refused(407)
}

func TestAnUpgradeGivesTheChannelItsOwnStallTimeoutBack(t *testing.T) {
	const own = time.Hour
	var p postponed
	s := newSession(t, p.serve)
	require.NoError(t, s.Configure(core.WithStallTimeout(own)))
	s.LimitOutput(0)
	s.FeedString(get + upgradeRequest)
	require.NoError(t, p.w[0].Respond(200, patternOf(100<<10)))
	s.Loop().Run()
	upgradeToUpper(p.w[1], p.r[1])
	s.Loop().Advance(own / 2)
	require.True(t, s.Active())
	s.Loop().Advance(own)
	assert.ErrorIs(t, s.Err(), core.ErrStalled)
}

// This is for the race detector.
func TestAKeptWriterMayBeUsedWhileOtherRequestsAreAnswered(t *testing.T) {
	outcomes := make(chan error, 2)
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		tellPath(w, r)
		go func() {
			w.Header().Set("Late", "1")
			outcomes <- w.End()
		}()
	})
	require.NoError(t, err)
	looptest.NewLoop(t, core.WithScribbling(false)).NewChannel(server.Serve).FeedString(get + get)
	assert.ErrorIs(t, <-outcomes, http1.ErrAnswered)
	assert.ErrorIs(t, <-outcomes, http1.ErrAnswered)
}

// The failure comes back to the server inside its own write.
func TestALateAnswerThatAnEncoderRefusesEndsItsConnection(t *testing.T) {
	var p postponed
	server, err := http1.NewServer(p.serve)
	require.NoError(t, err)
	refused := errors.New("refused")
	ch := looptest.NewLoop(t, (&logbook{}).option()).NewChannel(func(ch *core.Channel) error {
		return errors.Join(ch.Pipeline().Add(core.OnWrite(func(*core.Context, *core.Buffer) error { return refused })), server.Serve(ch))
	})
	ch.FeedString(get)
	require.NoError(t, ch.Channel.Loop().Execute(func() { _ = p.w[0].Start(200, -1) }))
	ch.Loop().Run()
	assert.ErrorIs(t, ch.Err(), refused)
	assert.Error(t, p.r[0].Context().Err())
}

func TestAPanicInABodysCallbackIsLoggedOnce(t *testing.T) {
	explode := func([]byte, error) { panic("boom") }
	t.Run("after the client has gone", func(t *testing.T) {
		s := newSession(t, func(_ http1.ResponseWriter, r *http1.Request) { r.Body().Gather(9, explode) })
		s.FeedString(post(sized(2)) + "a")
		s.FeedEOF()
		s.Loop().Run()
		assert.Equal(t, 1, strings.Count(s.log.String(), "level=ERROR"), s.log)
	})
	for name, c := range map[string]struct {
		response string
		take     func(*http1.Body)
	}{
		"at the end of a response": {okResponse, func(b *http1.Body) { b.Gather(9, explode) }},
		"inside a response":        {okResponse[:len(okResponse)-1], func(b *http1.Body) { b.Stream(func([]byte) { panic("boom") }, func(error) {}) }},
	} {
		t.Run(name, func(t *testing.T) {
			log := &logbook{}
			group := newGroup(t, log.option())
			response, err := newClient(t, group).Do(testContext(t), &http1.ClientRequest{URL: scripted(t, stalling(c.response))})
			require.NoError(t, err)
			c.take(response.Body)
			eventually(t, func() bool { return strings.Contains(log.String(), "boom") })
			require.NoError(t, group.Shutdown(testContext(t)))
			assert.Equal(t, 1, strings.Count(log.String(), "level=ERROR"), log)
		})
	}
}

func TestAClientThatHasGoneIsNoticed(t *testing.T) {
	for name, behind := range map[string]string{"a stray line end": "\r\n", "a second request": get, "half of one": "GE"} {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(get, behind)
		s.FeedEOF()
		assert.Error(t, p.r[0].Context().Err(), name)
		s.Abort(nil)
	}
	if runtime.GOOS != "linux" {
		return // elsewhere a FIN behind unread input shows only after a keep-alive probe
	}
	for name, input := range map[string]string{
		"behind pipelined requests": strings.Repeat(get, 1000),
		"behind an unread body":     post(sized(1<<20)) + strings.Repeat("x", 70_000),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			asked, heard := make(chan *core.Channel, 1000), make(chan struct{}, 1000)
			conn := dial(t, serveOn(t, newGroup(t), func(w http1.ResponseWriter, r *http1.Request) {
				asked <- r.Channel()
				context.AfterFunc(r.Context(), func() { heard <- struct{}{}; w.Abort(nil) })
			}))
			send(t, conn, input)
			eventually(t, (<-asked).Paused)
			require.NoError(t, conn.Close())
			eventually(t, func() bool { return len(heard) > 0 })
		})
	}
}

func TestWritesToAClientThatHasGoneSoonFail(t *testing.T) {
	ended, group := make(chan http1.Outcome, 1), newGroup(t)
	conn := dial(t, serveOn(t, group, func(w http1.ResponseWriter, r *http1.Request) {
		w.OnEnd(func(o http1.Outcome) { ended <- o })
		_ = w.Start(200, -1)
		go func() {
			<-r.Context().Done()
			tick := time.NewTicker(time.Millisecond)
			defer tick.Stop()
			for range tick.C {
				if _, err := io.WriteString(w, "event"); err != nil {
					return
				}
			}
		}()
	}))
	send(t, conn, get)
	_, err := conn.Read(make([]byte, 1000))
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	assert.Error(t, (<-ended).Err)
	eventually(t, func() bool { return group.Stats().Channels == 0 })
}

func TestACloseByTheProgramDoesNotPassForTheEndOfAnAnswer(t *testing.T) {
	conn := dial(t, serveOn(t, newGroup(t), func(w http1.ResponseWriter, r *http1.Request) {
		_, _ = io.WriteString(w, "part")
		r.Channel().Close()
	}))
	send(t, conn, "GET / HTTP/1.0\r\n\r\n")
	_, err := io.ReadAll(conn)
	assert.Error(t, err)
}

func TestAnAnswerFromAGoroutineGoesBeforeItsClose(t *testing.T) {
	addr := serveOn(t, newGroup(t), func(w http1.ResponseWriter, r *http1.Request) {
		if r.Path() == "/loud" {
			w.Transform(shouting)
		}
		go func() {
			_ = w.RespondText(200, strings.Repeat("1", 200_000)+"9")
			r.Channel().Close()
		}()
	})
	for i := range 20 {
		conn := dial(t, addr)
		send(t, conn, getOf([]string{"/", "/loud"}[i%2]))
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Contains(t, string(answer[max(len(answer)-20, 0):]), "19")
		require.NoError(t, conn.Close())
	}
}

func TestARequestInTheSocketAtShutdownIsAnswered(t *testing.T) {
	group := newGroup(t)
	busy, free, done := make(chan struct{}), make(chan struct{}), make(chan error)
	addr := serveOn(t, group, func(w http1.ResponseWriter, r *http1.Request) {
		if r.Path() == "/busy" {
			close(busy)
			<-free
		}
		tellPath(w, r)
	})
	conn, other := dial(t, addr), dial(t, addr)
	eventually(t, func() bool { return group.Stats().Channels == 2 })
	send(t, other, getOf("/busy"))
	<-busy
	send(t, conn, getOf("/last"))
	go func() { done <- group.Shutdown(testContext(t)) }()
	eventually(t, func() bool { return group.Next().State() == core.StateShuttingDown })
	close(free)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, strings.HasSuffix(string(answer), "/last"), "%q", answer)
	assert.NoError(t, errors.Join(conn.Close(), other.Close(), <-done))
}

func TestARequestBeforeAFINWithoutCloseNotifyIsAnswered(t *testing.T) {
	authority := testcert.New(t)
	secure, err := handler.NewTLS(authority.Server())
	require.NoError(t, err)
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		context.AfterFunc(r.Context(), func() { _ = w.RespondText(200, "late") })
	})
	require.NoError(t, err)
	conn := dial(t, listen(t, newGroup(t), func(ch *core.Channel) error {
		return errors.Join(ch.Pipeline().Add(secure.Server()), server.Serve(ch))
	}))
	secured := tls.Client(conn, authority.Client())
	send(t, secured, get)
	require.NoError(t, conn.CloseWrite())
	answer, err := io.ReadAll(secured)
	require.NoError(t, err)
	assert.True(t, strings.HasSuffix(string(answer), "late"), "%q", answer)
}

func TestALaterCallbackOfAnEmptyBodyPanics(t *testing.T) {
	var p postponed
	s := newSession(t, p.serve)
	s.FeedString(get)
	p.r[0].Body().Gather(1, func([]byte, error) { panic("boom") })
	s.refused(500)
	assert.Equal(t, 1, strings.Count(s.log.String(), "level=ERROR"), s.log)
}

func TestEveryAnswerPassesTheSameHandlers(t *testing.T) {
	var p postponed
	s := newSession(t, p.serve)
	require.NoError(t, s.Pipeline().Add(core.OnWrite(func(*core.Context, *core.Buffer) error { return errors.New("behind the server") })))
	s.FeedString(get)
	done := make(chan error)
	go func() { done <- p.w[0].RespondText(200, "hi") }()
	require.NoError(t, <-done)
	assert.Equal(t, []string{"200 hi"}, s.answers())
}

func TestRequestsThatWaitForUsAreNotTimed(t *testing.T) {
	large := make([]byte, 1<<20)
	s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(200, large) })
	require.NoError(t, s.Configure(core.WithReadLimit(1<<20))) // as an accepted channel has
	s.LimitOutput(0)
	s.FeedString(strings.Repeat(get, 6))
	s.Loop().Advance(40 * time.Second)
	s.LimitOutput(-1)
	assert.Equal(t, 6, strings.Count(s.sent(), "HTTP/1.1 200"))
	assert.False(t, s.OutputEnded())
}

func TestHTTPsStallTimeoutReplacesTheDefaultOfAnAcceptedChannel(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Hour} {
		server, err := http1.NewServer(func(w http1.ResponseWriter, _ *http1.Request) {
			_ = w.Respond(200, patternOf(100<<10))
		}, http1.WithStallTimeout(timeout), http1.WithIdleTimeout(0))
		require.NoError(t, err)
		ch := looptest.NewLoop(t).NewChannel(server.Serve, core.AsAccepted())
		ch.LimitOutput(0)
		ch.FeedString(get)
		ch.Loop().Advance(59 * time.Minute)
		assert.True(t, ch.Active())
		ch.Abort(nil)
	}
}
