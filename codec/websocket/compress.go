package websocket

// This file owns the sending of compressed messages: which are compressed, how
// channels share the result, and how a large one is spread over turns of the loop.

import (
	"bytes"

	"github.com/gyre/gyre/core"
)

const (
	// These are the shortest messages worth compressing, without and with context takeover.
	leastAlone, leastWithHistory = 128, 32
	// sliceSize is the most that is compressed at once, in about a millisecond.
	sliceSize = 128 << 10
)

// compression is what a connection has agreed to.
type compression struct {
	sent, received *history // nil without context takeover
	windowBits     uint8    // for sending
}

// withoutHistory is the usual agreement, which connections share.
var withoutHistory = &compression{windowBits: maxWindowBits}

func newCompression(sending, receiving directionTerms) *compression {
	if sending.noTakeover && receiving.noTakeover && sending.window() == maxWindowBits {
		return withoutHistory
	}
	return &compression{sent: newHistory(sending), received: newHistory(receiving), windowBits: sending.window()}
}

// suits reports whether a message of that size should be compressed.
func (z *compression) suits(size int) bool {
	return z != nil && (size >= leastAlone || size >= leastWithHistory && z.sent != nil)
}

// shares reports whether to send the compressed form of m that all channels share. That
// form cannot refer to a channel's history, and so is larger. The first channel to send
// a message may be the only one, so it uses its own history if it has one.
func (z *compression) shares(m *Message) bool {
	return m.shared != nil && (z.sent == nil || m.written.Swap(true))
}

// writeCompressed sends m compressed. If that would not make it smaller, it sends
// nothing and reports false.
func (h *frameCodec) writeCompressed(m *Message) bool {
	first := finalBit | compressedBit | m.opcode
	switch {
	case len(m.payload) > sliceSize:
		h.startSlicing(first, m.shared, m.payload)
		return true
	case h.compression.shares(m):
		shared := h.sharedFrame(m.shared, 0, first, m.payload)
		if len(shared.Bytes()) >= len(m.payload) {
			return false
		}
		h.writeShared(shared)
	default:
		d := borrowDeflater(h.compression.windowBits)
		defer d.release()
		frame := d.frame(first, m.payload, h.compression.sent.window())
		if len(frame) >= len(m.payload) {
			return false
		}
		h.writeFramed(frame)
	}
	h.compression.sent.remember(m.payload)
	return true
}

func (h *frameCodec) writeCompressedPiece(first byte, data []byte) {
	if first&opcodeBits != opContinuation {
		first |= compressedBit
	}
	if len(data) > sliceSize {
		h.startSlicing(first, nil, data)
		return
	}
	h.writeDeflated(first, data, h.compression.sent.window())
	h.compression.sent.remember(data)
}

func (h *frameCodec) writeDeflated(first byte, data, window []byte) {
	d := borrowDeflater(h.compression.windowBits)
	defer d.release()
	h.writeFramed(d.frame(first, data, window))
}

// A frameKey is the key under which a shared message caches a compressed frame. Its low
// four bits are the window's bits, and the rest is the number of the slice. It is an
// integer because a small one becomes an interface value without an allocation.
type frameKey uint32

// sharedFrame returns a slice of a message as a compressed frame. Only the first channel
// that asks for it compresses it.
func (h *frameCodec) sharedFrame(message *core.Shared, slice int, first byte, data []byte) *core.Shared {
	bits := h.compression.windowBits
	frame, _ := message.Encoded(frameKey(slice<<4|int(bits)), func([]byte) ([]byte, error) {
		d := borrowDeflater(bits)
		defer d.release()
		return bytes.Clone(d.frame(first, data, nil)), nil
	})
	return frame
}

func (h *frameCodec) writeShared(frame *core.Shared) {
	if h.config.client {
		h.writeFramed(frame.Bytes())
	} else {
		h.owner.Context().Write(frame)
	}
}

// A slicing is a large message or piece that is compressed and sent as fragments, one
// in each turn of the loop.
// Later writes, their futures and a close wait behind it.
type slicing struct {
	rest    []byte
	shared  *core.Shared    // the message, if other channels may send it too
	first   byte            // the first byte that a frame with all of rest would have
	done    int             // how many slices have been sent
	uncount func(bytes int) // takes bytes off the backlog
	finish  func(error)     // completes the future of the write
	resume  func()          // ends the pause of later writes
}

func (h *frameCodec) startSlicing(first byte, shared *core.Shared, data []byte) {
	c, kept := h.owner.Context(), shared
	if kept == nil {
		kept = core.NewShared(data)
		data = kept.Bytes()
	}
	if h.writer == nil {
		h.writer = &writer{}
	}
	h.writer.slicing = &slicing{rest: data, shared: shared, first: first,
		uncount: c.CountShared(kept, len(data)), finish: c.DeferWrite(), resume: c.PauseWrites()}
	h.scheduleSlice()
}

func (h *frameCodec) isSlicing() bool { return h.writer != nil && h.writer.slicing != nil }

func (h *frameCodec) scheduleSlice() {
	_, _ = h.channel().Schedule(0, h.writeSlice) // fails only once the channel has closed
}

func (h *frameCodec) writeSlice() {
	w := h.writer
	if w == nil {
		return
	}
	s := w.slicing
	data, first := s.rest, s.first
	if len(data) > sliceSize {
		data, first = data[:sliceSize], first&^finalBit
	}
	s.rest, s.first = s.rest[len(data):], s.first&finalBit
	s.uncount(len(data))
	if s.shared != nil {
		h.writeShared(h.sharedFrame(s.shared, s.done, first, data))
	} else {
		h.writeDeflated(first, data, nil)
	}
	h.compression.sent.remember(data)
	s.done++
	if len(s.rest) > 0 {
		h.scheduleSlice()
		return
	}
	w.slicing = nil
	s.end(nil)
	h.writeWaiting()
}

// end lets later writes go on, once the running task has returned.
func (s *slicing) end(err error) {
	s.uncount(len(s.rest))
	s.finish(err)
	s.resume()
}
