package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

const (
	maxMessage = 1 << 20
	idSize     = 8
)

// A message is a request, whose verb names a method, or the answer with the same
// id, whose verb is "ok" or "error". It holds no lent bytes, so it can go to
// other goroutines.
type message struct {
	id         uint64
	verb, text string
}

// Size lets queues of messages be limited in bytes.
func (m message) Size() int { return idSize + len(m.verb) + len(" ") + len(m.text) }

func (m message) validate() error {
	if strings.Contains(m.verb, " ") {
		return fmt.Errorf("the name %.64q has a space in it", m.verb)
	}
	if m.Size() > maxMessage {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", m.Size(), maxMessage)
	}
	return nil
}

// speak sets up either end, with last as the handler that gets the messages.
func speak(ch *core.Channel, last core.Handler) error {
	length := codec.LengthField{Width: 4}
	return ch.Pipeline().Add(
		codec.LengthFieldDecoder(maxMessage, length),
		codec.LengthFieldEncoder(length),
		messageCodec{},
		last,
	)
}

// messageCodec turns frames into messages and back: the id, the verb, a space
// and the text.
type messageCodec struct{}

func (messageCodec) OnRead(c *core.Context, msg any) {
	frame := msg.(*core.Buffer)
	id := frame.Next(idSize)
	verb, text, ok := strings.Cut(frame.String(), " ")
	if !ok {
		c.FireError(errors.New("a frame holds no message"))
		return
	}
	c.FireRead(message{binary.BigEndian.Uint64(id), verb, text})
}

func (messageCodec) OnWrite(c *core.Context, msg any) error {
	m := msg.(message)
	frame := binary.BigEndian.AppendUint64(make([]byte, 0, m.Size()), m.id)
	c.WriteBytes(fmt.Appendf(frame, "%s %s", m.verb, m.text))
	return nil
}
