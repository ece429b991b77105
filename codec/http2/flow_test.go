package http2_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

const firstWindow = 256 << 10

func TestAnAnswerKeepsToBothWindows(t *testing.T) {
	p := dial(t, site)
	p.set(xhttp2.SettingInitialWindowSize, 10)
	p.get(1, "/big")
	assert.Len(t, p.stream(1).body, 10)
	p.set(xhttp2.SettingInitialWindowSize, 0)
	p.widen(1, 15)
	assert.Len(t, p.stream(1).body, 15, "the window had gone below zero")
	p.widen(1, 1<<20)
	assert.Len(t, p.stream(1).body, 65535)
	p.widen(0, 1<<20)
	assert.Equal(t, big, p.stream(1).body)
	assert.True(t, p.stream(1).ended)
	p.requireNothingHeld()
}

func TestAStalledAnswerHoldsUpNoOtherAndIsReset(t *testing.T) {
	var cause error
	p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
		if r.Path() == "/endless" {
			for w.Writable() {
				_, _ = w.Write(big[:1000])
			}
			w.WhenWritable().OnComplete(func(_ struct{}, err error) { cause = err })
		}
		site(w, r)
	})
	p.widen(0, 1<<30)
	repeat(4, func(i uint32) { p.get(1+2*i, "/big") })
	p.get(9, "/endless")
	p.get(11, "/big")
	p.widen(11, 1<<20)
	assert.Equal(t, big, p.stream(11).body)
	p.ch.Loop().Advance(59 * time.Second)
	assert.Empty(t, p.stream(1).reset)
	p.ch.Loop().Advance(20 * time.Second)
	assert.Equal(t, "INTERNAL_ERROR", p.stream(1).reset)
	assert.Equal(t, "INTERNAL_ERROR", p.stream(9).reset)
	assert.ErrorIs(t, cause, core.ErrStalled)
	p.requireUsable(13)
	p.requireNothingHeld()
}

func TestStalledAnswersKeepToTheBudget(t *testing.T) {
	p := dialOn(t, looptest.NewLoop(t, quiet, core.WithBacklogBudget(4<<20)), serving(t, site))
	p.widen(0, 1<<30)
	repeat(20, func(i uint32) {
		p.get(1+2*i, "/big")
		p.sync()
		p.ch.Loop().Advance(time.Second)
	})
	assert.LessOrEqual(t, p.ch.Loop().Group().MemoryStats().OutputHeld, int64(4<<20))
	assert.NotEmpty(t, p.stream(1).reset)
	p.requireUsable(101)
}

func TestAnswersTakeTurns(t *testing.T) {
	for name, c := range map[string]struct{ start, step func(*peer) }{
		"at the connection's window": {
			func(p *peer) { p.set(xhttp2.SettingInitialWindowSize, 1<<30) },
			func(p *peer) { p.widen(0, 10_000) },
		},
		"at a slow socket": {
			func(p *peer) { p.openWindows(); p.ch.LimitOutput(0) },
			func(p *peer) { p.ch.LimitOutput(16 << 10) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := dial(t, site)
			c.start(p)
			repeat(3, func(i uint32) { p.get(1+2*i, "/big") })
			p.get(7, "/")
			p.sync()
			for !p.stream(1).ended {
				c.step(p)
			}
			assert.InDelta(t, 0, slices.Index(p.order, 7), 20, "the small answer does not wait for the large ones")
			assert.True(t, p.stream(7).ended)
			assert.Greater(t, len(p.stream(3).body), len(big)/2)
			assert.Greater(t, len(p.stream(5).body), len(big)/2)
		})
	}
}

func TestTheWindowFollowsWhatTheProgramHasTaken(t *testing.T) {
	var body *http1.Body
	p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
		if body == nil {
			body = r.Body()
		}
		site(w, r)
	}, http1.WithMaxBody(0))
	p.post(1, "/never")
	p.fill(1, firstWindow)
	assert.Zero(t, p.stream(1).credit)
	assert.GreaterOrEqual(t, p.ch.Loop().Group().MemoryStats().InputHeld, int64(firstWindow))

	p.ch.Loop().Advance(10 * time.Minute)
	assert.Empty(t, p.stream(1).heads, "the wait is ours, so no timeout runs")
	p.post(3, "/gather")
	p.data(3, true, "not held up")
	assert.True(t, p.stream(3).ended)

	// A reader that lags is given what it takes, and no more.
	sent := firstWindow
	for taken := 0; taken < 8<<20; {
		n, err := body.Read(make([]byte, 32<<10))
		require.NoError(t, err)
		taken += n
		require.LessOrEqual(t, p.stream(1).credit, taken)
		p.fill(1, firstWindow+p.stream(1).credit-sent)
		sent = firstWindow + p.heard(1).credit
		p.sync()
	}
}

func TestTheWindowGrowsForAProgramThatKeepsUp(t *testing.T) {
	p := dial(t, func(_ http1.ResponseWriter, r *http1.Request) { r.Body().Stream(func([]byte) {}, func(error) {}) }, http1.WithMaxBody(0))
	p.post(1, "/")
	sent, trips := 0, 0
	for ; firstWindow+p.stream(1).credit-sent < 12<<20; trips++ {
		require.Less(t, trips, 4, "round trips before the window is large")
		open := firstWindow + p.stream(1).credit - sent
		p.fill(1, open)
		sent += open
	}
	assert.LessOrEqual(t, firstWindow+p.stream(1).credit-sent, 16<<20)
}

func TestUnreadUploadsKeepToTheBudget(t *testing.T) {
	loop := looptest.NewLoop(t, quiet, core.WithInputBudget(4<<20))
	var first context.Context
	serve := serving(t, func(_ http1.ResponseWriter, r *http1.Request) {
		if first == nil {
			first = r.Context()
		}
	})
	for range 40 {
		p := dialOn(t, loop, serve)
		p.post(1, "/")
		p.fill(1, firstWindow)
		p.sync()
		loop.Advance(200 * time.Millisecond)
		require.LessOrEqual(t, loop.Group().MemoryStats().InputHeld, int64(4<<20))
	}
	assert.ErrorIs(t, context.Cause(first), core.ErrOverInputBudget)
}

func TestOneRequestCanChangeItsStallTimeout(t *testing.T) {
	p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
		timeout, err := time.ParseDuration(r.RawQuery())
		require.NoError(t, errors.Join(err, r.Configure(http1.WithStallTimeout(timeout))))
		site(w, r)
	})
	p.widen(0, 1<<30)
	p.get(1, "/big?5s")
	p.get(3, "/big?0s")
	p.sync()
	p.ch.Loop().Advance(10 * time.Second)
	assert.NotEmpty(t, p.stream(1).reset)
	p.ch.Loop().Advance(time.Hour)
	p.widen(3, 1<<20)
	assert.True(t, p.stream(3).ended)
}
