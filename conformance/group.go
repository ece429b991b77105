package conformance

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func groupRules() []rule {
	return []rule{
		must("A polling group makes its loops up front, and picks them round robin or as its chooser says. With `LoopPerChannel`, the group's own tasks all run on one housekeeping loop.",
			by("RoundRobin", roundRobin), by("Chooser", customChooser)),
		must("If a loop cannot be made, `NewGroup` fails with the cause and undoes the earlier ones.",
			by("Rollback", groupRollback)),
		must("A bad option gives an error that names it.",
			by("BadOptions", badOptions)),
		must("A listener may accept on one group and serve on another, and closes when either shuts down.",
			by("ServeOn", serveOnAnotherGroup)),
		must("A polling loop outlives its channels. With `LoopPerChannel` a loop gives up its goroutine once its channel, tasks and timers are gone, and no later channel inherits it. While its group runs it still takes tasks, timers and callbacks, in order, like any other.",
			by("LoopLifetime", loopLifetime), by("WorkAfterRetirement", retiredLoopTakesWork), by("CallbackAfterRetirement", callbackAfterRetirement),
			by("ContextAfterRetirement", contextAfterRetirement), by("OrderAcrossRetirement", orderAcrossRetirement)),
		must("`MaxChannels` caps the listeners, dialled and accepted channels of a `LoopPerChannel` group with `ErrTooManyChannels`, and of no other.",
			by("ChannelCap", channelCap)),
		must("Stats count the open channels and the bytes moved, and keep the bytes after a close.",
			by("Stats", groupStats)),
		must("One transport value serves many groups, which do not disturb each other.",
			by("SharedTransport", sharedTransport)),
	}
}

// upFront is how many loops a group makes when asked for count.
func (x *trial) upFront(count int) int {
	if x.info.LoopPerChannel {
		return 1
	}
	return count
}

func roundRobin(x *trial) {
	g := x.group(core.WithLoops(3))
	loops := slices.Collect(g.Loops())
	require.Len(x, loops, x.upFront(3), "the loops of a new group")
	ranOn := make(chan int, 1)
	note := func() { ranOn <- slices.IndexFunc(loops, core.EventLoop.InEventLoop) }
	for i, run := range []func(){
		func() { require.NoError(x, g.Execute(note)) },
		func() { x.timer(g.Schedule(0, note)) },
		func() { x.on(g, note) },
		func() { x.on(g.Next(), note) },
	} {
		run()
		require.Equal(x, i%len(loops), receive(x, ranOn, "the group's task"), "the index of the loop that ran it")
	}
	for _, loop := range loops {
		require.Same(x, g, loop.Group())
	}
}

func customChooser(x *trial) {
	g := x.group(core.WithLoops(3), core.WithChooser(func(loops []core.EventLoop) int { return len(loops) - 1 }))
	last := slices.Collect(g.Loops())[x.upFront(3)-1]
	s := x.serve(g, nil)
	for range 3 {
		require.True(x, g.Next() == last, "expected Next to follow the chooser")
		near, _ := s.connect()
		require.Equal(x, !x.info.LoopPerChannel, near.ch.Loop() == last, "whether the channel is on the chosen loop")
	}
}

// rationed is a transport that can make only so many loops.
type rationed struct {
	core.Transport
	left *atomic.Int32
}

func (r rationed) NewLoop(loop *core.Loop) (core.Driver, error) {
	if r.left.Add(-1) < 0 {
		return nil, errTest
	}
	return r.Transport.NewLoop(loop)
}

func groupRollback(x *trial) {
	transport := rationed{x.transport, new(atomic.Int32)}
	transport.left.Store(int32(x.upFront(3) - 1))
	_, err := core.NewGroup(transport, core.WithLoops(3))
	require.ErrorIs(x, err, errTest)
}

func badOptions(x *trial) {
	for name, option := range map[string]core.Option{
		"WithLoops":         core.WithLoops(-1),
		"WithIORatio":       core.WithIORatio(0),
		"WithMaxTasks":      core.WithMaxTasks(-1),
		"WithQuietPeriod":   core.WithQuietPeriod(-1),
		"WithBacklogBudget": core.WithBacklogBudget(0),
		"WithChooser":       core.WithChooser(nil),
		"WithLogger":        core.WithLogger(nil),
		"nil":               nil,
	} {
		_, err := core.NewGroup(x.transport, option)
		assert.ErrorContains(x, err, name)
	}
	g := x.group()
	addr := x.serve(g, nil).Addr().String()
	for name, option := range map[string]core.ChannelOption{
		"WithWatermarks":    core.WithWatermarks(2, 1),
		"WithReadLimit":     core.WithReadLimit(-1),
		"WithMaxBacklog":    core.WithMaxBacklog(0),
		"WithCloseTimeout":  core.WithCloseTimeout(0),
		"WithStallTimeout":  core.WithStallTimeout(-1),
		"WithDialTimeout":   core.WithDialTimeout(-1),
		"WithSendBuffer":    core.WithSendBuffer(-1),
		"WithReceiveBuffer": core.WithReceiveBuffer(-1),
		"WithAcceptQueue":   core.WithAcceptQueue(-1),
		"OnLoop":            core.OnLoop(x.group().Next()),
		"ServeOn":           core.ServeOn(nil),
	} {
		_, err := g.Listen(x.limited(), "tcp", anyPort, nil, option)
		assert.ErrorContains(x, err, name, "Listen")
		_, err = g.Dial(x.limited(), "tcp", addr, nil, option)
		assert.ErrorContains(x, err, name, "Dial")
	}
}

func serveOnAnotherGroup(x *trial) {
	accepting, serving := x.group(), x.group(core.WithLoops(2))
	s := x.serve(accepting, with(echo()), core.ServeOn(serving))
	require.Same(x, accepting, s.Loop().Group())
	near, far := s.connect()
	require.Same(x, serving, near.ch.Loop().Group())
	require.NoError(x, accepting.Shutdown(x.limited()))
	success(x, s.Closed(), "the listener's close")
	far.echoes(payload(256 * kib))
	far.hangUp()

	s = x.serve(x.group(), nil, core.ServeOn(serving))
	require.NoError(x, serving.Shutdown(x.limited()))
	success(x, s.Closed(), "the close of a listener whose serving group has ended")
}

func loopLifetime(x *trial) {
	g := x.group()
	s := x.serve(g, nil)
	near, far := s.connect()
	loop := near.ch.Loop()
	timer := x.timer(loop.Schedule(time.Hour, func() {}))
	far.hangUp()
	near.closesCleanly()
	x.linger()
	x.on(loop, func() {})
	next, _ := s.connect()
	require.Equal(x, !x.info.LoopPerChannel, next.ch.Loop() == loop, "whether the next channel got the same loop")

	timer.Cancel()
	x.awaitRetirement(loop)
	require.Equal(x, core.StateStarted, loop.State())
}

// capped is a transport that allows a group two loops for channels.
type capped struct{ core.Transport }

func (c capped) Info() core.TransportInfo {
	info := c.Transport.Info()
	info.MaxChannels = 2
	return info
}

func channelCap(x *trial) {
	g := x.groupOn(capped{x.transport}, core.WithLoops(1))
	s := x.serve(g, with(echo()))
	_, first := s.connect()
	_, listenErr := g.Listen(x.limited(), "tcp", anyPort, nil)
	_, dialErr := g.Dial(x.limited(), "tcp", s.Addr().String(), nil)
	if !x.info.LoopPerChannel {
		require.NoError(x, listenErr)
		require.NoError(x, dialErr)
		return
	}
	require.ErrorIs(x, listenErr, core.ErrTooManyChannels)
	require.ErrorIs(x, dialErr, core.ErrTooManyChannels)
	x.dialRaw(s.Addr()).expectEnd()
	first.ping()
	first.hangUp()
	x.eventually(func() bool { return len(slices.Collect(g.Loops())) == 2 }, "the closed channel's loop to retire")
	_, successor := s.connect()
	successor.ping()
}

func groupStats(x *trial) {
	g := x.group(core.WithLoops(2))
	near, far := x.accept(g, with(echo()))
	far.echoes(payload(100 * kib))
	near.write("extra")
	far.hear("extra")
	require.EqualValues(x, 1, g.Stats().Channels)
	far.hangUp()
	near.closesCleanly()
	stats := g.Stats()
	require.Zero(x, stats.Channels, "open channels")
	require.EqualValues(x, 100*kib, stats.BytesRead, "BytesRead")
	require.EqualValues(x, 100*kib+len("extra"), stats.BytesWritten, "BytesWritten")
}

func sharedTransport(x *trial) {
	_, survivor := x.accept(x.group(), with(echo()))
	x.together(3, func(int) {
		g := x.group()
		_, far := x.accept(g, with(echo()))
		far.ping()
		far.hangUp()
		require.NoError(x, g.Shutdown(x.limited()))
	})
	survivor.ping()
}
