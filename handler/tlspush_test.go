package handler_test

import (
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

func TestTLSKeepsABroadcastByReference(t *testing.T) {
	const members, size = 10, 256 << 10
	ca, loop, set := testcert.New(t), looptest.NewLoop(t), core.NewChannelSet(core.WaitForSlow)
	client, server := newTLS(t, ca.Client()), newTLS(t, ca.Server())
	var pairs []*pair
	for range members {
		p := pairOf(loop, client, server).shake()
		p.server.LimitOutput(0)
		require.NoError(t, p.server.Write("before"))
		set.Add(p.server.Channel.Channel)
		pairs = append(pairs, p)
	}
	loop.Run()
	require.NoError(t, set.Broadcast(noise(size), nil))
	require.NoError(t, set.Broadcast("after", nil))
	set.Close()
	loop.Run()
	assert.InDelta(t, size, loop.Group().MemoryStats().OutputHeld, size/8, "one copy for all")
	for _, p := range pairs {
		assert.Greater(t, p.server.Backlog(), int64(size), "each member is that far behind")
		p.server.LimitOutput(size / 2)
		assert.InDelta(t, size/2, p.server.Backlog(), 1000)
		p.server.LimitOutput(-1)
		p.carry()
		requireSame(t, slices.Concat([]byte("before"), noise(size), []byte("after")), p.client.data)
		assert.Equal(t, 1, p.client.eofs)
	}
	assert.Zero(t, loop.Group().MemoryStats().OutputHeld)
}

func TestTLSSharedFollowsItsFutureAndEndsWithItsChannel(t *testing.T) {
	p, shared := newPair(t).shake(), core.NewShared(noise(100<<10))
	assert.NoError(t, p.server.Write(shared))
	assert.True(t, p.server.Writable(), "a fast peer is never behind")
	p.server.LimitOutput(99 << 10)
	sent := p.server.Send(shared)
	p.loop.Run()
	assert.False(t, done(sent))
	p.server.LimitOutput(20 << 10)
	assert.NoError(t, outcome(t, sent))
	lost := p.server.Send(shared)
	p.loop.Run()
	p.server.Abort(nil)
	p.loop.Run()
	assert.ErrorIs(t, outcome(t, lost), core.ErrAborted)
	assert.Zero(t, p.loop.Group().MemoryStats().OutputHeld)
}

func TestTLSCountsAPartialRecordAndWhatAPauseHolds(t *testing.T) {
	p := newPair(t).shake()
	held := func() int64 { return p.loop.Group().MemoryStats().InputHeld }
	require.Zero(t, held())
	require.NoError(t, p.client.Write(noise(300<<10))) // Records are small at first.
	p.carry()
	require.NoError(t, p.client.Write(noise(10_000)))
	record := p.client.Output()
	p.server.Feed(record[:100])
	assert.EqualValues(t, len(record), held(), "crypto/tls makes room for the whole record")
	p.server.Feed(record[100:])
	assert.Zero(t, held())

	var resume func()
	require.NoError(t, p.server.Pipeline().Context(p.server.witness).AddBefore(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
		resume = c.Channel().Pause()
		c.Remove()
	})))
	for range 3 {
		p.client.Send(noise(10_000))
	}
	p.carry()
	assert.InDelta(t, 25_000, held(), 5000)
	resume()
	p.loop.Run()
	assert.Zero(t, held())
}

func TestTLSCountsAnUnfinishedHandshake(t *testing.T) {
	loop := looptest.NewLoop(t, quiet)
	server := newEnd(loop, newTLS(t, testcert.New(t).Server()).Server())
	// This is the first record of a hello that claims 60,000 bytes.
	server.Feed(append([]byte{22, 3, 1, 0x40, 0, 1, 0, 0xea, 0x60}, make([]byte, 16<<10-4)...))
	loop.Await(func() bool { return !handler.InTurn(server.secure) })
	assert.InDelta(t, 32<<10, loop.Group().MemoryStats().InputHeld, 4<<10, "crypto/tls holds the record, and a copy of its content")
}

// explainer tells the peer of each error.
type explainer struct{}

func (explainer) OnError(c *core.Context, err error) { c.Write(err.Error()) }

func TestTLSCarriesLastWords(t *testing.T) {
	for want, provoke := range map[error]func(p *pair){
		handler.ErrReadTimeout:  func(p *pair) { p.loop.Advance(second) },
		handler.ErrTLSTruncated: func(p *pair) { p.server.FeedEOF() },
	} {
		p := newPair(t).shake()
		require.NoError(t, p.server.Pipeline().Context(p.server.witness).AddBefore(handler.ReadTimeout(second), explainer{}))
		provoke(p)
		p.carry()
		assert.Contains(t, string(p.client.data), want.Error())
		assert.ErrorIs(t, p.server.Err(), want)
	}
}

func TestTLSGivesNoInputWhileACloseWaitsForThePeer(t *testing.T) {
	p := newPair(t, handler.WithCloseNotifyWait(5*second)).shake()
	require.NoError(t, p.server.Pipeline().Context(p.server.witness).AddBefore(codec.LineDecoder(9),
		core.OnMessage(func(c *core.Context, line *core.Buffer) {
			c.FireRead(line)
			c.Close()
		})))
	p.client.Send("first\nsecond\n")
	p.client.Send("third\n")
	p.carry()
	assert.ErrorIs(t, p.server.Write("late"), net.ErrClosed)
	p.client.Close()
	p.carry()
	assert.Equal(t, "first", string(p.server.data))
	assert.True(t, p.server.OutputEnded())
}

// racer has another goroutine write just as a close passes.
type racer struct{ write func() }

func (r racer) OnClose(c *core.Context) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		r.write()
	}()
	<-written
	c.Close()
}

func TestTLSSendsEveryAcceptedWriteBeforeCloseNotify(t *testing.T) {
	p, content := newPair(t).shake(), noise(200<<10)
	region := core.FileRegion{File: tempFile(t, content), Length: int64(len(content))}
	require.NoError(t, p.server.Pipeline().Add(racer{func() {
		for _, msg := range []any{region, "between", core.NewShared(content), "last"} {
			assert.NoError(t, p.server.Write(msg))
		}
	}}))
	p.server.LimitOutput(0)
	closeFromLast(t, p.server.Channel)
	for range 10 {
		p.server.LimitOutput(50 << 10)
		p.carry()
	}
	requireSame(t, slices.Concat(content, []byte("between"), content, []byte("last")), p.client.data)
	assert.Equal(t, 1, p.client.eofs)
	assert.NoError(t, p.server.Err())
}

// closeFromLast closes through a Context, which unlike the Channel still lets other goroutines write.
func closeFromLast(t *testing.T, ch *looptest.Channel) {
	last := &witness{}
	require.NoError(t, ch.Pipeline().Add(last))
	ch.Pipeline().Context(last).Close()
}

func TestTLSTakesAHelloThatADecoderLeftDuringAPause(t *testing.T) {
	ca, loop, lines := testcert.New(t), looptest.NewLoop(t), codec.LineDecoder(1<<16)
	p := &pair{loop: loop, client: newEnd(loop, newTLS(t, ca.Client()).Client("")), server: newEnd(loop, lines), piece: 64 << 10}
	require.NoError(t, p.server.Pipeline().Context(lines).AddAfter(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
		c.Channel().Pause()
		c.Pipeline().Context(lines).Remove()
		c.Remove()
	})))
	var hello []byte
	loop.Await(func() bool {
		hello = p.client.Output()
		return len(hello) > 0
	})
	p.server.Feed(append([]byte("STARTTLS\n"), hello...))
	require.NoError(t, p.server.Pipeline().AddFirst(newTLS(t, ca.Server()).Server()))
	assert.NoError(t, outcome(t, p.shake().server.handshake()))
	assert.Empty(t, p.server.data)
}
