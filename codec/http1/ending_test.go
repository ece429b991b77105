package http1_test

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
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
