package websocket

// This file owns the last step of the output: one frame, masked if this end is a client.

import (
	"crypto/rand"
	"encoding/binary"
	"sync"
)

// A scratch is where a header is put together. A client also masks a copy of its
// payload there, since it must not alter the caller's bytes.
type scratch [64 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// writeFrame sends a frame, in a single write if it fits a scratch. That matters for
// control frames: they are written outside OnWrite, where another message could come
// between two writes.
func (h *frameCodec) writeFrame(first byte, payload []byte) {
	room := scratches.Get().(*scratch)
	defer scratches.Put(room)
	out := appendHeader(room[:0], first, len(payload))
	if !h.config.client {
		h.owner.Context().WriteBytes(out, payload)
		return
	}
	out[1] |= maskedBit
	out = out[:len(out)+keySize]
	_, _ = rand.Read(out[len(out)-keySize:]) // it never fails
	key := binary.LittleEndian.Uint32(out[len(out)-keySize:])
	for more := true; more; out, more = room[:0], len(payload) > 0 {
		n := copy(room[len(out):], payload)
		key = mask(room[len(out):][:n], key)
		h.owner.Context().WriteBytes(room[:len(out)+n])
		payload = payload[n:]
	}
}

// writeFramed sends a complete unmasked frame. A client has to mask it first.
func (h *frameCodec) writeFramed(frame []byte) {
	if h.config.client {
		h.writeFrame(frame[0], frame[parseHeader(frame).size:])
	} else {
		h.owner.Context().WriteBytes(frame)
	}
}
