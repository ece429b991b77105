package handler_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/looptest"
)

type logRecord struct {
	Msg, Remote, Data, Error, Type string
	Bytes                          int
}

func logged(t *testing.T, act func(*looptest.Channel), behind ...core.Handler) (records []logRecord) {
	var out bytes.Buffer
	logging := handler.Log(slog.New(slog.NewJSONHandler(&out, nil)), slog.LevelInfo)
	act(looptest.NewChannel(t, append([]core.Handler{logging}, behind...)...))
	for decoder := json.NewDecoder(&out); decoder.More(); {
		var record logRecord
		require.NoError(t, decoder.Decode(&record))
		assert.Equal(t, "remote", record.Remote)
		record.Remote = ""
		records = append(records, record)
	}
	return records
}

func TestLogShowsEventsAndChangesNone(t *testing.T) {
	records := logged(t, func(ch *looptest.Channel) {
		ch.FeedString("hi")
		assert.Equal(t, "hi", string(ch.Output()))
		ch.Pipeline().FireEvent(7)
		ch.CloseWrite()
		assert.True(t, ch.OutputEnded())
		ch.FeedEOF()
	}, echo)
	assert.Equal(t, []logRecord{
		{Msg: "active"}, {Msg: "read", Data: "hi", Bytes: 2}, {Msg: "write", Data: "hi", Bytes: 2},
		{Msg: "close write"}, {Msg: "event", Type: "int"}, {Msg: "EOF"}, {Msg: "close"}, {Msg: "inactive"},
	}, records)
}

func TestLogEscapesAndBoundsAPeersText(t *testing.T) {
	records := logged(t, func(ch *looptest.Channel) {
		ch.FeedString("\x1b[2J\n\xff\u202e", strings.Repeat("x", 10000))
		ch.FeedError(errors.New("\n" + strings.Repeat("y", 10000)))
	})
	require.Len(t, records, 5)
	assert.Equal(t, `\x1b[2J\n\xff\u202e`, records[1].Data)
	assert.Equal(t, logRecord{Msg: "read", Data: strings.Repeat("x", 64) + "...", Bytes: 10000}, records[2])
	for _, record := range records[3:] {
		assert.Contains(t, record.Error, `\nyyy`)
		assert.Less(t, len(record.Error), 600)
	}
}

func TestLogBelowItsLevelAllocatesNothing(t *testing.T) {
	ch := open(looptest.NewLoop(t, core.WithScribbling(false)), handler.Log(nil, slog.LevelDebug), echo)
	message := []byte("ping")
	assert.Zero(t, testing.AllocsPerRun(200, func() { ch.Feed(message) }))
}
