// This file holds the cases for what a server meets on an open network: uploads
// that it refuses, bursts past its limit, and dials that fail in a race.

package conformance

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func refuseAtFirstRead() core.Initializer {
	return with(&hooks{read: func(c *core.Context, _ *core.Buffer) {
		c.Write("too large")
		c.Close()
	}})
}

// refusedUploadIsNotReset sends each piece once the last has been read, and goes
// on well past the acknowledgement of the answer. If a busy machine makes the upload pause,
// the channel may rightly take it for over, so the case then starts again.
func refusedUploadIsNotReset(x *trial) {
	const attempts, longPause = 5, 100 * time.Millisecond
	for attempt := 1; ; attempt++ {
		g := x.group()
		near, far := x.accept(g, refuseAtFirstRead())
		release := x.block(near.ch.Loop())
		far.send(payload(kib))
		last, longestGap := time.Now(), time.Duration(0)
		release()
		open := true
		for sent, end := int64(kib), time.Now().Add(150*time.Millisecond); open && last.Before(end); sent += kib {
			x.eventually(func() bool { return g.Stats().BytesRead == sent || !near.ch.Active() }, "the upload to be read and discarded")
			time.Sleep(5 * time.Millisecond) // the upload's pace
			_, err := far.Write(payload(kib))
			open = err == nil && near.ch.Active()
			longestGap, last = max(longestGap, time.Since(last)), time.Now()
		}
		if open || longestGap < longPause || attempt == attempts {
			require.True(x, open, "expected the close to wait for an upload that never paused for over %v", longestGap)
			far.hear("too large")
			far.expectEOF()
			far.hangUp()
			near.closesCleanly()
			return
		}
	}
}

func refusedUploadIsCutOff(x *trial) {
	near, far := x.accept(x.group(), refuseAtFirstRead(), core.WithCloseTimeout(x.scaled(600*time.Millisecond)))
	far.sendEndlessly()
	_, err := outcome(x, near.ch.Closed(), "the close of a channel whose peer never stops")
	if err != nil { // A transport that cannot see acknowledgements ends by the timeout.
		require.ErrorIs(x, err, core.ErrStalled)
	}
}

// limitBoundsDescriptors counts sockets as channels, plus the connections that
// have been accepted and wait for a loop.
func limitBoundsDescriptors(x *trial) {
	const limit, burst, refusedAtOnce = 2, 120, 64
	g, admissions := x.group(), handler.NewConnectionLimit(limit)
	var refused atomic.Int32
	listener, err := g.Listen(x.limited(), "tcp", anyPort, func(ch *core.Channel) error {
		if admissions.Admit(ch) != nil {
			assert.NoError(x, ch.Write("busy")) // and the close is left to the peer
			refused.Add(1)
		}
		return nil
	})
	require.NoError(x, err)
	for range burst {
		x.dialRaw(listener.Addr())
	}
	x.eventually(func() bool { return refused.Load() == burst-limit }, "the burst to be refused")
	x.eventually(func() bool { return g.Stats().Channels == limit+refusedAtOnce }, "all but the latest refused channels to be closed")
}

func dialErrorsAreNetErrors(x *trial) {
	g, address := x.group(), x.listenNet().Addr().String()
	expired, cancel := context.WithDeadline(x.ctx, time.Now().Add(-time.Second))
	defer cancel()
	check := func(err error, op string, timeout bool) {
		require.IsType(x, &net.OpError{}, err)
		failure := err.(*net.OpError)
		require.Equal(x, op, failure.Op, "the operation of %v", err)
		require.Equal(x, timeout, failure.Timeout(), "Timeout of %v", err)
	}
	// Either the caller or the dial may be the first to see the deadline.
	for range 20 {
		_, err := g.Dial(expired, "tcp", address, nil)
		check(err, "dial", true)
		require.ErrorIs(x, err, context.DeadlineExceeded)
	}
	for _, network := range []string{"carrier-pigeon", "unixpacket"} {
		_, err := g.Dial(x.limited(), network, address, nil)
		check(err, "dial", false)
		_, err = g.Listen(x.limited(), network, anyPort, nil)
		check(err, "listen", false)
		_, err = g.ListenPacket(x.limited(), network, anyPort, nil)
		check(err, "listen", false)
	}
	_, err := g.Listen(x.limited(), "udp", anyPort, nil)
	check(err, "listen", false)
	_, err = g.Dial(x.limited(), "tcp", address, nil, core.WithLocalAddr("127.0.0.1:99999"))
	check(err, "dial", false)

	require.NoError(x, g.Shutdown(x.limited()))
	_, err = g.Dial(x.limited(), "tcp", address, nil)
	check(err, "dial", false)
	require.ErrorIs(x, err, core.ErrShutdown)
	_, err = g.Listen(x.limited(), "tcp", anyPort, nil)
	check(err, "listen", false)
	require.ErrorIs(x, err, core.ErrShutdown)
}

// acceptingWaitsForLoops counts descriptors as soon as the listener has stopped. It accepts
// again after a while, so that one stuck loop cannot starve the others.
func acceptingWaitsForLoops(x *trial) {
	const burst, onTheirWay = 120, 64
	accepting, serving := x.group(), x.group()
	s := x.serve(accepting, with(echo()), core.ServeOn(serving))
	releaseListener := x.block(s.Loop())
	var clients []*peer
	for range burst {
		clients = append(clients, x.dialRaw(s.Addr()))
	}
	release := x.block(serving.Next())
	before, start := len(openDescriptors()), time.Now()
	releaseListener()
	x.linger()
	if taken := len(openDescriptors()) - before; !x.info.LoopPerChannel && time.Since(start) < 100*time.Millisecond {
		require.LessOrEqual(x, taken, onTheirWay, "the descriptors of connections that wait for their loop")
	}
	release()
	for _, far := range clients {
		far.ping()
	}
}
