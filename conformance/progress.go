package conformance

// This file owns the cases about who is blamed when time runs out.

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/sendqueue"
)

func progressRules() []rule {
	return []rule{
		must("A dead peer is always found: `ReadTimeout` and read-idle events run on while the channel is over its read limit and the peer neither reads nor sends.",
			by("DeadSubscriber", deadSubscriberTimesOut).always(defaultBuffers), by("DeadSubscriberIsIdle", deadSubscriberIsIdle).varied(),
			by("BesideBusyPeer", timesOutBesideBusyPeer).needing(core.CapOSSockets)),
		must("A peer is not blamed for time in which the channel was not listening: while its loop was blocked, it was paused, or it was over its read limit with the peer still reading.",
			by("BlockedLoop", blockedLoopBlamesNobody(8)).varied(), by("BlockedLoopOfMany", blockedLoopBlamesNobody(1000)).long(),
			by("BlockedLoopAndOutput", blockedLoopStallsNobody).varied().except(behindCodec|throughOffload).long(),
			by("Paused", pauseBlamesNobody).varied(), by("OverReadLimit", readLimitBlamesNobody).varied().except(behindCodec|throughOffload).long()),
		must("Output progresses for as long as the peer takes bytes, also through TLS, from a file and out of the kernel's buffer. Write-idle events and the stall timeout wait for that to stop.",
			by("SlowReaderIsNotIdle", slowReaderProgresses(bytesOut, idleWrites)).varied().except(behindCodec|throughOffload).long(),
			by("SlowReaderIsNotStalled", slowReaderProgresses(bytesOut, stalls)).varied().except(behindCodec|throughOffload).long(),
			by("TricklingReader", tricklingReaderProgresses).varied().except(overTLS|behindCodec|throughOffload).long(),
			by("SlowReaderOfFile", slowReaderProgresses(fileOut, idleWrites)).varied().except(behindCodec|throughOffload).long(),
			by("StoppedReaderIsIdle", stoppedReaderIsIdle).varied(), by("StalledFile", stalledFile).varied().except(behindCodec)),
	}
}

// add puts handlers at the tail of an open channel. A timeout that is added so
// does not count the handshake.
func (p *probe) add(handlers ...core.Handler) {
	c := p.x.contextOf(p.ch, p)
	p.x.on(c.Loop(), func() { assert.NoError(p.x, c.AddAfter(handlers...)) })
}

func deadSubscriberTimesOut(x *trial) {
	near, _ := x.accept(x.group(), nil, core.WithCloseTimeout(x.scaled(glance)))
	near.write(payload(x.flood()))
	x.eventually(near.ch.OverReadLimit, "the channel to pass its read limit")
	near.add(handler.ReadTimeout(x.scaled(glance)))
	near.closesWith(handler.ErrReadTimeout)
}

// timesOutBesideBusyPeer counts the delay in the busy peer's turns, so that the
// machine's speed cannot matter. It must not grow with the number of idle channels.
func timesOutBesideBusyPeer(x *trial) {
	const idle = 100
	if x.info.LoopPerChannel {
		x.skipOnThisTransport("has no neighbours on a loop")
	}
	var turns atomic.Int32
	var busy *peer
	s := x.serve(x.group(core.WithLoops(1)), with(&hooks{readComplete: func(c *core.Context) {
		turns.Add(1)
		_, _ = busy.Write([]byte("x")) // The next turn finds this. It fails once the case has ended.
	}}))
	for range idle {
		s.connect()
	}
	silent, _ := s.connect()
	_, far := s.connect()
	c, delay := x.contextOf(silent.ch, silent), make(chan int32, 1)
	x.on(c.Loop(), func() {
		busy = far
		busy.say("x")
		c.NewInputTimeout(func() { delay <- turns.Load() }).Reset(0)
	})
	require.Less(x, receive(x, delay, "the timeout"), int32(idle), "the busy peer's turns before the timeout")
}

func deadSubscriberIsIdle(x *trial) {
	near, _ := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	x.eventually(near.ch.OverReadLimit, "the channel to pass its read limit")
	app := x.newProbe()
	near.add(handler.Idle(handler.ReadIdle, x.scaled(glance/3)), app)
	app.awaitCount(userEvent, 2)
}

// blockedLoopBlamesNobody has every peer speak once while the loop is blocked for
// longer than the timeout. The timeouts start in the task that blocks, and end
// at the first read, so that the machine's speed cannot matter.
func blockedLoopBlamesNobody(count int) func(x *trial) {
	return func(x *trial) {
		if x.info.LoopPerChannel {
			count = min(count, 8) // Each channel has its own loop, so more would show nothing.
		}
		s := x.serve(x.group(), nil)
		timeout := x.scaled(glance / 3)
		ends, peers := map[core.EventLoop][]*probe{}, []*peer{}
		for range count {
			near, far := s.connect()
			ends[near.ch.Loop()], peers = append(ends[near.ch.Loop()], near), append(peers, far)
		}
		spoken, blocked := make(chan struct{}), make(chan struct{}, len(ends))
		for loop, probes := range ends {
			require.NoError(x, loop.Execute(func() {
				for _, near := range probes {
					x.timeFirstRead(near.ch.Pipeline().Context(near), timeout)
				}
				blocked <- struct{}{}
				select {
				case <-spoken:
				case <-x.ctx.Done():
				}
			}))
		}
		for range ends {
			receive(x, blocked, "a task to start")
		}
		for _, far := range peers {
			far.say("x")
		}
		time.Sleep(2 * timeout)
		close(spoken)
		for _, far := range peers {
			far.hear("x")
		}
	}
}

// timeFirstRead adds an echo behind c, and a read timeout and an idle time that
// last until its first read.
func (x *trial) timeFirstRead(c *core.Context, timeout time.Duration) {
	timers := []core.Handler{handler.Idle(handler.ReadIdle, timeout), handler.ReadTimeout(timeout)}
	assert.NoError(x, c.AddAfter(timers[0], timers[1],
		eventHook(func(_ *core.Context, event any) {
			if idle, ok := event.(handler.IdleEvent); ok {
				x.Errorf("expected no %v about a peer whose input was waiting", idle)
			}
		}),
		&hooks{read: func(c *core.Context, in *core.Buffer) {
			for _, timer := range timers {
				c.Pipeline().Context(timer).Remove()
			}
			c.Write(in)
		}}))
}

func pauseBlamesNobody(x *trial) {
	near, far := x.accept(x.group(), nil)
	resume := near.ch.Pause()
	far.say("x")
	near.add(handler.ReadTimeout(x.scaled(glance / 3)))
	x.staysPending(near.ch.Closed().Done(), "expected no read timeout during a pause")
	require.NoError(x, near.ch.Err())
	resume()
	near.hear("x")
	far.expectEOF()
	far.hangUp()
	near.closesWith(handler.ErrReadTimeout)
}

// fairly requires that an attempt ends with no blame on the peer. If a busy machine and the
// peer's kernel may have hidden it for a third of the period, the blame may be right, so it
// tries again with twice the period.
func (x *trial) fairly(attempt func(period time.Duration) (longestGap time.Duration, blame error)) {
	const ackDelay = 100 * time.Millisecond // a kernel may hold an acknowledgement back that long
	for period := x.scaled(6 * glance); ; period *= 2 {
		longestGap, blame := attempt(period)
		if blame == nil || longestGap+ackDelay < period/3 || period > x.scaled(patience/4) {
			require.NoError(x, blame, "expected no blame for a peer that never paused for over %v of the %v allowed", longestGap, period)
			return
		}
	}
}

// sip is what a slow reader takes at a time: two open its TCP window, yet are
// far too little to wake a writer whose kernel holds some MiB.
const sip = 32 * kib

// sipsInASend is how many sips complete one of the channel's sends. A transport
// that cannot see acknowledgements notices a reader no sooner.
const sipsInASend = sendqueue.MaxOffer / sip

// readSlowly takes sips for two periods. It returns the longest time between two sips,
// or a third of the longest time that it took to read one of the channel's sends,
// whichever is more.
func (p *peer) readSlowly(period time.Duration, since time.Time) (longestGap time.Duration) {
	piece, times := make([]byte, sip), []time.Time{since}
	for range 24 {
		time.Sleep(period / 12)
		require.NoError(p.x, p.SetReadDeadline(p.x.deadline()))
		_, err := io.ReadFull(p.Conn, piece)
		lastSip, lastSend := times[len(times)-1], times[max(len(times)-sipsInASend, 0)]
		longestGap = max(longestGap, time.Since(lastSip), time.Since(lastSend)/3)
		if times = append(times, time.Now()); err != nil {
			break
		}
	}
	return longestGap
}

// needSightOfSips ends a case whose slow reader the transport could not see. One
// that cannot see acknowledgements learns of a reader only when its socket has
// room again, which with the kernel's own buffers takes a MiB or more.
func (x *trial) needSightOfSips() {
	if x.in(defaultBuffers) && !x.seesAcknowledgements() {
		x.skipOnThisTransport("cannot see acknowledgements")
	}
}

func (x *trial) seesAcknowledgements() (sees bool) {
	near, _ := x.accept(x.group(), nil)
	defer near.ch.Abort(nil)
	near.write(payload(x.flood()))
	near.await(unwritable)
	c := x.contextOf(near.ch, near)
	x.on(c.Loop(), func() {
		_, sent := c.Progress()
		sees = c.Delivered() < sent
	})
	return sees
}

func readLimitBlamesNobody(x *trial) {
	x.needSightOfSips()
	g := x.group()
	x.fairly(func(period time.Duration) (time.Duration, error) {
		near, far := x.accept(g, nil)
		defer near.ch.Abort(nil)
		near.write(payload(x.deluge()))
		x.eventually(near.ch.OverReadLimit, "the channel to pass its read limit")
		start := time.Now()
		near.add(handler.ReadTimeout(period))
		return far.readSlowly(period, start), near.ch.Err()
	})
}

// blockedLoopStallsNobody has the peer read while the loop is blocked.
func blockedLoopStallsNobody(x *trial) {
	x.needSightOfSips()
	sips, seesSips := 3, x.seesAcknowledgements()
	if x.info.Lacks&core.CapOSSockets != 0 {
		sips = 1 // It has no TCP window to open, and may hold less than three.
	}
	g := x.group()
	x.fairly(func(period time.Duration) (time.Duration, error) {
		near, far := x.accept(g, nil, core.WithStallTimeout(period))
		defer near.ch.Abort(nil)
		start := time.Now()
		near.write(payload(x.flood()))
		near.await(unwritable)
		if seesSips { // A kernel that delivers later has taken only one buffer so far.
			x.eventually(func() bool { return near.delivered()[0] > int64(sips*sip+kib) }, "the kernel to hold what the peer will read")
		}
		release := x.block(near.ch.Loop())
		gap := time.Since(start)
		far.read(sips * sip)
		rest := &io.LimitedReader{R: far, N: int64(x.flood() - 4*sip)}
		if !seesSips {
			// Such a transport notices a reader only when a send completes, so the peer takes all that is on its way.
			require.NoError(x, far.SetReadDeadline(time.Now().Add(period)))
			_, _ = io.Copy(io.Discard, rest)
			require.NoError(x, far.SetReadDeadline(x.deadline()))
		}
		time.Sleep(period + period/4)
		start = time.Now()
		release()
		_, _ = io.Copy(io.Discard, rest) // a failure shows in the channel's error
		return max(gap, time.Since(start)), near.ch.Err()
	})
}

func bytesOut(x *trial) any { return payload(x.flood() + mib) }

func fileOut(x *trial) any {
	return core.FileRegion{File: x.file(payload(x.flood() + mib)), Length: int64(x.flood() + mib)}
}

// A watcher accepts a channel with a timeout on its output. Its blame function returns an
// error once that timeout has expired.
type watcher func(x *trial, g *core.Group, period time.Duration) (near *probe, far *peer, blame func() error)

func idleWrites(x *trial, g *core.Group, period time.Duration) (*probe, *peer, func() error) {
	var idle atomic.Bool
	near, far := x.accept(g, nil)
	near.add(handler.Idle(handler.WriteIdle, period), handler.Idle(handler.AllIdle, period), eventHook(func(*core.Context, any) { idle.Store(true) }))
	return near, far, func() error {
		if idle.Load() {
			return errors.New("an idle event")
		}
		return nil
	}
}

func stalls(x *trial, g *core.Group, period time.Duration) (*probe, *peer, func() error) {
	near, far := x.accept(g, nil, core.WithStallTimeout(period))
	return near, far, near.ch.Err
}

func slowReaderProgresses(output func(x *trial) any, watch watcher) func(x *trial) {
	return func(x *trial) {
		x.needSightOfSips()
		g, msg := x.group(), output(x)
		x.fairly(func(period time.Duration) (time.Duration, error) {
			start := time.Now()
			near, far, blame := watch(x, g, period)
			defer near.ch.Abort(nil)
			near.write(msg)
			return far.readSlowly(period, start), blame()
		})
	}
}

func stoppedReaderIsIdle(x *trial) {
	near, _ := x.accept(x.group(), nil)
	near.write(payload(x.flood()))
	app := x.newProbe()
	near.add(handler.Idle(handler.WriteIdle, x.scaled(glance/3)), app)
	app.awaitCount(userEvent, 2)
}

func stalledFile(x *trial) {
	near, _ := x.accept(x.group(), nil, core.WithStallTimeout(x.scaled(glance)))
	failure(x, near.ch.Send(fileOut(x)), core.ErrStalled, "the region")
	near.closesWith(core.ErrStalled)
}
