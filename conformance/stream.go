package conformance

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func streamRules() []rule {
	return []rule{
		must("A stream delivers every byte once and in order, in both directions at once, however it is cut into writes and reads.",
			by("Receive", receiveIntact), by("Send", sendIntact), by("Echo", echoIntact),
			by("EchoUnscribbled", echoUnscribbled).except(defaultBuffers), by("GatheringWrite", gatheringWrite), by("ManyChannels", manyChannels)),
		must("Writes need no flush, wherever they are made. `Flush` sends at once.",
			by("NoForgottenFlush", noForgottenFlush), by("FlushSendsNow", flushSendsNow), by("BufferingHandler", bufferingHandler)),
		must("A read-complete event ends each batch of reads, and none comes without a cause.",
			by("ReadComplete", readCompleteEndsBatch).except(overTLS)),
	}
}

func receiveIntact(x *trial) {
	x.bothWays(x.group(), nil, func(near *probe, far *peer) {
		data := payload(mib)
		for i := range 64 {
			far.send(data[i : i+1])
		}
		far.send(data[64:])
		near.expect(data)
	})
}

func sendIntact(x *trial) {
	x.bothWays(x.group(), nil, func(near *probe, far *peer) {
		sent := near.ch.Send(payload(x.flood()))
		far.expect(payload(x.flood()))
		success(x, sent, "the write")
	})
}

func echoIntact(x *trial) {
	x.bothWays(x.group(), with(echo()), func(_ *probe, far *peer) {
		for _, size := range []int{1, 512, 8 * kib, 64*kib + 1, mib} {
			far.echoes(payload(size))
		}
	})
}

// echoUnscribbled runs as programs do, on the transport's own read buffers.
func echoUnscribbled(x *trial) {
	_, far := x.accept(x.groupOn(x.transport, core.WithScribbling(false)), with(echo()))
	far.ping()
	far.echoes(payload(4 * mib))
}

func gatheringWrite(x *trial) {
	near, far := x.accept(x.group(), nil)
	data := payload(x.flood())
	x.on(near.ch.Loop(), func() {
		sizes := []int{1, 0, 7, 300, 13, 1500, 2, 9000}
		for i, rest := 0, data; len(rest) > 0; i++ {
			size := min(sizes[i%len(sizes)], len(rest))
			assert.NoError(x, near.ch.Write(rest[:size]))
			rest = rest[size:]
		}
	})
	far.expect(data)
}

func manyChannels(x *trial) {
	s := x.serve(x.group(core.WithLoops(2), core.WithScribbling(false)), with(echo()))
	x.together(24, func(i int) {
		far := x.dialRaw(s.Addr())
		for piece := range slices.Chunk(payload(48*kib + i)[i:], 12*kib) {
			far.echoes(piece)
		}
	})
}

func noForgottenFlush(x *trial) {
	near, far := x.accept(x.group(), with(&hooks{
		active: func(c *core.Context) { c.Write("active") },
	}, afterReads(func(c *core.Context) { c.Write("complete") })))
	write := func(text string) func() { return func() { assert.NoError(x, near.ch.Write(text)) } }
	far.hear("active")
	write("goroutine")()
	far.hear("goroutine")
	require.NoError(x, near.ch.Loop().Execute(write("task")))
	far.hear("task")
	_, err := near.ch.Schedule(0, write("timer"))
	require.NoError(x, err)
	far.hear("timer")
	_, err = near.ch.Loop().AfterTurn(write("tail"))
	require.NoError(x, err)
	far.hear("tail")
	far.say("?")
	far.hear("complete")
}

// afterReads calls act at the end of each batch in which it was given a read.
// The batches of a handshake have none.
func afterReads(act func(c *core.Context)) *hooks {
	wasRead := false
	return &hooks{
		read: func(*core.Context, *core.Buffer) { wasRead = true },
		readComplete: func(c *core.Context) {
			if wasRead {
				wasRead = false
				act(c)
			}
		},
	}
}

func flushSendsNow(x *trial) {
	near, far := x.accept(x.group(), nil)
	near.awaitSent()
	require.NoError(x, near.ch.Loop().Execute(func() {
		assert.NoError(x, near.ch.Write("now"))
		near.ch.Flush()
		<-x.ctx.Done()
	}))
	far.hear("now")
}

// hoarder is a handler that keeps what is written until it is told to flush.
type hoarder struct{ kept []byte }

func (h *hoarder) OnWrite(_ *core.Context, msg any) error {
	h.kept = append(h.kept, msg.(*core.Buffer).Bytes()...)
	return nil
}

func (h *hoarder) OnFlush(c *core.Context) {
	if len(h.kept) > 0 {
		c.WriteBytes(h.kept)
		h.kept = nil
	}
}

func bufferingHandler(x *trial) {
	near, far := x.accept(x.group(), with(&hoarder{}, echo()))
	far.ping()
	x.on(near.ch.Loop(), func() {
		assert.NoError(x, near.ch.Write("last"))
		near.ch.Close()
	})
	far.hear("last")
	far.expectEOF()
}

func readCompleteEndsBatch(x *trial) {
	near, far := x.accept(x.group(), nil)
	for i := range 3 {
		far.say("x")
		near.awaitCount(readComplete, i+1)
	}
	x.linger()
	require.Equal(x, []event{read, readComplete, read, readComplete, read, readComplete}, near.story(read, readComplete))
}
