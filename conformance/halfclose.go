package conformance

import (
	"net"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func halfCloseRules() []rule {
	return []rule{
		must("A client that sends and half-closes at once gets its whole answer, and then EOF.",
			by("EchoThenEOF", echoThenEOF), by("LargeEcho", largeEchoThenEOF).except(defaultBuffers)),
		must("With `WithHalfClose`, the peer's FIN is reported once and leaves the channel open for writing, with its loop asleep.",
			by("StaysOpen", halfClosedStaysOpen)),
		must("`CloseWrite` sends the backlog and then FIN. Later writes fail, reading goes on, and the channel closes at the peer's FIN.",
			by("CloseWrite", closeWriteKeepsReading)),
		must("A close caused by the peer's FIN waits until every hold is released. An explicit `Close` does not.",
			by("Hold", holdDefersClose)),
		must("A handler that does not pass EOF on keeps the channel open.",
			by("HandlerTakesEOF", handlerTakesEOF)),
		must("Writing to a peer that has closed ends the channel with an error, not the process with a signal.",
			by("PeerGone", writeToClosedPeer)),
	}
}

func echoThenEOF(x *trial) {
	const clients = 50
	s := x.serve(x.group(core.WithLoops(2)), with(echo()))
	x.together(5, func(int) {
		for range clients / 5 {
			far := x.dialRaw(s.Addr())
			far.say("hello")
			far.closeWrite()
			far.hear("hello")
			far.expectEOF()
			far.hangUp()
		}
	})
	for range clients {
		near := s.next()
		near.closesCleanly()
		require.Equal(x, []event{active, read, eof, inactive}, near.life())
	}
}

// largeEchoThenEOF runs with default options and the kernel's own buffer sizes.
func largeEchoThenEOF(x *trial) {
	listener, err := x.groupOn(x.transport).Listen(x.limited(), "tcp", anyPort, x.layered(asServer, with(echo())))
	require.NoError(x, err)
	far := x.dialRaw(listener.Addr())
	x.spawn(func() {
		far.send(payload(8 * mib))
		far.closeWrite()
	})
	far.expect(payload(8 * mib))
	far.expectEOF()
}

func halfClosedStaysOpen(x *trial) {
	g := x.group()
	near, far := x.accept(g, nil, core.WithHalfClose(true))
	far.say("question")
	far.closeWrite()
	near.await(eof)
	near.ch.Pause()()
	x.idles(g, "with a half-closed channel")
	require.True(x, near.ch.Active() && near.ch.Writable(), "expected the channel to stay open")
	near.write(payload(x.flood()))
	near.ch.CloseWrite()
	far.expect(payload(x.flood()))
	far.expectEOF()
	near.closesCleanly()
	require.Equal(x, []event{active, read, eof, inactive}, near.life())
}

func closeWriteKeepsReading(x *trial) {
	g := x.group()
	x.bothWays(g, nil, func(near *probe, far *peer) {
		sent := near.ch.Send(payload(mib))
		near.ch.CloseWrite()
		failure(x, near.ch.Send("late"), net.ErrClosed, "a write after CloseWrite")
		far.expect(payload(mib))
		far.expectEOF()
		success(x, sent, "the write before CloseWrite")
		far.say("one")
		near.hear("one")
		x.idles(g, "with a channel whose output has ended")
		far.say(", two")
		far.closeWrite()
		near.closesCleanly()
		near.hear("one, two")
	}, core.WithHalfClose(true))
}

func holdDefersClose(x *trial) {
	s := x.serve(x.group(), nil)
	near, far := s.connect()
	first, second := near.ch.Hold(), near.ch.Hold()
	far.closeWrite()
	near.await(eof)
	first()
	first()
	far.expectSilence("while a hold was left")
	near.write("answer")
	second()
	far.hear("answer")
	far.expectEOF()
	near.closesCleanly()

	near, far = s.connect()
	near.ch.Hold()
	near.ch.Close()
	far.expectEOF()
}

func handlerTakesEOF(x *trial) {
	taken := make(chan *core.Context, 1)
	near, far := x.accept(x.group(), with(&hooks{eof: func(c *core.Context) { taken <- c }}))
	far.closeWrite()
	c := receive(x, taken, "EOF")
	far.expectSilence("while a handler kept the EOF")
	near.write("answer")
	x.on(c.Loop(), c.FireEOF)
	far.hear("answer")
	far.expectEOF()
	near.closesCleanly()
}

func writeToClosedPeer(x *trial) {
	near, far := x.accept(x.group(), nil, core.WithHalfClose(true))
	far.hangUp()
	near.await(eof)
	_, err := outcome(x, near.ch.Send(payload(x.flood())), "a write to a peer that has closed")
	require.ErrorIs(x, err, net.ErrClosed)
	_, err = outcome(x, near.ch.Closed(), "the channel's close")
	require.Error(x, err, "expected the write's error as the cause of the close")
	require.Equal(x, []event{active, eof, failed, inactive}, near.life())
}
