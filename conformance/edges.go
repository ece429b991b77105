// This file holds the cases that catch a transport which hears only of changes, reads
// ahead, or leaves a close to its next turn.

package conformance

import (
	"context"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func abortBeforeSlowWork(x *trial) {
	working, finish := context.WithCancel(x.ctx)
	defer finish()
	near, far := x.accept(x.group(), with(&hooks{read: func(c *core.Context, in *core.Buffer) {
		if string(in.Bytes()) == "ping" {
			c.Write(in)
			return
		}
		abort(c)
		<-working.Done()
	}}))
	for range 10 { // A transport may change how it reads once a stream has settled.
		far.ping()
	}
	far.say("stop")
	_, err := far.rest()
	x.requireErrno(err, syscall.ECONNRESET, "the peer's read while the handler that aborted still runs")
	finish()
	near.closesWith(core.ErrAborted)
}

// endBehindLastBytes has the last bytes and the end of the stream arrive while a handler
// runs, so that the transport hears of both at once.
func endBehindLastBytes(x *trial) {
	g := x.group()
	for _, resets := range []bool{false, true} {
		for _, answers := range []bool{false, true} {
			entered, ended := make(chan struct{}), make(chan struct{})
			near, far := x.accept(g, with(&hooks{read: func(c *core.Context, in *core.Buffer) {
				switch text := string(in.Bytes()); {
				case text == "wait":
					close(entered)
					select {
					case <-ended:
					case <-x.ctx.Done():
					}
				case text == "ping" || answers:
					c.Write(in)
				}
			}}))
			far.ping()
			far.say("wait")
			receive(x, entered, "the handler to run")
			far.say("last")
			if resets {
				require.NoError(x, far.Conn.(*net.TCPConn).SetLinger(0))
				far.hangUp()
			} else {
				far.closeWrite()
			}
			x.linger()
			close(ended)
			receive(x, near.ch.Closed().Done(), "the channel to notice the end of its stream")
		}
	}
}

// readAheadIsCounted has streams pause in a read while much more waits in the kernel.
func readAheadIsCounted(x *trial) {
	const count, budget = 12, 8 * mib
	g := x.groupOn(x.transport, core.WithLoops(1), core.WithScribbling(false), core.WithInputBudget(budget))
	channels := make(chan *core.Channel, 1)
	listener, err := g.Listen(x.limited(), "tcp", anyPort, func(ch *core.Channel) error {
		channels <- ch
		return ch.Pipeline().Add(&hooks{read: func(c *core.Context, in *core.Buffer) {
			if string(in.Bytes()) == "ping" {
				c.Write(in)
			} else {
				c.SetPaused(true)
			}
		}})
	}, core.WithReceiveBuffer(2*mib))
	require.NoError(x, err)
	var open []*core.Channel
	before := liveHeap()
	for i := range count {
		far, ch := x.dialNet(listener.Addr()), receive(x, channels, "a connection to be accepted")
		for range i { // A transport may read further ahead for a stream that has been calm.
			far.ping()
		}
		release := x.block(ch.Loop())
		require.NoError(x, far.SetWriteDeadline(time.Now().Add(glance)))
		_, _ = far.Write(payload(2 * mib)) // The kernel may hold less.
		release()
		x.eventually(ch.Paused, "the channel to pause")
		open = append(open, ch)
	}
	x.idles(g, "while every channel is paused")
	const loopBuffers = 3 * mib
	counted := g.MemoryStats().InputHeld
	require.LessOrEqual(x, liveHeap()-before, counted*3/2+loopBuffers, "the growth of the heap, with %d bytes counted", counted)
	for _, ch := range open {
		require.NoError(x, ch.Err(), "expected no channel to be closed for what its transport read ahead")
	}
}

// tricklingReaderProgresses reads so slowly that none of the channel's sends would be
// taken whole within the stall timeout.
func tricklingReaderProgresses(x *trial) {
	const drop, dropsInAPeriod = 4 * kib, 32
	x.needSightOfSips()
	g := x.group()
	x.fairly(func(period time.Duration) (longestGap time.Duration, blame error) {
		start := time.Now()
		near, far, err := stalls(x, g, period)
		defer near.ch.Abort(nil)
		near.write(bytesOut(x))
		last := start
		for drops := 1; drops <= 3*dropsInAPeriod && err() == nil; drops++ {
			time.Sleep(time.Until(start.Add(period * time.Duration(drops) / dropsInAPeriod)))
			require.NoError(x, far.SetReadDeadline(x.deadline()))
			_, _ = io.CopyN(io.Discard, far, drop) // A failure shows in the channel's error.
			longestGap, last = max(longestGap, time.Since(last)), time.Now()
		}
		return longestGap, err()
	})
}
