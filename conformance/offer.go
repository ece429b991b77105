package conformance

// This file owns the cases about limits on output that must spare a healthy peer.

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func offerRules() []rule {
	return []rule{
		must("On its loop, a channel is called unwritable, or aborted for its backlog or the budget, only after the kernel has been offered its bytes.",
			by("BurstToFastReader", burstToFastReader).always(overTLS),
			by("BurstAfterAnswer", burstAfterAnswer).always(overTLS), by("FanOutFromAfar", fanOutFromAfar).needing(core.CapOSSockets),
			by("FanOutWithinBudget", fanOutWithinBudget(16)).needing(core.CapOSSockets), by("WideFanOutWithinBudget", fanOutWithinBudget(400)).needing(core.CapOSSockets).except(anyVariant).long()),
		must("Goroutines that wait in `WriteContext` are served in the order in which they came, and no more are woken than there is room for. A close refuses them all.",
			by("WriteContextOrder", writeContextKeepsOrder), by("WriteContextCrowd", writeContextCrowd), by("WriteContextAtClose", writeContextEndsWithChannel)),
	}
}

// needImmediateSends ends a case about what the kernel takes when it is offered
// bytes, if the transport can only tell later.
func (x *trial) needImmediateSends() {
	near, _ := x.accept(x.group(), nil)
	var backlog int64
	x.on(near.ch.Loop(), func() {
		assert.NoError(x, near.ch.Write("x"))
		near.ch.Flush()
		backlog = near.ch.Backlog()
	})
	if backlog > 0 {
		x.skipOnThisTransport("sends nothing at once")
	}
}

// burstToFastReader writes, in one task, several times the channel's limits but
// less than any kernel takes at once.
func burstToFastReader(x *trial) {
	const size = 60_000
	x.needImmediateSends()
	near, far := x.accept(x.group(), nil, core.WithWatermarks(8*kib, 18*kib), core.WithMaxBacklog(36*kib))
	x.on(near.ch.Loop(), func() {
		for line := range slices.Chunk(payload(size), 1000) {
			if !assert.True(x, near.ch.Writable(), "expected writable while the kernel had room") || !assert.NoError(x, near.ch.Write(line)) {
				return
			}
		}
	})
	far.expect(payload(size))
	require.Zero(x, near.count(unwritable), "unwritable events")
}

// burstAfterAnswer makes a burst follow a small write in the same turn. A transport that
// submits its sends in batches has not yet reported the small one, and is not blocked by it.
func burstAfterAnswer(x *trial) {
	const size = 60_000
	x.needImmediateSends()
	s := x.serve(x.group(core.WithLoops(1)), nil, core.WithWatermarks(8*kib, 18*kib), core.WithMaxBacklog(36*kib))
	r := x.room(core.AbortSlow, s, 3)
	x.on(r.members[0].ch.Loop(), func() {
		r.announce("answer")
		_, err := r.members[0].ch.Loop().AfterTurn(func() {
			for line := range slices.Chunk(payload(size), 1000) {
				for _, near := range r.members {
					assert.NoError(x, near.ch.Write(line))
				}
			}
		})
		assert.NoError(x, err)
	})
	r.allExpect(slices.Concat([]byte("answer"), payload(size)))
}

// fanOutFromAfar writes twice the budget from another goroutine while the loop is blocked.
// The loop then needs several turns to send it, and must abort nobody meanwhile.
func fanOutFromAfar(x *trial) {
	const count, size = 32, 2 * kib
	x.needImmediateSends()
	r := x.room(core.AbortSlow, x.serve(x.group(core.WithLoops(1), core.WithBacklogBudget(count*size/2)), nil), count)
	release := x.block(r.members[0].ch.Loop())
	for piece := range slices.Chunk(payload(size), size/8) {
		for _, near := range r.members {
			near.write(piece)
		}
	}
	release()
	r.allExpect(payload(size))
}

// fanOutWithinBudget has each loop write four times the budget in one task.
func fanOutWithinBudget(count int) func(x *trial) {
	const size = 100 * kib
	return func(x *trial) {
		x.needImmediateSends()
		// A kernel may deliver nothing during the task, so the send buffer alone must hold it all.
		s := x.serve(x.group(core.WithBacklogBudget(int64(count*size/4)), core.WithSendBuffer(2*size)), nil)
		channels, peers := map[core.EventLoop][]*core.Channel{}, []*peer{}
		for range count {
			near, far := s.connect()
			channels[near.ch.Loop()], peers = append(channels[near.ch.Loop()], near.ch), append(peers, far)
		}
		for loop, members := range channels {
			x.on(loop, func() {
				for piece := range slices.Chunk(payload(size), 2*kib) {
					for _, ch := range members {
						assert.NoError(x, ch.Write(piece))
					}
				}
			})
		}
		for _, far := range peers {
			far.expect(payload(size))
		}
	}
}

// stalledPeers returns channels that each hold about bytes for a peer that never
// reads, once the kernel takes no more.
func (x *trial) stalledPeers(s *server, count, bytes int) (stalled []*probe) {
	for range count {
		near, _ := s.connect()
		near.write(payload(x.flood()))
		near.await(unwritable)
		x.eventually(func() bool {
			before := near.ch.Backlog()
			x.on(near.ch.Loop(), func() {})
			return near.ch.Backlog() == before
		}, "the kernel to take no more")
		near.write(payload(max(bytes-int(near.ch.Backlog()), 0)))
		stalled = append(stalled, near)
	}
	return stalled
}

// budgetClosesStalled gives the prompt reader the largest backlog.
func budgetClosesStalled(x *trial) {
	const count, each, answer = 5, 2 * mib, 5 * mib
	s := x.serve(x.group(core.WithLoops(2), core.WithBacklogBudget(count*each+3*mib/2)), nil)
	stalled := x.stalledPeers(s, count, each)
	time.Sleep(x.scaled(4 * glance))
	prompt, far := s.connect()
	sent := prompt.ch.Send(payload(answer))
	x.eventually(func() bool {
		return prompt.ch.Err() != nil || slices.ContainsFunc(stalled, func(p *probe) bool { return p.ch.Err() != nil })
	}, "a channel to be closed for the budget")
	far.expect(payload(answer))
	success(x, sent, "the write to the prompt reader")
	closed := slices.DeleteFunc(stalled, func(p *probe) bool { return p.ch.Err() == nil })
	require.Less(x, len(closed), count, "expected no more channels to be closed than the budget needs")
	for _, victim := range closed {
		victim.closesWith(core.ErrOverBudget)
	}
}

// delivered returns how far the channel's output has come, in the kernel and at the peer.
func (p *probe) delivered() (progress [2]int64) {
	p.x.on(p.ch.Loop(), func() {
		if c := p.ch.Pipeline().Context(p); c != nil {
			_, sent := c.Progress()
			progress = [2]int64{sent, c.Delivered()}
		}
	})
	return progress
}

// budgetTakesLongestStalled tries again if it fails after the kernel may have moved
// the stalled channel's bytes, which it does now and then for some 200 ms.
func budgetTakesLongestStalled(x *trial) {
	for attempts := 5; ; attempts-- {
		s := x.serve(x.group(core.WithLoops(2), core.WithBacklogBudget(8*mib)), nil)
		stalled := x.stalledPeers(s, 1, 2*mib)[0]
		larger, reader := s.connect()
		prompt, far := s.connect()
		larger.write(payload(5*mib + mib/2))
		larger.await(unwritable)
		before := stalled.delivered()
		time.Sleep(2 * time.Millisecond) // the budget's clock counts milliseconds
		reader.expect(payload(mib / 2))
		prompt.write(payload(2 * mib))
		x.eventually(func() bool { return cmp.Or(stalled.ch.Err(), larger.ch.Err(), prompt.ch.Err()) != nil }, "a channel to be closed for the budget")
		if stalled.ch.Err() == nil && stalled.delivered() != before && attempts > 0 {
			continue
		}
		require.NoError(x, larger.ch.Err(), "expected the larger backlog, whose peer had just read, to be spared")
		stalled.closesWith(core.ErrOverBudget)
		far.expect(payload(2 * mib))
		return
	}
}

// watchedContext tells when a call starts to wait on it, and counts how often.
type watchedContext struct {
	context.Context
	waiting chan struct{}
	waits   *atomic.Int32
}

func (c watchedContext) Done() <-chan struct{} {
	c.waits.Add(1)
	select {
	case c.waiting <- struct{}{}:
	default:
	}
	return c.Context.Done()
}

// A writerQueue is the goroutines that wait for one blocked channel.
type writerQueue struct {
	*probe
	waits atomic.Int32
}

// blocked returns a channel that holds a flood for its peer.
func (x *trial) blocked() (*writerQueue, *peer) {
	near, far := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	near.await(unwritable)
	return &writerQueue{probe: near}, far
}

// join starts a WriteContext, and returns once that waits.
func (w *writerQueue) join(ctx context.Context, msg []byte) <-chan error {
	watched, result := watchedContext{ctx, make(chan struct{}, 1), &w.waits}, make(chan error, 1)
	w.x.spawn(func() { result <- w.ch.WriteContext(watched, msg) })
	receive(w.x, watched.waiting, "WriteContext to wait")
	return result
}

func writeContextKeepsOrder(x *trial) {
	const writers, size = 48, 16 * kib
	queue, far := x.blocked()
	impatient, giveUp := context.WithCancel(x.ctx)
	var results, quitters []<-chan error
	for piece := range slices.Chunk(payload(writers*size), size) {
		if len(results)%8 == 0 {
			quitters = append(quitters, queue.join(impatient, []byte("never sent")))
		}
		results = append(results, queue.join(x.ctx, piece))
	}
	giveUp()
	for _, result := range quitters {
		require.ErrorIs(x, receive(x, result, "a cancelled WriteContext to return"), context.Canceled)
	}
	far.expect(payload(x.flood()))
	far.expect(payload(writers * size))
	for _, result := range results {
		require.NoError(x, receive(x, result, "WriteContext to return"))
	}
}

// writeContextCrowd checks that a message costs no more with many waiting writers. It counts
// how often they go to sleep, since a time would depend on the machine.
func writeContextCrowd(x *trial) {
	const writers, size = 200, 16 * kib
	queue, far := x.blocked()
	for range writers {
		queue.join(x.ctx, payload(size))
	}
	far.expect(payload(x.flood()))
	for range writers {
		far.expect(payload(size))
		require.LessOrEqual(x, queue.ch.Backlog(), int64(64*kib+4*size), "the backlog under a crowd of writers")
	}
	require.LessOrEqual(x, int(queue.waits.Load()), 2*writers, "the times that %d writers went to sleep", writers)
}

func writeContextEndsWithChannel(x *trial) {
	for _, end := range []func(*core.Channel){func(ch *core.Channel) { ch.Close() }, (*core.Channel).CloseWrite, func(ch *core.Channel) { ch.Abort(nil) }} {
		queue, _ := x.blocked()
		results := []<-chan error{queue.join(x.ctx, payload(1)), queue.join(x.ctx, payload(1)), queue.join(x.ctx, payload(1))}
		end(queue.ch)
		for _, result := range results {
			require.ErrorIs(x, receive(x, result, "WriteContext to return at the close"), net.ErrClosed)
		}
	}
}
