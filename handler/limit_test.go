package handler_test

import (
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/looptest"
)

func TestConnectionLimitRefusesUntilAChannelCloses(t *testing.T) {
	limit, admitted := handler.NewConnectionLimit(2), make(chan *core.Channel, 4)
	addr := listen(t, newGroup(t), func(ch *core.Channel) error {
		if err := limit.Admit(ch); err != nil {
			return err
		}
		admitted <- ch
		return ch.Write("+")
	})
	greeted := func() bool {
		_, err := io.ReadFull(dial(t, addr), make([]byte, 1))
		return err == nil
	}
	assert.Equal(t, []bool{true, true, false, false}, []bool{greeted(), greeted(), greeted(), greeted()})
	assert.Equal(t, 2, limit.Open())
	_, err := receive(t, admitted).Close().Wait(bounded(t))
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false}, []bool{greeted(), greeted()})
}

func TestConnectionLimitHoldsAcrossGoroutines(t *testing.T) {
	limit, loop := handler.NewConnectionLimit(5), looptest.NewLoop(t)
	var channels []*looptest.Channel
	var callers sync.WaitGroup
	var refused atomic.Int32
	for range 20 {
		ch := open(loop)
		channels = append(channels, ch)
		callers.Go(func() {
			if err := limit.Admit(ch.Channel); err != nil {
				assert.ErrorIs(t, err, core.ErrTooManyChannels)
				refused.Add(1)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 15, refused.Load())
	for _, ch := range channels {
		ch.FeedEOF()
	}
	assert.NoError(t, limit.Admit(channels[0].Channel), "one that has closed")
	loop.Run()
	assert.Zero(t, limit.Open())
}
