package core_test

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestADeferredWriteKeepsItsFuture(t *testing.T) {
	var finishers []func(error)
	var keeper *core.Context
	ch := looptest.NewChannel(t, core.OnWrite(func(c *core.Context, _ int) error {
		keeper, finishers = c, append(finishers, c.DeferWrite())
		return nil
	}))
	sent, refused, forgotten, passing := ch.Send(1), ch.Send(2), ch.Send(3), ch.Send("passes ")
	ch.Loop().Run()
	assert.NoError(t, outcome(passing))
	assert.ErrorIs(t, outcome(sent), core.ErrOnLoop, "it is still kept")

	ch.LimitOutput(0)
	keeper.Write("kept")
	finishers[0](nil)
	finishers[0](io.EOF)
	finishers[1](io.ErrShortWrite)
	ch.Loop().Run()
	assert.ErrorIs(t, outcome(sent), core.ErrOnLoop, "the kernel has yet to take it")
	assert.ErrorIs(t, outcome(refused), io.ErrShortWrite)

	ch.LimitOutput(-1)
	assert.NoError(t, outcome(sent))
	assert.Equal(t, "passes kept", string(ch.Output()))
	ch.FeedEOF()
	assert.ErrorIs(t, outcome(forgotten), net.ErrClosed)
}

func TestAFutureNamesItsLoop(t *testing.T) {
	loop := newExecutors(t, core.WithLoops(2)).Next()
	future, _ := core.NewPromise[int](loop)
	assert.Same(t, loop, future.Loop())
}

func TestAFutureWaitsForEveryPieceOfItsMessage(t *testing.T) {
	var finish func(error)
	// The second piece waits in a gate, which the deferred one passes.
	var gate *core.Context
	ch := looptest.NewChannel(t,
		encoder(func(c *core.Context, _ any) error {
			gate, finish = c, c.DeferWrite()
			c.PauseWrites()
			return nil
		}),
		bracket)
	sent := ch.Send("both")
	gate.Write("[")
	finish(nil)
	assert.Equal(t, "[", string(ch.Output()))
	assert.ErrorIs(t, outcome(sent), core.ErrOnLoop, "the rest has not been sent")
	ch.Abort(nil)
	ch.Loop().Run()
	assert.ErrorIs(t, outcome(sent), net.ErrClosed)
}

func TestADeferredWriteThatTheOutputsEndOvertakesIsReported(t *testing.T) {
	var finish func(error)
	var keeper *core.Context
	ch := looptest.NewChannel(t, encoder(func(c *core.Context, _ any) error {
		keeper, finish = c, c.DeferWrite()
		c.CountQueued(4)
		return nil
	}))
	sent := ch.Send("late")
	ch.CloseWrite()
	keeper.Write("late")
	finish(nil)
	assert.Empty(t, ch.Output())
	assert.ErrorIs(t, outcome(sent), net.ErrClosed)
	assert.ErrorContains(t, ch.Err(), "holding writes back")
}
