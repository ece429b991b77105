package conformance

import (
	"slices"

	"github.com/petermattis/goid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func modelRules() []rule {
	return []rule{
		must("A channel stays on one loop for life. Its events, outbound operations, timers and callbacks all run there.",
			by("OneLoopForLife", oneLoopForLife)),
		must("A polling transport serves many channels on each loop. With `LoopPerChannel`, each channel has a loop of its own.",
			by("ChannelsPerLoop", channelsPerLoop)),
		must("A loop is one goroutine for as long as it has a channel, and `InEventLoop` is true only there.",
			by("OneGoroutine", oneGoroutine)),
		must("Operations on a channel keep their happens-before order: one made on the loop never overtakes one queued before it.",
			by("InlineAfterQueued", inlineAfterQueued)),
		must("A handler hears added, active, the reads, EOF, inactive and removed, in that order. Inactive comes once, and before the close future completes.",
			by("EventOrder", eventOrder)),
		must("A handler that blocks holds up its own loop and no other.",
			by("LoopsAreIndependent", loopsAreIndependent)),
	}
}

// writeHook is a handler that takes outbound messages.
type writeHook func(c *core.Context, msg any) error

func (h writeHook) OnWrite(c *core.Context, msg any) error { return h(c, msg) }

func oneLoopForLife(x *trial) {
	g := x.group(core.WithLoops(2))
	encoder := writeHook(func(c *core.Context, msg any) error {
		assert.True(x, c.Loop().InEventLoop(), "expected writes to pass through the pipeline on the channel's loop")
		c.Write(msg)
		return nil
	})
	x.bothWays(g, with(encoder, echo()), func(near *probe, far *peer) {
		loop := near.ch.Loop()
		onLoop := make(chan bool, 3)
		note := func(struct{}, error) { onLoop <- loop.InEventLoop() }
		far.echoes(payload(256 * kib))
		near.ch.Send("out").OnComplete(note)
		far.hear("out")
		_, err := near.ch.Schedule(0, func() { note(struct{}{}, nil) })
		require.NoError(x, err)
		for range 2 {
			require.True(x, receive(x, onLoop, "a callback"), "expected timers and callbacks on the channel's loop")
		}
		far.hangUp()
		near.closesCleanly()
		require.True(x, loop == near.ch.Loop(), "expected the channel to keep its loop")
	})
}

func channelsPerLoop(x *trial) {
	const channels = 8
	s := x.serve(x.group(core.WithLoops(2)), with(echo()))
	served := map[core.EventLoop]int{}
	var peers []*peer
	for range channels {
		near, far := s.connect()
		served[near.ch.Loop()]++
		peers = append(peers, far)
	}
	x.together(channels, func(i int) { peers[i].echoes(payload(16*kib + i)[i:]) })
	share := channels / 2
	if x.info.LoopPerChannel {
		share = 1
		require.NotContains(x, served, s.Loop(), "expected the listener to have a loop of its own")
	}
	for loop, count := range served {
		require.Equal(x, share, count, "channels on one loop")
		require.EqualValues(x, share, loop.Stats().Channels, "the loop's own count of its channels")
	}
}

func oneGoroutine(x *trial) {
	g := x.group(core.WithLoops(2))
	near, far := x.accept(g, with(echo()))
	loops := slices.Collect(g.Loops())
	goroutines := map[core.EventLoop]int64{}
	for range 5 {
		far.ping()
		for _, loop := range loops {
			require.False(x, loop.InEventLoop(), "expected InEventLoop to be false off the loop")
			x.on(loop, func() {
				if goroutines[loop] == 0 {
					goroutines[loop] = goid.Get()
				}
				assert.Equal(x, goroutines[loop], goid.Get(), "expected every task of a loop on one goroutine")
				for _, other := range loops {
					assert.Equal(x, other == loop, other.InEventLoop(), "expected InEventLoop to be true for the running loop alone")
				}
			})
		}
	}
	require.Equal(x, goroutines[near.ch.Loop()], look(near, &near.goroutine), "expected tasks and events on one goroutine")
}

func inlineAfterQueued(x *trial) {
	near, far := x.accept(x.group(), nil)
	release := x.block(near.ch.Loop(), func() {
		assert.NoError(x, near.ch.Write("inline"))
		near.ch.Close()
	})
	near.write("queued, ")
	release()
	far.hear("queued, inline")
	far.expectEOF()
}

func eventOrder(x *trial) {
	x.bothWays(x.group(), nil, func(near *probe, far *peer) {
		far.say("hello")
		far.closeWrite()
		near.closesCleanly()
		require.Equal(x, []event{added, active, read, eof, inactive, removed}, near.story(added, active, read, eof, failed, inactive, removed))
		require.False(x, near.ch.Active(), "expected a closed channel not to be active")
	})
}

func loopsAreIndependent(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, with(echo()))
	stuck, stuckPeer := s.connect()
	_, freePeer := s.connect()
	release := x.block(stuck.ch.Loop())
	stuckPeer.say("late")
	freePeer.ping()
	stuckPeer.expectSilence("while its channel's loop was in a task")
	release()
	stuckPeer.hear("late")
}
