package websocket

// This file owns the values that pass through a WebSocket's pipeline.

import (
	"bytes"
	"sync/atomic"
	"unicode/utf8"

	"github.com/gyre/gyre/core"
)

// A Message is a whole message, text or binary.
//
// A received message is lent until the handler's callback returns. It may be
// written, broadcast or offloaded meanwhile; to keep it, take a [Message.Clone].
//
// A message from [Text], [Binary] or Clone never changes. Any goroutine may write
// it, to any number of channels, and it is framed and compressed once for them all.
type Message struct {
	payload []byte
	frame   []byte       // the payload behind an unmasked header, or nil
	shared  *core.Shared // holds frame, unless the message is lent
	opcode  byte
	invalid bool        // it is text, but not UTF-8
	written atomic.Bool // a channel with a history has sent it; see compression.shares
}

// Text returns a text message with a copy of text. Writing it fails with
// [ErrInvalidData] unless that is UTF-8.
func Text[T ~string | ~[]byte](text T) *Message {
	m := newMessage(opText, []byte(text))
	m.invalid = !utf8.Valid(m.payload)
	return m
}

// Binary returns a binary message with a copy of data.
func Binary(data []byte) *Message { return newMessage(opBinary, data) }

func newMessage(opcode byte, payload []byte) *Message {
	var room [maxHeader]byte
	header := appendHeader(room[:0], finalBit|opcode, len(payload))
	shared := core.NewShared(header, payload)
	frame := shared.Bytes()
	return &Message{payload: frame[len(header):], frame: frame, shared: shared, opcode: opcode}
}

// IsText reports whether the message is text. Text that was received is valid UTF-8.
func (m *Message) IsText() bool { return m.opcode == opText }

// Bytes returns the content, which lasts as long as the message and must not be altered.
func (m *Message) Bytes() []byte { return m.payload[:len(m.payload):len(m.payload)] }

// String returns a copy of the content.
func (m *Message) String() string { return string(m.payload) }

// Size returns the length of the content in bytes.
func (m *Message) Size() int { return len(m.payload) }

// Clone returns the message in a form that may be kept.
func (m *Message) Clone() *Message {
	if m.shared != nil {
		return m
	}
	return newMessage(m.opcode, m.payload)
}

// Keep is Clone for [core.Keeper].
func (m *Message) Keep() any { return m.Clone() }

// A Piece is a part of a message that need not fit in memory. Handlers get
// pieces under [WithStreaming], and any channel can send them.
//
// A received piece and its Data are lent until the callback returns, so copy what you
// keep. To send a piece, write a pointer to it. You may reuse it and its Data as soon
// as the write returns.
//
// A channel sends one message in pieces at a time. Whole messages that are
// written between its first and last piece wait, as part of the backlog. If the
// channel is closed before the last piece, they are lost and the channel fails.
type Piece struct {
	// Data may be empty. In text it may begin or end inside a character.
	Data []byte
	// Text says that the message is text. In writing, the first piece decides.
	Text bool
	// First and Last mark the ends of the message. One piece may be both.
	First, Last bool

	_ struct{} // so that fields can be added
}

// Size returns the length of Data.
func (p *Piece) Size() int { return len(p.Data) }

// Keep returns a copy, for [core.Keeper].
func (p *Piece) Keep() any {
	kept := *p
	kept.Data = bytes.Clone(p.Data)
	return &kept
}

// Ping is a message that sends a ping with up to 125 bytes, to time a round
// trip. It is also the event for a ping from the peer, which the codec has
// answered. Heartbeats need no code.
type Ping string

// Pong is the event for a pong, with the bytes of the [Ping] that it answers.
// Peers may also send pongs unasked. Those that answer heartbeats fire no event.
type Pong string
