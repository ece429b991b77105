package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

const pipelineTooLong = "-ERR over 32 MiB of replies are unread, so the rest of the pipeline was not run\r\n"

var (
	kilobyte   = strings.Repeat("v", 1000)
	setAndGet  = array("SET", "k", kilobyte) + array("GET", "k")
	okAndValue = ok + bulk(kilobyte)
)

// writeThenRead reads nothing until the whole pipeline is written, as go-redis does.
func writeThenRead(t *testing.T, pairs int) string {
	addr, _ := servertest.Start(t, listen, core.WithScribbling(false))
	conn := servertest.Dial(t, addr)
	servertest.Send(t, conn, strings.Repeat(setAndGet, pairs)+"QUIT\r\n")
	replies, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(replies)
}

func TestALongPipelineIsAnswered(t *testing.T) {
	assert.True(t, writeThenRead(t, 20_000) == strings.Repeat(okAndValue, 20_000)+ok)
}

func TestAPipelinePastTheLimitEndsWithAnError(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it waits for readPatience in real time")
	}
	replies, explained := strings.CutSuffix(writeThenRead(t, 100_000), pipelineTooLong)
	assert.True(t, explained)
	assert.Greater(t, len(replies), maxUnread)
	assert.True(t, replies == strings.Repeat(okAndValue, len(replies)/len(okAndValue)), "the replies must be whole")
}

func TestOnlyAClientThatStopsReadingIsCutOff(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(serve(newStore(maxMemory)), core.WithReadLimit(100_000))
	ch.LimitOutput(0)
	ch.FeedString(strings.Repeat(setAndGet, 90))
	ch.Loop().Advance(10 * readPatience)
	require.False(t, ch.Paused(), "below the limit a client may take its time")

	ch.FeedString(strings.Repeat(setAndGet, 1000))
	for range 10 {
		ch.LimitOutput(1)
		ch.Loop().Advance(readPatience / 2)
	}
	require.NoError(t, ch.Write(""), "a slow reader stays")

	ch.Loop().Advance(2 * readPatience)
	ch.LimitOutput(-1)
	assert.True(t, strings.HasSuffix(string(ch.Output()), okAndValue+pipelineTooLong))
	assert.True(t, ch.OutputEnded())
}
