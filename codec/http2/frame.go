// This file owns frames: their layout, the rules that hold for each on its own, and their codec.

package http2

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// Preface is what a client sends before its first frame.
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

const (
	frameHeaderSize = 9
	// maxPayload is the size of frame that every peer must take. Larger ones would save
	// little, and would keep other streams waiting for longer.
	maxPayload = 16 << 10
	// largestPayload is what a frame's length can express.
	largestPayload = 1<<24 - 1
	// max31 is the largest stream identifier, and the largest window.
	max31 = 1<<31 - 1
)

// A FrameType says what a frame is for.
type FrameType uint8

// These are the types that RFC 9113 defines.
const (
	FrameData FrameType = iota
	FrameHeaders
	FramePriority
	FrameRSTStream
	FrameSettings
	FramePushPromise
	FramePing
	FrameGoAway
	FrameWindowUpdate
	FrameContinuation
)

var frameNames = [...]string{"DATA", "HEADERS", "PRIORITY", "RST_STREAM", "SETTINGS", "PUSH_PROMISE", "PING", "GOAWAY", "WINDOW_UPDATE", "CONTINUATION"}

// String returns the type's name in the RFC.
func (t FrameType) String() string {
	if int(t) < len(frameNames) {
		return frameNames[t]
	}
	return fmt.Sprintf("type %#x", uint8(t))
}

// These are the bits of a frame's Flags. What each means depends on the frame's type.
const (
	FlagEndStream  = 0x01
	FlagAck        = 0x01
	FlagEndHeaders = 0x04
	FlagPadded     = 0x08
	FlagPriority   = 0x20
)

// A Frame is the message of [FrameDecoder] and [FrameEncoder]. One that a handler is given
// is lent, with its Payload, until the callback returns.
type Frame struct {
	Type  FrameType
	Flags uint8
	// Stream is zero for a frame that concerns the whole connection.
	Stream uint32
	// Payload is all that follows the frame's header, padding included.
	Payload []byte
}

// Content returns the payload without its padding, and without the priority of HEADERS or
// the promised stream of PUSH_PROMISE. It returns nil if the payload is too short for those.
func (f *Frame) Content() []byte {
	start, end := f.contentBounds()
	if start > end {
		return nil
	}
	return f.Payload[start:end]
}

func (f *Frame) contentBounds() (start, end int) {
	end = len(f.Payload)
	if f.has(FlagPadded) && (f.Type == FrameData || f.Type == FrameHeaders || f.Type == FramePushPromise) {
		start = 1
		if end > 0 {
			end -= int(f.Payload[0])
		}
	}
	switch {
	case f.Type == FrameHeaders && f.has(FlagPriority):
		start += 5
	case f.Type == FramePushPromise:
		start += 4
	}
	return start, end
}

// Keep returns a copy that owns its payload.
func (f *Frame) Keep() any { return &Frame{f.Type, f.Flags, f.Stream, bytes.Clone(f.Payload)} }

// Size tells a queue how many bytes the frame holds.
func (f *Frame) Size() int { return frameHeaderSize + len(f.Payload) }

func (f *Frame) has(flag uint8) bool { return f.Flags&flag != 0 }

// read31 reads a number whose highest bit is reserved.
func read31(p []byte) uint32 { return binary.BigEndian.Uint32(p) & max31 }

// check applies the rules whose breach ends a connection in any state.
func (f *Frame) check() *Error {
	size := len(f.Payload)
	sized, placed := true, f.Stream != 0
	switch f.Type {
	case FrameData, FrameHeaders, FramePushPromise:
		start, end := f.contentBounds()
		sized = start <= size
		if sized && start > end {
			return connectionFault(CodeProtocolError, "a frame's padding is longer than its payload")
		}
	case FramePriority:
		sized = size == 5
	case FrameRSTStream:
		sized = size == 4
	case FrameSettings:
		sized, placed = size%6 == 0 && (size == 0 || !f.has(FlagAck)), !placed
	case FramePing:
		sized, placed = size == 8, !placed
	case FrameGoAway:
		sized, placed = size >= 8, !placed
	case FrameWindowUpdate:
		sized, placed = size == 4, true
	case FrameContinuation:
	default:
		return nil
	}
	switch {
	case !placed:
		return connectionFault(CodeProtocolError, fmt.Sprintf("%v cannot be sent on stream %d", f.Type, f.Stream))
	case !sized:
		return connectionFault(CodeFrameSizeError, fmt.Sprintf("%v cannot have a payload of %d bytes", f.Type, size))
	}
	return nil
}

// read consumes the next frame if it has all arrived. Otherwise it sets only the type,
// once that is known.
func (f *Frame) read(in *codec.Input, limit int) (whole bool, fault *Error) {
	if !in.Need(frameHeaderSize) {
		return false, nil
	}
	header := in.Bytes()
	size := int(binary.BigEndian.Uint32(header) >> 8)
	f.Type = FrameType(header[3])
	if size > limit {
		return false, overLimit(0, CodeFrameSizeError, "a frame", limit)
	}
	if !in.Need(frameHeaderSize + size) {
		return false, nil
	}
	f.Flags, f.Stream, f.Payload = header[4], read31(header[5:]), in.Next(frameHeaderSize + size)[frameHeaderSize:]
	return true, f.check()
}

// matchPreface reports whether p agrees with the preface for as far as both go.
func matchPreface(p []byte) bool {
	n := min(len(p), len(Preface))
	return string(p[:n]) == Preface[:n]
}

func appendFrameHeader(out []byte, kind FrameType, flags uint8, stream uint32, size int) []byte {
	return append(out, byte(size>>16), byte(size>>8), byte(size), byte(kind), flags,
		byte(stream>>24), byte(stream>>16), byte(stream>>8), byte(stream))
}

// FrameDecoder returns a decoder that passes each frame on as a [*Frame], for programs that
// keep the state of a connection themselves. It skips a client's [Preface]. maxPayload is the
// SETTINGS_MAX_FRAME_SIZE that this end has announced, which is 16,384 if it has announced none.
//
// A frame whose size, padding or stream does not suit its type ends the input with an
// [*Error]. Frames of unknown types are passed on.
func FrameDecoder(maxPayload int) core.Handler {
	if maxPayload < 1<<14 || maxPayload > largestPayload {
		return fmt.Errorf("http2: FrameDecoder: the largest payload must be between %d and %d bytes, not %d", 1<<14, largestPayload, maxPayload)
	}
	var frame Frame
	begun := false
	return codec.Decoder(frameHeaderSize+maxPayload, func(c *core.Context, in *codec.Input) error {
		if !begun && matchPreface(in.Bytes()) {
			if len(in.Bytes()) >= len(Preface) {
				in.Next(len(Preface))
				begun = true
			}
			return nil
		}
		begun = true
		whole, fault := frame.read(in, maxPayload)
		if fault != nil {
			return fault
		}
		if whole {
			c.FireRead(&frame)
			frame = Frame{}
		}
		return nil
	})
}

// FrameEncoder returns a handler that writes each [*Frame] as it is, and passes bytes such as
// the [Preface] on. It keeps no state, so channels can share it.
func FrameEncoder() core.Handler {
	return core.OnWrite(func(c *core.Context, f *Frame) error {
		switch {
		case len(f.Payload) > largestPayload:
			return fmt.Errorf("%w: HTTP/2 has no payload of %d bytes", codec.ErrFrameTooLong, len(f.Payload))
		case f.Stream > max31:
			return fmt.Errorf("%w: HTTP/2 has no stream %d", codec.ErrMalformed, f.Stream)
		}
		c.WriteBytes(appendFrameHeader(make([]byte, 0, frameHeaderSize), f.Type, f.Flags, f.Stream, len(f.Payload)), f.Payload)
		return nil
	})
}
