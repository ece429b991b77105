package conformance

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func dialRules() []rule {
	return []rule{
		must("`Dial` returns an active channel. Both ends agree on the addresses, which outlast the close.",
			by("Addresses", addressesAgree)),
		must("A refused dial, a malformed address or an unknown network gives an error that names it. The initializer does not run.",
			by("Refused", dialRefused), by("BadAddress", badDialAddress)),
		must("A dial ends with its context or `WithDialTimeout`, and blocks no loop meanwhile. The context does not limit the channel.",
			by("Context", dialContext), by("Timeout", dialTimeout).needing(core.CapOSSockets),
			by("Cancel", dialCancel).needing(core.CapOSSockets)),
		must("A handler can dial onto its own loop, and the first event sees what the initializer attached.",
			by("FromHandler", dialFromHandler)),
		must("An initializer's error fails the dial and closes the connection. Writes made in an initializer are sent, and a close made there or in `OnActive` gives active and then inactive.",
			by("Initializer", dialInitializer)),
		must("When the server closes at once, a dial either fails or gives active and then inactive. It never hangs.",
			by("ServerClosesAtOnce", serverClosesAtOnce)),
	}
}

func addressesAgree(x *trial) {
	x.bothWays(x.group(), nil, func(near *probe, far *peer) {
		require.True(x, near.ch.Active() && near.count(active) == 1, "expected an active channel")
		agree := func() {
			require.Equal(x, far.RemoteAddr().String(), near.ch.LocalAddr().String(), "the channel's local address")
			require.Equal(x, far.LocalAddr().String(), near.ch.RemoteAddr().String(), "the channel's remote address")
			require.IsType(x, far.LocalAddr(), near.ch.RemoteAddr())
		}
		agree()
		far.closeWrite()
		near.closesCleanly()
		agree()
	})
}

// deadAddress returns an address where nothing listens. A connection keeps the
// port from being given to another program.
func (x *trial) deadAddress() string {
	listener := x.listenRaw()
	x.dialRaw(listener.Addr())
	x.acceptRaw(listener)
	require.NoError(x, listener.Close())
	return listener.Addr().String()
}

func (x *trial) neverInitialized(*core.Channel) error {
	x.Errorf("expected no initializer to run for a dial that failed")
	return nil
}

func dialRefused(x *trial) {
	g, address := x.group(), x.deadAddress()
	for _, halfClose := range []bool{false, true} {
		_, err := g.Dial(x.limited(), "tcp", address, x.neverInitialized, core.WithHalfClose(halfClose))
		x.requireErrno(err, syscall.ECONNREFUSED, "the dial's error")
		require.ErrorContains(x, err, address)
	}
	require.NoError(x, g.Shutdown(x.limited()))
}

func badDialAddress(x *trial) {
	g := x.group()
	x.refusesBadAddresses(func(network, address string) error {
		_, err := g.Dial(x.limited(), network, address, x.neverInitialized)
		return err
	})
}

func dialContext(x *trial) {
	g := x.group()
	address := x.serve(g, with(echo())).Addr().String()
	failure(x, g.DialAsync(endedContext(), "tcp", address, x.neverInitialized), context.Canceled, "a dial whose context had ended")

	ctx, cancel := context.WithCancel(x.limited())
	near := x.newProbe()
	_, err := g.Dial(ctx, "tcp", address, near.before(nil))
	cancel()
	require.NoError(x, err)
	near.write("still here")
	near.hear("still here")
}

// stallDial is the option that holds a dial up until step returns.
func stallDial(step func()) core.ChannelOption {
	return core.WithControl(func(string, string, syscall.RawConn) error {
		step()
		return nil
	})
}

func dialTimeout(x *trial) {
	const timeout = 5 * time.Millisecond
	g := x.group()
	_, err := g.Dial(x.limited(), "tcp", x.serve(g, nil).Addr().String(), x.neverInitialized,
		core.WithDialTimeout(timeout), stallDial(func() { time.Sleep(timeout + x.scaled(glance)) }))
	require.True(x, isTimeout(err), "expected a timeout, not: %v", err)
}

func dialCancel(x *trial) {
	g := x.group()
	s := x.serve(g, nil)
	ctx, cancel := context.WithCancel(x.limited())
	defer cancel()
	stalled, resume := context.WithCancel(x.ctx)
	defer resume()
	_, err := g.Dial(ctx, "tcp", s.Addr().String(), nil, core.OnLoop(s.Loop()), stallDial(func() {
		x.isolate(func() { x.on(s.Loop(), func() {}) })
		cancel()
		<-stalled.Done()
	}))
	require.ErrorIs(x, err, context.Canceled)
	resume()
	require.NoError(x, g.Shutdown(x.limited()))
}

func dialFromHandler(x *trial) {
	g := x.group(core.WithLoops(2))
	backend, dead := x.serve(g, with(echo())).Addr().String(), x.deadAddress()
	origin := core.NewKey[*core.Channel]("origin")
	relay := &hooks{
		active: func(c *core.Context) {
			from, ok := origin.Get(c.Channel())
			assert.True(x, ok && from.Loop() == c.Loop(), "expected the attribute, and a shared loop, at the first event")
			c.Write("relayed")
		},
		read: func(c *core.Context, in *core.Buffer) {
			from, _ := origin.Get(c.Channel())
			assert.NoError(x, from.Write(in))
		},
	}
	_, far := x.accept(g, with(&hooks{active: func(c *core.Context) {
		initialize := func(ch *core.Channel) error {
			origin.Set(ch, c.Channel())
			return ch.Pipeline().Add(relay)
		}
		g.DialAsync(x.ctx, "tcp", dead, x.neverInitialized, core.OnLoop(c.Loop())).OnComplete(func(_ *core.Channel, err error) {
			assert.True(x, isErrno(err, syscall.ECONNREFUSED), "expected a refusal, not: %v", err)
			c.Write("refused, ")
			g.DialAsync(x.ctx, "tcp", backend, initialize, core.OnLoop(c.Loop()))
		})
	}}))
	far.hear("refused, relayed")
}

func dialInitializer(x *trial) {
	g := x.group()
	s := x.serve(g, nil)
	_, err := g.Dial(x.limited(), "tcp", s.Addr().String(), func(*core.Channel) error { return errTest })
	require.ErrorIs(x, err, errTest)
	s.next().await(inactive)

	for _, initialize := range []core.Initializer{
		func(ch *core.Channel) error {
			defer ch.Close()
			return ch.Write("early")
		},
		with(&hooks{active: func(c *core.Context) {
			c.Write("early")
			c.Close()
		}}),
	} {
		near := x.dialTo(g, s.Addr(), initialize)
		s.next().hear("early")
		near.closesCleanly()
		require.Equal(x, []event{active, inactive}, near.life())
	}
}

func serverClosesAtOnce(x *trial) {
	g := x.group(core.WithLoops(2))
	addrs := []net.Addr{
		x.serve(g, with(&hooks{active: (*core.Context).Close})).Addr(),
		x.serve(g, with(&hooks{active: abort})).Addr(),
	}
	x.together(4, func(client int) {
		for range 50 {
			near := x.newProbe()
			ch, err := g.Dial(x.limited(), "tcp", addrs[client%2].String(), near.before(nil))
			if err != nil {
				require.False(x, isTimeout(err), "expected the dial not to hang")
				require.Zero(x, near.count(active), "active events of a dial that failed")
				continue
			}
			receive(x, ch.Closed().Done(), "the server's close to be noticed")
			require.Equal(x, []event{active, inactive}, near.story(active, inactive))
		}
	})
}
