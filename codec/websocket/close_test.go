package websocket_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/shape"
)

func TestThePeersCodeIsEchoedOrRefused(t *testing.T) {
	for _, code := range []websocket.Code{1000, 1003, 1007, 1014, 3000, 4999} {
		e := server.open(t, server.codec(""))
		e.feed(closing(code, "why"))
		assert.Equal(t, []frame{closing(code, "")}, e.sent())
		assert.Equal(t, websocket.Status{Code: code, Reason: "why"}, websocket.PeerStatus(e.Channel.Channel))
		assert.True(t, e.OutputEnded(), "a server ends the stream first")
		assert.NoError(t, e.Err())
	}
	for _, code := range []websocket.Code{0, 999, 1004, 1005, 1006, 1015, 2999, 5000, 65535} {
		e := server.open(t, server.codec(""))
		assert.ErrorContains(t, websocket.Close(e.Channel.Channel, code, ""), "may not be sent")
		e.feed(closing(code, ""))
		e.requireFailed(websocket.ErrProtocol, websocket.CodeProtocolError)
	}
	e := server.open(t, server.codec(""))
	e.feed(frame{closeFrame, ""})
	assert.Equal(t, []frame{{closeFrame, ""}}, e.sent())
	assert.Equal(t, websocket.CodeNoStatus, websocket.PeerStatus(e.Channel.Channel).Code)
}

func TestCloseWaitsForThePeer(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(""), describe)
		e.feed(frame{text, "unfinished"})
		e.write("last")
		require.NoError(t, websocket.Close(e.Channel.Channel, 4001, strings.Repeat("é", 100)))
		assert.ErrorIs(t, e.Write("late"), net.ErrClosed)
		assert.Equal(t, []frame{{fin | data, "last"}, closing(4001, strings.Repeat("é", 61))}, e.sent())

		e.feed(frame{fin, ""}, frame{fin | text, "crossed"}, frame{ping, ""})
		assert.False(t, e.OutputEnded())
		e.feed(closing(4001, "ok"))
		assert.Equal(t, s == server, e.OutputEnded(), "a client waits for the server's FIN")
		e.FeedEOF()
		assert.Empty(t, e.Messages())
		assert.Empty(t, e.sent())
		assert.NoError(t, outcome(t, e.Closed()))
		assert.Equal(t, `4001 "ok"`, websocket.PeerStatus(e.Channel.Channel).String())
	})
}

func TestWhatCrossesACloseIsNoFault(t *testing.T) {
	log := new(eventLog)
	e := server.open(t, server.codec("", websocket.WithMaxMessage(10)), log)
	e.Close()
	e.feed(frame{pong, "late"}, frame{fin | data, "over the limit"}, frame{text, "unfinished"})
	e.FeedEOF()
	assert.NoError(t, outcome(t, e.Closed()))
	assert.Empty(t, log.events)
}

func TestAHandlerClosesBetweenMessages(t *testing.T) {
	e := server.open(t, server.codec(""), core.OnMessage(func(c *core.Context, m *websocket.Message) {
		c.Write(m)
		c.Channel().Pause()
		c.Close()
		c.Write("dropped, as on any closing channel")
	}))
	e.feed(frame{fin | text, "one"}, frame{fin | text, "two"}, closing(1000, ""))
	assert.Equal(t, []frame{{fin | text, "one"}, closing(1000, "")}, e.sent())
	assert.True(t, e.OutputEnded())
	assert.NoError(t, e.Err())
}

func TestCloseWriteGoesOnReading(t *testing.T) {
	e := client.open(t, client.codec(""), describe)
	e.CloseWrite()
	assert.Equal(t, []frame{closing(1000, "")}, e.sent())
	e.feed(frame{fin | text, "answer"}, closing(1000, ""))
	e.FeedEOF()
	assert.Equal(t, []any{"T:answer"}, e.Messages())
	assert.Empty(t, e.sent())
	assert.NoError(t, outcome(t, e.Closed()))
}

func TestAnOwedAnswerPrecedesTheCloseFrame(t *testing.T) {
	e := server.open(t, server.codec(""))
	release := e.Hold()
	e.feed(closing(1000, ""))
	assert.Empty(t, e.sent())
	e.write("answer")
	release()
	assert.Equal(t, []frame{{fin | data, "answer"}, closing(1000, "")}, e.sent())

	e = server.open(t, server.codec(""))
	release = e.Hold()
	e.feed(closing(1000, ""))
	e.Loop().Advance(time.Minute)
	e.write("a slow answer")
	release()
	assert.Equal(t, []frame{{fin | data, "a slow answer"}, closing(1000, "")}, e.sent())
	assert.NoError(t, e.Err())
}

type eofKeeper struct{}

func (eofKeeper) OnEOF(*core.Context) {}

func TestThePeerIsAnsweredThoughAHandlerKeepsTheEOF(t *testing.T) {
	e := server.open(t, server.codec(""), eofKeeper{})
	e.feed(closing(1000, ""))
	e.Loop().Advance(5 * time.Second)
	assert.Equal(t, []frame{closing(1000, "")}, e.sent())
}

func TestAPeerThatClosesAndStopsReadingCannotKeepAHold(t *testing.T) {
	e := server.open(t, server.codec(""))
	e.Hold()
	e.LimitOutput(0)
	e.write("answer")
	e.feed(closing(1000, ""))
	e.Loop().Advance(7 * time.Second)
	assert.ErrorIs(t, e.Err(), websocket.ErrTimeout)
}

func TestOffloadFinishesWhatCameBeforeTheCloseFrame(t *testing.T) {
	executors, err := core.NewExecutorGroup(core.WithLoops(1))
	require.NoError(t, err)
	defer func() { assert.NoError(t, executors.Shutdown(t.Context())) }()
	offloader, err := handler.NewOffloader(executors)
	require.NoError(t, err)
	finished := make(chan struct{}, 1)
	e := server.open(t, server.codec(""), handler.Offload(offloader, func(ch *core.Channel, m *websocket.Message) error {
		<-finished
		return ch.Write(m)
	}))
	defer close(finished)
	want := append(slices.Repeat([]frame{{fin | text, "work"}}, 8), closing(1000, ""))
	e.feed(want...)
	var sent []frame
	for i := range 8 {
		e.Loop().Advance(900 * time.Millisecond)
		finished <- struct{}{}
		e.Loop().Await(func() bool { sent = append(sent, e.sent()...); return len(sent) > i })
	}
	e.Loop().Await(e.OutputEnded)
	assert.Equal(t, want, append(sent, e.sent()...))
	assert.NoError(t, e.Err())
}

func TestAShaperIsNotThePeersDelay(t *testing.T) {
	content := noise(140 << 10)
	for _, closes := range []bool{true, false} {
		e := server.open(t, shape.Writes(shape.PerSecond(20<<10)), server.codec("", websocket.WithHeartbeat(time.Second)))
		e.write(content)
		want := []frame{{fin | data, content}}
		if closes {
			e.Close()
			want = append(want, closing(1000, ""))
		}
		e.Loop().Advance(7500 * time.Millisecond)
		require.NoError(t, e.Err())
		assert.True(t, slices.Equal(want, e.sent()))
		e.Loop().Advance(10 * time.Second)
		assert.ErrorIs(t, e.Err(), websocket.ErrTimeout, "a peer that never answers is still found")
	}
}

func TestOnlyACloseFrameExcusesAMissingCloseNotify(t *testing.T) {
	for want, last := range map[error]frame{nil: closing(1000, ""), handler.ErrTLSTruncated: {fin | text, "more"}} {
		e := server.open(t, server.codec(""), describe)
		e.feed(last)
		e.Pipeline().FireEvent(&handler.TLSBareFIN{})
		e.Loop().Run()
		e.FeedEOF()
		assert.ErrorIs(t, e.Err(), want)
	}
}

func TestTheClosingHandshakeHasATimeout(t *testing.T) {
	e := server.open(t, server.codec(""))
	e.Pause()
	e.Close()
	e.Loop().Advance(5*time.Second - 1)
	assert.False(t, e.OutputEnded())
	e.Loop().Advance(1)
	e.requireFailed(websocket.ErrTimeout, websocket.CodeNormalClosure)

	e = client.open(t, client.codec("", websocket.WithCloseTimeout(time.Second)))
	e.feed(closing(1001, ""))
	e.Loop().Advance(time.Second)
	assert.True(t, e.OutputEnded(), "the server's FIN never came")
	assert.NoError(t, e.Err())
}

func TestTheCloseTimeoutSparesASlowReader(t *testing.T) {
	e := server.open(t, server.codec(""))
	e.LimitOutput(0)
	e.write(noise(10_000))
	e.Close()
	for range 11 {
		e.LimitOutput(1000)
		e.Loop().Advance(4 * time.Second)
	}
	e.feed(closing(1000, ""))
	assert.Len(t, e.sent(), 2)
	assert.NoError(t, e.Err())
}

func TestAnEOFWithoutACloseFrameIsAbnormal(t *testing.T) {
	e := server.open(t, server.codec(""), echo)
	e.feed(frame{fin | text, "last"})
	e.FeedEOF()
	assert.Equal(t, []frame{{fin | text, "last"}, closing(1001, "")}, e.sent())
	assert.False(t, e.Active())
	assert.Equal(t, websocket.CodeAbnormalClosure, websocket.PeerStatus(e.Channel.Channel).Code)
}

func TestShutdownSaysGoingAway(t *testing.T) {
	e := server.open(t, server.codec(""))
	terminated := e.Loop().Shutdown()
	var sent []frame
	e.Loop().Await(func() bool { sent = append(sent, e.sent()...); return len(sent) > 0 })
	assert.Equal(t, []frame{closing(1001, "")}, sent)
	e.feed(closing(1001, ""))
	e.FeedEOF()
	e.Loop().Await(func() bool { return isDone(terminated) })
	assert.NoError(t, e.Err())
}

func TestOtherFailuresTellThePeerACode(t *testing.T) {
	secret := errors.New("the password is wrong")
	for name, fail := range map[string]func(*core.Context, *websocket.Message){
		"panic":           func(*core.Context, *websocket.Message) { panic(secret) },
		"unhandled error": func(c *core.Context, _ *websocket.Message) { c.FireError(secret) },
		"Fail":            func(c *core.Context, _ *websocket.Message) { c.Fail(secret) },
	} {
		e := server.open(t, server.codec(""), core.OnMessage(fail))
		e.feed(frame{fin | text, ""})
		assert.Equal(t, []frame{closing(websocket.CodeInternalError, "")}, e.sent(), name)
		assert.ErrorIs(t, e.Err(), secret, name)
	}
	e := server.open(t, server.codec(""), handler.ReadTimeout(time.Second))
	e.Loop().Advance(time.Second)
	e.requireFailed(handler.ErrReadTimeout, websocket.CodePolicyViolation)
}

type lastWords struct{}

func (lastWords) OnError(c *core.Context, _ error) { c.Write("sorry") }

func TestTheApplicationsLastWordsPrecedeTheCloseFrame(t *testing.T) {
	e := server.open(t, server.codec(""), lastWords{})
	e.feed(frame{fin | text, "\xff"})
	assert.Equal(t, []frame{{fin | data, "sorry"}, closing(1007, "invalid data: text that is not UTF-8")}, e.sent())
}

func TestAFailureWaitsForALargeMessage(t *testing.T) {
	large := strings.Repeat("x", 1<<19)
	for code, fault := range map[websocket.Code]frame{websocket.CodeProtocolError: {fin | 3, ""}, websocket.CodeInternalError: {fin | data, "panic"}} {
		e := server.open(t, server.codec(alone), core.OnMessage(func(c *core.Context, m *websocket.Message) {
			if !m.IsText() {
				panic("asked to")
			}
			c.Write(large)
			c.Write(large)
			c.Write("behind")
		}))
		e.feed(frame{fin | text, ""}, fault)
		sent := e.sent()
		assert.Equal(t, code, lastCode(t, sent))
		assert.True(t, slices.Equal([]string{large, large, "behind"}, contents(t, sent, false)), "code %d", code)
	}
}

// lateWriter has another goroutine's writes accepted while a close is on its way to the codec.
type lateWriter []string

func (w lateWriter) OnClose(c *core.Context) {
	var writing sync.WaitGroup
	writing.Go(func() {
		for _, message := range w {
			_ = c.Channel().Write(message) // A refusal shows in the output.
		}
	})
	writing.Wait()
	c.Close()
}

func TestALargeMessageThatRacesACloseIsSent(t *testing.T) {
	late := lateWriter{strings.Repeat("x", 1<<19), strings.Repeat("y", 1<<19), "behind"}
	e := server.open(t, server.codec(alone), late, core.OnMessage(func(c *core.Context, _ *websocket.Message) { c.Close() }))
	e.feed(frame{fin | text, ""})
	sent := e.sent()
	assert.NoError(t, e.Err())
	assert.Equal(t, websocket.CodeNormalClosure, lastCode(t, sent))
	assert.True(t, slices.Equal(late, contents(t, sent, false)))
}

func TestAnAbortInsideALargeMessageLeavesNothing(t *testing.T) {
	e := server.open(t, server.codec(alone))
	large, behind := e.Send(strings.Repeat("x", 1<<19)), e.Send("behind")
	e.Abort(nil)
	e.Loop().Run()
	assert.Error(t, outcome(t, large))
	assert.Error(t, outcome(t, behind))
	assert.Zero(t, e.Loop().Group().MemoryStats().OutputHeld)
}

// textEncoder encodes whatever is written, as a JSON encoder would.
type textEncoder struct{}

func (textEncoder) OnWrite(c *core.Context, msg any) error {
	c.Write(websocket.Text(fmt.Sprint(msg)))
	return nil
}

func TestCloseIsNoMessageForAnEncoder(t *testing.T) {
	e := server.open(t, server.codec(""), textEncoder{})
	require.NoError(t, websocket.Close(e.Channel.Channel, 4000, "first"))
	assert.Equal(t, []frame{closing(4000, "first")}, e.sent())
}

func TestTheFirstCodeIsKeptWhileACloseWaits(t *testing.T) {
	e := server.open(t, server.codec(alone), core.OnMessage(func(c *core.Context, _ *websocket.Message) {
		c.Write(strings.Repeat("x", 1<<19))
		_ = websocket.Close(c.Channel(), 4000, "")
		_ = websocket.Close(c.Channel(), 4001, "")
	}))
	e.feed(frame{fin | text, ""})
	assert.EqualValues(t, 4000, lastCode(t, e.sent()))
}

type ownCode struct{}

func (ownCode) OnError(c *core.Context, _ error) { _ = websocket.Close(c.Channel(), 4408, "") }

func TestOnErrorChoosesTheCodeUnlessTheCodecFoundTheFault(t *testing.T) {
	e := server.open(t, server.codec(""), handler.ReadTimeout(time.Second), ownCode{})
	e.Loop().Advance(time.Second)
	e.requireFailed(handler.ErrReadTimeout, 4408)

	e = server.open(t, server.codec(""), ownCode{})
	e.feed(frame{fin | 3, ""})
	e.requireFailed(websocket.ErrProtocol, websocket.CodeProtocolError)
}

func TestAPeerIsNotBlamedForTheFaultOfAnother(t *testing.T) {
	upstream := client.open(t, client.codec(""))
	upstream.feed(frame{fin | 3, ""})
	e := server.open(t, server.codec(""), core.OnMessage(func(c *core.Context, _ *websocket.Message) { c.Fail(upstream.Err()) }))
	e.feed(frame{fin | text, ""})
	assert.Equal(t, []frame{closing(websocket.CodeInternalError, "")}, e.sent())
}

func TestACloseThatStrandsMessagesSaysSo(t *testing.T) {
	for _, end := range []func(*core.Channel){func(ch *core.Channel) { ch.Close() }, (*core.Channel).CloseWrite} {
		e := server.open(t, server.codec(""))
		e.write(&websocket.Piece{First: true}, "stranded")
		end(e.Channel.Channel)
		assert.Equal(t, []frame{{data, ""}, closing(1000, "")}, e.sent())
		assert.ErrorContains(t, e.Err(), "last Piece")
	}
}

func TestCloseWriteGivesUpOnASilentPeer(t *testing.T) {
	e := client.open(t, client.codec(""))
	e.CloseWrite()
	e.Loop().Advance(2 * period)
	e.requireFailed(websocket.ErrTimeout, websocket.CodeNormalClosure)
	assert.ErrorContains(t, e.Err(), "no answer to a Close frame")
}

func TestAnUpgradeDuringAShutdownSaysGoingAway(t *testing.T) {
	var upgrade func()
	e := accept(t, func(w http1.ResponseWriter, r *http1.Request) { upgrade = func() { echoing(newServer(t))(w, r) } })
	e.FeedString(request)
	terminated := e.Loop().Shutdown()
	upgrade()
	e.Loop().Await(func() bool { return e.WriteErr() != nil })
	_, rest := answerOf(t, e.Output())
	assert.Equal(t, []frame{closing(1001, "")}, server.frames(t, rest))
	e.FeedEOF()
	e.Loop().Await(func() bool { return isDone(terminated) })
}
