package websocket_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestEachKindOfWrite(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(""))
		own := []byte("bytes")
		e.write(websocket.Text("é"), websocket.Text([]byte("json")), websocket.Binary(nil), own, "string",
			core.NewShared([]byte("shared")), websocket.Ping("now"))
		assert.Equal(t, []frame{{fin | text, "é"}, {fin | text, "json"}, {fin | data, ""}, {fin | data, "bytes"},
			{fin | data, "string"}, {fin | data, "shared"}, {ping, "now"}}, e.sent())
		assert.Equal(t, "bytes", string(own), "the caller's bytes must not be masked")
	})
}

func TestAClientMasksEachFrameAfresh(t *testing.T) {
	e := client.open(t, client.codec(""))
	message, seen := websocket.Text("same"), map[string]bool{}
	for range 20 {
		e.write(message)
		e.Loop().Run()
		seen[string(e.Output())] = true
	}
	assert.Len(t, seen, 20)
}

func TestABadWriteFailsAlone(t *testing.T) {
	for want, msg := range map[string]any{
		"not UTF-8":            websocket.Text("\xff"),
		"send it as binary":    &websocket.Piece{Data: []byte("\xce"), Text: true, First: true, Last: true},
		"continues no message": &websocket.Piece{Last: true},
		"the limit is 125":     websocket.Ping(strings.Repeat("x", 126)),
		"is empty":             &websocket.Message{},
		"websocket.Piece":      websocket.Piece{},
		"core.FileRegion":      core.FileRegion{},
	} {
		e := server.open(t, server.codec(""))
		refused := e.Send(msg)
		e.write("next")
		assert.Equal(t, []frame{{fin | data, "next"}}, e.sent())
		assert.ErrorContains(t, outcome(t, refused), want)
	}
}

func TestWholeMessagesWaitForTheLastPiece(t *testing.T) {
	bothSides(t, func(t *testing.T, s side) {
		e := s.open(t, s.codec(""))
		e.write(&websocket.Piece{Data: []byte("a\xce"), Text: true, First: true}, "bytes", websocket.Ping(""))
		whole, second := e.Send(websocket.Text("whole")), e.Send(&websocket.Piece{First: true})
		e.feed(frame{ping, "p"})
		assert.Equal(t, []frame{{text, "a\xce"}, {ping, ""}, {pong, "p"}}, e.sent())
		assert.ErrorContains(t, outcome(t, second), "one message in pieces at a time")
		assert.Positive(t, e.Backlog())
		assert.False(t, isDone(whole))

		e.write(&websocket.Piece{Data: []byte("\xba"), Last: true})
		assert.Equal(t, []frame{{fin, "\xba"}, {fin | data, "bytes"}, {fin | text, "whole"}}, e.sent())
		assert.NoError(t, outcome(t, whole))
		assert.Zero(t, e.Backlog())
	})
}

func TestEvenEmptyMessagesThatWaitFillTheBacklog(t *testing.T) {
	e := server.open(t, server.codec(""))
	e.write(&websocket.Piece{First: true})
	for range 1000 {
		e.write(websocket.Text(""))
	}
	assert.False(t, e.Writable())
}

func TestAMessageBehindAnUnfinishedOneFailsAtTheClose(t *testing.T) {
	e := server.open(t, server.codec(""))
	e.write(&websocket.Piece{First: true})
	whole := e.Send("whole")
	e.Close()
	assert.Equal(t, []frame{{data, ""}, closing(1000, "")}, e.sent())
	assert.Error(t, outcome(t, whole))
	assert.Zero(t, e.Backlog())
}

func TestLentValuesAreCopiedWhenTheyMustWait(t *testing.T) {
	e := server.open(t, server.codec(""))
	done := make(chan error)
	go func() {
		piece := &websocket.Piece{Data: []byte("mine"), First: true, Last: true}
		err := e.Write(piece)
		clear(piece.Data)
		done <- err
	}()
	require.NoError(t, <-done)
	assert.Equal(t, []frame{{fin | data, "mine"}}, e.sent())
}

// recorder notes which shared bytes reach the socket's side of the codec.
type recorder struct{ shared map[*core.Shared]int }

func (r *recorder) OnWrite(c *core.Context, msg any) error {
	r.shared[msg.(*core.Buffer).Shared()]++
	c.Write(msg)
	return nil
}

func TestABroadcastIsFramedAndCompressedOnce(t *testing.T) {
	const small = alone + "; server_max_window_bits=9"
	for name, size := range map[string]int{"one frame": 2000, "slices": 1<<20 + 1} {
		t.Run(name, func(t *testing.T) {
			loop, room, seen := looptest.NewLoop(t), core.NewChannelSet(core.WaitForSlow), &recorder{map[*core.Shared]int{}}
			speak := core.OnMessage(func(c *core.Context, m *websocket.Message) { c.FireError(room.Broadcast(m, nil)) })
			var members []end
			for _, extensions := range []string{"", "", alone, alone, small, small} {
				members = append(members, server.openOn(t, loop, seen, server.codec(extensions, websocket.WithMaxMessage(2<<20)), speak))
				room.Add(members[len(members)-1].Channel.Channel)
			}
			content := strings.Repeat(prose(500), size/500+1)
			members[0].feed(frame{fin | text, content})
			require.NoError(t, room.Broadcast([]byte(content), nil))
			for i, member := range members {
				sent := member.sent()
				assert.Equal(t, i >= 2, sent[0].first&rsv1 != 0)
				got := contents(t, sent, false)
				assert.True(t, len(got) == 2 && got[0] == content && got[1] == content, "member %d", i)
			}
			for shared, writes := range seen.shared {
				assert.NotNil(t, shared)
				assert.Equal(t, 2, writes, "the two members with the same terms share each frame")
			}
		})
	}
}

func TestACodecServesOneChannel(t *testing.T) {
	codec := server.codec("")
	first, second := server.open(t, codec, echo), server.open(t)
	require.NoError(t, second.Pipeline().Add(codec))
	second.Loop().Run()
	assert.ErrorContains(t, second.Err(), "added twice")
	first.feed(frame{fin | text, "well"})
	assert.Equal(t, []frame{{fin | text, "well"}}, first.sent())
}

func TestBadOptions(t *testing.T) {
	for want, option := range map[string]websocket.ServerOption{
		"WithMaxMessage(0)":    websocket.WithMaxMessage(0),
		"WithStreaming(-1)":    websocket.WithStreaming(-1),
		"WithHeartbeat(-1ns)":  websocket.WithHeartbeat(-1),
		"WithCloseTimeout(0s)": websocket.WithCloseTimeout(0),
		`"a, b"`:               websocket.WithSubprotocols("a, b"),
		"example.com/app":      websocket.WithOrigins("https://example.com/app"),
		"*example.com":         websocket.WithOrigins("*example.com"),
		`"v1" is repeated`:     websocket.WithSubprotocols("v1", "v1"),
		`"null"`:               websocket.WithOrigins("null"),
		"wss://example.com":    websocket.WithOrigins("wss://example.com"),
		"is nil":               nil,
	} {
		_, err := websocket.NewServer(option)
		assert.ErrorContains(t, err, want)
	}
	e := server.open(t)
	assert.ErrorContains(t, e.Pipeline().Add(server.codec("x-webkit-deflate-frame")), "is not permessage-deflate")
	assert.ErrorContains(t, e.Pipeline().Add(server.codec("", websocket.WithDeflate())), "makes no handshake")
}
