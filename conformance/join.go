package conformance

// This file holds the rules of core.Join. The pipelines are bare unless a case
// says otherwise, so a transport that can splice does so for the large transfers.

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func joinRules() []rule {
	return []rule{
		must("Joined channels, on one loop or two, pass every byte to each other in order, in both directions at once, and `Stats` counts each.",
			byJoin("BothWays", joinCarriesBothWays).varied(), byJoin("MixedSizes", joinKeepsOrder).long()),
		must("A joined channel reads only while the other is writable. It holds at most the high watermark and one batch of reads, sleeps meanwhile, and loses nothing.",
			byJoin("Backpressure", joinHoldsTheWriterBack).varied()),
		must("A FIN passes through a join after the last byte, and the other direction goes on. Both channels close once both directions have ended.",
			byJoin("HalfClose", joinPassesFIN).varied()),
		must("When a joined channel closes cleanly the other sends its backlog and closes. When it fails the other is reset, with the same cause.",
			byJoin("Close", joinPassesClose), byJoin("Abort", joinPassesAbort).varied(),
			byJoin("PeerGone", joinOutlivesNoPeer), byJoin("Stalled", joinObeysStallTimeout)),
		must("A handler that is added to a joined channel sees every byte from then on, and one that is removed no more.",
			byJoin("LateHandlers", joinMeetsLateHandlers), byJoin("ReadTimeout", joinObeysReadTimeout)),
		must("A joined channel can still be paused and written to, and the future of such a write completes after the bytes before it.",
			byJoin("PauseAndSend", joinAllowsPauseAndSend)),
		must("Shutdown lets a joined connection go on until both directions have ended. At its deadline, or after the close timeout of silence, it resets both ends and reports an error.",
			byJoin("Shutdown", joinGoesOnAtShutdown).varied(), byJoin("ForcedShutdown", joinEndsAtForcedShutdown),
			byJoin("SilenceAtShutdown", silentJoinIsReset)),
		must("`Join` fails if a channel has already dropped input, so a joined stream never has a hole.",
			by("TooLate", joinRefusesAHole)),
	}
}

// A joinedPair is an accepted channel that is joined to a dialled one, and their far ends.
type joinedPair struct {
	group          *core.Group
	front, back    *core.Channel
	client, server *peer
}

// byJoin makes a case that runs with both channels on one loop, and then on two.
func byJoin(name string, run func(x *trial, join func(...core.ChannelOption) joinedPair)) testCase {
	return by(name, func(x *trial) {
		for _, apart := range []bool{false, true} {
			run(x, func(options ...core.ChannelOption) joinedPair { return x.join(apart, options) })
		}
	}).except(throughOffload | behindCodec)
}

func (x *trial) join(apart bool, options []core.ChannelOption) joinedPair {
	g := x.group(core.WithLoops(2))
	front, client := x.accept(g, nil, options...)
	loop := front.ch.Loop()
	if !apart || !x.info.LoopPerChannel {
		for apart && loop == front.ch.Loop() {
			loop = g.Next()
		}
		options = append(slices.Clip(options), core.OnLoop(loop))
	}
	back, server := x.dial(g, nil, options...)
	for _, p := range []*probe{front, back} {
		x.removeHandler(p.ch, p) // a probe reads the bytes, which would rule splicing out
	}
	require.NoError(x, core.Join(front.ch, back.ch))
	x.on(front.ch.Loop(), func() {})
	x.on(back.ch.Loop(), func() {})
	return joinedPair{g, front.ch, back.ch, client, server}
}

func (x *trial) removeHandler(ch *core.Channel, h core.Handler) {
	x.on(ch.Loop(), func() { ch.Pipeline().Context(h).Remove() })
}

// carries requires that what one peer sends reaches another.
func carries(from, to *peer, data []byte) {
	sent := from.sendBehind(data)
	to.expect(data)
	<-sent
}

func joinCarriesBothWays(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	up := x.spawn(func() { carries(j.client, j.server, payload(mib)) })
	carries(j.server, j.client, payload(2 * mib)[mib:])
	<-up
	if !x.in(overTLS) { // TLS adds bytes of its own
		x.eventually(func() bool {
			stats := j.group.Stats()
			return stats.BytesRead == 2*mib && stats.BytesWritten == 2*mib
		}, "every byte to be counted as read and as written")
	}
}

func joinKeepsOrder(x *trial, join func(...core.ChannelOption) joinedPair) {
	j, random := join(), rand.New(rand.NewPCG(1, 2))
	for rest := payload(mib); len(rest) > 0; {
		size := min(len(rest), 1+random.IntN(1<<random.IntN(19)))
		carries(j.client, j.server, rest[:size])
		rest = rest[size:]
	}
}

// block makes the client send to a server that does not read, and waits until the join
// has stopped reading from the client.
func (j joinedPair) block(x *trial) (data []byte) {
	data = payload(maxPayload)
	if !x.in(defaultBuffers) {
		data = payload(deluge)
	}
	x.spawn(func() { _, _ = j.client.Write(data) }) // some cases cut it short
	x.eventually(j.front.Paused, "the channel to pause")
	return data
}

func joinHoldsTheWriterBack(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	data := j.block(x)
	x.eventually(func() bool { // The first pause may be a short one, while the kernel's buffers fill.
		x.idles(j.group, "while a joined channel's peer does not read")
		return j.front.Paused()
	}, "the channel to stay paused")
	require.LessOrEqual(x, j.back.Backlog(), int64(64*kib+256*kib), "expected a bounded backlog")
	carries(j.server, j.client, []byte("the other direction is free"))
	j.server.expect(data)
}

func joinPassesFIN(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	x.spawn(func() {
		j.client.send(payload(mib))
		j.client.closeWrite()
	})
	j.server.expect(payload(mib))
	j.server.expectEOF()
	x.spawn(func() {
		j.server.send(payload(mib))
		j.server.closeWrite()
	})
	j.client.expect(payload(mib))
	j.client.expectEOF()
	success(x, j.front.Closed(), "the first channel's close")
	success(x, j.back.Closed(), "the second channel's close")
}

func joinPassesClose(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	require.NoError(x, j.back.Write(payload(mib)))
	j.front.Close()
	j.client.expectEOF()
	j.client.hangUp()
	j.server.expect(payload(mib))
	j.server.expectEOF()
	j.server.hangUp()
	success(x, j.back.Closed(), "the other channel's close")
}

func joinPassesAbort(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	carries(j.client, j.server, payload(mib))
	j.front.Abort(nil)
	failure(x, j.back.Closed(), core.ErrAborted, "the other channel's close")
	_, err := j.server.rest()
	require.True(x, err != nil && !isTimeout(err), "expected a reset, so that a cut stream does not pass for a whole one, but got: %v", err)
}

func joinOutlivesNoPeer(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	j.client.sendEndlessly()
	j.server.read(mib)
	_ = j.server.Close() // TLS may fail to say goodbye
	_, err := outcome(x, j.front.Closed(), "the close of the channel whose input has nowhere to go")
	require.Error(x, err, "expected the failure to pass through the join")
}

func joinObeysStallTimeout(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join(core.WithStallTimeout(30 * time.Millisecond))
	j.client.sendEndlessly()
	failure(x, j.front.Closed(), core.ErrStalled, "the close of the channel whose input is not read")
}

// A byteCounter counts what passes it in either direction.
type byteCounter struct{ read, written atomic.Int64 }

func (b *byteCounter) OnRead(c *core.Context, msg any) {
	b.read.Add(int64(msg.(*core.Buffer).Len()))
	c.FireRead(msg)
}

func (b *byteCounter) OnWrite(c *core.Context, msg any) error {
	b.written.Add(int64(msg.(*core.Buffer).Len()))
	c.Write(msg)
	return nil
}

func joinMeetsLateHandlers(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	for _, ch := range []*core.Channel{j.front, j.back} {
		carries(j.client, j.server, payload(512*kib))
		counter := &byteCounter{}
		x.on(ch.Loop(), func() { _ = ch.Pipeline().Add(counter) }) // the count shows a failure
		carries(j.client, j.server, payload(512*kib))
		x.removeHandler(ch, counter)
		carries(j.client, j.server, payload(kib))
		require.EqualValues(x, 512*kib, counter.read.Load()+counter.written.Load(), "expected the handler to see every byte")
	}
}

func joinObeysReadTimeout(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	carries(j.client, j.server, payload(512*kib))
	require.NoError(x, j.front.Pipeline().Add(handler.ReadTimeout(time.Millisecond)))
	failure(x, j.back.Closed(), handler.ErrReadTimeout, "the other channel's close")
}

func joinAllowsPauseAndSend(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	carries(j.client, j.server, payload(512*kib))
	var resume func()
	x.on(j.front.Loop(), func() { resume = j.front.Pause() })
	j.client.sendBehind(payload(512 * kib))
	success(x, j.back.Send("aside"), "a write to a joined channel")
	j.server.hear("aside")
	j.server.expectSilence("while the other channel was paused")
	resume()
	j.server.expect(payload(512 * kib))
}

func joinGoesOnAtShutdown(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	var told atomic.Int32
	for _, ch := range []*core.Channel{j.front, j.back} {
		require.NoError(x, ch.Pipeline().Add(shutdownCounter{&told}))
	}
	stopped := make(chan error, 1)
	x.spawn(func() { stopped <- j.group.Shutdown(x.limited()) })
	x.eventually(func() bool { return told.Load() == 2 }, "the channels to hear of the shutdown")
	carries(j.server, j.client, payload(mib))
	j.client.closeWrite()
	j.server.expectEOF()
	j.server.closeWrite()
	j.client.expectEOF()
	require.NoError(x, receive(x, stopped, "Shutdown to return"))
}

func silentJoinIsReset(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join(core.WithCloseTimeout(50 * time.Millisecond))
	carries(j.server, j.client, []byte("half an answer"))
	require.ErrorIs(x, j.group.Shutdown(x.limited()), core.ErrStalled)
	_, err := j.client.rest()
	x.requireErrno(err, syscall.ECONNRESET, "the client's read")
}

func joinRefusesAHole(x *trial) {
	g := x.group()
	front, _ := x.accept(g, nil)
	back, server := x.dial(g, nil)
	server.say("greeting")
	back.hear("greeting")
	x.on(back.ch.Loop(), func() {})
	require.ErrorContains(x, core.Join(front.ch, back.ch), "already dropped input")
}

type shutdownCounter struct{ count *atomic.Int32 }

func (s shutdownCounter) OnShutdown(*core.Context) { s.count.Add(1) }

func joinEndsAtForcedShutdown(x *trial, join func(...core.ChannelOption) joinedPair) {
	j := join()
	j.client.sendEndlessly()
	j.server.read(mib)
	x.stop(j.group)
	j.server.expectEnd()
}
