package core_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestAnyMixOfWritesAndRoomArrivesWhole(t *testing.T) {
	for seed := range uint64(40) {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random, ch := rand.New(source), looptest.NewChannel(t)
		var want []byte
		for range 60 {
			p := make([]byte, random.IntN(1<<random.IntN(18)))
			_, _ = source.Read(p)
			want = append(want, p...)
			require.NoError(t, ch.Write(p))
			if random.IntN(3) == 0 {
				ch.LimitOutput(random.IntN(1 << random.IntN(18)))
			}
		}
		ch.LimitOutput(-1)
		require.True(t, bytes.Equal(want, ch.Output()), "seed %d", seed)
		require.Zero(t, ch.Backlog())
	}
}

func TestSendFollowsItsBytesThroughEncoders(t *testing.T) {
	ch := looptest.NewChannel(t, bracket)
	ch.LimitOutput(2)
	first, second := ch.Send("a"), ch.Send("b")
	ch.Loop().Run()
	require.ErrorIs(t, outcome(first), core.ErrOnLoop)
	ch.LimitOutput(1)
	require.NoError(t, outcome(first))
	require.ErrorIs(t, outcome(second), core.ErrOnLoop)
	ch.Abort(nil)
	ch.Loop().Run()
	assert.ErrorIs(t, outcome(second), net.ErrClosed)
	assert.ErrorIs(t, outcome(second), core.ErrAborted)
}

func TestUnencodableMessageIsNeverDroppedInSilence(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	ch := loop.NewChannel(nil)
	assert.ErrorContains(t, outcome(ch.Send(42)), "type int")
	assert.True(t, ch.Writable())
	require.NoError(t, ch.Write(4.2))
	ch.FeedEOF()
	assert.ErrorContains(t, outcome(ch.Closed()), "type float64")
}

func TestInlineCloseDoesNotOvertakeQueuedWrites(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, bracket, j)
	elsewhere(func() { assert.NoError(t, ch.Write("queued")) })
	j.c.Write("inline")
	elsewhere(func() { assert.NoError(t, ch.Write("last")) })
	j.c.Close()
	assert.Equal(t, "[queued][inline][last]", string(ch.Output()))
	assert.True(t, ch.OutputEnded())
}

func TestWatermarks(t *testing.T) {
	j := &journal{}
	ch := looptest.NewLoop(t).NewChannel(with(j), core.WithWatermarks(100, 200))
	j.take()
	ch.LimitOutput(0)
	elsewhere(func() {
		assert.NoError(t, ch.Write(make([]byte, 200)))
		assert.True(t, ch.Writable())
		assert.NoError(t, ch.Write(make([]byte, 100)))
		assert.False(t, ch.Writable(), "counted from the call on")
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, ch.WriteContext(ctx, "no room"), context.DeadlineExceeded)
	})
	ch.LimitOutput(200)
	assert.Equal(t, []string{"writable false"}, j.take())
	ch.LimitOutput(1)
	assert.Equal(t, []string{"writable true"}, j.take())
	assert.ErrorIs(t, ch.WriteContext(patient(t), "x"), core.ErrOnLoop)
}

func TestFullBacklogAbortsRatherThanLeaveAHole(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	ch := loop.NewChannel(with(bracket), core.WithMaxBacklog(100))
	ch.LimitOutput(0)
	require.NoError(t, ch.Write(make([]byte, 1000)), "one message may be of any size")
	require.ErrorIs(t, ch.Write("x"), core.ErrBacklogFull)
	require.ErrorIs(t, ch.Write("y"), net.ErrClosed)
	loop.Run()
	assert.ErrorIs(t, outcome(ch.Closed()), core.ErrBacklogFull)
}

func TestBudgetAbortsTheLargestOfEquallyStalledBacklogs(t *testing.T) {
	loop, _ := newLoggedLoop(t, core.WithBacklogBudget(1000))
	var channels []*looptest.Channel
	for _, size := range []int{300, 600, 200, 400} {
		ch := loop.NewChannel(nil)
		ch.LimitOutput(0)
		require.NoError(t, ch.Write(make([]byte, size)))
		channels = append(channels, ch)
	}
	loop.Run()
	assert.ErrorIs(t, channels[1].Err(), core.ErrOverBudget)
	assert.EqualValues(t, 3, loop.Stats().Channels)
}

func TestPausedWritesKeepOrderFuturesAndCount(t *testing.T) {
	gate := &journal{}
	ch := looptest.NewLoop(t).NewChannel(with(bracket, gate), core.WithWatermarks(10, 100))
	resume := gate.c.PauseWrites()
	sent := ch.Send(bytes.Repeat([]byte("a"), 101))
	assert.False(t, ch.Writable())
	ch.Close()
	gate.c.Write("own")
	assert.Equal(t, "[own]", string(ch.Output()))
	assert.False(t, ch.OutputEnded())
	require.ErrorIs(t, outcome(sent), core.ErrOnLoop)
	resume()
	assert.Len(t, ch.Output(), 103)
	assert.NoError(t, outcome(sent))
	assert.True(t, ch.OutputEnded())
}

func TestHandlersOwnQueueCounts(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	j.take()
	j.c.CountQueued(1 << 20)
	ch.Loop().Run()
	j.c.CountQueued(-1 << 20)
	ch.Loop().Run()
	assert.Equal(t, []string{"writable false", "writable true"}, j.events)
}

func TestFileIsCopiedInOrderAndCheckedFirst(t *testing.T) {
	content := bytes.Repeat([]byte("0123456789"), 20_000)
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()

	ch := looptest.NewChannel(t, bracket)
	sent := ch.Send(core.FileRegion{File: file, Offset: 3, Length: 150_000})
	assert.True(t, "["+string(content[3:150_003])+"]" == string(ch.Output()))
	assert.NoError(t, outcome(sent))
	assert.Zero(t, ch.Backlog())
	assert.ErrorContains(t, outcome(ch.Send(core.FileRegion{File: file, Offset: 1, Length: 200_000})), "do not lie within")
	assert.ErrorIs(t, outcome(ch.Send(core.FileRegion{})), os.ErrInvalid)
}

func TestPartsAreOneMessage(t *testing.T) {
	large := bytes.Repeat([]byte("b"), 100_000)
	for want, encoders := range map[string][]core.Handler{"%s": nil, "[%s]": {bracket}} {
		j := &journal{}
		ch := looptest.NewChannel(t, append(encoders, j)...)
		var expected []byte
		for _, body := range [][]byte{large[:1], large[:2], nil, large, large[:3]} {
			j.c.WriteBytes([]byte("head"), body)
			expected = fmt.Appendf(expected, want, "head"+string(body))
		}
		assert.True(t, bytes.Equal(expected, ch.Output()), want)
	}
}

func TestSmallWritesOfOneBatchMeetTheLimits(t *testing.T) {
	loop, _ := newLoggedLoop(t)
	j := &journal{}
	ch := loop.NewChannel(with(j), core.WithWatermarks(5, 10), core.WithMaxBacklog(20))
	ch.LimitOutput(0)
	for written := 1; written <= 20; written++ {
		j.c.WriteBytes([]byte("x"))
		require.Equal(t, written <= 10, ch.Writable(), "after %d bytes", written)
	}
	require.NoError(t, ch.Err())
	j.c.WriteBytes([]byte("x"))
	assert.ErrorIs(t, ch.Err(), core.ErrBacklogFull)
}

type hello struct{}

func (hello) OnActive(c *core.Context) { c.Write("hello") }

func TestQueuedAddIsWholeBeforeLaterWrites(t *testing.T) {
	ch := looptest.NewChannel(t)
	elsewhere(func() {
		assert.NoError(t, ch.Pipeline().Add(hello{}, bracket))
		assert.NoError(t, ch.Write("secret"))
		ch.Close()
	})
	assert.Equal(t, "hello[secret]", string(ch.Output()))
}

func TestSendSucceedsThroughAnEncoderThatCloses(t *testing.T) {
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, msg any) error {
		c.Write(msg)
		c.Close()
		return nil
	}))
	sent := ch.Send("bye")
	assert.Equal(t, "bye", string(ch.Output()))
	assert.NoError(t, outcome(sent))
}

func TestWaitingFuturesCountTowardsTheBacklog(t *testing.T) {
	ch := looptest.NewChannel(t)
	ch.LimitOutput(0)
	for range 1000 {
		ch.Send("x")
	}
	assert.False(t, ch.Writable())
	ch.LimitOutput(-1)
	assert.True(t, ch.Writable())
	assert.Zero(t, ch.Backlog())
}

func TestWriteErrTellsAnEndedOutputFromAFullOne(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	j.c.CountQueued(1 << 20)
	require.False(t, ch.Writable())
	require.NoError(t, ch.WriteErr())
	ch.CloseWrite()
	require.True(t, ch.Active())
	assert.ErrorIs(t, ch.WriteErr(), net.ErrClosed)
	assert.Equal(t, ch.Write("late"), ch.WriteErr())
}
