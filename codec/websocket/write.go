package websocket

// This file owns the output: messages become frames, in an order that keeps the
// frames of one message together.

import (
	"errors"
	"fmt"
	"net"

	"github.com/gyre/gyre/core"
)

// A writer is the state of the output while a message is partly sent.
type writer struct {
	inPieces bool // the first piece has been sent, and the last has not
	isText   bool
	text     textChecker
	slicing  *slicing
	waiting  []waitingMessage
}

// A waitingMessage is a whole message that was written between pieces.
type waitingMessage struct {
	*Message
	uncount func(bytes int)
	finish  func(error)
}

// waitingCost is the memory that a waiting message takes besides its content.
const waitingCost = 256

var (
	errClosed      = fmt.Errorf("websocket: the connection closed before the message: %w", net.ErrClosed)
	errSendNotUTF8 = fmt.Errorf("%w: text that is not UTF-8 cannot be sent: send it as binary", ErrInvalidData)
	errNoMessage   = errors.New("websocket: a Message that is empty, or was kept past its callback: make one with Text, Binary or Clone")
)

func (h *frameCodec) OnWrite(_ *core.Context, msg any) error {
	if h.closing.sentClose() {
		return errClosed
	}
	if h.owes {
		h.writeOwed()
	}
	switch m := msg.(type) {
	case *Message:
		return h.writeMessage(m)
	case *core.Buffer:
		return h.writeBuffer(m)
	case *Piece:
		return h.writePiece(m)
	case Ping:
		if len(m) > maxControl {
			return fmt.Errorf("websocket: a Ping of %d bytes: the limit is %d", len(m), maxControl)
		}
		h.writeFrame(finalBit|opPing, []byte(m))
	default: // A file region that was passed on would reach the peer outside any frame.
		return fmt.Errorf("websocket: cannot send a %T: write a *Message, a *Piece, a Ping or bytes", msg)
	}
	return nil
}

// binaryKey is the key under which a [core.Shared] caches its binary frame.
type binaryKey struct{}

// writeBuffer sends bytes as a binary message.
func (h *frameCodec) writeBuffer(b *core.Buffer) error {
	m := Message{opcode: opBinary, payload: b.Bytes()}
	if shared := b.Shared(); shared != nil {
		m.shared, _ = shared.Encoded(binaryKey{}, func(p []byte) ([]byte, error) {
			return append(appendHeader(make([]byte, 0, maxHeader+len(p)), finalBit|opBinary, len(p)), p...), nil
		})
		m.frame = m.shared.Bytes()
		m.payload = m.frame[len(m.frame)-b.Len():]
		m.written.Store(true)
	}
	if h.writer == nil {
		h.writeWhole(&m)
	} else {
		h.holdBack(&Message{opcode: opBinary, payload: m.payload, frame: m.frame, shared: m.shared})
	}
	return nil
}

func (h *frameCodec) writeMessage(m *Message) error {
	switch {
	case m == nil || m.opcode == 0:
		return errNoMessage
	case m.invalid:
		return errSendNotUTF8
	case h.writer != nil:
		h.holdBack(m)
	default:
		h.writeWhole(m)
	}
	return nil
}

func (h *frameCodec) writeWhole(m *Message) {
	if h.compression.suits(len(m.payload)) && h.writeCompressed(m) {
		return
	}
	switch {
	case m.frame == nil || h.config.client:
		h.writeFrame(finalBit|m.opcode, m.payload)
	case m.shared != nil:
		h.owner.Context().Write(m.shared)
	default:
		h.owner.Context().WriteBytes(m.frame)
	}
}

func (h *frameCodec) writePiece(p *Piece) error {
	w := h.writer
	switch {
	case p == nil:
		return errors.New("websocket: the Piece is nil")
	case p.First && w != nil:
		return errors.New("websocket: a first Piece inside another message: a channel sends one message in pieces at a time")
	case !p.First && w == nil:
		return errors.New("websocket: a Piece that continues no message: set First on the first")
	}
	first := opContinuation
	if p.First {
		w, first = &writer{isText: p.Text}, opBinary
		if p.Text {
			first = opText
		}
	}
	text := w.text // This is a copy, so that a refused piece changes nothing.
	if w.isText && !text.check(p.Data, p.Last) {
		return errSendNotUTF8
	}
	h.writer, w.text, w.inPieces = w, text, !p.Last
	if p.Last {
		first |= finalBit
	}
	if h.compression != nil {
		h.writeCompressedPiece(first, p.Data)
	} else if len(p.Data) > 0 || first != opContinuation {
		h.writeFrame(first, p.Data)
	}
	h.writeWaiting()
	return nil
}

// holdBack keeps a message until the one that is partly sent has ended.
func (h *frameCodec) holdBack(m *Message) {
	c, kept := h.owner.Context(), m.Clone()
	c.CountQueued(waitingCost)
	h.writer.waiting = append(h.writer.waiting, waitingMessage{kept, c.CountShared(kept.shared, kept.Size()), c.DeferWrite()})
}

// forget takes a message that no longer waits off the backlog.
func (h *frameCodec) forget(m waitingMessage) {
	m.uncount(m.Size())
	h.owner.Context().CountQueued(-waitingCost)
}

// writeWaiting sends the waiting messages, unless a message is still partly sent.
func (h *frameCodec) writeWaiting() {
	for w := h.writer; w != nil && !w.inPieces && w.slicing == nil; w = h.writer {
		if len(w.waiting) == 0 {
			h.writer = nil
			return
		}
		m := w.waiting[0]
		w.waiting[0], w.waiting = waitingMessage{}, w.waiting[1:]
		h.forget(m)
		h.writeWhole(m.Message)
		if w.slicing != nil {
			// The slicing has deferred the future of the current write, which is the last
			// piece. That piece has been written, so defer this message's future instead.
			w.slicing.finish(nil)
			w.slicing.finish = m.finish
		} else {
			m.finish(nil)
		}
	}
}

// dropWriter gives up a message that can no longer be finished, and those behind it.
func (h *frameCodec) dropWriter() {
	w := h.writer
	if w == nil {
		return
	}
	h.writer = nil
	for _, m := range w.waiting {
		h.forget(m)
		m.finish(errClosed)
	}
	if w.slicing != nil {
		w.slicing.end(errClosed)
	}
}
