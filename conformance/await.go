package conformance

// This file owns the cases about Await and Configure, which a channel needs for
// a step such as authentication.

import (
	"net"
	"os"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func awaitRules() []rule {
	return varied([]rule{
		must("`Await` continues on the channel's loop after a future of any loop or group, and never inside its own call. It holds the channel until the continuation has run.",
			by("ContinuesOnLoop", awaitContinues), by("HoldsAtFIN", awaitHolds(byPeerFIN)), by("HoldsAtShutdown", awaitHolds(byShutdown))),
		must("The continuation runs once: with the future's outcome, with `os.ErrDeadlineExceeded` at the timeout, or with `net.ErrClosed` if the channel closes first. Cancelling ends the wait and the hold.",
			by("Timeout", awaitTimesOut), by("Closed", awaitEndsWithChannel), by("Cancel", awaitCancelled), by("Race", awaitRaces).except(anyVariant)),
		must("`Configure` changes the limits and timeouts of one open channel, for what it already holds too.",
			by("ConfigureOneChannel", configureOneChannel), by("ConfigureWatermarks", configureWatermarks),
			by("ConfigureReadLimit", configureReadLimit), by("ConfigureStallTimeout", configureStallTimeout)),
		must("`Configure` refuses a bad option, or one that only opening a channel can apply, and then changes nothing.",
			by("ConfigureRefuses", configureRefuses).except(anyVariant)),
	})
}

// An awaiting is a call of Await, on a promise of another group.
type awaiting struct {
	complete func(string, error)
	cancel   func()
	outcomes chan error
}

// await has the channel write the promise's value, or else "failed".
func (x *trial) await(ch *core.Channel, timeout time.Duration) awaiting {
	a := awaiting{outcomes: make(chan error, 4)}
	var future *core.Future[string]
	future, a.complete = core.NewPromise[string](x.group().Next())
	x.on(ch.Loop(), func() {
		a.cancel = core.Await(ch, future, timeout, func(value string, err error) {
			assert.True(x, ch.Loop().InEventLoop(), "expected the continuation on the channel's loop")
			if err != nil {
				value = "failed"
			}
			_ = ch.Write(value) // the peer checks what arrives
			a.outcomes <- err
		})
	})
	return a
}

// requireNoMore completes the promise, which must no longer have any effect.
func (a awaiting) requireNoMore(x *trial) {
	a.complete("too late", nil)
	x.linger()
	require.Empty(x, a.outcomes, "expected the continuation not to run again")
}

func awaitContinues(x *trial) {
	near, far := x.accept(x.group(), nil)
	x.await(near.ch, time.Hour).complete("granted", nil)
	far.hear("granted")
	denied := x.await(near.ch, time.Hour)
	denied.complete("", errTest)
	require.ErrorIs(x, receive(x, denied.outcomes, "the continuation"), errTest)
	far.hear("failed")

	x.on(near.ch.Loop(), func() {
		future, complete := core.NewPromise[string](near.ch.Loop())
		complete("second", nil)
		core.Await(near.ch, future, time.Hour, func(value string, _ error) { assert.NoError(x, near.ch.Write(value)) })
		assert.NoError(x, near.ch.Write("first "))
	})
	far.hear("first second")
}

func awaitHolds(begin closer) func(x *trial) {
	return func(x *trial) {
		near, far := x.accept(x.group(), nil)
		a := x.await(near.ch, time.Hour)
		begin(x, x.contextOf(near.ch, near), far)
		far.expectSilence("while the channel awaited a future")
		a.complete("answer", nil)
		far.hear("answer")
		far.expectEOF()
		far.hangUp()
		near.closesCleanly()
	}
}

func awaitTimesOut(x *trial) {
	const timeout = 5 * time.Millisecond
	near, far := x.accept(x.group(), nil)
	start := time.Now()
	a := x.await(near.ch, timeout)
	far.closeWrite()
	require.ErrorIs(x, receive(x, a.outcomes, "the continuation"), os.ErrDeadlineExceeded)
	require.GreaterOrEqual(x, time.Since(start), timeout, "the time until the continuation")
	a.requireNoMore(x)
	far.expectEnd()
}

func awaitEndsWithChannel(x *trial) {
	near, _ := x.accept(x.group(), nil)
	before := x.await(near.ch, time.Hour)
	near.ch.Abort(nil)
	near.closesWith(core.ErrAborted)
	for _, a := range []awaiting{before, x.await(near.ch, time.Hour)} {
		require.ErrorIs(x, receive(x, a.outcomes, "the continuation"), net.ErrClosed)
		a.requireNoMore(x)
	}
}

func awaitCancelled(x *trial) {
	near, far := x.accept(x.group(), nil)
	a := x.await(near.ch, time.Hour)
	far.closeWrite()
	x.on(near.ch.Loop(), a.cancel)
	x.on(near.ch.Loop(), a.cancel)
	far.expectEOF()
	a.requireNoMore(x)
}

// awaitRaces has the outcome, the timeout and the close come at about one time.
func awaitRaces(x *trial) {
	const count = 200
	near, _ := x.accept(x.group(), nil)
	other := x.group()
	var runs [count]int
	for i := range count {
		future := core.Submit(other, func() (int, error) { return i, nil })
		require.NoError(x, near.ch.Loop().Execute(func() {
			core.Await(near.ch, future, time.Duration(1+i)*time.Microsecond, func(int, error) { runs[i]++ })
			if i == count/2 {
				near.ch.Abort(nil)
			}
		}))
	}
	require.NoError(x, other.Shutdown(x.limited()))
	require.NoError(x, near.ch.Loop().Group().Shutdown(x.limited()))
	for i, n := range runs {
		require.Equal(x, 1, n, "runs of continuation %d", i)
	}
}

func configureOneChannel(x *trial) {
	s := x.serve(x.group(), nil, core.WithMaxBacklog(64*kib))
	trusted, far := s.connect()
	stranger, _ := s.connect()
	require.NoError(x, trusted.ch.Configure(core.WithMaxBacklog(64*mib), core.WithHalfClose(true)))
	for _, near := range []*probe{trusted, stranger} {
		near.write(payload(x.flood()))
		near.await(unwritable)
	}
	// The write is made on the loop. From another goroutine it would be accepted if the loop
	// were slow to confirm that the backlog is full.
	x.on(stranger.ch.Loop(), func() { assert.ErrorIs(x, stranger.ch.Write("more"), core.ErrBacklogFull) })
	far.closeWrite()
	far.expect(payload(x.flood()))
	trusted.await(eof)
	trusted.write("more")
	far.hear("more")
}

func configureWatermarks(x *trial) {
	near, _ := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	near.await(unwritable)
	require.NoError(x, near.ch.Configure(core.WithWatermarks(32*mib, 48*mib)))
	near.awaitWritable()
	require.NoError(x, near.ch.Configure(core.WithWatermarks(kib, 2*kib)))
	near.awaitCount(unwritable, 2)
	require.False(x, near.ch.Writable(), "expected unwritable above the new high watermark")
}

func configureReadLimit(x *trial) {
	near, far := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	x.eventually(near.ch.OverReadLimit, "the channel to pass its read limit")
	far.say("waited")
	require.NoError(x, near.ch.Configure(core.WithReadLimit(0)))
	near.hear("waited")
	require.NoError(x, near.ch.Configure(core.WithReadLimit(kib)))
	x.eventually(near.ch.OverReadLimit, "the channel to be over its new read limit")
}

func configureStallTimeout(x *trial) {
	near, _ := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	near.await(unwritable)
	require.NoError(x, near.ch.Configure(core.WithStallTimeout(x.scaled(glance/2))))
	near.closesWith(core.ErrStalled)
}

func configureRefuses(x *trial) {
	g := x.group()
	near, far := x.accept(g, nil)
	for _, option := range []core.ChannelOption{nil, core.WithWatermarks(2, 1), core.OnLoop(g.Next()), core.ServeOn(x.group()), core.WithAcceptQueue(1)} {
		require.Error(x, near.ch.Configure(core.WithHalfClose(true), option))
	}
	far.closeWrite()
	far.expectEOF()
	near.closesCleanly()
}
