package conformance

import (
	"log/slog"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func handlerRules() []rule {
	return []rule{
		must("Each channel has its own idle time. The event comes on its loop, never early, and repeats. Traffic postpones it, and the close ends it.",
			by("Idle", idleEvents), by("IdlePostponed", idleIsPostponed)),
		must("A read timeout closes a silent channel after sending what was written. A write timeout aborts one whose peer does not read.",
			by("ReadTimeout", readTimeout), by("WriteTimeout", writeTimeout)),
		must("A connection limit turns away the channels past it, and admits others as those within it close.",
			by("ConnectionLimit", connectionLimit)),
		must("The logging handler changes nothing, and a peer's bytes stay text in the log.",
			by("Log", loggingHandler)),
	}
}

// eventHook is a handler that takes user events.
type eventHook func(c *core.Context, event any)

func (h eventHook) OnEvent(c *core.Context, event any) { h(c, event) }

func idleEvents(x *trial) {
	g := x.group(core.WithLoops(2))
	kinds := []handler.IdleKind{handler.ReadIdle, handler.WriteIdle, handler.AllIdle}
	x.together(len(kinds), func(i int) {
		period := time.Duration(i+1) * 4 * time.Millisecond
		app, start := x.newProbe(), time.Now()
		near, far := x.accept(g, with(handler.Idle(kinds[i], period), app))
		app.awaitCount(userEvent, 2)
		require.GreaterOrEqual(x, time.Since(start), 2*period, "the time until the second idle event")
		require.Equal(x, []any{handler.IdleEvent{Kind: kinds[i], Count: 1}, handler.IdleEvent{Kind: kinds[i], Count: 2}}, look(app, &app.values)[:2])
		far.hangUp()
		near.closesCleanly()
	})
	x.idles(g, "once the idle channels have closed")
}

func idleIsPostponed(x *trial) {
	period := x.scaled(glance)
	var lastRead time.Time
	gaps := make(chan time.Duration, maxUnclaimed)
	near, far := x.accept(x.group(), with(
		&hooks{read: func(c *core.Context, in *core.Buffer) {
			lastRead = time.Now()
			c.FireRead(in)
		}},
		handler.Idle(handler.ReadIdle, period), echo(),
		eventHook(func(*core.Context, any) { gaps <- time.Since(lastRead) })))
	for range 8 {
		far.ping()
		time.Sleep(period / 4)
	}
	// A slow machine may have let earlier events through, and each must be due too.
	for left := len(gaps) + 1; left > 0; left-- {
		require.GreaterOrEqual(x, receive(x, gaps, "an idle event"), period, "the time from the last read to an idle event")
	}
	require.True(x, near.ch.Active(), "expected an idle event to close nothing")
}

func readTimeout(x *trial) {
	const timeout = 10 * time.Millisecond
	start := time.Now()
	near, far := x.accept(x.group(), with(handler.ReadTimeout(timeout), &hooks{active: func(c *core.Context) { c.Write("hello?") }}))
	far.hear("hello?")
	far.expectEOF()
	require.GreaterOrEqual(x, time.Since(start), timeout, "the time until the close")
	far.hangUp()
	near.closesWith(handler.ErrReadTimeout)
	near.closesWith(os.ErrDeadlineExceeded)
}

func writeTimeout(x *trial) {
	near, _ := x.accept(x.group(), with(handler.WriteTimeout(x.scaled(glance/2))))
	x.staysPending(near.ch.Closed().Done(), "expected a channel with nothing to send to stay open")
	unsent := near.ch.Send(payload(flood))
	near.closesWith(handler.ErrWriteTimeout)
	failure(x, unsent, handler.ErrWriteTimeout, "the write that timed out")
}

func connectionLimit(x *trial) {
	limit := handler.NewConnectionLimit(2)
	s := x.serve(x.group(core.WithLoops(2)), func(ch *core.Channel) error {
		if err := limit.Admit(ch); err != nil {
			return err
		}
		return ch.Pipeline().Add(echo())
	})
	_, first := s.connect()
	_, second := s.connect()
	x.dialRaw(s.Addr()).expectEnd()
	second.ping()
	first.hangUp()
	x.eventually(func() bool { return limit.Open() == 1 }, "the closed channel to free its place")
	x.dialRaw(s.Addr()).ping()
}

func loggingHandler(x *trial) {
	near, far := x.accept(x.group(), with(handler.Log(x.log.logger(), slog.LevelInfo), echo()))
	far.echoes([]byte("marker\x1b[2J\n"))
	far.closeWrite()
	far.expectEOF()
	near.closesCleanly()
	require.Equal(x, 2, x.log.count("marker"), "log lines about one read and one write")
	require.Zero(x, x.log.count("\x1b"), "log lines with a raw escape character")
}
