package http2_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func decoding(ch *core.Channel) error { return ch.Pipeline().Add(http2.FrameDecoder(16 << 10)) }

func TestFrameDecoderHoweverTheInputIsSplit(t *testing.T) {
	s := newScript()
	s.unsent.WriteString(http2.Preface)
	require.NoError(t, s.WriteSettings())
	require.NoError(t, s.WriteDataPadded(3, true, []byte("tea"), make([]byte, 2)))
	s.raw(0x77, 0xff, 5, "unknown")
	s.raw(http2.FramePing, 0, 0, "short")
	outcome := looptest.CheckSplits(t, s.unsent.Bytes(), decoding)
	require.Equal(t, []any{
		&http2.Frame{Type: http2.FrameSettings, Payload: []byte{}},
		&http2.Frame{Type: http2.FrameData, Flags: http2.FlagEndStream | http2.FlagPadded, Stream: 3, Payload: []byte("\x02tea\x00\x00")},
		&http2.Frame{Type: 0x77, Flags: 0xff, Stream: 5, Payload: []byte("unknown")},
	}, outcome.Messages)
	assert.Equal(t, "tea", string(outcome.Messages[1].(*http2.Frame).Content()))
	require.Len(t, outcome.Errors, 1)
	assert.EqualError(t, outcome.Errors[0], "http2: FRAME_SIZE_ERROR: PING cannot have a payload of 5 bytes")
	assert.ErrorIs(t, outcome.Errors[0], codec.ErrMalformed)
}

func TestFrameCodecRefusesWhatCannotBeFramed(t *testing.T) {
	ch := looptest.NewChannel(t, http2.FrameEncoder())
	assert.ErrorContains(t, ch.Pipeline().Add(http2.FrameDecoder(100)), "between 16384 and")
	sent := ch.Send(&http2.Frame{Stream: 1 << 31})
	ch.Loop().Run()
	_, err := sent.Wait(t.Context())
	assert.ErrorIs(t, err, codec.ErrMalformed)
}

type ignoreErrors struct{}

func (ignoreErrors) OnError(*core.Context, error) {}
func (ignoreErrors) OnEOF(*core.Context)          {}

// compareFrames checks that the decoder takes the frames that x/net takes, and that the
// encoder makes the same bytes of them again.
func compareFrames(t *testing.T, input []byte) {
	ch := looptest.NewChannel(t, http2.FrameDecoder(16<<10), ignoreErrors{}, http2.FrameEncoder())
	ch.Feed([]byte(http2.Preface), input)
	ours := ch.Messages()
	for rest := input; len(rest) >= 9; {
		theirs := xhttp2.NewFramer(nil, bytes.NewReader(rest))
		theirs.SetMaxReadFrameSize(16 << 10)
		theirs.AllowIllegalReads = true // The order of frames is for a connection to judge.
		want, err := theirs.ReadFrame()
		kind := http2.FrameType(rest[3])
		if err != nil {
			// x/net also judges the values in these, which is left to a connection here.
			judged := kind == http2.FrameWindowUpdate || kind == http2.FrameSettings || kind == 0x10
			if !judged || errors.Is(err, io.ErrUnexpectedEOF) {
				require.Empty(t, ours, "x/net: %v", err)
			}
			return
		}
		require.NotEmpty(t, ours, "x/net took %v", want)
		got, header := ours[0].(*http2.Frame), want.Header()
		require.Equal(t, []uint32{uint32(header.Type), uint32(header.Flags), header.StreamID}, []uint32{uint32(got.Type), uint32(got.Flags), got.Stream})
		switch f := want.(type) {
		case *xhttp2.DataFrame:
			require.Equal(t, string(f.Data()), string(got.Content()))
		case interface{ HeaderBlockFragment() []byte }:
			require.Equal(t, string(f.HeaderBlockFragment()), string(got.Content()))
		}
		require.NoError(t, ch.Write(got))
		ch.Loop().Run()
		encoded := bytes.Clone(rest[:9+header.Length])
		encoded[5] &= 0x7f // the reserved bit
		require.Equal(t, encoded, ch.Output())
		ours, rest = ours[1:], rest[len(encoded):]
	}
	require.Empty(t, ours)
}

func TestFramesAgreeWithXNet(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		s := newScript()
		for range 3 {
			payload := make([]byte, []int{0, 1, 4, 5, 6, 8, 12, r.IntN(40)}[r.IntN(8)])
			for i := range payload {
				payload[i] = byte(r.IntN(8))
			}
			s.raw(http2.FrameType(r.IntN(11)), uint8(r.Uint32()), r.Uint32N(2)*r.Uint32(), string(payload))
		}
		compareFrames(t, s.unsent.Bytes())
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(conversation()[len(http2.Preface):])
	f.Fuzz(compareFrames)
}

// conversation is what a client might send, with every kind of frame.
func conversation() []byte {
	s := newScript()
	s.unsent.WriteString(http2.Preface)
	s.set(xhttp2.SettingInitialWindowSize, 8)
	s.get(1, "/", "cookie", "a=1", "cookie", "b=2")
	block := s.block(request("POST", "/echo", "content-length", "11")...)
	_ = s.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 3, BlockFragment: block[:5], PadLength: 3, Priority: xhttp2.PriorityParam{StreamDep: 1}})
	_ = s.WriteContinuation(3, true, block[5:])
	_ = s.WriteDataPadded(3, false, []byte("hello "), make([]byte, 4))
	_ = s.WritePing(false, [8]byte{1})
	s.data(3, false, "world")
	s.headers(3, true, "checksum", "12")
	s.widen(3, 100)
	_ = s.WritePriority(9, xhttp2.PriorityParam{})
	s.post(5, "/never")
	s.reset(5, http2.CodeCancel)
	s.headers(7, false, ":method", "CONNECT", ":authority", "example.test:1")
	_ = s.WriteGoAway(0, 0, []byte("bye"))
	return s.unsent.Bytes()
}
