package core_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

type misspelt struct{}

func (misspelt) OnActive(*core.Context)             {}
func (misspelt) OnRead(*core.Context, *core.Buffer) {}

type miscased struct{ greeter }

func (miscased) OnEof(*core.Context) {}

func TestAddRefusesWhatWouldNeverBeCalled(t *testing.T) {
	ch := looptest.NewChannel(t)
	j := &journal{}
	for problem, handler := range map[string]core.Handler{
		"is nil":           core.OnMessage[int](nil),
		"handles no event": func(*core.Context, any) {},
		"wrong signature":  misspelt{},
		"wrong case":       miscased{},
		"only a pointer":   journal{},
		"bad arguments":    errors.New("bad arguments"),
	} {
		assert.ErrorContains(t, ch.Pipeline().Add(j, handler), problem)
	}
	assert.Empty(t, j.events, "none is added if one is bad")
}

func TestLifeOfAHandler(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	ch.FeedString("a")
	elsewhere(func() { ch.Pipeline().FireEvent(7) })
	ch.FeedEOF()
	assert.Equal(t, []string{"added", "active", "read a", "event 7", "EOF", "inactive", "removed"}, j.events)
	assert.NoError(t, outcome(ch.Closed()))
}

type greeter struct{}

func (greeter) OnActive(c *core.Context) { c.FireEvent("hello") }

func TestActiveComesFirstForEveryHandler(t *testing.T) {
	early, late := &journal{}, &journal{}
	ch := looptest.NewChannel(t, greeter{}, early)
	require.NoError(t, ch.Pipeline().Add(late))
	assert.Equal(t, []string{"added", "active", "event hello"}, early.events)
	assert.Equal(t, []string{"added", "active"}, late.events)
}

func TestRemovedHandlerReachesThoseAddedAfterIt(t *testing.T) {
	loop := looptest.NewLoop(t)
	old, next := &journal{}, &journal{}
	ch := loop.NewChannel(func(ch *core.Channel) error {
		require.NoError(t, ch.Pipeline().Add(old))
		ch.Pipeline().Context(old).Remove()
		return errors.Join(ch.Pipeline().Add(next), ch.Pipeline().AddFirst(bracket))
	})
	old.c.FireRead("left over")
	old.c.Write("out")
	assert.Contains(t, next.events, "read left over")
	assert.Equal(t, "[out]", string(ch.Output()))
	assert.Nil(t, ch.Pipeline().Context(old))
	assert.Nil(t, ch.Pipeline().Context(bracket), "functions cannot be compared")
	assert.ErrorContains(t, old.c.AddAfter(echo), "has left")
}

func TestReplacementGetsWhatTheOldHandlerPassesOn(t *testing.T) {
	next := &journal{}
	ch := looptest.NewChannel(t, core.OnMessage(func(c *core.Context, in *core.Buffer) {
		c.Write(in.Next(2))
		require.NoError(t, c.Replace(bracket, next))
		c.Write("new")
		c.FireRead(in)
	}))
	ch.FeedString("v2rest", "more")
	assert.Equal(t, []string{"added", "active", "read rest", "read more"}, next.events)
	assert.Equal(t, "v2[new]", string(ch.Output()))
}

func TestContextPanicsOffItsLoop(t *testing.T) {
	j := &journal{}
	looptest.NewChannel(t, j)
	elsewhere(func() {
		assert.PanicsWithValue(t, "gyre: Context.Write was called off its event loop: use the Channel, or Loop().Execute", func() { j.c.Write("x") })
	})
}

func TestKeptBytesAreScribbledOver(t *testing.T) {
	var kept []byte
	ch := looptest.NewChannel(t, core.OnMessage(func(_ *core.Context, in *core.Buffer) { kept = in.Bytes() }))
	ch.FeedString("abc")
	assert.Equal(t, []byte{0xDD, 0xDD, 0xDD}, kept)
}

func TestPanicInAnEncoderClosesItsOwnChannel(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	faulty := loop.NewChannel(with(encoder(func(*core.Context, any) error { panic("in the encoder") })))
	relay := loop.NewChannel(with(core.OnMessage(func(c *core.Context, in *core.Buffer) {
		_ = faulty.Write(in)
		c.Write(in)
	})))
	relay.FeedString("a", "b")
	faulty.FeedEOF()
	assert.Equal(t, "ab", string(relay.Output()))
	var panicked *core.PanicError
	assert.ErrorAs(t, outcome(faulty.Closed()), &panicked)
	assert.Equal(t, 1, strings.Count(logs.String(), "level=ERROR"))
}

func TestUnhandledErrorStillSendsEarlierReplies(t *testing.T) {
	loop, logs := newLoggedLoop(t)
	cause := errors.New("bad\nframe")
	ch := loop.NewChannel(with(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
		c.Write("reply")
		c.FireError(cause)
		c.Write("too late")
	})))
	ch.FeedString("x")
	ch.FeedEOF()
	assert.Equal(t, "reply", string(ch.Output()))
	assert.ErrorIs(t, outcome(ch.Closed()), cause)
	assert.Equal(t, 1, strings.Count(logs.String(), "\n"))
}

func TestAttributes(t *testing.T) {
	ch := looptest.NewChannel(t).Channel
	user, twin := core.NewKey[string]("user"), core.NewKey[string]("user")
	user.Set(ch, "old")
	twin.Set(ch, "twin")
	elsewhere(func() { user.Set(ch, "new") })
	value, _ := user.Get(ch)
	other, _ := twin.Get(ch)
	_, found := core.NewKey[int]("unset").Get(ch)
	assert.Equal(t, []any{"new", "twin", false}, []any{value, other, found})
}

type leaver struct{ farewell }

func (*leaver) OnFlush(c *core.Context) { c.Remove() }

func TestHandlerThatLeavesInOnFlushIsNotAskedToClose(t *testing.T) {
	l := &leaver{}
	ch := looptest.NewLoop(t).NewChannel(nil)
	require.NoError(t, ch.Pipeline().Add(l))
	ch.Close()
	assert.True(t, ch.OutputEnded())
	assert.Zero(t, l.asked)
}

func TestLateHandlerHearsWhatStillHolds(t *testing.T) {
	early, late := &journal{}, &journal{}
	ch := looptest.NewLoop(t).NewChannel(with(early), core.WithWatermarks(1, 1))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write("backlog"))
	defer ch.Hold()()
	ch.Loop().Shutdown()
	ch.Loop().Await(func() bool { return slices.Contains(early.events, "shutdown") })
	require.NoError(t, ch.Pipeline().Add(late))
	ch.LimitOutput(-1)
	assert.Equal(t, []string{"added", "active", "writable false", "shutdown", "writable true"}, late.events)
}

func TestOnMessageOfTheWrongTypeIsReportedOnce(t *testing.T) {
	logs := &logBuffer{}
	group, err := core.NewGroup(transport.Default(), logs.option())
	require.NoError(t, err)
	listener, err := group.Listen(patient(t), "tcp", "127.0.0.1:0", with(core.OnMessage(func(*core.Context, []byte) {})))
	require.NoError(t, err)
	for range 2 {
		ch, err := group.Dial(patient(t), "tcp", listener.Addr().String(), nil)
		require.NoError(t, err)
		require.NoError(t, ch.Write("lost"))
		ch.CloseWrite()
		_, err = ch.Closed().Wait(patient(t))
		require.NoError(t, err)
	}
	require.NoError(t, group.Shutdown(patient(t)))
	assert.Equal(t, 1, strings.Count(logs.String(), "type=*core.Buffer wanted=[]uint8"))
}
