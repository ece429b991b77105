package conformance

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func offloadRules() []rule {
	return []rule{
		must("Offloaded work runs off the loop, in each channel's order, on its own copy of the bytes.",
			by("Echo", offloadedEcho)),
		must("A full queue pauses reading, and blocked work holds up no loop.",
			by("Backpressure", offloadBackpressure)),
		must("A close caused by FIN or shutdown waits for the answers that are owed.",
			by("AnswersBeforeFIN", answersOwed(func(_ *trial, _ *probe, far *peer) { far.closeWrite() })),
			by("AnswersBeforeShutdown", answersOwed(func(x *trial, near *probe, _ *peer) {
				x.shutDownBehind(near.ch.Loop().Group())
				near.await(shutdown)
			}))),
		must("An error from offloaded work closes its channel, and is the cause.",
			by("Error", offloadError)),
	}
}

// offloaded returns a handler that runs work on an executor group of its own.
// Call it before making the channel's group, which must end first.
func (x *trial) offloaded(work func(ch *core.Channel, in *core.Buffer) error, options ...handler.OffloadOption) core.Handler {
	return handler.Offload(x.newOffloader(options...), work)
}

// gatedEcho is offloaded work that blocks until open is called.
func (x *trial) gatedEcho(options ...handler.OffloadOption) (h core.Handler, open func()) {
	gate, open := context.WithCancel(x.ctx)
	return x.offloaded(func(ch *core.Channel, in *core.Buffer) error {
		assert.False(x, ch.Loop().InEventLoop(), "expected offloaded work off the loop")
		<-gate.Done()
		return ch.Write(in)
	}, options...), open
}

func offloadedEcho(x *trial) {
	work, open := x.gatedEcho()
	open()
	x.converse(x.accept(x.group(), with(work)))
}

func offloadBackpressure(x *trial) {
	work, open := x.gatedEcho(handler.WithQueueLimit(4, 64*kib))
	g := x.group()
	near, far := x.accept(g, with(work))
	sent := far.sendBehind(payload(deluge))
	x.eventually(near.ch.Paused, "a full queue to pause the channel")
	x.idles(g, "while offloaded work is blocked")
	x.on(near.ch.Loop(), func() {})
	require.False(x, isDone(sent), "expected the peer's write to block")
	require.LessOrEqual(x, len(near.received()), 64*kib+maxBatch, "bytes read for a full queue")
	open()
	far.expect(payload(deluge))
}

func answersOwed(causeClose func(x *trial, near *probe, far *peer)) func(x *trial) {
	return func(x *trial) {
		work, open := x.gatedEcho()
		near, far := x.accept(x.group(), with(work))
		far.say("question")
		near.hear("question")
		causeClose(x, near, far)
		far.expectSilence("while an answer was owed")
		open()
		far.hear("question")
		far.expectEOF()
		far.hangUp()
		near.closesCleanly()
	}
}

func offloadError(x *trial) {
	work := x.offloaded(func(ch *core.Channel, _ *core.Buffer) error {
		assert.NoError(x, ch.Write("sorry"))
		return errTest
	})
	near, far := x.accept(x.group(), with(work))
	far.say("x")
	far.hear("sorry")
	far.expectEOF()
	far.hangUp()
	near.closesWith(errTest)
}
