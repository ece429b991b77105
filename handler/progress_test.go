package handler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/shape"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

// pushedTo returns an accepted channel that has passed its read limit, half a
// second after it opened.
func pushedTo(t *testing.T, handlers ...core.Handler) *looptest.Channel {
	ch := looptest.NewLoop(t, quiet).NewChannel(pipeline(handlers...), core.AsAccepted())
	ch.Loop().Advance(second / 2)
	ch.LimitOutput(0)
	require.NoError(t, ch.Write(make([]byte, 2<<20)))
	require.False(t, ch.Reading())
	return ch
}

// sip has the peer take a byte each second.
func sip(ch *looptest.Channel, seconds int) {
	for range seconds {
		ch.LimitOutput(1)
		ch.Loop().Advance(second)
	}
}

func TestReadTimeoutFindsADeadSubscriberAndSoonAbortsIt(t *testing.T) {
	ch := pushedTo(t, handler.ReadTimeout(4*second))
	ch.Loop().Advance(4 * second)
	assert.ErrorIs(t, ch.Err(), handler.ErrReadTimeout)
	ch.Loop().Advance(4*second - 1)
	assert.True(t, ch.Active())
	ch.Loop().Advance(1)
	assert.ErrorIs(t, outcome(t, ch.Closed()), handler.ErrReadTimeout)
}

func TestReadTimeoutStillSendsToAPeerThatWakesUp(t *testing.T) {
	ch := pushedTo(t, handler.ReadTimeout(4*second))
	ch.Loop().Advance(5 * second)
	sip(ch, 20)
	ch.LimitOutput(-1)
	assert.Len(t, ch.Output(), 2<<20)
	assert.ErrorIs(t, ch.Err(), handler.ErrReadTimeout)
}

func TestTheReadLimitBlamesNoPeerThatReads(t *testing.T) {
	w := &witness{}
	ch := pushedTo(t, handler.Idle(handler.ReadIdle, 4*second), handler.ReadTimeout(8*second), w)
	sip(ch, 30)
	assert.NoError(t, ch.Err())
	assert.Empty(t, w.events)
	ch.Loop().Advance(20 * second)
	assert.NotEmpty(t, w.events)
	assert.ErrorIs(t, ch.Err(), handler.ErrReadTimeout)
}

func TestAChannelThatTheProgramPausedIsIdle(t *testing.T) {
	w := &witness{}
	ch := looptest.NewChannel(t, handler.Idle(handler.ReadIdle, second), w)
	ch.Pause()
	ch.Loop().Advance(2 * second)
	assert.Equal(t, idleEvents(handler.ReadIdle, 1, 2), w.events)
}

func TestIdleNoticesAStalledPeerReadingAgain(t *testing.T) {
	w := &witness{}
	ch := pushedTo(t, handler.Idle(handler.WriteIdle, 2*second), w)
	ch.Loop().Advance(5 * second)
	sip(ch, 10)
	ch.Loop().Advance(2 * second)
	assert.Equal(t, idleEvents(handler.WriteIdle, 1, 2, 1), w.events)
}

func TestWriteTimeoutTimesAWholeFileUnderTLS(t *testing.T) {
	p := newPair(t).shake()
	require.NoError(t, p.server.Pipeline().Add(handler.WriteTimeout(8*second)))
	p.server.LimitOutput(0)
	sent := p.server.Send(core.FileRegion{File: tempFile(t, noise(1<<20)), Length: 1 << 20})
	for range 10 {
		p.server.LimitOutput(64 << 10)
		p.loop.Advance(second)
	}
	assert.ErrorIs(t, outcome(t, sent), handler.ErrWriteTimeout)
}

func TestWriteTimeoutFindsAPeerWhoseOutputAllFitsInTheKernel(t *testing.T) {
	group, accepted := newGroup(t), make(chan *core.Channel, 1)
	addr := listen(t, group, func(ch *core.Channel) error {
		accepted <- ch
		return nil
	}, core.WithSendBuffer(200<<10))
	// The peer's own buffer acknowledges what fits in it, so it is kept small.
	_, err := group.Dial(bounded(t), "tcp", addr, func(ch *core.Channel) error {
		ch.Pause()
		t.Cleanup(func() { ch.Abort(nil) })
		return nil
	}, core.WithReceiveBuffer(4<<10))
	require.NoError(t, err)
	ch := receive(t, accepted)
	_, err = ch.Send(make([]byte, 100<<10)).Wait(bounded(t))
	require.NoError(t, err)
	unacknowledged, err := core.Submit(ch.Loop(), func() (bool, error) {
		h := handler.WriteTimeout(20 * time.Millisecond)
		err := ch.Pipeline().Add(h)
		return err == nil && ch.Pipeline().Context(h).Delivered() < 100<<10, err
	}).Wait(bounded(t))
	require.NoError(t, err)
	if !unacknowledged {
		t.Skip("this system does not show what a peer has acknowledged")
	}
	_, err = ch.Closed().Wait(bounded(t))
	assert.ErrorIs(t, err, handler.ErrWriteTimeout)
}

func TestABlockedLoopFailsNoHandshake(t *testing.T) {
	timeout := testenv.Scaled(2 * second)
	if !testenv.Long() {
		t.Skip("it blocks a loop for longer than a handshake may take")
	}
	ca, group := testcert.New(t), newGroup(t)
	server, client := newTLS(t, ca.Server(), handler.WithHandshakeTimeout(timeout)), newTLS(t, ca.Client())
	accepted := make(chan *core.Channel, 1)
	addr := listen(t, group, func(ch *core.Channel) error {
		accepted <- ch
		return ch.Pipeline().Add(server.Server())
	})
	far, err := newGroup(t).Dial(bounded(t), "tcp", addr, nil)
	require.NoError(t, err)
	near := receive(t, accepted)
	// The loop is blocked before each of the client's flights can be read.
	var blocks int
	require.NoError(t, near.Pipeline().AddFirst(core.OnMessage(func(c *core.Context, in *core.Buffer) {
		blocks++
		if blocks <= 2 {
			time.Sleep(timeout + timeout/4)
		}
		c.FireRead(in)
	})))
	require.NoError(t, far.Pipeline().Add(client.Client("")))
	_, err = handler.TLSHandshake(near).Wait(bounded(t))
	assert.NoError(t, err)
}

func TestWriteTimeoutDoesNotBlameThePeerForAShaper(t *testing.T) {
	p := newPair(t).shake()
	require.NoError(t, p.server.Pipeline().AddFirst(shape.Writes(shape.PerSecond(50_000)), handler.WriteTimeout(2*second)))
	sent := p.server.Send(core.FileRegion{File: tempFile(t, noise(1<<20)), Length: 1 << 20})
	p.loop.Advance(30 * second)
	assert.NoError(t, outcome(t, sent))
}

func TestAShaperUsesUpNoneOfAHandshakesTime(t *testing.T) {
	limit := shape.PerSecond(0)
	secure := newTLS(t, testcert.New(t).Client())
	ch := open(looptest.NewLoop(t, quiet), shape.Writes(limit), secure.Client("localhost"))
	ch.Loop().Await(func() bool { return ch.Backlog() > 0 })
	ch.Loop().Advance(time.Minute)
	require.NoError(t, ch.Err())
	limit.SetLimitAt(ch.Loop().Now(), 1e6)
	ch.Loop().Advance(12 * second)
	assert.ErrorIs(t, ch.Err(), handler.ErrHandshakeTimeout)
}
