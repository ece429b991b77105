package conformance

// This file owns the cases in which one channel delays a shutdown, and the others
// must not suffer for it.

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func drainRules() []rule {
	return []rule{
		must("At its deadline `Shutdown` resets only the channels that kept it waiting, by a hold or by output that is stuck. The others are closed gracefully.",
			by("DeadlineSparesOthers", deadlineSparesOthers(byHolding)).always(overTLS), by("DeadlineResetsStuck", deadlineSparesOthers(byOutput)).except(behindCodec|throughOffload|defaultBuffers).long()),
		must("Every channel stays open for as long as any has a hold, even one taken during the drain.",
			by("HoldDuringDrain", holdDuringDrain).except(throughOffload)),
		must("`Shutdown` fails at once with `ErrOnLoop` in offloaded work that it would have to wait for.",
			by("FromOffloadedWork", shutdownFromOffloadedWork).except(throughOffload)),
	}
}

func byHolding(near *probe) { near.ch.Hold() }

func byOutput(near *probe) { near.write(payload(near.x.flood())) }

func deadlineSparesOthers(obstruct func(near *probe)) func(x *trial) {
	return func(x *trial) {
		g := x.group(core.WithLoops(2))
		culprit, culpritPeer := x.accept(g, nil)
		obstruct(culprit)
		polite, politePeer := x.accept(g, with(closeHook(func(c *core.Context) {
			c.Write("bye")
			c.Close()
		})))
		ctx, expire := context.WithCancel(x.ctx)
		result := make(chan error, 1)
		x.spawn(func() { result <- g.Shutdown(ctx) })
		polite.await(shutdown)
		expire()
		require.ErrorIs(x, receive(x, result, "Shutdown to return"), context.Canceled)
		politePeer.hear("bye")
		politePeer.expectEOF()
		politePeer.hangUp()
		success(x, g.Terminated(), "termination")

		polite.closesCleanly()
		culprit.closesWith(context.Canceled)
		_, err := culpritPeer.rest()
		require.Error(x, err, "expected the channel that kept the shutdown waiting to be reset")
	}
}

func holdDuringDrain(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, nil)
	first, firstPeer := s.connect()
	second, secondPeer := s.connect()
	upstream, backend := x.dial(g, with(echo()))
	releaseFirst := first.ch.Hold()
	result := x.shutDownBehind(g)
	for _, each := range []*probe{first, second, upstream} {
		each.await(shutdown)
		x.on(each.ch.Loop(), func() {})
	}
	releaseSecond := second.ch.Hold()
	releaseFirst()
	backend.expectSilence("while a channel of the group had a hold")
	backend.ping()
	second.write("answer")
	releaseSecond()
	secondPeer.hear("answer")
	for _, each := range []*peer{firstPeer, secondPeer, backend} {
		each.expectEOF()
		each.hangUp()
	}
	require.NoError(x, receive(x, result, "Shutdown to return"))
}

func shutdownFromOffloadedWork(x *trial) {
	result := make(chan error, 1)
	work := handler.Offload(x.newOffloader(), func(ch *core.Channel, in *core.Buffer) error {
		result <- ch.Loop().Group().Shutdown(x.ctx)
		return ch.Write(in)
	})
	_, far := x.accept(x.group(), with(work))
	far.say("x")
	require.ErrorIs(x, receive(x, result, "Shutdown to return"), core.ErrOnLoop)
	far.hear("x")
}
