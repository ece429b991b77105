package conformance

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func writeRules() []rule {
	return []rule{
		must("A write's future completes when its last byte is in the kernel, and not before. Futures complete in the order of their writes, empty ones too.",
			by("FutureWaitsForKernel", futureWaitsForKernel), by("FutureMeansSent", futureMeansSent)),
		must("A write that races a close completes exactly once, with success or `net.ErrClosed`, and the peer gets exactly those that succeeded.",
			by("RaceWithClose", writesRaceClose)),
		must("Writes from many goroutines arrive whole, and each goroutine's in order.",
			by("ManyGoroutines", writesFromManyGoroutines)),
		must("Writing bytes neither keeps nor consumes them: the caller may reuse them at once, or send them to many channels.",
			by("NotKept", writesAreNotKept), by("Broadcast", broadcast)),
		must("Inbound bytes are lent until the callback returns. `Clone` keeps them, and `WithScribbling` overwrites them.",
			by("InboundIsLent", inboundIsLent).except(defaultBuffers)),
		must("A future follows its message through encoders. A message that none encodes, or that one refuses, fails alone.",
			by("ThroughEncoders", futureFollowsEncoders)),
	}
}

func futureWaitsForKernel(x *trial) {
	var options []core.ChannelOption
	if x.has(core.CapOSSockets) {
		options = append(options, core.WithSendBuffer(16*kib)) // The kernel then takes only a part of the large message.
	}
	near, far := x.accept(x.group(), nil, options...)
	messages := [][]byte{payload(10), payload(x.flood()), nil, payload(3)}
	order := make(chan int, len(messages))
	var writes []*core.Future[struct{}]
	x.on(near.ch.Loop(), func() {
		for i, message := range messages {
			writes = append(writes, near.ch.Send(message))
			writes[i].OnComplete(func(_ struct{}, err error) {
				assert.NoError(x, err)
				order <- i
			})
		}
	})
	success(x, writes[0], "a small write that the peer has not read")
	x.staysPending(writes[1].Done(), "expected a write that the connection cannot hold to be incomplete")
	require.False(x, isDone(writes[2].Done()), "expected an empty write to wait its turn")
	far.expect(slices.Concat(messages...))
	for want := range messages {
		require.Equal(x, want, receive(x, order, "a write to complete"), "the next write to complete")
	}
}

// futureMeansSent stops the loop at the completion, so that bytes which had got
// only as far as the transport would stay there.
func futureMeansSent(x *trial) {
	near, far := x.accept(x.group(), nil)
	near.ch.Send(payload(x.flood())).OnComplete(func(struct{}, error) { <-x.ctx.Done() })
	far.expect(payload(x.flood()))
}

func writesRaceClose(x *trial) {
	const writers, each, size = 4, 250, 16
	near, far := x.accept(x.group(), nil)
	var completions, successes atomic.Int32
	x.together(writers, func(writer int) {
		for i := range each {
			if writer == 0 && i == each/2 {
				near.ch.Close()
			}
			near.ch.Send(payload(size)).OnComplete(func(_ struct{}, err error) {
				if err == nil {
					successes.Add(1)
				} else {
					assert.ErrorIs(x, err, net.ErrClosed)
				}
				completions.Add(1)
			})
		}
	})
	got, err := far.rest()
	require.NoError(x, err)
	far.hangUp()
	near.closesCleanly()
	x.stop(near.ch.Loop().Group())
	require.EqualValues(x, writers*each, completions.Load(), "completions")
	require.GreaterOrEqual(x, int(successes.Load()), each/2, "expected the writes before Close to succeed")
	x.sameBytes(bytes.Repeat(payload(size), int(successes.Load())), got, "what the peer got of the writes that succeeded")
}

func writesFromManyGoroutines(x *trial) {
	const writers, each, size = 4, 200, 300
	near, far := x.accept(x.group(), nil)
	record := func(writer, i int) []byte { return append([]byte{byte(writer)}, payload(i + size)[i+1:]...) }
	x.together(writers, func(writer int) {
		for i := range each {
			near.write(record(writer, i))
		}
	})
	var next [writers]int
	for got := range slices.Chunk(far.read(writers*each*size), size) {
		writer := int(got[0]) % writers
		x.sameBytes(record(writer, next[writer]), got, "a goroutine's next write")
		next[writer]++
	}
}

func writesAreNotKept(x *trial) {
	near, far := x.accept(x.group(), nil)
	var want []byte
	writeAndSpoil := func() {
		for _, size := range []int{5, 512 * kib, 20 * kib} {
			p := slices.Clone(payload(size))
			want = append(want, p...)
			assert.NoError(x, near.ch.Write(p))
			clear(p)
		}
	}
	x.on(near.ch.Loop(), writeAndSpoil)
	writeAndSpoil()
	far.expect(want)
}

func broadcast(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, nil)
	var channels []*core.Channel
	var peers []*peer
	for range 4 {
		near, far := s.connect()
		channels, peers = append(channels, near.ch), append(peers, far)
	}
	_, speaker := x.accept(g, with(&hooks{read: func(_ *core.Context, in *core.Buffer) {
		for _, ch := range channels {
			assert.NoError(x, ch.Write(in))
		}
	}}))
	speaker.send(payload(100 * kib))
	for _, far := range peers {
		far.expect(payload(100 * kib))
	}
}

func inboundIsLent(x *trial) {
	var lent []byte
	var kept *core.Buffer
	near, far := x.accept(x.group(), with(&hooks{read: func(_ *core.Context, in *core.Buffer) { lent, kept = in.Bytes(), in.Clone() }}))
	far.say("borrowed")
	near.hear("borrowed")
	x.on(near.ch.Loop(), func() {
		assert.Equal(x, "borrowed", kept.String())
		assert.NotEqual(x, "borrowed", string(lent), "expected lent bytes to be scribbled over")
	})
}

func futureFollowsEncoders(x *trial) {
	type bulk struct{ size int }
	near, far := x.accept(x.group(), with(writeHook(func(c *core.Context, msg any) error {
		switch msg := msg.(type) {
		case error:
			return msg
		case bulk:
			c.Write("header")
			c.Write(payload(msg.size))
		default:
			c.Write(msg)
		}
		return nil
	})))
	failure(x, near.ch.Send(errTest), errTest, "a write that the encoder refused")
	_, err := outcome(x, near.ch.Send(3.14), "a write that nothing encodes")
	require.ErrorContains(x, err, "float64")
	require.False(x, errors.Is(err, net.ErrClosed), "expected the channel to stay open")

	sent := near.ch.Send(bulk{x.flood()})
	far.hear("header")
	x.staysPending(sent.Done(), "expected the future to wait for all that the encoder wrote")
	far.expect(payload(x.flood()))
	success(x, sent, "the encoded write")
}
