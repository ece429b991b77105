package uring

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func TestAWakeEndsOneSleep(t *testing.T) {
	h := newHarness(t, usual)
	k := h.line()
	for name, between := range map[string]func(){
		"at once":               func() {},
		"reaped by Submit":      func() { k.queue([]byte("x")); h.Submit(); h.Dispatch() },
		"followed by a rebuild": func() { require.NoError(t, h.Rebuild()) },
	} {
		h.turn(0)
		h.Wake()
		between()
		start := time.Now()
		assert.Zero(t, h.wait(patience), name)
		assert.Less(t, time.Since(start), patience, name)
		assert.False(t, h.woken || h.ring.hasWork(), name)
	}
}

func TestAnIdleWaitLastsItsTimeoutWithNoRequest(t *testing.T) {
	const timeout = 300 * time.Microsecond
	h := newHarness(t, usual)
	h.turn(0)
	before, full := h.submitted, 0
	for range 20 {
		start := time.Now()
		assert.Zero(t, h.wait(timeout))
		if time.Since(start) >= timeout {
			full++
		}
	}
	assert.Greater(t, full, 10, "only a signal may end a wait early")
	assert.Equal(t, before, h.submitted)
}

func TestWaitArmsEveryStreamBeforeItSleeps(t *testing.T) {
	h := newHarness(t, sized(2, 64, poolSize{2, 512}))
	var last *line
	for range 10 {
		last = h.line()
		last.SetReading(true)
	}
	last.deliver([]byte("last"))
	h.turn(patience)
	assert.Equal(t, "last", string(last.input))
}

func TestRebuildKeepsReapedInputAndWhatIsInFlight(t *testing.T) {
	h := newHarness(t, sized(64, 128, poolSize{2, 512}))
	lines := h.readingLines(3)
	lines[0].deliver([]byte("reaped"))
	require.Equal(t, 1, h.wait(forever))
	lines[2].queue([]byte("queued"))
	require.NoError(t, h.Rebuild())

	pourAndCheck(h, lines, 5000)
	assert.Equal(t, "reaped", string(lines[0].input[:len(lines[0].input)-5000]))
	assert.Equal(t, []int{6}, lines[2].sent)
}

func checkEcho(t *testing.T, conn net.Conn, data []byte) {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		_, err := conn.Write(data)
		assert.NoError(t, err)
	})
	echoed := make([]byte, len(data))
	_, err := io.ReadFull(conn, echoed)
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(data, echoed))
}

func TestEchoSurvivesTinyRingsRebuildsAndLostThreads(t *testing.T) {
	tiny := sized(2, 4, poolSize{4, 2 << 10})
	group, addr := newEchoGroup(t, tiny, core.WithLogger(slog.New(slog.DiscardHandler)))
	var clients sync.WaitGroup
	conns := make([]net.Conn, 8)
	for i := range conns {
		conns[i] = dial(t, addr)
		clients.Go(func() { checkEcho(t, conns[i], noise(byte(i), 512<<10)) })
	}
	for range 4 {
		require.NoError(t, group.Execute(runtime.Goexit))
		checkEcho(t, dial(t, addr), []byte("after a lost thread"))
		require.NoError(t, group.RebuildSelectors(t.Context()))
	}
	clients.Wait()
	assert.EqualValues(t, 4, group.Next().Stats().Rebuilds, "a lost thread is not a failure of the poller")
}

func TestAnEchoRoundTripAllocatesNothing(t *testing.T) {
	_, addr := newEchoGroup(t, usual)
	conns := make([]net.Conn, 8) // enough for sends to be gathered
	for i := range conns {
		conns[i] = dial(t, addr)
	}
	message := make([]byte, 512)
	var failure error
	round := func() {
		for _, conn := range conns {
			if _, err := conn.Write(message); err != nil {
				failure = err
			}
		}
		for _, conn := range conns {
			if _, err := io.ReadFull(conn, message); err != nil {
				failure = err
			}
		}
	}
	round()
	allocations := testing.AllocsPerRun(200, round)
	require.NoError(t, failure)
	if raceDetector {
		assert.Less(t, int(allocations), len(conns), "sync.Pool drops only a share under the race detector")
	} else {
		assert.Zero(t, allocations)
	}
}
