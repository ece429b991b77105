package websocket_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

const period = 30 * time.Second

// pinged moves time on until a ping is due, and returns the pong for it.
func pinged(e end, after time.Duration) frame {
	e.t.Helper()
	e.Loop().Advance(after - 1)
	require.Empty(e.t, e.sent())
	e.Loop().Advance(1)
	sent := e.sent()
	require.Len(e.t, sent, 1)
	require.Equal(e.t, ping, sent[0].first)
	return frame{pong, sent[0].payload}
}

type eventLog struct{ events []any }

func (l *eventLog) OnEvent(_ *core.Context, event any) { l.events = append(l.events, event) }

func TestHeartbeatsFindADeadPeer(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		log := new(eventLog)
		e := s.open(t, s.codec(""), log)
		e.feed(pinged(e, period), frame{pong, "mine"})
		assert.Equal(t, []any{websocket.Pong("mine")}, log.events)
		pinged(e, 2*period)
		e.write("its kernel still takes this")
		e.Loop().Advance(period)
		e.requireFailed(websocket.ErrTimeout, websocket.CodePolicyViolation)
	})
}

func TestHeartbeatsSpareASlowReaderUntilItStops(t *testing.T) {
	e := server.open(t, server.codec(""))
	e.LimitOutput(0)
	e.write(noise(2 << 20))
	for range 20 {
		e.LimitOutput(80_000)
		e.Loop().Advance(period)
	}
	require.NoError(t, e.Err())
	e.Loop().Advance(3 * period)
	assert.ErrorIs(t, e.Err(), websocket.ErrTimeout)
}

func TestHeartbeatsSpareAPeerThatReadsWhatFollowedThePing(t *testing.T) {
	e := server.open(t, server.codec(""))
	pinged(e, period)
	e.LimitOutput(0)
	e.write(noise(10_000))
	for range 5 {
		e.LimitOutput(1000)
		e.Loop().Advance(period - time.Second)
	}
	assert.NoError(t, e.Err())
	e.Loop().Advance(2 * period)
	assert.ErrorIs(t, e.Err(), websocket.ErrTimeout)
}

func TestHeartbeatsDoNotBlameThePeerForAPause(t *testing.T) {
	e := server.open(t, server.codec(""))
	answer := pinged(e, period)
	resume := e.Pause()
	e.feed(answer)
	e.Loop().Advance(10 * period)
	resume()
	e.Loop().Advance(period)
	assert.NoError(t, e.Err())
}

func TestHeartbeatsCanBeOff(t *testing.T) {
	e := server.open(t, server.codec("", websocket.WithHeartbeat(0)))
	e.Loop().Advance(time.Hour)
	assert.Empty(t, e.sent())
}

// One message may be larger than the limit of the backlog, but no write may follow it then.
func TestTheCodecsOwnFramesDoNotOverflowTheBacklog(t *testing.T) {
	content := noise(300_000)
	slowlyRead := func() end {
		e := server.on(t, looptest.NewLoop(t, quietly).NewChannel(adding(server.codec("")), core.WithMaxBacklog(100_000)))
		e.LimitOutput(0)
		e.write(content)
		for range 5 {
			e.LimitOutput(10_000)
			e.Loop().Advance(period - time.Second) // A whole period of stillness would earn a ping.
		}
		require.NoError(t, e.Err())
		return e
	}
	e := slowlyRead()
	e.Close()
	e.LimitOutput(1 << 20)
	assert.True(t, slices.Equal([]frame{{fin | data, content}, closing(1000, "")}, e.sent()))

	e = slowlyRead()
	e.LimitOutput(1 << 20)
	require.Len(t, e.sent(), 1)
	e.Loop().Advance(3 * period)
	sent := e.sent()
	assert.ErrorIs(t, e.Err(), websocket.ErrTimeout)
	assert.Equal(t, websocket.CodePolicyViolation, lastCode(t, sent))
	assert.Equal(t, ping, sent[0].first)
}

func TestPongsWaitBehindAMessageLargerThanTheBacklog(t *testing.T) {
	content := noise(300_000)
	e := client.on(t, looptest.NewLoop(t, quietly).NewChannel(adding(client.codec("")), core.WithMaxBacklog(100_000)))
	e.LimitOutput(0)
	e.write(content)
	want := []frame{{fin | data, content}}
	for i := range 100 {
		e.feed(frame{ping, strconv.Itoa(i)})
		if i >= 100-16 {
			want = append(want, frame{pong, strconv.Itoa(i)})
		}
	}
	e.LimitOutput(1 << 20)
	assert.True(t, slices.Equal(want, e.sent()))
	assert.NoError(t, e.Err())
}

func TestAChannelThatIsKeptUnwritableStillAnswersPings(t *testing.T) {
	e := client.open(t, client.codec(""))
	e.LimitOutput(0)
	e.write(noise(300_000))
	e.feed(frame{ping, "p"})
	e.write("next")
	e.LimitOutput(1 << 20)
	assert.Equal(t, []frame{{pong, "p"}, {fin | data, "next"}}, e.sent()[1:])
}

func TestAHandlerHearsPings(t *testing.T) {
	log := new(eventLog)
	e := server.open(t, server.codec(""), log)
	e.feed(frame{ping, ""}, frame{ping, "a"}, frame{ping, "a"})
	assert.Equal(t, []any{websocket.Ping(""), websocket.Ping("a"), websocket.Ping("a")}, log.events)
	assert.Len(t, e.sent(), 3)
}
