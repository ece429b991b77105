package conformance

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// maxBatch is the most that a transport may read from one channel in a batch,
// or have on its way when reading stops, given the suite's small socket buffers.
const maxBatch = 512 * kib

func backpressureRules() []rule {
	return []rule{
		must("A channel turns unwritable above the high watermark, and writable below the low one or when nothing is unsent. The events alternate, and a blocked channel's loop sleeps.",
			by("Watermarks", watermarks).except(behindCodec)),
		must("Watermarks count other goroutines' writes from the call on, and whatever handlers queue.",
			by("CountsQueuedWrites", countsQueuedWrites), by("CountsHandlerQueues", countsHandlerQueues)),
		must("The event that says writable again is never lost, so a producer driven only by it finishes.",
			by("Producer", eventDrivenProducer), by("WriteInCallback", writeInCallback)),
		must("Writability is never reported from inside a write, so frames do not interleave.",
			by("NoReentry", writabilityDoesNotReenter)),
		must("`WriteContext` waits for room, for its context or for the close.",
			by("WriteContext", writeContextWaits)),
		must("An accepted channel stops reading while more than 1 MiB is unsent, and resumes by itself. A dialled one keeps reading, so two ends cannot deadlock.",
			by("ReadLimit", readLimit), by("NoDeadlock", bothEndsFlood)),
		must("A proxy that pauses its source while its sink is unwritable holds at most the high watermark and one batch of reads, sleeps meanwhile, and loses nothing.",
			by("Proxy", proxyBackpressure)),
		must("A write to a stream that already holds `WithMaxBacklog`, which the kernel will not take, fails with `ErrBacklogFull` and aborts it, so a stream never has a hole.",
			by("MaxBacklog", maxBacklog), by("NoCleanEOF", refusedWriteIsNoCleanEOF).always(overTLS)),
		must("Past the group's `WithBacklogBudget`, channels are aborted with `ErrOverBudget` until the rest fit. Those whose output has made no progress for longest go first.",
			by("Budget", budgetTakesLongestStalled).except(defaultBuffers), by("BudgetSparesPrompt", budgetClosesStalled).except(defaultBuffers).long()),
		must("Output that makes no progress for `WithStallTimeout` closes the channel with `ErrStalled`. An idle channel is not stalled.",
			by("StallTimeout", stallTimeout)),
	}
}

func (p *probe) awaitWritable() {
	p.x.eventually(func() bool {
		return p.ch.Writable() && p.count(writable) > 0 && p.count(writable) == p.count(unwritable)
	}, "the channel to be writable, and its last event to say so")
}

func watermarks(x *trial) {
	g := x.group()
	near, far := x.accept(g, nil, core.WithWatermarks(0, 1000))
	x.on(near.ch.Loop(), func() {
		assert.NoError(x, near.ch.Write(payload(1000)))
		assert.True(x, near.ch.Writable(), "expected writable at exactly the high watermark")
		assert.NoError(x, near.ch.Write(payload(x.flood())[1000:]))
		assert.False(x, near.ch.Writable(), "expected unwritable above the high watermark")
	})
	near.await(unwritable)
	x.idles(g, "while a write is blocked")
	require.Zero(x, near.count(writable), "writable events while the peer was not reading")
	far.expect(payload(x.flood()))
	near.awaitWritable()
	require.Equal(x, []event{unwritable, writable}, near.story(unwritable, writable))
	require.Zero(x, near.ch.Backlog())
}

func countsQueuedWrites(x *trial) {
	near, far := x.accept(x.group(), nil)
	near.awaitSent()
	release := x.block(near.ch.Loop())
	near.write(payload(64 * kib))
	require.True(x, near.ch.Writable(), "expected writable at the default high watermark")
	near.write(payload(65 * kib)[64*kib:])
	require.False(x, near.ch.Writable(), "expected unwritable before the loop has run")
	near.write(payload(mib)[65*kib:])
	require.GreaterOrEqual(x, near.ch.Backlog(), int64(mib))
	release()
	far.expect(payload(mib))
	near.awaitWritable()
}

func countsHandlerQueues(x *trial) {
	var at *core.Context
	near, far := x.accept(x.group(), with(&hooks{active: func(c *core.Context) { at = c }}))
	loop := near.ch.Loop()
	x.on(loop, func() { at.CountQueued(mib) })
	near.await(unwritable)
	x.on(loop, func() { at.CountQueued(-mib) })
	near.awaitWritable()

	var resume func()
	x.on(loop, func() { resume = at.PauseWrites() })
	sent := near.ch.Send(payload(100 * kib))
	near.awaitCount(unwritable, 2)
	near.ch.Close()
	far.expectSilence("while a handler held writes back")
	x.on(loop, resume)
	far.expect(payload(100 * kib))
	far.expectEOF()
	success(x, sent, "the write that was held back")
}

func eventDrivenProducer(x *trial) {
	rest, most := payload(x.flood()), int64(21*kib)
	if x.in(overTLS) {
		most += 16 * kib // what TLS gathers into one record
	}
	produce := func(c *core.Context) {
		for len(rest) > 0 && c.Channel().Writable() {
			c.Write(rest[:4*kib])
			if rest = rest[4*kib:]; len(rest)%(48*kib) == 0 {
				c.Flush()
			}
			assert.LessOrEqual(x, c.Channel().Backlog(), most, "the backlog of a producer that heeds writability")
		}
	}
	_, far := x.accept(x.group(), with(&hooks{active: produce, writability: func(c *core.Context, _ bool) { produce(c) }}),
		core.WithWatermarks(8*kib, 16*kib))
	far.expect(payload(x.flood()))
}

func writeInCallback(x *trial) {
	near, far := x.accept(x.group(), nil)
	near.ch.Send("first").OnComplete(func(struct{}, error) { assert.NoError(x, near.ch.Write(payload(x.flood()))) })
	far.hear("first")
	near.await(unwritable)
	far.expect(payload(x.flood()))
	near.awaitWritable()
	near.write(payload(x.flood()))
	near.awaitCount(unwritable, 2)
	far.expect(payload(x.flood()))
	near.awaitWritable()
}

func writabilityDoesNotReenter(x *trial) {
	const frames, size = 40, 24 * kib
	type frame struct{}
	encoding, left := false, frames
	encoder := writeHook(func(c *core.Context, _ any) error {
		encoding = true
		c.Write(payload(size)[:size-1])
		c.Flush()
		c.Write(payload(size)[size-1:])
		encoding = false
		return nil
	})
	produce := func(c *core.Context) {
		assert.False(x, encoding, "expected no writability event inside a write")
		for ; left > 0 && c.Channel().Writable(); left-- {
			c.Write(frame{})
		}
	}
	_, far := x.accept(x.group(), with(encoder, &hooks{active: produce, writability: func(c *core.Context, _ bool) { produce(c) }}),
		core.WithWatermarks(kib, 2*kib))
	for range frames {
		far.expect(payload(size))
	}
}

func writeContextWaits(x *trial) {
	near, far := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	ctx, cancel := context.WithTimeout(x.ctx, time.Millisecond)
	defer cancel()
	require.ErrorIs(x, near.ch.WriteContext(ctx, "never sent"), context.DeadlineExceeded)
	written := x.spawn(func() {
		for piece := range slices.Chunk(payload(mib), 16*kib) {
			require.NoError(x, near.ch.WriteContext(x.limited(), piece))
		}
	})
	x.staysPending(written, "expected WriteContext to wait while the channel is unwritable")
	far.expect(slices.Concat(payload(x.flood()), payload(mib)))
	<-written

	near.write(payload(x.flood()))
	written = x.spawn(func() { require.ErrorIs(x, near.ch.WriteContext(x.limited(), "never sent"), net.ErrClosed) })
	x.linger()
	near.ch.Abort(nil)
	<-written
}

func readLimit(x *trial) {
	g := x.group()
	handlers := []core.Handler{echo()}
	var peaked atomic.Bool
	if x.in(throughOffload) {
		// Offload stops at the limit, and waits until the channel is writable. If the kernel takes a
		// little more meanwhile, the backlog rests below the limit, and a poll would miss its peak.
		handlers = slices.Insert(handlers, 0, core.Handler(writeHook(func(c *core.Context, msg any) error {
			const framing = kib // TLS and the codec add less than this to a write.
			if c.Channel().Backlog()+int64(msg.(*core.Buffer).Len())+framing > mib {
				peaked.Store(true)
			}
			c.Write(msg)
			return nil
		})))
	}
	near, far := x.accept(g, with(handlers...))
	data := payload(x.deluge())
	sent := far.sendBehind(data)
	x.eventually(func() bool { return near.ch.Backlog() > mib || peaked.Load() }, "the channel to read until 1 MiB is unsent")
	x.idles(g, "while a peer sends without reading")
	x.requireHeldBack(g, sent, len(data))
	require.LessOrEqual(x, near.ch.Backlog(), int64(mib+maxBatch), "the backlog")
	far.expect(data)
}

// requireHeldBack requires that the group has stopped reading in the middle of a peer's write
// of size bytes. That write must block, unless the kernel sizes the receive buffer: Linux may
// grow it to 32 MiB while the channel still reads, and then takes all the rest.
func (x *trial) requireHeldBack(g *core.Group, sent <-chan struct{}, size int) {
	if !x.in(defaultBuffers) {
		require.False(x, isDone(sent), "expected the peer's write to block")
	}
	require.Less(x, g.Stats().BytesRead, int64(size), "expected input to be left in the kernel")
}

func bothEndsFlood(x *trial) {
	g := x.group()
	near := x.dialTo(g, x.serve(g, with(echo()), core.WithReadLimit(64*kib)).Addr(), nil)
	near.write(payload(2 * x.flood()))
	near.expect(payload(2 * x.flood()))
}

func proxyBackpressure(x *trial) {
	g := x.group()
	var sink *probe
	var resume func()
	source, client := x.accept(g, with(&hooks{read: func(c *core.Context, in *core.Buffer) {
		assert.NoError(x, sink.ch.Write(in))
		assert.LessOrEqual(x, sink.ch.Backlog(), int64(64*kib+maxBatch), "the sink's backlog")
	}}))
	dialled, backend := x.dial(g, with(&hooks{writability: func(_ *core.Context, writable bool) {
		if writable {
			resume()
		} else {
			resume = source.ch.Pause()
		}
	}}), core.OnLoop(source.ch.Loop()))
	x.on(source.ch.Loop(), func() { sink = dialled })

	data := payload(x.deluge())
	sent := client.sendBehind(data)
	dialled.await(unwritable)
	x.idles(g, "while the backend does not read")
	x.requireHeldBack(g, sent, len(data))
	backend.expect(data)
}

func maxBacklog(x *trial) {
	near, far := x.accept(x.group(), nil, core.WithMaxBacklog(256*kib))
	var err error
	for piece := range slices.Chunk(payload(x.flood()), 32*kib) {
		if err = near.ch.Write(piece); err != nil {
			break
		}
		x.on(near.ch.Loop(), func() {}) // The limit applies only once the loop has offered the bytes to the kernel.
	}
	require.ErrorIs(x, err, core.ErrBacklogFull)
	require.ErrorIs(x, near.ch.Write("after the hole"), net.ErrClosed)
	near.closesWith(core.ErrBacklogFull)
	got, err := far.rest()
	require.Error(x, err, "expected a cut stream not to end as if it were whole")
	x.sameBytes(payload(len(got)), got, "what the peer got before the cut")
}

func stallTimeout(x *trial) {
	near, _ := x.accept(x.group(), nil)
	near.awaitSent() // The timeout is too short for a handshake.
	require.NoError(x, near.ch.Configure(core.WithStallTimeout(x.scaled(glance/2))))
	x.staysPending(near.ch.Closed().Done(), "expected a channel with nothing to send to stay open")
	unsent := near.ch.Send(payload(x.flood()))
	near.closesWith(core.ErrStalled)
	failure(x, unsent, core.ErrStalled, "the stalled write")
}
