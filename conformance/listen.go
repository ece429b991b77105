package conformance

import (
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func listenRules() []rule {
	return []rule{
		must("A listener accepts every connection, also those that arrive together.",
			by("Burst", acceptsBurst)),
		must("An address in use, a malformed address or an unknown network gives an error that names it.",
			by("AddressInUse", addressInUse), by("BadAddress", badListenAddress)),
		must("Closing a listener frees its address, and leaves its channels open.",
			by("Close", listenerClose)),
		must("A paused listener accepts nothing and sleeps. Its pauses are counted, and connections wait for it.",
			by("Pause", listenerPause)),
		must("An initializer that fails, panics or closes its channel costs that connection alone. What it wrote is still sent.",
			by("InitializerFails", initializerFails), by("InitializerRefuses", initializerRefusalIsSent)),
		must("A connection that is reset before it is accepted does not disturb the listener.",
			by("ResetBeforeAccept", resetBeforeAccept)),
		must("When descriptors run out, accepting backs off without spinning or flooding the log. Open channels work meanwhile, and accepting resumes.",
			by("DescriptorExhaustion", descriptorExhaustion).needing(core.CapOSSockets)),
	}
}

func acceptsBurst(x *trial) {
	s := x.serve(x.group(), with(echo()))
	release := x.block(s.Loop())
	var peers []*peer
	for range 40 {
		peers = append(peers, x.dialRaw(s.Addr()))
	}
	release()
	for _, far := range peers {
		far.ping()
	}
}

func addressInUse(x *trial) {
	g := x.group()
	s := x.serve(g, with(echo()))
	_, err := g.Listen(x.limited(), "tcp", s.Addr().String(), nil)
	x.requireErrno(err, syscall.EADDRINUSE, "the error of a second Listen")
	require.ErrorContains(x, err, s.Addr().String())
	_, far := s.connect()
	far.ping()
}

func badListenAddress(x *trial) {
	g := x.group()
	x.refusesBadAddresses(func(network, address string) error {
		_, err := g.Listen(x.limited(), network, address, nil)
		return err
	})
	_, err := g.Listen(x.limited(), "udp", anyPort, nil)
	require.Error(x, err, "expected Listen to refuse a datagram network")
}

func (x *trial) refusesBadAddresses(open func(network, address string) error) {
	require.ErrorContains(x, open("carrier-pigeon", anyPort), "carrier-pigeon")
	if x.has(core.CapOSSockets) {
		require.ErrorContains(x, open("tcp", "127.0.0.1"), "127.0.0.1")
		require.ErrorContains(x, open("tcp", "127.0.0.1:99999"), "99999")
	}
}

func listenerClose(x *trial) {
	g := x.group()
	s := x.serve(g, with(echo()))
	_, far := s.connect()
	success(x, s.Close(), "the listener's Close")
	success(x, s.Close(), "a second Close")
	_, err := g.Dial(x.limited(), "tcp", s.Addr().String(), nil)
	x.requireErrno(err, syscall.ECONNREFUSED, "a dial to the closed listener")
	far.ping()
	_, again := x.serveAt(g, "tcp", s.Addr().String(), with(echo())).connect()
	again.ping()
}

func listenerPause(x *trial) {
	g := x.group()
	s := x.serve(g, with(echo()))
	first, second := s.Pause(), s.Pause()
	first()
	first()
	x.on(s.Loop(), func() {})
	far := x.dialRaw(s.Addr())
	far.say("early")
	x.idles(g, "while a connection waits for a paused listener")
	require.Empty(x, s.accepted, "connections that a paused listener accepted")
	second()
	far.hear("early")

	s.Pause()
	x.on(s.Loop(), func() {})
	abandoned := x.dialRaw(s.Addr())
	success(x, s.Close(), "the paused listener's Close")
	abandoned.expectEnd()
}

func initializerFails(x *trial) {
	plans := make(chan core.Initializer, 1)
	s := x.serve(x.group(), func(ch *core.Channel) error { return (<-plans)(ch) })
	for _, plan := range []core.Initializer{
		func(*core.Channel) error { return errTest },
		func(*core.Channel) error { panic("initializer-boom") },
		func(ch *core.Channel) error { ch.Close(); return nil },
	} {
		plans <- plan
		far := x.dialRaw(s.Addr())
		far.expectEnd()
		far.hangUp()
		near := receive(x, s.accepted, "the initializer to run")
		near.await(removed)
		require.Equal(x, near.count(active), near.count(inactive), "expected inactive exactly if there was an active")
	}
	require.Equal(x, 1, x.log.count(errTest.Error()), "log lines about the error")
	require.Equal(x, 1, x.log.count("initializer-boom"), "log lines about the panic")
	plans <- with(echo())
	_, far := s.connect()
	far.ping()
}

func resetBeforeAccept(x *trial) {
	g, clients := x.group(), x.group()
	s := x.serve(g, with(echo()))
	release := x.block(s.Loop())
	for range 5 {
		doomed := x.dialTo(clients, s.Addr(), nil)
		doomed.ch.Abort(nil)
		doomed.closesWith(core.ErrAborted)
	}
	release()
	x.dialRaw(s.Addr()).ping()
	x.eventually(func() bool { return g.Stats().Channels == 1 }, "the reset connections to be closed")
}
