package codec

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytepool"
)

// encoder frames each message of bytes, and keeps no state.
type encoder struct {
	framing int // the most that encode adds to a message
	// encode appends the frame of msg to an empty slice.
	encode func(frame, msg []byte) ([]byte, error)
}

// OnWrite writes a frame in one piece, so that encoders can be stacked.
func (e *encoder) OnWrite(c *core.Context, msg any) error {
	buffer, ok := msg.(*core.Buffer)
	if !ok {
		c.Write(msg)
		return nil
	}
	room := bytepool.Get(buffer.Len() + e.framing)
	frame, err := e.encode(room.Data, buffer.Bytes())
	if err == nil {
		c.WriteBytes(frame)
	}
	room.Release()
	return err
}
