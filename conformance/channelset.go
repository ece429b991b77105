package conformance

// This file owns the cases about sets of channels and their broadcasts.

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func channelSetRules() []rule {
	return varied([]rule{
		must("A `ChannelSet` holds each channel once, from any loop or group, until it is removed or closes. A member that is closed, by the set's `Close` or otherwise, first gets what was broadcast.",
			by("Membership", setMembership), by("Close", setClose).always(overTLS), by("FailAfterBroadcast", failAfterBroadcast)),
		must("A broadcast reaches every member that its filter passes, on that member's loop and through its encoders. Each sender's broadcasts and writes keep their order.",
			by("Filter", broadcastFilter), by("Order", broadcastOrder).always(overTLS), by("Typed", broadcastTyped), by("FromRead", broadcastFromRead)),
		must("A broadcast's bytes are queued once, however many members lag, and an encoder can frame them once.",
			by("EncodedOnce", broadcastEncodedOnce),
			by("SharedByBlocked", sharedByBlocked(8)).needing(core.CapOSSockets).except(throughOffload|defaultBuffers),
			by("SharedByThousand", sharedByBlocked(1000)).needing(core.CapOSSockets).except(behindCodec|throughOffload|defaultBuffers).long(),
			by("ChargedOnce", broadcastChargedOnce).except(overTLS|defaultBuffers)),
		must("A member is slow if it is unwritable and its peer has taken nothing for a sixth of the close timeout, or if its backlog is full. The set closes it with `ErrSlowMember`, skips it or waits for it, as it was told, and the others lose nothing.",
			by("AbortSlow", closesSlowMember), by("SkipSlow", skipsSlowMember), by("WaitForSlow", waitsForSlowMember),
			by("WaitEndsWithMember", waitEndsWithMember), by("BurstIsNotSlow", burstIsNotSlow).always(overTLS),
			by("FullIsSlow", fullMemberIsSlow)),
		must("A member whose peer is reading is not slow, however large a message or a burst is.",
			by("LargeMessageIsNotSlow", largeMessageIsNotSlow).always(overTLS)),
	})
}

// A room is a set, and both ends of its members.
type room struct {
	*core.ChannelSet
	x       *trial
	members []*probe
	peers   []*peer
}

func (x *trial) room(slow core.SlowPolicy, s *server, count int) *room {
	r := &room{ChannelSet: core.NewChannelSet(slow), x: x}
	for range count {
		r.admit(s.connect())
	}
	return r
}

func (r *room) admit(near *probe, far *peer) {
	require.True(r.x, r.Add(near.ch), "expected Add to take a new member")
	r.members, r.peers = append(r.members, near), append(r.peers, far)
}

func (r *room) announce(msg any) { require.NoError(r.x, r.Broadcast(msg, nil)) }

func (r *room) allExpect(want []byte) {
	for _, far := range r.peers {
		far.expect(want)
	}
}

// clog makes the first member slow, and returns it apart from the others.
func (r *room) clog() (*probe, *peer) {
	slow, far := r.members[0], r.peers[0]
	r.members, r.peers = r.members[1:], r.peers[1:]
	slow.write(payload(r.x.flood()))
	slow.await(unwritable)
	return slow, far
}

// impatient makes a member slow after 100 ms in which its peer takes nothing.
var impatient = core.WithCloseTimeout(600 * time.Millisecond)

func (x *trial) twoLoops(initialize core.Initializer, options ...core.ChannelOption) *server {
	return x.serve(x.group(core.WithLoops(2)), initialize, options...)
}

func setMembership(x *trial) {
	r := x.room(core.AbortSlow, x.twoLoops(nil), 3)
	r.admit(x.dial(x.group(), nil))
	left, closed, kept := r.members[0].ch, r.members[1].ch, []*core.Channel{r.members[2].ch, r.members[3].ch}
	require.False(x, r.Add(left), "expected Add to refuse a member")
	require.Equal(x, 4, r.Len())
	require.True(x, r.Remove(left), "expected Remove to find a member")
	require.False(x, r.Remove(left), "expected Remove not to find it again")
	closed.Abort(nil)
	r.members[1].closesWith(core.ErrAborted)
	require.False(x, r.Add(closed), "expected Add to refuse a closed channel")
	require.Equal(x, 2, r.Len(), "members, once a close future has completed")
	all := slices.Collect(r.All())
	require.True(x, len(all) == 2 && slices.Contains(all, kept[0]) && slices.Contains(all, kept[1]), "expected All to yield the members")

	r.announce("news")
	r.peers[2].hear("news")
	r.peers[3].hear("news")
	r.members[0].write("private")
	r.peers[0].hear("private")
	for ch := range r.All() {
		r.Remove(ch)
	}
	require.Zero(x, r.Len())
}

func setClose(x *trial) {
	r := x.room(core.AbortSlow, x.twoLoops(nil), 3)
	r.announce("goodbye")
	r.Close()
	for i, far := range r.peers {
		far.hear("goodbye")
		far.expectEOF()
		far.hangUp()
		r.members[i].closesCleanly()
	}
	require.Zero(x, r.Len())
}

// failAfterBroadcast broadcasts and then fails, from the OnRead of a handler that also takes
// writes. The broadcast cannot enter that handler, so it is still waiting at the failure.
func failAfterBroadcast(x *trial) {
	set := core.NewChannelSet(core.AbortSlow)
	near, far := x.accept(x.group(), with(&struct {
		gatekeeper
		hooks
	}{hooks: hooks{read: func(c *core.Context, _ *core.Buffer) {
		assert.NoError(x, set.Broadcast("goodbye", nil))
		c.Fail(errTest)
	}}}))
	set.Add(near.ch)
	far.say("x")
	far.hear("goodbye")
	far.expectEOF()
}

func broadcastFilter(x *trial) {
	r := x.room(core.AbortSlow, x.twoLoops(nil), 3)
	require.NoError(x, r.Broadcast("others ", func(ch *core.Channel) bool {
		assert.True(x, ch.Loop().InEventLoop(), "expected the filter on the member's loop")
		return ch != r.members[0].ch
	}))
	r.announce("all")
	r.peers[0].hear("all")
	r.peers = r.peers[1:]
	r.allExpect([]byte("others all"))
}

// broadcastOrder has one sender on a member's loop and one off the loops.
func broadcastOrder(x *trial) {
	const senders, each = 2, 120
	r := x.room(core.WaitForSlow, x.twoLoops(nil), 3)
	send := func(sender int) {
		for i := range each {
			if msg := []byte{byte(sender), byte(i)}; i%3 > 0 {
				assert.NoError(x, r.Broadcast(msg, nil))
				clear(msg)
			} else {
				for _, near := range r.members {
					assert.NoError(x, near.ch.Write(msg))
				}
			}
		}
	}
	require.NoError(x, r.members[0].ch.Loop().Execute(func() { send(0) }))
	send(1)
	for _, far := range r.peers {
		var next [senders]byte
		for got := range slices.Chunk(far.read(2*senders*each), 2) {
			sender := got[0] % senders
			require.Equal(x, []byte{sender, next[sender]}, got, "a sender's next message")
			next[sender]++
		}
	}
}

func broadcastTyped(x *trial) {
	type headline struct{ text string }
	r := x.room(core.AbortSlow, x.twoLoops(with(core.OnWrite(func(c *core.Context, h headline) error {
		c.Write("<" + h.text + ">")
		return nil
	}))), 3)
	r.announce(headline{"typed"})
	r.announce("bytes")
	r.allExpect([]byte("<typed>bytes"))
}

func broadcastFromRead(x *trial) {
	var set atomic.Pointer[core.ChannelSet]
	r := x.room(core.WaitForSlow, x.twoLoops(with(&hooks{read: func(_ *core.Context, in *core.Buffer) {
		assert.NoError(x, set.Load().Broadcast(in, nil))
	}})), 3)
	set.Store(r.ChannelSet)
	r.peers[0].send(payload(100 * kib))
	r.allExpect(payload(100 * kib))
}

func broadcastEncodedOnce(x *trial) {
	type brackets struct{}
	var encodings atomic.Int32
	r := x.room(core.AbortSlow, x.twoLoops(with(core.OnWrite(func(c *core.Context, in *core.Buffer) error {
		if !assert.NotNil(x, in.Shared(), "expected an encoder to see that a broadcast is shared") {
			return errTest
		}
		frame, err := in.Shared().Encoded(brackets{}, func(p []byte) ([]byte, error) {
			encodings.Add(1)
			return slices.Concat([]byte("["), p, []byte("]")), nil
		})
		c.Write(frame)
		return err
	}))), 4)
	r.announce("news")
	r.allExpect([]byte("[news]"))
	require.EqualValues(x, 1, encodings.Load(), "encodings of one broadcast")
}

func sharedByBlocked(count int) func(x *trial) {
	// The clog is more than the narrowest connection that macOS allows can hold.
	const clog, size = 192 * kib, 256 * kib
	return func(x *trial) {
		g := x.group(core.WithLoops(2), core.WithScribbling(false))
		s, set := x.serve(g, nil, narrow, core.WithWatermarks(kib, 2*kib)), core.NewChannelSet(core.WaitForSlow)
		settle := func() {
			for ch := range set.All() {
				x.on(ch.Loop(), ch.Flush)
			}
		}
		var last *peer
		for range count {
			var ch *core.Channel
			ch, last = s.connectNarrow()
			set.Add(ch)
			require.NoError(x, ch.Write(payload(clog)))
		}
		settle()
		before := liveHeap()
		require.NoError(x, set.Broadcast(payload(size), nil))
		settle()
		require.Less(x, liveHeap()-before, int64(mib), "the growth of the heap for one broadcast of %d bytes to %d blocked members", size, count)
		for ch := range set.All() {
			require.Greater(x, ch.Backlog(), int64(size), "a blocked member's backlog")
		}
		require.Equal(x, count, set.Len(), "members")
		last.expect(payload(clog))
		last.expect(payload(size))
	}
}

func broadcastChargedOnce(x *trial) {
	r := x.room(core.WaitForSlow, x.serve(x.group(core.WithLoops(2), core.WithBacklogBudget(3*flood)), nil), 8)
	r.announce(payload(flood))
	for _, near := range r.members {
		near.await(unwritable)
	}
	r.allExpect(payload(flood))
	g := r.members[0].ch.Loop().Group()
	x.eventually(func() bool { return g.MemoryStats().OutputHeld == 0 }, "the group to hold no output")
}

func closesSlowMember(x *trial) {
	r := x.room(core.AbortSlow, x.twoLoops(nil), 3)
	slow, far := r.clog()
	require.NoError(x, slow.ch.Configure(impatient))
	r.announce("news")
	r.allExpect([]byte("news"))
	x.eventually(func() bool { return slow.ch.Err() != nil }, "the slow member to be closed")
	far.expectEnd()
	far.hangUp()
	slow.closesWith(core.ErrSlowMember)
	require.Equal(x, 2, r.Len())
}

func skipsSlowMember(x *trial) {
	r := x.room(core.SkipSlow, x.twoLoops(nil), 3)
	slow, far := r.clog()
	require.NoError(x, slow.ch.Configure(impatient))
	x.awaitStill(slow, 100*time.Millisecond)
	r.announce("missed ")
	x.on(slow.ch.Loop(), func() {})
	far.expect(payload(x.flood()))
	slow.awaitWritable()
	r.announce("heard")
	far.hear("heard")
	r.allExpect([]byte("missed heard"))
}

// awaitStill waits until a channel's peer has taken nothing for that long, and for twice as long
// again, in which the kernel's buffers settle.
func (x *trial) awaitStill(near *probe, limit time.Duration) {
	x.eventually(func() (stalled bool) {
		x.on(near.ch.Loop(), func() {
			who, still := near.ch.Pipeline().Context(near).WaitingFor()
			stalled = who == core.Peer && still >= 3*limit
		})
		return stalled
	}, "the channel to be waiting for its peer")
}

func fullMemberIsSlow(x *trial) {
	s := x.twoLoops(nil, core.WithMaxBacklog(256*kib))
	for _, policy := range []core.SlowPolicy{core.AbortSlow, core.SkipSlow} {
		r := x.room(policy, s, 1)
		member := r.members[0]
		for range x.deluge() / (32 * kib) {
			require.NoError(x, r.BroadcastContext(x.limited(), payload(32*kib), nil))
			require.Less(x, member.ch.Backlog(), int64(400*kib), "a member's backlog")
		}
		if policy == core.AbortSlow {
			member.closesWith(core.ErrSlowMember)
		} else {
			require.NoError(x, member.ch.Err())
		}
	}
}

func largeMessageIsNotSlow(x *trial) {
	s := x.twoLoops(nil, core.WithMaxBacklog(x.flood()/2))
	for _, policy := range []core.SlowPolicy{core.AbortSlow, core.SkipSlow} {
		r := x.room(policy, s, 1)
		r.announce(payload(x.flood()))
		r.members[0].await(unwritable)
		r.announce("hi")
		r.allExpect(payload(x.flood()))
		r.allExpect([]byte("hi"))
	}
}

func waitsForSlowMember(x *trial) {
	r := x.room(core.WaitForSlow, x.twoLoops(nil), 3)
	slow, far := r.clog()
	r.announce("queued ")
	r.allExpect([]byte("queued "))
	x.on(slow.ch.Loop(), func() { assert.ErrorIs(x, r.BroadcastContext(x.ctx, "never sent", nil), core.ErrOnLoop) })
	ctx, cancel := context.WithTimeout(x.ctx, time.Millisecond)
	defer cancel()
	require.ErrorIs(x, r.BroadcastContext(ctx, "never sent", nil), context.DeadlineExceeded)
	sent := x.spawn(func() { require.NoError(x, r.BroadcastContext(x.limited(), "awaited", nil)) })
	x.staysPending(sent, "expected BroadcastContext to wait for the slow member")
	far.expect(payload(x.flood()))
	far.hear("queued awaited")
	r.allExpect([]byte("awaited"))
}

func waitEndsWithMember(x *trial) {
	s := x.twoLoops(nil)
	for _, leave := range []func(r *room, ch *core.Channel){
		func(_ *room, ch *core.Channel) { ch.Abort(nil) },
		func(r *room, ch *core.Channel) { r.Remove(ch) },
	} {
		r := x.room(core.WaitForSlow, s, 2)
		slow, _ := r.clog()
		sent := x.spawn(func() { require.NoError(x, r.BroadcastContext(x.limited(), "news", nil)) })
		x.staysPending(sent, "expected BroadcastContext to wait for the slow member")
		leave(r, slow.ch)
		r.allExpect([]byte("news"))
	}
}

// burstIsNotSlow broadcasts several times the high watermark, but less than any
// kernel takes at once, before the loops have run.
func burstIsNotSlow(x *trial) {
	const size = 60_000
	x.needImmediateSends()
	s := x.twoLoops(nil, core.WithWatermarks(8*kib, 18*kib))
	for _, slow := range []core.SlowPolicy{core.AbortSlow, core.SkipSlow} {
		r := x.room(slow, s, 3)
		release := x.block(r.members[1].ch.Loop())
		x.on(r.members[0].ch.Loop(), func() {
			for line := range slices.Chunk(payload(size), 1000) {
				assert.NoError(x, r.Broadcast(line, nil))
			}
		})
		release()
		r.allExpect(payload(size))
	}
}
