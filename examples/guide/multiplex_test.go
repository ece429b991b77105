package main

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// A frame is a length, a stream's number, its kind and its data.
const data, end, reset = 'D', 'E', 'R'

type stream struct {
	*core.Child
	parent  *core.Context
	id      byte
	streams map[byte]*stream
}

func (s *stream) send(kind byte, p []byte) { s.parent.WriteBytes([]byte{s.id, kind}, p) }
func (s *stream) Send(p []byte) int        { s.send(data, p); return len(p) }
func (s *stream) Consumed(int)             {} // A protocol with windows gives credit here.
func (s *stream) CloseWrite()              { s.send(end, nil) }

func (s *stream) Close(cause error) {
	delete(s.streams, s.id)
	if cause != nil {
		s.send(reset, nil)
	}
}

func multiplexer(initialize core.Initializer) core.Handler {
	streams := map[byte]*stream{}
	return core.OnMessage(func(c *core.Context, frame *core.Buffer) {
		head := frame.Next(2)
		if len(head) < 2 {
			c.Fail(errors.New("a frame has no stream and kind"))
			return
		}
		s := streams[head[0]]
		if s == nil && head[1] == data {
			s = &stream{parent: c, id: head[0], streams: streams}
			child, err := c.OpenChild(s, initialize)
			if err != nil {
				s.send(reset, nil)
				return
			}
			s.Child, streams[s.id] = child, s
		}
		switch {
		case s == nil:
		case head[1] == data:
			s.DeliverBytes(frame.Bytes())
		case head[1] == end:
			s.EndInput(io.EOF)
		default:
			s.Channel().Abort(nil)
		}
	})
}

func TestMultiplexer(t *testing.T) {
	shout := func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LineDecoder(100), core.OnMessage(func(c *core.Context, line *core.Buffer) {
			c.Write(strings.ToUpper(line.String()))
		}))
	}
	length := codec.LengthField{Width: 2}
	ch := looptest.NewChannel(t, codec.LengthFieldDecoder(1<<15, length), codec.LengthFieldEncoder(length), multiplexer(shout))
	ch.FeedString("\x00\x04aDhe", "\x00\x05bDhi\n", "\x00\x06aDllo\n", "\x00\x02aE", "\x00\x02bR")
	assert.Equal(t, "\x00\x04bDHI"+"\x00\x07aDHELLO"+"\x00\x02aE"+"\x00\x02bR", string(ch.Output()))
	assert.True(t, ch.Active())
}
