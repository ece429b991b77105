package conformance

import (
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func pauseRules() []rule {
	return []rule{
		must("A paused channel delivers nothing and leaves its input in the kernel, which holds the peer back. Its loop sleeps, and it can still write.",
			by("HoldsPeerBack", pauseHoldsPeerBack), by("WhileReading", pauseWhileReading)),
		must("Pauses are counted, and each resume function counts once.",
			by("Counted", pausesAreCounted)),
		must("A pause made in a read stops the next one, and nothing is lost or reordered however often reading stops and starts.",
			by("OneReadAtATime", oneReadAtATime)),
		must("The peer's FIN or reset waits behind a pause, without waking the loop. Every byte sent before a FIN is delivered first.",
			by("FINWaits", finWaitsBehindPause), by("ResetWaits", resetWaitsBehindPause)),
		must("`KeepReading` reads in spite of pauses.",
			by("KeepReading", keepReading).except(overTLS|behindCodec)),
	}
}

func pauseHoldsPeerBack(x *trial) {
	g := x.group()
	initialize, resume := x.pausable()
	near, far := x.accept(g, initialize)
	x.checkPaused(near, far, resume)
}

func pauseWhileReading(x *trial) {
	near, far := x.dial(x.group(), nil)
	x.linger() // so that a read is under way
	x.checkPaused(near, far, near.ch.Pause())
}

func (x *trial) checkPaused(near *probe, far *peer, resume func()) {
	g := near.ch.Loop().Group()
	sent := far.sendBehind(payload(x.flood()))
	near.write("out")
	far.hear("out")
	x.idles(g, "while a peer sends to a paused channel")
	require.Zero(x, near.count(read), "reads on a paused channel")
	require.False(x, isDone(sent), "expected the kernel to hold the peer back, but the transport took all its bytes")
	require.LessOrEqual(x, g.Stats().BytesRead, int64(maxBatch), "bytes taken from the kernel during a pause")
	resume()
	near.expect(payload(x.flood()))
	require.Equal(x, []event{resumed, read}, near.story(resumed, read)[:2])
}

func pausesAreCounted(x *trial) {
	near, far := x.accept(x.group(), nil)
	first, second := near.ch.Pause(), near.ch.Pause()
	far.say("hello")
	first()
	first()
	x.linger()
	require.True(x, near.ch.Paused() && near.count(read) == 0, "expected the second pause to hold")
	second()
	near.hear("hello")
	require.False(x, near.ch.Paused())
}

// stepper returns a handler that pauses in every read, and its resume functions.
func (x *trial) stepper() (core.Handler, <-chan func()) {
	resumes := make(chan func(), 1)
	return &hooks{read: func(c *core.Context, in *core.Buffer) {
		assert.LessOrEqual(x, in.Len(), maxBatch, "the size of one read")
		select {
		case resumes <- c.Channel().Pause():
		default:
			x.Errorf("expected no read after a pause made in the one before")
		}
	}}, resumes
}

func oneReadAtATime(x *trial) {
	stepper, resumes := x.stepper()
	near, far := x.accept(x.group(), with(stepper))
	far.sendBehind(payload(x.flood()))
	for steps, got := 1, 0; got < x.flood(); steps++ {
		resume := receive(x, resumes, "a read after each resume")
		got = len(near.received())
		if steps == 1 {
			x.linger()
		}
		require.Equal(x, steps, near.count(read), "reads, against resumes")
		resume()
	}
	near.expect(payload(x.flood()))
}

func finWaitsBehindPause(x *trial) {
	const size = 48 * kib
	g := x.group()
	for _, halfClose := range []bool{false, true} {
		stepper, resumes := x.stepper()
		initialize, resume := x.pausable(stepper)
		near, far := x.accept(g, initialize, core.WithHalfClose(halfClose))
		far.send(payload(size))
		far.hangUp()
		x.idles(g, "while a FIN waits behind a pause")
		for len(near.received()) < size {
			resume()
			resume = receive(x, resumes, "the bytes that came before the FIN")
		}
		x.on(near.ch.Loop(), func() {})
		require.Zero(x, near.count(eof), "EOF events during a pause")
		resume()
		near.await(eof)
		near.expect(payload(size))
	}
}

func resetWaitsBehindPause(x *trial) {
	g := x.group()
	initialize, resume := x.pausable()
	near, far := x.pair(g, initialize)
	far.ch.Abort(nil)
	far.closesWith(core.ErrAborted)
	x.idles(g, "while a reset waits behind a pause")
	resume()
	_, err := outcome(x, near.ch.Closed(), "the close after a reset")
	x.requireErrno(err, syscall.ECONNRESET, "the close future's error")
}

func keepReading(x *trial) {
	var stop func()
	initialize, resume := x.pausable(&hooks{
		active: func(c *core.Context) { stop = c.KeepReading() },
		read:   func(*core.Context, *core.Buffer) { stop() },
	})
	near, far := x.accept(x.group(), initialize)
	far.say("hello")
	near.hear("hello")
	far.say(" later")
	x.linger()
	near.hear("hello")
	resume()
	near.hear("hello later")
}
