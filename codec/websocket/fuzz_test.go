package websocket_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
)

// FuzzInput feeds any bytes whole and in small reads. Both must end alike, hold
// nothing afterwards, pass on only what the limits allow, and answer in frames.
func FuzzInput(f *testing.F) {
	for _, frames := range [][]frame{
		{{fin | text, "κόσμε"}, {ping, "p"}, closing(1000, "bye")},
		{{data, noise(200)}, {pong, ""}, {more, ""}, {fin, "end"}},
		{{rsv1 | text, deflated("", prose(400))}, {fin, ""}, {fin | rsv1 | data, deflated(prose(400), prose(400))}},
	} {
		f.Add(client.wire(frames...), true, uint8(0))
		f.Add(server.wire(frames...), false, uint8(6))
	}
	f.Fuzz(func(t *testing.T, input []byte, asClient bool, step uint8) {
		const limit = 1000
		run := func(reads ...[]byte) (messages []string, answers []frame, failure string) {
			s := side(asClient)
			e := s.open(t, s.codec(takeover, websocket.WithMaxMessage(limit)), core.OnMessage(func(_ *core.Context, m *websocket.Message) {
				require.LessOrEqual(t, m.Size(), limit)
				require.True(t, !m.IsText() || utf8.Valid(m.Bytes()))
				messages = append(messages, fmt.Sprint(m.IsText(), m))
			}))
			e.Feed(reads...)
			e.FeedEOF()
			require.False(t, e.Active())
			require.Zero(t, inputHeld(e))
			require.NotContains(t, fmt.Sprint(e.Err()), "panic")
			return messages, e.sent(), fmt.Sprint(e.Err())
		}
		messages, answers, failure := run(input)
		messagesSplit, answersSplit, failureSplit := run(slices.Collect(slices.Chunk(input, 1+int(step)))...)
		require.Equal(t, messages, messagesSplit)
		require.Equal(t, answers, answersSplit)
		require.Equal(t, failure, failureSplit)
	})
}

// FuzzRoundTrip sends messages from a client to a server, whole or in pieces, under any terms.
func FuzzRoundTrip(f *testing.F) {
	f.Add(prose(700), uint8(0), uint8(7), true)
	f.Add(noise(300), uint8(50), uint8(0), false)
	f.Fuzz(func(t *testing.T, content string, pieceSize, window uint8, keepsHistory bool) {
		extensions := map[bool]string{true: takeover, false: alone}[keepsHistory] + fmt.Sprint("; client_max_window_bits=", 8+window%8)
		from, to := client.open(t, client.codec(extensions)), server.open(t, server.codec(extensions), describe)
		content = content[:min(len(content), 2000)]
		var want []any
		for repeats := range 4 {
			message := strings.Repeat(content, repeats)
			want = append(want, "B:"+message)
			if pieceSize == 0 {
				from.write(message)
				continue
			}
			from.write(&websocket.Piece{First: true})
			for part := range slices.Chunk([]byte(message), 16+int(pieceSize)) {
				from.write(&websocket.Piece{Data: part})
			}
			from.write(&websocket.Piece{Last: true})
		}
		from.Loop().Run()
		to.Feed(from.Output())
		require.NoError(t, to.Err())
		require.Equal(t, want, to.Messages())
	})
}
