// This file owns the encoder: how a frame is written, and how a broadcast is framed once.

package codec

import (
	"slices"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytepool"
)

// maxJoined is the largest frame whose length and body are joined before they are
// written. If another encoder follows, core then need not join them in a second buffer.
const maxJoined = 128

// A lengthFormat is a framing that adds at most a length to a message. It is a
// comparable value, so that it can be the key of [core.Shared.Encoded].
type lengthFormat interface {
	// frame returns the parts of msg's frame. It appends the length to room.
	frame(room, msg []byte) (before, length, after []byte, err error)
}

// lengthEncoder frames each message of bytes, and keeps no state.
type lengthEncoder struct{ format lengthFormat }

// OnWrite writes a frame as one message, so that encoders can be stacked.
func (e *lengthEncoder) OnWrite(c *core.Context, msg any) error {
	buffer, ok := msg.(*core.Buffer)
	if !ok {
		c.Write(msg)
		return nil
	}
	if shared := buffer.Shared(); shared != nil {
		return writeFramedOnce(c, shared, e.format, e.join)
	}
	room := bytepool.Get(maxJoined)
	before, length, after, err := e.format.frame(room.Data, buffer.Bytes())
	switch {
	case err != nil:
	case len(before) == 0 && len(length)+len(after) <= maxJoined:
		c.WriteBytes(append(length, after...))
	default:
		c.WriteBytes(before, length, after)
	}
	room.Release()
	return err
}

func (e *lengthEncoder) join(msg []byte) ([]byte, error) {
	before, length, after, err := e.format.frame(nil, msg)
	return slices.Concat(before, length, after), err
}

// writeFramedOnce writes a frame that all the channels with the same format share.
func writeFramedOnce(c *core.Context, shared *core.Shared, format any, frame func([]byte) ([]byte, error)) error {
	framed, err := shared.Encoded(format, frame)
	if err == nil {
		c.Write(framed)
	}
	return err
}
