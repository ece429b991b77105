package main

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// pair returns the first two members of a room, with nothing left to read.
func pair(t *testing.T) (first, second *looptest.Channel) {
	loop, room := looptest.NewLoop(t, core.WithLogger(slog.New(slog.DiscardHandler))), newRoom()
	first = loop.NewChannel(room.admit, limits...)
	second = loop.NewChannel(room.admit, limits...)
	require.Equal(t, "* guest1 joined\r\n* guest2 joined\r\n", string(first.Output()))
	require.Equal(t, "* guest2 joined\r\n", string(second.Output()))
	return first, second
}

func TestLinesReachEveryoneAsText(t *testing.T) {
	talker, hearer := pair(t)
	talker.FeedString("héllo\r\n\n\x1b[2J\rfake\nlast")
	talker.FeedEOF()
	const said = "guest1: héllo\r\nguest1:  [2J fake\r\nguest1: last\r\n"
	assert.Equal(t, said, string(talker.Output()))
	assert.Equal(t, said+"* guest1 left\r\n", string(hearer.Output()))
}

func TestALongLineDropsItsSender(t *testing.T) {
	talker, hearer := pair(t)
	talker.FeedString(strings.Repeat("a", maxLine+1))
	assert.Contains(t, string(talker.Output()), "the limit is 1024 bytes")
	talker.Loop().Advance(time.Second) // in which the close is acknowledged
	assert.Equal(t, "* guest1 left\r\n", string(hearer.Output()))
}

func TestHeartbeats(t *testing.T) {
	alive, silent := pair(t)
	for range maxPings {
		alive.Loop().Advance(heartbeat)
		assert.Equal(t, "PING\r\n", string(alive.Output()))
		assert.Equal(t, "PING\r\n", string(silent.Output()))
		alive.FeedString("PONG\r\n")
	}
	alive.Loop().Advance(heartbeat)
	assert.Equal(t, "* you have been silent for too long\r\n", string(silent.Output()))
	alive.Loop().Advance(time.Second) // in which the close is acknowledged
	assert.False(t, silent.Active())
	assert.Contains(t, string(alive.Output()), "* guest2 left\r\n")
	assert.True(t, alive.Active())
}

func TestAFloodIsSlowedButNotLost(t *testing.T) {
	talker, hearer := pair(t)
	talker.FeedString(strings.Repeat("spam\n", 2*linesPerSecond+1))
	for _, want := range []int{linesPerSecond, linesPerSecond, 1} {
		assert.Equal(t, want, strings.Count(string(hearer.Output()), "spam"))
		talker.Loop().Advance(time.Second)
	}
}

func TestAStuckClientHarmsNoOther(t *testing.T) {
	talker, stuck := pair(t)
	stuck.LimitOutput(0)
	line, heard := strings.Repeat("a", maxLine), ""
	for second := range maxBacklog/(maxLine*linesPerSecond) + 2 {
		talker.FeedString(strings.Repeat(line+"\n", linesPerSecond))
		heard += string(talker.Output())
		require.Equal(t, (second+1)*linesPerSecond, strings.Count(heard, line), "every line must arrive at once")
		talker.Loop().Advance(time.Second)
	}
	assert.ErrorIs(t, stuck.Err(), core.ErrBacklogFull)
	assert.Contains(t, heard, "* guest2 left\r\n")
	assert.True(t, talker.Active())
}

func TestAStuckClientIsSoonGivenUpOnClose(t *testing.T) {
	talker, stuck := pair(t)
	stuck.LimitOutput(0)
	talker.FeedString("unheard\n")
	stuck.Close()
	stuck.Loop().Advance(10 * time.Second)
	assert.ErrorIs(t, stuck.Err(), core.ErrStalled)
}

func TestMembersOnSeveralLoopsSeeOneOrder(t *testing.T) {
	const members, each = 4, 20
	addr, group := servertest.Start(t, listen)
	var writers []io.Writer
	var readers []*bufio.Reader
	for i := range members {
		conn := servertest.Dial(t, addr)
		writers, readers = append(writers, conn), append(readers, bufio.NewReader(conn))
		for _, r := range readers {
			servertest.Expect(t, r, fmt.Sprintf("* guest%d joined\r\n", i+1))
		}
	}
	for n := range each {
		for _, w := range writers {
			servertest.Send(t, w, fmt.Sprintln(n))
		}
	}
	var transcript strings.Builder
	for range members * each {
		line, err := readers[0].ReadString('\n')
		require.NoError(t, err)
		require.Regexp(t, `^guest\d: \d+\r\n$`, line)
		transcript.WriteString(line)
	}
	for _, r := range readers[1:] {
		servertest.Expect(t, r, transcript.String())
	}

	require.NoError(t, group.Shutdown(servertest.Context(t)))
	for _, r := range readers {
		rest, err := io.ReadAll(r)
		require.NoError(t, err)
		assert.Contains(t, string(rest), "* the server is shutting down\r\n")
	}
}
