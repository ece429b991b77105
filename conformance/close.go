package conformance

import (
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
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
			by("Abort", abortResets), by("AbortBeforeSlowWork", abortBeforeSlowWork).except(overTLS|behindCodec)),
		must("The peer's FIN follows its last byte and, by default, closes the channel after the backlog has been sent.",
			by("PeerFIN", peerFINCloses), by("EndBehindLastBytes", endBehindLastBytes).needing(core.CapOSSockets).except(anyVariant)),
		must("A close ends without the peer's help once the output has been delivered. It gives up with `ErrStalled` after `WithCloseTimeout` without progress, and not while there is some.",
			by("SilentPeer", closeWithSilentPeer), by("EndlessPeer", closeWithEndlessPeer), by("Timeout", closeTimesOut), by("SlowReader", closeOutlastsSlowReader)),
		must("A reset reaches the pipeline as one error that matches `syscall.ECONNRESET`, and then inactive. Unsent writes fail, and the backlog is released.",
			by("ResetByPeer", resetByPeer), by("ResetWithBacklog", resetWithBacklog)),
		must("Tasks, timers, reads and closes take effect while a write is blocked, and while a read is.",
			by("WhileBlocked", actWhileBlocked), by("WakeWithoutInput", wakeWithoutInput).needing(core.CapOSSockets).except(anyVariant)),
		must("Nothing meant for a closed channel reaches one that reuses its descriptor.",
			by("StaleHandle", staleHandle), by("StaleEvent", staleEvent).except(overTLS), by("Churn", churn)),
		must("Both closes pass through the pipeline, where a handler can defer them and write meanwhile. `Abort` does not ask.",
			by("Deferred", deferredClose)),
		must("A handler may close or abort its own channel in any event. The channel then ends, with one inactive event and no further read.",
			by("InsideRead", closeInsideRead), by("InsideOtherEvents", abortInsideOtherEvents)),
		must("A write that fails because the peer has closed or reset does not discard what the peer sent before, where the kernel keeps that. A reset never passes for an EOF.",
			by("InputAfterFailedWrite", inputOutlivesFailedWrite).needing(core.CapOSSockets),
			by("InputAfterReset", inputOutlivesReset).needing(core.CapOSSockets)),
	}
}

var errTest = errors.New("an error of the suite's making")

func closeFlushesFirst(x *trial) {
	x.bothWays(x.group(), nil, func(near *probe, far *peer) {
		sent := near.ch.Send(payload(x.flood()))
		near.ch.Close()
		far.expect(payload(x.flood()))
		far.expectEOF()
		success(x, sent, "the write before Close")
		far.hangUp()
		near.closesCleanly()
	})
}

func closeWithUnreadInput(x *trial) {
	near, far := x.accept(x.group(), paused)
	far.send(payload(16 * kib))
	near.write(payload(x.flood()))
	near.ch.Close()
	// Only a channel that discards can take all this.
	far.send(payload(x.flood()))
	far.expect(payload(x.flood()))
	far.expectEOF()
	far.hangUp()
	near.closesCleanly()
	require.Zero(x, near.count(read), "reads that reached the handlers of a closing channel")

	// Here the kernel has taken all the output, but cannot deliver it yet.
	near, far = x.accept(x.group(), paused)
	written := 0
	for ; near.ch.Backlog() == 0; written += 4 * kib {
		x.on(near.ch.Loop(), func() {
			assert.NoError(x, near.ch.Write(payload(written + 4*kib)[written:]))
			near.ch.Flush()
		})
		holdsWithin(x.scaled(glance/3), func() bool { return near.ch.Backlog() == 0 })
	}
	near.ch.Close()
	for piece := range slices.Chunk(payload(written), 32*kib) {
		_, _ = far.Write([]byte("unread")) // this may fail once everything is delivered
		far.expect(piece)
		time.Sleep(time.Millisecond)
	}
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
	unsent := near.ch.Send(payload(x.flood()))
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

func closeWithSilentPeer(x *trial) {
	// A transport that cannot see acknowledgements waits out the timeout.
	near, far := x.accept(x.group(), nil, core.WithCloseTimeout(x.scaled(patience/10)))
	near.write("bye")
	near.ch.Close()
	near.closesCleanly()
	far.hear("bye")
	far.expectEOF()
}

func closeWithEndlessPeer(x *trial) {
	near, far := x.accept(x.group(), paused, core.WithCloseTimeout(x.scaled(2*glance)))
	far.sendEndlessly()
	near.write("bye")
	receive(x, near.ch.Close().Done(), "the close to end although the peer keeps sending")
}

func closeTimesOut(x *trial) {
	timeout := x.scaled(2 * glance)
	near, far := x.accept(x.group(), nil, core.WithCloseTimeout(timeout))
	unsent := near.ch.Send(payload(x.flood()))
	start := time.Now()
	near.ch.Close()
	near.closesWith(core.ErrStalled)
	require.GreaterOrEqual(x, time.Since(start), timeout, "the time that the close was given")
	failure(x, unsent, core.ErrStalled, "the write that was given up")
	_, err := far.rest()
	require.Error(x, err, "expected a cut stream not to end as if it were whole")
}

// closeOutlastsSlowReader lengthens the timeout for as long as the machine is
// too slow for the reader to keep it.
func closeOutlastsSlowReader(x *trial) {
	g := x.group()
	const pieces = 16
	for timeout := x.scaled(4 * glance); ; timeout *= 2 {
		near, far := x.accept(g, nil, core.WithCloseTimeout(timeout))
		near.write(payload(x.flood()))
		near.ch.Close()
		var got []byte
		var longestGap time.Duration
		for piece, last := make([]byte, x.flood()/pieces), time.Now(); len(got) < x.flood(); last = time.Now() {
			time.Sleep(timeout / 10)
			require.NoError(x, far.SetReadDeadline(x.deadline()))
			n, err := io.ReadFull(far.Conn, piece)
			got, longestGap = append(got, piece[:n]...), max(longestGap, time.Since(last))
			if err != nil {
				break
			}
		}
		far.hangUp()
		if len(got) == x.flood() || longestGap < timeout/4 || timeout > x.scaled(patience/4) {
			x.sameBytes(payload(x.flood()), got, "what a slow but steady reader got from a closing channel")
			return
		}
	}
}

func resetByPeer(x *trial) {
	near, far := x.pair(x.group(), nil, core.WithHalfClose(true))
	far.write("last")
	near.hear("last")
	far.ch.Abort(nil)
	_, err := outcome(x, near.ch.Closed(), "the close after a reset")
	x.requireErrno(err, syscall.ECONNRESET, "the close future's error")
	require.Equal(x, []event{active, read, failed, inactive}, near.life())
	x.requireErrno(look(near, &near.errs)[0], syscall.ECONNRESET, "the pipeline's error")
	require.Zero(x, x.log.count(""), "log lines about an everyday reset")
}

func resetWithBacklog(x *trial) {
	g := x.group()
	near, far := x.pair(g, nil)
	var writes []*core.Future[struct{}]
	for piece := range slices.Chunk(payload(x.flood()), x.flood()/100) {
		writes = append(writes, near.ch.Send(piece))
	}
	near.await(unwritable)
	far.ch.Abort(nil)
	_, cause := outcome(x, near.ch.Closed(), "the close after a reset")
	require.True(x, isErrno(cause, syscall.ECONNRESET) || isErrno(cause, syscall.EPIPE), "expected ECONNRESET or EPIPE as the cause, not: %v", cause)
	failures := 0
	for _, write := range writes {
		require.True(x, isDone(write.Done()), "expected every write to have completed before the close future")
		if _, err := write.Wait(x.ctx); err != nil || failures > 0 {
			require.ErrorIs(x, err, net.ErrClosed, "expected every write from the first failure on to fail")
			failures++
		}
	}
	require.Greater(x, failures, len(writes)/4, "writes that failed")
	require.Zero(x, near.ch.Backlog(), "the backlog after a reset")
	require.Equal(x, []event{active, failed, inactive}, near.life())
	x.idles(g, "after a reset")
}

func actWhileBlocked(x *trial) {
	g := x.group()
	reading, far := x.accept(g, nil)
	x.linger()
	reading.ch.Close()
	far.expectEOF()
	far.hangUp()
	reading.closesCleanly()

	writing, far := x.dial(g, nil)
	stuck := writing.ch.Send(payload(x.flood()))
	x.staysPending(stuck.Done(), "expected a write to a peer that does not read to wait")
	x.on(writing.ch.Loop(), func() {})
	far.say("the other way")
	writing.hear("the other way")
	_, err := writing.ch.Schedule(time.Millisecond, func() { writing.ch.Abort(errTest) })
	require.NoError(x, err)
	writing.closesWith(errTest)
	failure(x, stuck, net.ErrClosed, "the blocked write")
}

// deferrer keeps the closes that reach it, for the case to carry out.
type deferrer struct{ asked chan func() }

func (d deferrer) OnClose(c *core.Context) {
	d.asked <- func() {
		c.Write("farewell")
		c.Close()
	}
}

func (d deferrer) OnCloseWrite(c *core.Context) {
	d.asked <- func() {
		c.Write("farewell")
		c.CloseWrite()
	}
}

func deferredClose(x *trial) {
	d := deferrer{make(chan func(), 4)}
	s := x.serve(x.group(), with(d))
	for _, closeIt := range []func(*core.Channel){(*core.Channel).CloseWrite, func(ch *core.Channel) { ch.Close() }} {
		near, far := s.connect()
		closeIt(near.ch)
		closeIt(near.ch)
		proceed := receive(x, d.asked, "the handler to be asked")
		far.expectSilence("while a handler deferred the close")
		x.on(near.ch.Loop(), proceed)
		far.hear("farewell")
		far.expectEOF()
		near.ch.Abort(nil)
		receive(x, near.ch.Closed().Done(), "the channel to close")
		require.Empty(x, d.asked, "expected the handler to be asked once, and not about Abort")
	}
}

func abort(c *core.Context) { c.Channel().Abort(nil) }

func closeInsideRead(x *trial) {
	g := x.group()
	for _, end := range []func(*core.Context){abort, (*core.Context).Close} {
		for _, size := range []int{1, 48 * kib} {
			initialize, resume := x.pausable(&hooks{read: func(c *core.Context, _ *core.Buffer) { end(c) }})
			near, far := x.accept(g, initialize)
			far.send(payload(size))
			resume()
			far.expectEnd()
			far.hangUp()
			receive(x, near.ch.Closed().Done(), "the close future of a channel that was closed in its own read")
			require.Equal(x, 1, near.count(read), "reads")
			require.Equal(x, 1, near.count(inactive), "inactive events")
		}
	}
}

func abortInsideOtherEvents(x *trial) {
	g := x.group()
	for name, h := range map[event]*hooks{
		readComplete: afterReads(abort),
		eof:          {eof: abort},
		unwritable: {
			read:        func(c *core.Context, _ *core.Buffer) { c.Write(payload(x.flood())) },
			writability: func(c *core.Context, _ bool) { abort(c) },
		},
		inactive: {inactive: abort},
	} {
		near, far := x.accept(g, with(h))
		far.say("x")
		if name == eof || name == inactive {
			far.closeWrite()
		}
		receive(x, near.ch.Closed().Done(), "the close future of a channel that was aborted in "+string(name))
		require.Equal(x, 1, near.count(inactive), "inactive events")
	}
}
