package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func connect(t *testing.T, addr string) *client {
	client, err := newClient(servertest.Group(t), addr)
	require.NoError(t, err)
	return client
}

// gate is a server of one loop, whose method "wait" blocks until it is opened.
type gate struct {
	addr    string
	group   *core.Group
	entered chan struct{}
	open    func()
}

func startGate(t *testing.T) *gate {
	opened := make(chan struct{})
	g := &gate{entered: make(chan struct{}, 1), open: sync.OnceFunc(func() { close(opened) })}
	s := service{"upper": methods["upper"], "wait": func(text string) (string, error) {
		g.entered <- struct{}{}
		<-opened
		return text, nil
	}}
	g.addr, g.group = servertest.Start(t, s.listen, core.WithLoops(1))
	t.Cleanup(g.open)
	return g
}

// block makes a call that has reached the gate, and returns where its outcome goes.
func (g *gate) block(ctx context.Context, t *testing.T, cl *client) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		result, err := cl.call(ctx, "wait", "through")
		if err == nil && result != "through" {
			err = fmt.Errorf("the result is %q", result)
		}
		outcome <- err
	}()
	select {
	case <-g.entered:
	case err := <-outcome:
		t.Fatalf("the call did not block: %v", err)
	}
	return outcome
}

func assertUpper(t *testing.T, cl *client, text string) {
	result, err := cl.call(servertest.Context(t), "upper", text)
	assert.NoError(t, err)
	assert.Equal(t, strings.ToUpper(text), result)
}

func TestGoroutinesShareAClient(t *testing.T) {
	addr, _ := servertest.Start(t, methods.listen)
	client := connect(t, addr)
	var callers sync.WaitGroup
	for caller := range 100 {
		callers.Go(func() {
			for n := range 10 {
				assertUpper(t, client, strings.Repeat(fmt.Sprint("call ", caller, n), 100*n))
			}
		})
	}
	callers.Wait()
}

func TestAFailedCallLeavesTheClientWorking(t *testing.T) {
	addr, _ := servertest.Start(t, methods.listen)
	client := connect(t, addr)
	for _, c := range []struct{ method, text, want string }{
		{"lower", "", "there is no method"},
		{"upper a", "", "has a space in it"},
		{"sleep", "1h", "up to 5s"},
		{"upper", strings.Repeat("a", maxMessage), "over the limit"},
		{"upper", strings.Repeat("\xff", maxMessage/2), "the server says \"a message of"},
	} {
		_, err := client.call(servertest.Context(t), c.method, c.text)
		assert.ErrorContains(t, err, c.want)
	}
	assertUpper(t, client, "still here")
}

func TestABlockedMethodHoldsUpNoOtherClient(t *testing.T) {
	g := startGate(t)
	blocked := g.block(servertest.Context(t), t, connect(t, g.addr))
	assertUpper(t, connect(t, g.addr), "meanwhile")
	g.open()
	assert.NoError(t, <-blocked)
}

func TestGivingUpOneCall(t *testing.T) {
	g := startGate(t)
	client := connect(t, g.addr)
	ctx, cancel := context.WithCancel(servertest.Context(t))
	blocked := g.block(ctx, t, client)

	brief, stop := context.WithTimeout(ctx, time.Millisecond)
	defer stop()
	_, err := client.call(brief, "upper", "queued")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	cancel()
	assert.ErrorIs(t, <-blocked, context.Canceled)
	for id := range client.waiting.Range {
		t.Errorf("call %v is still waiting", id)
	}

	g.open()
	assertUpper(t, client, "not a late answer")
}

func TestShutdownAnswersWhatIsInFlight(t *testing.T) {
	g := startGate(t)
	client, ctx := connect(t, g.addr), servertest.Context(t)
	blocked := g.block(ctx, t, client)
	idle := connect(t, g.addr)
	assertUpper(t, idle, "accepted")
	idleChannel := idle.pool.TryAcquire()

	ended := make(chan error, 1)
	go func() { ended <- g.group.Shutdown(ctx) }()
	require.Eventually(t, func() bool { return g.group.Next().State() == core.StateShuttingDown }, servertest.Patience, time.Millisecond)
	assert.Empty(t, ended)
	g.open()
	assert.NoError(t, <-blocked)
	assert.NoError(t, <-ended)

	_, err := idleChannel.Closed().Wait(ctx)
	require.NoError(t, err)
}

func TestShutdownAnswersHundredsOfCallers(t *testing.T) {
	g := startGate(t)
	client, ctx := connect(t, g.addr), servertest.Context(t)
	blocked := g.block(ctx, t, client)
	var callers sync.WaitGroup
	defer callers.Wait()
	for i := range 200 {
		before := g.group.Stats().BytesRead
		callers.Go(func() { assertUpper(t, client, "queued") })
		if !assert.Eventually(t, func() bool { return g.group.Stats().BytesRead > before }, servertest.Patience, 100*time.Microsecond, "call %d was not read", i) {
			break
		}
	}
	ended := make(chan error, 1)
	go func() { ended <- g.group.Shutdown(ctx) }()
	assert.Eventually(t, func() bool { return g.group.Next().State() == core.StateShuttingDown }, servertest.Patience, time.Millisecond)
	g.open()
	assert.NoError(t, <-blocked)
	assert.NoError(t, <-ended)
}

func TestALostConnectionFailsItsCallsAndIsReplaced(t *testing.T) {
	g := startGate(t)
	client := connect(t, g.addr)
	blocked := g.block(servertest.Context(t), t, client)
	client.pool.TryAcquire().Abort(nil)
	assert.ErrorIs(t, <-blocked, core.ErrAborted)
	assertUpper(t, client, "on a new connection")
}

func TestBadFramesCloseTheChannel(t *testing.T) {
	loop := looptest.NewLoop(t, core.WithLogger(slog.New(slog.DiscardHandler)))
	for input, want := range map[string]string{
		"\x00\x00\x00\x02a ": "holds no message",
		"GET / HTTP/1.1\r\n": codec.ErrFrameTooLong.Error(),
	} {
		ch := loop.NewChannel(func(ch *core.Channel) error { return speak(ch, core.OnMessage(new(client).deliver)) })
		ch.FeedString(input)
		assert.ErrorContains(t, ch.Err(), want)
	}
}

func TestCallCommand(t *testing.T) {
	addr, _ := servertest.Start(t, methods.listen)
	var out strings.Builder
	require.NoError(t, call([]string{"-addr", addr, "upper", "one", "two words"}, &out))
	assert.ErrorContains(t, call([]string{"-addr", addr, "sleep", "1ms", "soon"}, &out), "such as 250ms")
	assert.Equal(t, "\"ONE\"\n\"TWO WORDS\"\n\"slept 1ms\"\n", out.String())
	assert.ErrorContains(t, call([]string{"upper"}, &out), "usage")
}
