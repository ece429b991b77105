package core_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// strand is a Carrier that puts a child's bytes on the parent as they are.
type strand struct {
	*core.Child
	parent   *core.Context
	window   int
	consumed int
	calls    []string
	cause    error
}

func (s *strand) Send(p []byte) int {
	n := min(len(p), s.window)
	s.window -= n
	s.parent.WriteBytes(p[:n])
	return n
}

func (s *strand) Consumed(n int)    { s.consumed += n }
func (s *strand) CloseWrite()       { s.calls = append(s.calls, "end") }
func (s *strand) Close(cause error) { s.calls, s.cause = append(s.calls, "close"), cause }

func (s *strand) grant(n int) {
	s.window += n
	s.Resume()
}

// parentage is a channel on which a test opens children.
type parentage struct {
	*looptest.Channel
	t   *testing.T
	mux *journal
}

func newParent(t *testing.T, options ...core.Option) parentage {
	mux := &journal{}
	loop, _ := newLoggedLoop(t, options...)
	return parentage{loop.NewChannel(with(mux), core.AsAccepted()), t, mux}
}

func (p parentage) open(window int, handlers ...core.Handler) *strand {
	s := &strand{parent: p.mux.c, window: window}
	var err error
	s.Child, err = p.mux.c.OpenChild(s, with(handlers...))
	require.NoError(p.t, err)
	return s
}

func TestAChildEchoesAndClosesAtOnce(t *testing.T) {
	p, events := newParent(t), &journal{}
	s := p.open(100, events, echo)
	s.DeliverBytes([]byte("hello"))
	s.EndInput(io.EOF)
	assert.Equal(t, "hello", string(p.Output()))
	assert.Equal(t, []string{"added", "active", "read hello", "EOF", "inactive", "removed"}, events.take())
	assert.Equal(t, []string{"end", "close"}, s.calls)
	assert.NoError(t, outcome(s.Channel().Closed()))
	assert.Equal(t, 5, s.consumed)
	stats := p.Loop().Stats()
	assert.Equal(t, [3]int64{1, 0, 5}, [3]int64{stats.Channels, stats.BytesRead, stats.BytesWritten})
}

func TestAChildHasItsParentsAttributesButItsOwnFate(t *testing.T) {
	p, name := newParent(t), core.NewKey[string]("name")
	name.Set(p.Channel.Channel, "parent")
	closed := p.Closed()
	s := p.open(0)
	child := s.Channel()
	inherited, _ := name.Get(child)
	assert.Equal(t, "parent", inherited)
	assert.Equal(t, p.RemoteAddr(), child.RemoteAddr())
	assert.NotSame(t, closed, child.Closed())
	child.Abort(nil)
	p.Loop().Run()
	assert.Equal(t, []string{"close"}, s.calls)
	assert.ErrorIs(t, s.cause, core.ErrAborted)
	assert.NoError(t, p.Err())
}

func TestAPausedChildWithholdsCreditAndCountsWhatItHolds(t *testing.T) {
	p := newParent(t)
	s := p.open(100, echo)
	resume := s.Channel().Pause()
	s.DeliverBytes([]byte("held"))
	assert.Empty(t, p.Output())
	assert.Zero(t, s.consumed)
	assert.Positive(t, p.Loop().Group().MemoryStats().InputHeld)
	resume()
	assert.Equal(t, "held", string(p.Output()))
	assert.Equal(t, 4, s.consumed)
	assert.Zero(t, p.Loop().Group().MemoryStats().InputHeld)
}

func TestAChildsShutWindowStallsThatChildAlone(t *testing.T) {
	p := newParent(t)
	stuck, other := p.open(2), p.open(100)
	require.NoError(t, stuck.Channel().Configure(core.WithStallTimeout(time.Minute)))
	sent := stuck.Channel().Send("abcd")
	require.NoError(t, other.Channel().Write("-"))
	assert.Equal(t, "ab-", string(p.Output()))
	p.Loop().Advance(50 * time.Second)
	stuck.grant(1)
	assert.Equal(t, "c", string(p.Output()))
	p.Loop().Advance(50 * time.Second)
	require.True(t, stuck.Channel().Active())
	p.Loop().Advance(20 * time.Second)
	assert.ErrorIs(t, stuck.cause, core.ErrStalled)
	assert.ErrorIs(t, outcome(sent), core.ErrStalled)
	assert.True(t, other.Channel().Active() && p.Active())
}

func TestChildrenTakeTurnsOnAFullParent(t *testing.T) {
	const size = 1 << 20
	p := newParent(t)
	p.LimitOutput(0)
	var children []*core.Channel
	for _, letter := range []string{"a", "b", "c"} {
		ch := p.open(size).Channel()
		require.NoError(t, ch.Configure(core.WithStallTimeout(2*time.Second)))
		require.NoError(t, ch.Write(strings.Repeat(letter, size)))
		children = append(children, ch)
	}
	var got string
	for range 60 {
		p.LimitOutput(8 << 10)
		got += string(p.Output())
		p.Loop().Advance(time.Second)
		assert.LessOrEqual(t, p.Backlog(), int64(80<<10))
	}
	for i, letter := range []string{"a", "b", "c"} {
		assert.Greater(t, strings.Count(got, letter), 100<<10, letter)
		assert.NoError(t, children[i].Err(), "a child that waits for its turn is not stalled")
	}
	p.LimitOutput(-1)
	assert.Len(t, got+string(p.Output()), 3*size)
}

func TestAParentsCloseWaitsForItsChildren(t *testing.T) {
	p := newParent(t)
	s := p.open(0)
	require.NoError(t, s.Channel().Write("last"))
	p.Close()
	assert.False(t, p.OutputEnded())
	_, err := p.mux.c.OpenChild(&strand{}, nil)
	assert.ErrorIs(t, err, net.ErrClosed)
	s.grant(4)
	assert.Equal(t, "last", string(p.Output()))
	assert.Equal(t, []string{"end", "close"}, s.calls)
	assert.True(t, p.OutputEnded())
}

func TestAParentsFINCutsOnlyTheChildrenThatAreUnfinished(t *testing.T) {
	p := newParent(t)
	cut, whole := p.open(100), p.open(100)
	release := whole.Channel().Hold()
	whole.EndInput(io.EOF)
	p.FeedEOF()
	assert.ErrorIs(t, cut.cause, io.ErrUnexpectedEOF)
	require.NoError(t, whole.Channel().Write("answer"))
	assert.False(t, p.OutputEnded())
	release()
	assert.Equal(t, "answer", string(p.Output()))
	assert.NoError(t, outcome(p.Closed()))
}

func TestAParentsFINFailsTheChildrenThatWaitForCredit(t *testing.T) {
	p, events := newParent(t), &journal{}
	waiting, later := p.open(0, events), p.open(3)
	resume := waiting.Channel().Pause()
	waiting.DeliverBytes([]byte("whole"))
	for _, s := range []*strand{waiting, later} {
		s.Channel().Hold()
		s.EndInput(io.EOF)
	}
	sent := waiting.Channel().Send("never")
	p.FeedEOF()
	assert.ErrorIs(t, outcome(sent), syscall.EPIPE)
	resume()
	p.Loop().Run()
	assert.Contains(t, events.take(), "read whole")
	assert.ErrorIs(t, waiting.cause, syscall.EPIPE)

	require.NoError(t, later.Channel().Write("answer"))
	assert.Equal(t, "ans", string(p.Output()))
	assert.ErrorIs(t, later.cause, syscall.EPIPE)
	assert.False(t, p.Active())
}

func TestChildrenFailWithTheirParent(t *testing.T) {
	p, cause := newParent(t), errors.New("the line went dead")
	s := p.open(0)
	sent := s.Channel().Send("never")
	p.FeedError(cause)
	assert.ErrorIs(t, outcome(sent), cause)
	assert.ErrorIs(t, s.cause, cause)
	assert.Equal(t, []string{"close"}, s.calls)
}

func TestAFailedChildSendsItsLastWordsButDoesNotEndCleanly(t *testing.T) {
	p, events := newParent(t), &journal{}
	s := p.open(100, events)
	events.c.Write("sorry")
	events.c.Fail(io.ErrNoProgress)
	assert.Equal(t, "sorry", string(p.Output()))
	assert.Equal(t, []string{"close"}, s.calls)
	assert.ErrorIs(t, s.cause, io.ErrNoProgress)
}

func TestShutdownDrainsChildrenBeforeTheirParent(t *testing.T) {
	p, events := newParent(t), &journal{}
	s := p.open(0, events)
	require.NoError(t, s.Channel().Write("last"))
	done := p.Loop().Shutdown()
	p.Loop().Await(func() bool { return s.Channel().WriteErr() != nil })
	assert.Contains(t, events.take(), "shutdown")
	assert.False(t, p.OutputEnded())
	s.grant(4)
	assert.Equal(t, "last", string(p.Output()))
	p.FeedEOF()
	p.Loop().Await(func() bool { return !errors.Is(outcome(done), core.ErrOnLoop) })
	assert.NoError(t, outcome(done))
}

func TestAChildsTimeoutSleepsWhileItsParentIsPaused(t *testing.T) {
	p, events, expired := newParent(t), &journal{}, false
	p.open(0, events)
	events.c.NewInputTimeout(func() { expired = true }).Reset(time.Second)
	resume := p.Pause()
	p.Loop().Advance(time.Hour)
	resume()
	p.Loop().Advance(900 * time.Millisecond)
	assert.False(t, expired)
	p.Loop().Advance(200 * time.Millisecond)
	assert.True(t, expired)
}

func TestOpenChildNamesWhatItRefuses(t *testing.T) {
	p, unused := newParent(t), &strand{}
	_, err := p.mux.c.OpenChild(nil, nil)
	assert.ErrorContains(t, err, "carrier is nil")
	_, err = p.mux.c.OpenChild(unused, nil, core.WithNoDelay(true))
	assert.ErrorContains(t, err, "OpenChild changes a channel's limits")
	_, err = p.mux.c.OpenChild(unused, func(ch *core.Channel) error { return errors.Join(ch.Write("x"), io.ErrShortWrite) })
	assert.ErrorIs(t, err, io.ErrShortWrite)
	p.Close()
	assert.True(t, p.OutputEnded())
	assert.Empty(t, unused.calls)
}

func TestAChildIsNotBlamedWhileItsQuestionLiesInTheParent(t *testing.T) {
	p, events, expired := newParent(t), &journal{}, false
	sibling := p.open(1 << 30).Channel()
	p.open(100, events)
	p.LimitOutput(0)
	require.NoError(t, sibling.Write(make([]byte, 40_000)))
	p.Loop().Run()
	events.c.Write("?")
	events.c.NewAnswerTimeout(func() { expired = true }).Reset(5 * time.Second)
	for second := range 60 {
		require.False(t, expired && second < 45, "the peer has the question after 41 s")
		require.NoError(t, sibling.Write(make([]byte, 1000)))
		p.LimitOutput(1000)
		p.Loop().Advance(time.Second)
	}
	assert.True(t, expired, "a busy sibling is no excuse for ever")
}

// twoPart is a Carrier that writes a frame in two parts, and flushes its own child between them.
type twoPart struct {
	strand
	name string
}

func (f *twoPart) Send(p []byte) int {
	f.parent.Write("<" + f.name)
	f.Channel().Flush()
	f.parent.WriteBytes(p, []byte(">"))
	return len(p)
}

func TestACarrierIsNotEnteredInTheMiddleOfAFrame(t *testing.T) {
	p := newParent(t, core.WithBacklogBudget(2000)) // A turn then sends its queues early.
	var want []string
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		f := &twoPart{strand{parent: p.mux.c}, name}
		var err error
		f.Child, err = p.mux.c.OpenChild(f, nil)
		require.NoError(t, err)
		require.NoError(t, f.Channel().Write("."))
		want = append(want, "<"+name+".")
	}
	assert.ElementsMatch(t, append(want, ""), strings.Split(string(p.Output()), ">"))
}

func TestChildrenFailWithAParentThatEndsAsItSends(t *testing.T) {
	p := newParent(t)
	s := p.open(0)
	require.NoError(t, p.Pipeline().Add(abortOnFlush{}))
	require.NoError(t, p.Write("x"))
	p.Loop().Run()
	assert.ErrorIs(t, s.cause, core.ErrAborted)
}

type abortOnFlush struct{}

func (abortOnFlush) OnFlush(c *core.Context) { c.Channel().Abort(nil) }
