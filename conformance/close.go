package conformance

import (
	"errors"
	"net"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func closeRules() []rule {
	return []rule{
		must("`Close` sends everything written before it, and then FIN.",
			by("FlushesFirst", closeFlushesFirst)),
		must("`Close` discards input until the peer's FIN or until the output is acknowledged, so that unread input cannot destroy the output.",
			by("WithUnreadInput", closeWithUnreadInput)),
		must("Closing again is harmless, and later writes fail with `net.ErrClosed`.",
			by("Idempotent", closeIsIdempotent)),
		must("`Abort` drops the backlog and resets the connection at once. Its cause is the close future's error.",
			by("Abort", abortResets)),
		must("The peer's FIN follows its last byte and, by default, closes the channel after the backlog has been sent.",
			by("PeerFIN", peerFINCloses)),
	}
}

var errTest = errors.New("an error of the suite's making")

func closeFlushesFirst(x *trial) {
	x.bothWays(x.group(), nil, func(near *probe, far *peer) {
		sent := near.ch.Send(payload(flood))
		near.ch.Close()
		far.expect(payload(flood))
		far.expectEOF()
		success(x, sent, "the write before Close")
		far.hangUp()
		near.closesCleanly()
	})
}

func closeWithUnreadInput(x *trial) {
	near, far := x.accept(x.group(), paused)
	far.send(payload(16 * kib))
	near.write(payload(flood))
	near.ch.Close()
	// Only a channel that discards can take all this.
	far.send(payload(flood))
	far.expect(payload(flood))
	far.expectEOF()
	far.hangUp()
	near.closesCleanly()
	require.Zero(x, near.count(read), "reads that reached the handlers of a closing channel")
}

func closeIsIdempotent(x *trial) {
	near, far := x.accept(x.group(), nil)
	first, second := near.ch.Close(), near.ch.Close()
	require.ErrorIs(x, near.ch.Write("late"), net.ErrClosed)
	far.expectEOF()
	far.hangUp()
	success(x, first, "the first Close")
	success(x, second, "the second Close")
	near.ch.CloseWrite()
	near.ch.Flush()
	near.ch.Abort(errTest)
	success(x, near.ch.Close(), "a Close after the end")
	failure(x, near.ch.Send("late"), net.ErrClosed, "a write after Close")
	require.False(x, near.ch.Writable(), "expected a closed channel to be unwritable")
	require.Equal(x, []event{active, inactive}, near.life())
}

func abortResets(x *trial) {
	g := x.group()
	near, far := x.accept(g, nil)
	near.ch.Abort(nil)
	near.closesWith(core.ErrAborted)
	_, err := far.rest()
	x.requireErrno(err, syscall.ECONNRESET, "the peer's read after Abort")

	near, _ = x.accept(g, nil)
	unsent := near.ch.Send(payload(flood))
	near.await(unwritable)
	near.ch.Abort(errTest)
	near.closesWith(errTest)
	failure(x, unsent, net.ErrClosed, "the write that Abort dropped")
	require.Zero(x, near.ch.Backlog(), "the backlog after Abort")
}

func peerFINCloses(x *trial) {
	near, far := x.accept(x.group(), with(echo()))
	data := payload(768 * kib) // more than the connection holds, less than the read limit
	far.send(data)
	far.closeWrite()
	near.await(eof)
	far.expect(data)
	far.expectEOF()
	near.closesCleanly()
	require.Equal(x, []event{active, read, eof, inactive}, near.life())
}
