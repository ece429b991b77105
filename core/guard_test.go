package core_test

// Each test here fails if one guard of the write path is taken out.

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// midBatch returns a channel whose batch already has a write, so that the next
// ones take the shortest path.
func midBatch(t *testing.T, before ...core.Handler) (*looptest.Channel, *core.Context) {
	loop, _ := newLoggedLoop(t)
	j := &journal{}
	ch := loop.NewChannel(with(append(before, j)...))
	j.c.Write("a")
	return ch, j.c
}

func TestALaterWriteOfABatchDoesNotOvertakeAQueuedOne(t *testing.T) {
	ch, c := midBatch(t)
	elsewhere(func() { assert.NoError(t, ch.Write("b")) })
	c.Write("c")
	var set core.ChannelSet
	set.Add(ch.Channel)
	require.NoError(t, set.Broadcast("d", nil))
	c.Write("e")
	assert.Equal(t, "abcde", string(ch.Output()))
}

func TestALaterWriteOfABatchWaitsAtAGate(t *testing.T) {
	gate := &journal{}
	ch, c := midBatch(t, gate)
	resume := gate.c.PauseWrites()
	c.Write("b")
	require.Equal(t, "a", string(ch.Output()))
	resume()
	assert.Equal(t, "b", string(ch.Output()))
}

func TestALaterWriteOfABatchIsDroppedAfterAnyEnding(t *testing.T) {
	for name, end := range map[string]func(*core.Context){
		"Close": (*core.Context).Close, "CloseWrite": (*core.Context).CloseWrite,
		"Fail": func(c *core.Context) { c.Fail(nil) },
	} {
		ch, c := midBatch(t)
		end(c)
		c.Write("late")
		late := c.Send("late")
		assert.Equal(t, "a", string(ch.Output()), name)
		assert.ErrorIs(t, outcome(late), net.ErrClosed, name)
	}
}

func TestALaterWriteOfABatchKeepsItsFuture(t *testing.T) {
	ch, c := midBatch(t)
	ch.LimitOutput(1)
	c.Write("b")
	sent := c.Send("c")
	ch.LimitOutput(1)
	require.ErrorIs(t, outcome(sent), core.ErrOnLoop)
	ch.LimitOutput(1)
	assert.NoError(t, outcome(sent))
}

func TestAWriteFromInsideAnEncoderHasNeitherItsPlaceNorItsFuture(t *testing.T) {
	ch, c := midBatch(t, encoder(func(c *core.Context, msg any) error {
		c.Write("[")
		if b, ok := msg.(*core.Buffer); ok && b.String() == "b" {
			assert.NoError(t, c.Channel().Write("inner"))
		}
		c.Write(msg)
		c.Write("]")
		return nil
	}), encoder(func(c *core.Context, msg any) error { c.Write(msg); return nil }))
	c.Write("b")
	c.Write("c")
	assert.Equal(t, "[a][b][inner][c]", string(ch.Output()))
}

func TestWritesBehindALostMessageDoNotCloseTheGap(t *testing.T) {
	for name, lose := range map[string]func() error{
		"error": func() error { return errors.New("cannot encode") },
		"panic": func() error { panic("cannot encode") },
	} {
		ch, _ := midBatch(t, core.OnWrite(func(*core.Context, int) error { return lose() }))
		var behind *core.Future[struct{}]
		elsewhere(func() {
			assert.NoError(t, ch.Write(1))
			behind = ch.Send("behind")
		})
		assert.Equal(t, "a", string(ch.Output()), name)
		assert.ErrorContains(t, outcome(behind), "cannot encode", name)
	}
}

// stubborn answers each error with a message that nothing encodes.
type stubborn struct{ calls int }

func (s *stubborn) OnError(c *core.Context, _ error) {
	s.calls++
	c.Write(s)
}

func TestAFailingWriteFromOnErrorClosesWithBothCauses(t *testing.T) {
	first, s := &journal{}, &stubborn{}
	ch, _ := midBatch(t, first, s)
	first.c.FireError(syscall.EPROTO)
	assert.Equal(t, "a", string(ch.Output()))
	assert.ErrorIs(t, ch.Err(), syscall.EPROTO)
	assert.ErrorContains(t, ch.Err(), "no handler encodes")
	assert.Equal(t, 1, s.calls)
}

// framer encodes writes and answers reads, both in one reused buffer.
type framer struct {
	frame   []byte
	running bool
	during  func()
	t       *testing.T
}

func (f *framer) emit(c *core.Context, kind string, body []byte) {
	assert.False(f.t, f.running, "entered in the middle of its own call")
	f.running = true
	f.frame = append(append(f.frame[:0], kind...), body...)
	if during := f.during; during != nil {
		f.during = nil
		during()
	}
	c.WriteBytes(f.frame)
	c.Flush()
	f.running = false
}

func (f *framer) OnRead(c *core.Context, msg any) { f.emit(c, " PONG ", msg.(*core.Buffer).Bytes()) }

func (f *framer) OnWrite(c *core.Context, msg any) error {
	f.emit(c, " TEXT ", msg.(*core.Buffer).Bytes())
	return nil
}

func TestAQueuedWriteWaitsForTheHandlerThatWouldEncodeIt(t *testing.T) {
	f := &framer{t: t}
	ch := looptest.NewChannel(t, f)
	f.during = func() { elsewhere(func() { assert.NoError(t, ch.Write("news")) }) }
	ch.FeedString("ping")
	assert.Equal(t, " TEXT news PONG ping", string(ch.Output()))
}

func TestHandlersThatFireAtEachOtherWithoutEndLoseOnlyTheirChannel(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	first := &journal{}
	ch := loop.NewChannel(with(first, core.OnMessage(func(_ *core.Context, n int) { first.c.FireRead(n + 1) })))
	first.c.FireRead(0)
	assert.ErrorContains(t, ch.Err(), "without end")
}

func TestAFastReaderIsNeverCalledSlow(t *testing.T) {
	j := &journal{}
	ch := looptest.NewLoop(t, core.WithBacklogBudget(100<<10)).NewChannel(with(j), core.WithMaxBacklog(128<<10))
	for range 1000 {
		j.c.Write(strings.Repeat("x", 1000))
		require.True(t, ch.Writable())
	}
	assert.Len(t, ch.Output(), 1000*1000)
}

func TestConfigureChangesLimitsAndNothingElse(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(nil, core.WithWatermarks(1, 1))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write("backlog"))
	require.False(t, ch.Writable())
	require.ErrorContains(t, ch.Configure(core.WithWatermarks(100, 200), core.WithNoDelay(false)), "not its socket")
	ch.Loop().Run()
	require.False(t, ch.Writable())
	require.NoError(t, ch.Configure(core.WithWatermarks(100, 200)))
	ch.Loop().Run()
	assert.True(t, ch.Writable())
}
