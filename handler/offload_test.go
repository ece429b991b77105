package handler_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/looptest"
)

func newOffloader(t *testing.T, executors int, options ...handler.OffloadOption) (*handler.Offloader, *core.Group) {
	group, err := core.NewExecutorGroup(core.WithLoops(executors), quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(bounded(t))) })
	offloader, err := handler.NewOffloader(group, options...)
	require.NoError(t, err)
	return offloader, group
}

func answer(ch *core.Channel, in *core.Buffer) error { return ch.Write(in) }

// stuck returns work that answers only after proceed is called.
func stuck(t *testing.T) (work func(*core.Channel, *core.Buffer) error, proceed func()) {
	gate := make(chan struct{})
	proceed = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(proceed)
	return func(ch *core.Channel, in *core.Buffer) error {
		<-gate
		return answer(ch, in)
	}, proceed
}

func awaitOutput(ch *looptest.Channel, size int) string {
	var output []byte
	ch.Loop().Await(func() bool {
		output = append(output, ch.Output()...)
		return len(output) >= size
	})
	return string(output)
}

func awaitClosed(ch *looptest.Channel) {
	ch.Loop().Await(func() bool {
		if ch.OutputEnded() {
			ch.FeedEOF()
		}
		return done(ch.Closed())
	})
}

func TestOffloadAnswersInOrderBeforeFIN(t *testing.T) {
	offloader, _ := newOffloader(t, 4)
	work, proceed := stuck(t)
	after := &witness{}
	ch := looptest.NewChannel(t, handler.Offload(offloader, work), after)
	ch.FeedString("a", "b", "c", "d")
	ch.FeedEOF()
	assert.Zero(t, after.eofs)
	assert.False(t, ch.OutputEnded())
	proceed()
	awaitClosed(ch)
	assert.Equal(t, "abcd", string(ch.Output()))
	assert.Equal(t, 1, after.eofs)
	assert.NoError(t, ch.Err())
}

func TestOffloadPausesAtEitherLimit(t *testing.T) {
	for name, limit := range map[string]handler.OffloadOption{
		"messages": handler.WithQueueLimit(3, 1000),
		"bytes":    handler.WithQueueLimit(1000, 6),
	} {
		t.Run(name, func(t *testing.T) {
			offloader, _ := newOffloader(t, 1, limit)
			work, proceed := stuck(t)
			ch := looptest.NewChannel(t, handler.Offload(offloader, work))
			ch.FeedString("aa", "bb")
			assert.True(t, ch.Reading())
			ch.FeedString("cc")
			assert.False(t, ch.Reading())
			ch.FeedString("dd")
			proceed()
			assert.Equal(t, "aabbccdd", awaitOutput(ch, 8))
			ch.Loop().Await(ch.Reading)
		})
	}
}

func TestOffloadPassesOtherTypesAndCopiesDatagrams(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	got, proceed := make(chan *core.Datagram, 1), make(chan struct{})
	from := &net.UDPAddr{Port: 7}
	ch := looptest.NewChannel(t, core.OnMessage(func(c *core.Context, in *core.Buffer) {
		c.FireRead(&core.Datagram{Data: in.Bytes(), Addr: from})
		c.FireRead(42)
	}), handler.Offload(offloader, func(_ *core.Channel, d *core.Datagram) error {
		<-proceed
		got <- d
		return nil
	}))
	ch.FeedString("lent")
	close(proceed)
	assert.Equal(t, &core.Datagram{Data: []byte("lent"), Addr: from}, receive(t, got))
	assert.Equal(t, []any{42}, ch.Messages())
}

func TestOffloadSlowChannelHoldsUpNoOther(t *testing.T) {
	offloader, _ := newOffloader(t, 2)
	work, _ := stuck(t)
	loop := looptest.NewLoop(t)
	open(loop, handler.Offload(offloader, work)).FeedString("slow", "slow")
	for range 5 {
		ch := open(loop, handler.Offload(offloader, answer))
		ch.FeedString("a", "b")
		assert.Equal(t, "ab", awaitOutput(ch, 2))
	}
}

func TestOffloadChannelsTakeTurns(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	order, start := make(chan string, 4), make(chan struct{})
	work := func(_ *core.Channel, in *core.Buffer) error {
		<-start
		order <- in.String()
		return nil
	}
	loop := looptest.NewLoop(t)
	open(loop, handler.Offload(offloader, work)).FeedString("a1", "a2", "a3")
	open(loop, handler.Offload(offloader, work)).FeedString("b1")
	close(start)
	loop.Await(func() bool { return len(order) == 4 })
	assert.Equal(t, []string{"a1", "b1", "a2", "a3"}, []string{<-order, <-order, <-order, <-order})
}

func TestOffloadFailureIsTheCloseCause(t *testing.T) {
	boom := errors.New("boom")
	for name, failure := range map[string]func() error{
		"boom":           func() error { return boom },
		"panic: boom":    func() error { panic(boom) },
		"runtime.Goexit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			offloader, _ := newOffloader(t, 1)
			loop := looptest.NewLoop(t, quiet)
			w := &witness{}
			ch := open(loop, handler.Offload(offloader, func(ch *core.Channel, in *core.Buffer) error {
				if in.String() == "bad" {
					return failure()
				}
				return answer(ch, in)
			}), w)
			ch.FeedString("good", "bad", "never")
			awaitClosed(ch)
			assert.ErrorContains(t, ch.Err(), name)
			assert.LessOrEqual(t, len(w.errs), 1)
			assert.Equal(t, "good", string(ch.Output()))

			next := open(loop, handler.Offload(offloader, answer))
			next.FeedString("alive")
			assert.Equal(t, "alive", awaitOutput(next, 5))
		})
	}
}

func TestOffloadRefusalIsTheCloseCause(t *testing.T) {
	offloader, executors := newOffloader(t, 1)
	require.NoError(t, executors.Shutdown(bounded(t)))
	ch := open(looptest.NewLoop(t, quiet), handler.Offload(offloader, answer))
	ch.FeedString("x")
	awaitClosed(ch)
	assert.ErrorIs(t, ch.Err(), core.ErrShutdown)
}

func TestOffloadErrorWaitsBehindEarlierMessages(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	work, proceed := stuck(t)
	ch := open(looptest.NewLoop(t, quiet), codec.LineDecoder(4), handler.Offload(offloader, work))
	ch.FeedString("a\nb\nfar too long\nc\n")
	proceed()
	awaitClosed(ch)
	assert.Equal(t, "ab", string(ch.Output()))
	assert.ErrorIs(t, ch.Err(), codec.ErrFrameTooLong)
}

func TestOffloadStartsNothingAfterClose(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	loop := looptest.NewLoop(t)
	var ran atomic.Int32
	quit := func(ch *core.Channel, _ *core.Buffer) error {
		ran.Add(1)
		ch.Close()
		return nil
	}
	work, proceed := stuck(t)
	open(loop, handler.Offload(offloader, work)).FeedString("occupies the executor")
	reset, quitter := open(loop, handler.Offload(offloader, quit)), open(loop, handler.Offload(offloader, quit))
	reset.FeedString("dropped")
	reset.FeedError(io.ErrClosedPipe)
	quitter.FeedString("quit", "dropped")
	proceed()
	awaitClosed(quitter)
	last := open(loop, handler.Offload(offloader, answer))
	last.FeedString("x")
	awaitOutput(last, 1)
	assert.EqualValues(t, 1, ran.Load())
}

func TestOffloadFinishesItsQueueAfterRemoval(t *testing.T) {
	offloader, _ := newOffloader(t, 1, handler.WithQueueLimit(2, 100))
	work, proceed := stuck(t)
	h := handler.Offload(offloader, work)
	ch := looptest.NewChannel(t, h)
	ch.FeedString("a", "b")
	ch.Pipeline().Context(h).Remove()
	proceed()
	assert.Equal(t, "ab", awaitOutput(ch, 2))
	ch.Loop().Await(ch.Reading)
}

func TestOffloadShutdownAnswersWhatIsInFlightAndNoMore(t *testing.T) {
	offloader, _ := newOffloader(t, 1)
	work, proceed := stuck(t)
	ch := looptest.NewChannel(t, handler.Offload(offloader, work))
	ch.FeedString("a", "b")
	terminated := ch.Loop().Shutdown()
	ch.Loop().Await(func() bool { return !ch.Reading() })
	ch.FeedString("late")
	assert.False(t, ch.OutputEnded())
	proceed()
	awaitClosed(ch)
	ch.Loop().Await(func() bool { return done(terminated) })
	assert.Equal(t, "ab", string(ch.Output()))
}

func TestOffloadShutdownAnswersWhatADecoderHeldBack(t *testing.T) {
	for _, limit := range []int{1, 2, 4} {
		offloader, _ := newOffloader(t, 1, handler.WithQueueLimit(limit, 1000))
		work, proceed := stuck(t)
		last := &shutdownWitness{}
		ch := looptest.NewChannel(t, codec.FixedLengthDecoder(1), handler.Offload(offloader, work), last)
		ch.FeedString("abcdefgh")
		terminated := ch.Loop().Shutdown()
		ch.Loop().Await(func() bool { return last.told })
		ch.FeedString("late")
		proceed()
		awaitClosed(ch)
		ch.Loop().Await(func() bool { return done(terminated) })
		assert.Equal(t, "abcdefgh", string(ch.Output()), "with a limit of %d", limit)
	}
}

type shutdownWitness struct{ told bool }

func (w *shutdownWitness) OnShutdown(*core.Context) { w.told = true }

func TestOffloadOnSockets(t *testing.T) {
	offloader, _ := newOffloader(t, 3, handler.WithQueueLimit(8, 1<<20))
	addr := listen(t, newGroup(t), func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LineDecoder(64), codec.LineEncoder("\n"), handler.Offload(offloader, answer))
	})
	var clients sync.WaitGroup
	for client := range 6 {
		conn := dial(t, addr)
		clients.Go(func() {
			var lines strings.Builder
			for i := range 200 {
				fmt.Fprintln(&lines, client, i)
			}
			_, err := io.WriteString(conn, lines.String())
			assert.NoError(t, errors.Join(err, conn.CloseWrite()))
			got, err := io.ReadAll(conn)
			assert.NoError(t, err)
			assert.Equal(t, lines.String(), string(got))
		})
	}
	clients.Wait()
}

func TestOffloadRefusesBadArguments(t *testing.T) {
	_, executors := newOffloader(t, 1)
	_, err := handler.NewOffloader(nil)
	assert.ErrorContains(t, err, "nil")
	_, err = handler.NewOffloader(newGroup(t))
	assert.ErrorContains(t, err, "NewExecutorGroup")
	_, err = handler.NewOffloader(executors, handler.WithQueueLimit(0, 1))
	assert.ErrorContains(t, err, "WithQueueLimit")
	_, err = handler.NewOffloader(executors, nil)
	assert.ErrorContains(t, err, "nil")
	assert.ErrorContains(t, looptest.NewChannel(t).Pipeline().Add(handler.Offload(nil, answer)), "Offloader")
}

func TestOffloadGoesOnOnlyWhenTheChannelIsWritableAgain(t *testing.T) {
	offloader, executors := newOffloader(t, 1, handler.WithQueueLimit(2, 1<<20))
	ch := looptest.NewLoop(t, quiet).NewChannel(pipeline(codec.LineDecoder(9), handler.Offload(offloader, func(ch *core.Channel, _ *core.Buffer) error {
		return ch.Write(make([]byte, 300))
	})), core.WithWatermarks(10, 50), core.WithReadLimit(200))
	finishJob := func() { // Whatever job had been started is done once the executor has run another.
		_, err := core.Submit(executors, func() (bool, error) { return true, nil }).Wait(bounded(t))
		require.NoError(t, err)
		ch.Loop().Run()
	}
	ch.LimitOutput(0)
	ch.FeedString(strings.Repeat("get\n", 5))
	ch.Loop().Await(ch.OverReadLimit)
	finishJob()

	ch.LimitOutput(150)
	finishJob()
	assert.False(t, ch.OverReadLimit())
	assert.EqualValues(t, 150, ch.Backlog(), "no work is started")
	assert.False(t, ch.Reading(), "the queue is full")

	ch.LimitOutput(-1)
	assert.Len(t, awaitOutput(ch, 5*300), 5*300)
}

func TestOffloadWaitsWhileTheChannelIsOverItsReadLimit(t *testing.T) {
	offloader, executors := newOffloader(t, 1)
	const answers, size = 20, 100
	ch := looptest.NewLoop(t, quiet).NewChannel(func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LineDecoder(9), handler.Offload(offloader, func(ch *core.Channel, _ *core.Buffer) error {
			return ch.Write(make([]byte, size))
		}))
	}, core.WithWatermarks(10, 50), core.WithReadLimit(2*size), core.WithMaxBacklog(5*size))
	ch.LimitOutput(0)
	ch.FeedString(strings.Repeat("get\n", answers))
	for received := 0; received < answers*size; received += len(ch.Output()) {
		ch.Loop().Await(func() bool { return ch.OverReadLimit() || received+int(ch.Backlog()) == answers*size || !ch.Active() })
		// Whatever job had been started is done once the executor has run another.
		_, err := core.Submit(executors, func() (bool, error) { return true, nil }).Wait(bounded(t))
		require.NoError(t, err)
		ch.Loop().Run()
		require.LessOrEqual(t, ch.Backlog(), int64(3*size))
		require.NoError(t, ch.Err())
		ch.LimitOutput(int(ch.Backlog()))
	}
}
