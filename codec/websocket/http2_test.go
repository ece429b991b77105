package websocket_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// A multiplexed is an HTTP/2 connection to an echo.
type multiplexed struct {
	t          *testing.T
	loop       *looptest.Loop
	connection *looptest.Channel
	accepted   []*core.Channel
}

func newMultiplexed(t *testing.T) *multiplexed {
	m := &multiplexed{t: t, loop: looptest.NewLoop(t, quietly)}
	sockets := newServer(t, websocket.WithDeflate(), websocket.WithSubprotocols("chat"))
	web, err := http2.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		sockets.Upgrade(w, r, func(ch *core.Channel) error {
			m.accepted = append(m.accepted, ch)
			return ch.Pipeline().Add(echo)
		})
	})
	require.NoError(t, err)
	m.connection, _ = m.loop.NewPair(adding(http2.ClientMultiplexer()), web.Serve)
	t.Cleanup(func() { m.connection.Abort(nil) })
	m.loop.Run()
	return m
}

// A socketStream is the client's end of one stream.
type socketStream struct {
	*core.Channel
	answer   *http2.Headers
	messages []string
}

// connect sends an extended CONNECT, with changes to its fields; an empty value leaves one out.
func (m *multiplexed) connect(changes map[string]string) *socketStream {
	s := &socketStream{}
	opening := http2.OpenStream(m.connection.Channel, func(ch *core.Channel) error {
		s.Channel = ch
		return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, answer *http2.Headers) {
			s.answer = answer
			if answer.Get(":status") == "200" {
				c.FireError(c.Replace(websocket.ClientCodec(answer.Get("sec-websocket-extensions"), websocket.WithHeartbeat(0)),
					core.OnMessage(func(_ *core.Context, m *websocket.Message) { s.messages = append(s.messages, m.String()) })))
			}
		}))
	})
	m.loop.Run()
	require.NoError(m.t, outcome(m.t, opening))
	var head http2.Headers
	for _, f := range [][2]string{{":method", "CONNECT"}, {":protocol", "websocket"}, {":scheme", "https"}, {":authority", "example.com"},
		{":path", "/chat"}, {"origin", "https://example.com"}, {"sec-websocket-version", "13"},
		{"sec-websocket-protocol", "other, chat"}, {"sec-websocket-extensions", "permessage-deflate"}} {
		if value, changed := changes[f[0]]; changed {
			f[1] = value
		}
		if f[1] != "" {
			head.Fields = append(head.Fields, http2.Field{Name: f[0], Value: f[1]})
		}
	}
	require.NoError(m.t, s.Write(&head))
	m.loop.Run()
	require.NotNil(m.t, s.answer)
	return s
}

func TestAStreamOfHTTP2IsAWebSocket(t *testing.T) {
	m := newMultiplexed(t)
	s, other := m.connect(nil), m.connect(nil)
	assert.Equal(t, "chat", s.answer.Get("sec-websocket-protocol"))
	assert.Equal(t, alone, s.answer.Get("sec-websocket-extensions"))
	assert.Empty(t, s.answer.Get("sec-websocket-accept"))
	assert.Equal(t, "chat", websocket.Subprotocol(m.accepted[0]))

	m.loop.Advance(time.Hour) // Only pongs keep the streams open.
	want := []string{"hello", prose(500_000), noise(500_000)}
	for _, message := range want {
		require.NoError(t, s.Write(message))
	}
	m.loop.Run()
	assert.True(t, assert.ObjectsAreEqual(want, s.messages))

	require.NoError(t, websocket.Close(s.Channel, 4000, "bye"))
	m.loop.Run()
	assert.NoError(t, outcome(t, s.Closed()))
	assert.NoError(t, outcome(t, m.accepted[0].Closed()))
	assert.Equal(t, websocket.Status{Code: 4000, Reason: "bye"}, websocket.PeerStatus(m.accepted[0]))
	assert.Equal(t, websocket.CodeAbnormalClosure, websocket.PeerStatus(m.accepted[1]).Code)
	assert.True(t, other.Active())
}

func TestAStreamThatStopsReadingCostsOnlyItself(t *testing.T) {
	m := newMultiplexed(t)
	stopped, live := m.connect(nil), m.connect(nil)
	stopped.Pause()
	require.NoError(t, m.accepted[0].Write(noise(20<<20)))
	m.loop.Advance(5 * time.Minute)
	assert.Error(t, outcome(t, m.accepted[0].Closed()))
	require.NoError(t, live.Write("still here"))
	m.loop.Run()
	assert.Equal(t, []string{"still here"}, live.messages)
}

func TestAFaultOnAStreamIsExplained(t *testing.T) {
	m := newMultiplexed(t)
	s := m.connect(nil)
	require.NoError(t, s.Write(noise(2<<20)))
	m.loop.Advance(time.Minute)
	assert.ErrorIs(t, m.accepted[0].Err(), websocket.ErrTooBig)
	assert.Equal(t, websocket.CodeMessageTooBig, websocket.PeerStatus(s.Channel).Code)
}

func TestConnectsThatAreRefused(t *testing.T) {
	m := newMultiplexed(t)
	for _, c := range []struct {
		changes map[string]string
		status  string
	}{
		{map[string]string{"origin": "https://evil.test"}, "403"},
		{map[string]string{"sec-websocket-version": "8"}, "400"},
		{map[string]string{":protocol": "webtransport"}, "400"},
		{map[string]string{":protocol": "", ":method": "GET"}, "400"},
	} {
		assert.Equal(t, c.status, m.connect(c.changes).answer.Get(":status"), "%v", c.changes)
	}
	assert.Empty(t, m.accepted)
}

func TestAShutdownSaysGoingAwayOnEachStream(t *testing.T) {
	m := newMultiplexed(t)
	s := m.connect(nil)
	terminated := m.loop.Shutdown()
	m.loop.Await(func() bool { m.loop.Advance(time.Millisecond); return isDone(terminated) })
	assert.Equal(t, websocket.CodeGoingAway, websocket.PeerStatus(s.Channel).Code)
	assert.NoError(t, m.accepted[0].Err())
}
