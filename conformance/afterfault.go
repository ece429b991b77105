package conformance

import (
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// The cases here are about what a channel still owes once something has gone wrong.

func inputOutlivesFailedWrite(x *trial) {
	initialize, resume := x.pausable()
	near, far := x.accept(x.group(), initialize)
	far.send(payload(4 * kib))
	far.hangUp()
	var err error
	x.eventually(func() bool {
		_, err = near.ch.Send("anyone there?").Wait(x.limited())
		return err != nil
	}, "a write to the closed peer to fail")
	resume()
	near.await(inactive)
	require.Error(x, near.ch.Err(), "the close cause after a failed write")
	if isErrno(err, syscall.EPIPE) { // macOS and the BSDs may report a reset instead
		x.sameBytes(payload(4*kib), near.received(), "what the peer sent before it closed")
	}
}

func refusedWriteIsNoCleanEOF(x *trial) {
	near, far := x.accept(x.group(), with(core.OnMessage(func(c *core.Context, _ *core.Buffer) {
		for range x.flood() / kib {
			c.WriteBytes(payload(kib))
		}
		c.Close()
	})), core.WithMaxBacklog(4*kib))
	far.say("go")
	near.closesWith(core.ErrBacklogFull)
	_, err := far.rest()
	require.Error(x, err, "the peer's read of a stream that was cut short")
}

func initializerRefusalIsSent(x *trial) {
	listener, err := x.group().Listen(x.limited(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		_ = ch.Write("busy")
		return errTest
	})
	require.NoError(x, err)
	far := x.dialRaw(listener.Addr())
	far.hear("busy")
	far.expectEOF()
}

func shutdownOutlastsRedialling(x *trial) {
	g := x.group()
	addr := x.serve(x.group(), nil).Addr()
	var redial core.Initializer
	redial = x.layered(asClient, with(&hooks{
		shutdown: func(c *core.Context) { _, _ = c.Channel().Schedule(time.Millisecond, c.Channel().Hold()) },
		inactive: func(*core.Context) { g.DialAsync(x.ctx, addr.Network(), addr.String(), redial) },
	}))
	for range 4 {
		_, err := g.Dial(x.limited(), addr.Network(), addr.String(), redial)
		require.NoError(x, err)
	}
	require.NoError(x, g.Shutdown(x.limited()), "the shutdown of clients that dial again whenever they are closed")
}
