package conformance

import (
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func pollerRules() []rule {
	return []rule{
		must("The select strategy is asked on the loop each turn, and I/O, tasks and timers work whether it blocks, polls or busy-waits.",
			by("SelectStrategy", selectStrategy).needing(core.CapSelectStrategy)),
		must("ioRatio is from 1 to 100 and can change while running. Below 100 tasks yield to I/O; at 100 the queue is drained first.",
			by("IORatio", ioRatio).needing(core.CapIORatio)),
		must("`RebuildSelectors` replaces each poller. Channels and listeners move over with their interests and see no event, and timers go on.",
			by("Rebuild", rebuildKeepsInterests).needing(core.CapRebuild),
			by("RebuildUnderTraffic", rebuildUnderTraffic).needing(core.CapRebuild)),
		must("A poller that fails, or returns early with nothing 512 times in a row, is rebuilt.",
			by("Failing", mendsPoller(errTest)).needing(core.CapRebuild),
			by("Spinning", mendsPoller(nil)).needing(core.CapRebuild)),
	}
}

func selectStrategy(x *trial) {
	for _, action := range []core.SelectAction{core.SelectBlock, core.SelectPoll, core.SelectBusyWait} {
		var asked atomic.Int64
		loop, far := x.servingLoop(core.WithSelectStrategy(func(bool) core.SelectAction {
			asked.Add(1)
			return action
		}))
		far.ping()
		fired := make(chan struct{})
		x.on(loop, func() { x.timer(loop.Schedule(time.Millisecond, func() { close(fired) })) })
		receive(x, fired, "a timer to fire")
		require.NotZero(x, asked.Load(), "turns in which the strategy was asked")
		if before := asked.Load(); action == core.SelectPoll {
			x.eventually(func() bool { return asked.Load() > before+100 }, "a polling loop to keep turning")
		}
		require.Zero(x, loop.Stats().Rebuilds, "expected an empty poll not to count as spinning")
		x.stop(loop.Group())
	}
}

func ioRatio(x *trial) {
	const tasks = 2000
	g := x.group(core.WithIORatio(1))
	for _, bad := range []int{0, 101} {
		require.ErrorContains(x, g.SetIORatio(bad), "1 to 100")
	}
	ran, ranAtRead := 0, make(chan int, 1)
	near, far := x.accept(g, with(&hooks{read: func(*core.Context, *core.Buffer) { ranAtRead <- ran }}))
	loop := near.ch.Loop()

	require.NoError(x, g.SetIORatio(100))
	x.on(loop, func() {})
	x.linger()
	release := x.block(loop, func() { ran = 0 })
	for range tasks {
		require.NoError(x, loop.Execute(func() { ran++ }))
	}
	far.say("x")
	release()
	require.Equal(x, tasks, receive(x, ranAtRead, "a read"), "tasks run before the read at ratio 100")

	require.NoError(x, g.SetIORatio(99))
	x.keepBusy(loop)
	x.linger()
	far.say("x")
	receive(x, ranAtRead, "a read among endless tasks at ratio 99")
}

func rebuildKeepsInterests(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, with(echo()))
	reading, readingPeer := s.connect()
	writing, writingPeer := s.connect()
	sent := writing.ch.Send(payload(flood))
	writing.await(unwritable)
	initialize, resume := x.pausable()
	resting, restingPeer := x.dial(g, initialize)
	restingPeer.say("later")
	var ticks atomic.Int64
	x.timer(reading.ch.ScheduleAtFixedRate(0, time.Millisecond, func() { ticks.Add(1) }))

	for range 3 {
		require.NoError(x, g.RebuildSelectors(x.limited()))
	}
	require.EqualValues(x, 3*2, g.Stats().Rebuilds)
	x.linger()
	require.Equal(x, []event{added, active}, look(reading, &reading.events), "the events of an idle channel")
	require.Equal(x, []event{added, active}, look(resting, &resting.events), "the events of a paused channel")

	before := ticks.Load()
	x.eventually(func() bool { return ticks.Load() > before }, "a timer to go on")
	readingPeer.ping()
	writingPeer.expect(payload(flood))
	success(x, sent, "the write that was blocked during the rebuild")
	resume()
	resting.hear("later")
	_, newcomer := s.connect()
	newcomer.ping()
}

func rebuildUnderTraffic(x *trial) {
	g := x.group()
	_, far := x.accept(g, with(echo()))
	done := x.spawn(func() { far.echoes(payload(flood)) })
	for !isDone(done) {
		require.NoError(x, g.RebuildSelectors(x.limited()))
		time.Sleep(200 * time.Microsecond)
	}
}

// sickening is a transport whose pollers can be made to return at once, with
// symptom, until they are rebuilt.
type sickening struct {
	core.Transport
	symptom error
}

type sickPoller struct {
	core.Poller
	rebuilder core.Rebuilder
	symptom   error
	sick      bool
	waits     int // while sick
}

func (s sickening) NewLoop(loop *core.Loop) (core.Driver, error) {
	driver, err := s.Transport.NewLoop(loop)
	if err != nil {
		return nil, err
	}
	return &sickPoller{Poller: driver.(core.Poller), rebuilder: driver.(core.Rebuilder), symptom: s.symptom}, nil
}

func (p *sickPoller) Wait(timeout time.Duration) (int, error) {
	if p.sick {
		p.waits++
		return 0, p.symptom
	}
	return p.Poller.Wait(timeout)
}

func (p *sickPoller) Rebuild() error {
	p.sick = false
	return p.rebuilder.Rebuild()
}

func mendsPoller(symptom error) func(x *trial) {
	return func(x *trial) {
		near, far := x.accept(x.groupOn(sickening{x.transport, symptom}, core.WithLoops(1)), with(echo()))
		poller := near.ch.Loop().(*sickPoller)
		x.on(poller, func() { poller.sick = true })
		far.ping()
		require.EqualValues(x, 1, poller.Stats().Rebuilds)
		require.Equal(x, 1, x.log.count("rebuilding"), "log lines about the rebuild")
		if symptom == nil {
			x.on(poller, func() { assert.InDelta(x, 512, poller.waits, 4, "empty returns before the rebuild") })
		}
	}
}
