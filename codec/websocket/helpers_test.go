package websocket_test

// This file owns the tests' peer: frames made and read without the codec's help.

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// TestMain ignores the goroutines that gnet starts when it is linked.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

// The parts of a frame's first byte.
const (
	fin, rsv1                   = 0x80, 0x40
	more, text, data            = 0, 1, 2
	closeFrame, ping, pong byte = fin | 8, fin | 9, fin | 10
)

const (
	alone    = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
	takeover = "permessage-deflate"
)

type frame struct {
	first   byte
	payload string
}

func (f frame) String() string {
	return fmt.Sprintf("%#x %.60q (%d bytes)", f.first, f.payload, len(f.payload))
}

func closing(code websocket.Code, reason string) frame {
	return frame{closeFrame, string(binary.BigEndian.AppendUint16(nil, uint16(code))) + reason}
}

// A side is the end that is under test.
type side bool

const server, client side = false, true

func (s side) String() string { return map[side]string{server: "server", client: "client"}[s] }

func (s side) codec(extensions string, options ...websocket.Option) core.Handler {
	if s == client {
		return websocket.ClientCodec(extensions, options...)
	}
	return websocket.ServerCodec(extensions, options...)
}

func bothSides(t *testing.T, test func(*testing.T, side)) {
	for _, s := range []side{server, client} {
		t.Run(s.String(), func(t *testing.T) { test(t, s) })
	}
}

// wire returns the frames as the peer of this side sends them.
func (s side) wire(frames ...frame) (out []byte) {
	for i, f := range frames {
		out = append(out, f.first)
		lengthAt := len(out)
		switch size := len(f.payload); {
		case size < 126:
			out = append(out, byte(size))
		case size < 1<<16:
			out = binary.BigEndian.AppendUint16(append(out, 126), uint16(size))
		default:
			out = binary.BigEndian.AppendUint64(append(out, 127), uint64(size))
		}
		var key [4]byte
		if s == server {
			key = [4]byte{0x37, byte(i), 0xfa, 0x81}
			out[lengthAt] |= 0x80
			out = append(out, key[:]...)
		}
		for j := range len(f.payload) {
			out = append(out, f.payload[j]^key[j%4])
		}
	}
	return out
}

// frames reads what this side has sent, which must be whole frames.
func (s side) frames(t testing.TB, p []byte) (frames []frame) {
	t.Helper()
	for in := bytes.NewBuffer(p); in.Len() > 0; {
		start := in.Next(2)
		require.Equal(t, s == client, start[1]&0x80 != 0, "only a client masks")
		size := int(start[1] & 0x7f)
		switch size {
		case 126:
			size = int(binary.BigEndian.Uint16(in.Next(2)))
			require.GreaterOrEqual(t, size, 126)
		case 127:
			size = int(binary.BigEndian.Uint64(in.Next(8)))
			require.GreaterOrEqual(t, size, 1<<16)
		}
		key := make([]byte, 4)
		if s == client {
			key = in.Next(4)
		}
		payload := bytes.Clone(in.Next(size))
		require.Equal(t, size, len(payload), "a frame is cut short")
		for i := range payload {
			payload[i] ^= key[i%4]
		}
		frames = append(frames, frame{start[0], string(payload)})
	}
	return frames
}

// describe turns each message into a string: "T:" or "B:", and its content.
var describe = core.OnMessage(func(c *core.Context, m *websocket.Message) {
	c.FireRead(map[bool]string{true: "T:", false: "B:"}[m.IsText()] + m.String())
})

var echo = core.OnMessage(func(c *core.Context, m *websocket.Message) { c.Write(m) })

// An end is a channel with a codec, whose peer is the test.
type end struct {
	*looptest.Channel
	t    testing.TB
	side side
}

var quietly = core.WithLogger(slog.New(slog.DiscardHandler))

func (s side) open(t testing.TB, handlers ...core.Handler) end {
	return s.openOn(t, looptest.NewLoop(t, quietly), handlers...)
}

func (s side) openOn(t testing.TB, loop *looptest.Loop, handlers ...core.Handler) end {
	var options []core.ChannelOption
	if s == server {
		options = append(options, core.AsAccepted())
	}
	return s.on(t, loop.NewChannel(adding(handlers...), options...))
}

// on spares the end of the test a wait for a closing handshake that nobody answers.
func (s side) on(t testing.TB, ch *looptest.Channel) end {
	t.Cleanup(func() { ch.Abort(nil) })
	return end{ch, t, s}
}

func adding(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

func (e end) feed(frames ...frame) { e.Feed(e.side.wire(frames...)) }

func (e end) sent() []frame {
	e.t.Helper()
	e.Loop().Run()
	return e.side.frames(e.t, e.Output())
}

func (e end) write(messages ...any) {
	e.t.Helper()
	for _, msg := range messages {
		require.NoError(e.t, e.Write(msg))
	}
}

// requireFailed checks the channel's error, and the code in its last frame.
func (e end) requireFailed(cause error, code websocket.Code) {
	e.t.Helper()
	sent := e.sent()
	require.ErrorIs(e.t, e.Err(), cause)
	require.Equal(e.t, code, lastCode(e.t, sent))
	require.True(e.t, e.OutputEnded())
}

func lastCode(t testing.TB, frames []frame) websocket.Code {
	t.Helper()
	require.NotEmpty(t, frames)
	last := frames[len(frames)-1]
	require.Equal(t, closeFrame, last.first, "the last frame is %v", last)
	return websocket.Code(binary.BigEndian.Uint16([]byte(last.payload)))
}

// outcome returns the result of a future that must have completed.
func outcome[T any](t testing.TB, future *core.Future[T]) error {
	t.Helper()
	require.True(t, isDone(future), "the future has not completed")
	_, err := future.Wait(t.Context())
	return err
}

func isDone[T any](future *core.Future[T]) bool {
	select {
	case <-future.Done():
		return true
	default:
		return false
	}
}

// deflated compresses content with the standard library, after earlier text.
func deflated(earlier, content string) string {
	var out bytes.Buffer
	w, _ := flate.NewWriterDict(&out, flate.BestCompression, []byte(earlier))
	_, _ = io.WriteString(w, content)
	_ = w.Flush()
	return strings.TrimSuffix(out.String(), "\x00\x00\xff\xff")
}

// contents joins fragments and inflates them, as a peer does that keeps a history or does not.
func contents(t testing.TB, frames []frame, keepsHistory bool) (messages []string) {
	t.Helper()
	var history, message []byte
	var first byte
	for _, f := range frames {
		if f.first&8 != 0 {
			continue
		}
		require.Equal(t, first != 0, f.first&^fin == more, "the frames of a message must stay together")
		first, message = first|f.first, append(message, f.payload...)
		if first&fin == 0 {
			continue
		}
		if first&rsv1 != 0 {
			var err error
			packed := slices.Concat(message, []byte("\x00\x00\xff\xff\x01\x00\x00\xff\xff"))
			message, err = io.ReadAll(flate.NewReaderDict(bytes.NewReader(packed), history))
			require.NoError(t, err)
			if keepsHistory {
				history = append(history, message...)
			}
		}
		messages, message, first = append(messages, string(message)), nil, 0
	}
	return messages
}

// noise returns bytes that do not compress.
func noise(size int) string {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return string(p)
}

// prose returns text that compresses, but not to nothing.
func prose(size int) string {
	random, words := rand.New(rand.NewPCG(1, uint64(size))), strings.Fields("a loop reads each frame and then writes its answer")
	var out strings.Builder
	for out.Len() < size {
		out.WriteString(words[random.IntN(len(words))] + " ")
	}
	return out.String()[:size]
}
