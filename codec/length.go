// This file owns the framings that go by length: fixed, stated in a field, or a varint.

package codec

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gyre/gyre/core"
)

const (
	// maxLength keeps sums of lengths from overflowing.
	maxLength = 1 << 62
	// maxHeader bounds a LengthField's offset and adjustment.
	maxHeader = 1 << 24
)

// FixedLengthDecoder returns a decoder of frames that are all size bytes long.
func FixedLengthDecoder(size int) core.Handler {
	if size < 1 {
		return errNotPositive("FixedLengthDecoder", "frame size", size)
	}
	d := newDecoder(size, 0, func(c *core.Context, in *Input) error {
		if in.Need(size) {
			c.FireBytes(in.Next(size))
		}
		return nil
	})
	d.cutWhole = func(p []byte) (start, end, next int) {
		if len(p) < size {
			return 0, 0, 0
		}
		return 0, size, size
	}
	return d
}

// FixedLengthEncoder returns an encoder that refuses, with [ErrMalformed], any
// message that is not size bytes long.
func FixedLengthEncoder(size int) core.Handler {
	if size < 1 {
		return errNotPositive("FixedLengthEncoder", "frame size", size)
	}
	return &sizeChecker{size}
}

// sizeChecker passes on the very message that it was given, so a broadcast is not copied.
type sizeChecker struct{ size int }

func (e *sizeChecker) OnWrite(c *core.Context, msg any) error {
	if buffer, ok := msg.(*core.Buffer); ok && buffer.Len() != e.size {
		return fmt.Errorf("%w: the message has %d bytes, not %d", ErrMalformed, buffer.Len(), e.size)
	}
	c.Write(msg)
	return nil
}

// A LengthField describes frames that state their own length:
//
//	| Offset bytes | the length: Width bytes | length + Adjustment bytes |
//	|<-------------- header ---------------->|<--------- body ---------->|
type LengthField struct {
	// Offset is how many bytes come before the length.
	Offset int
	// Width is the size of the length, an unsigned number of 1 to 8 bytes.
	Width int
	// LittleEndian puts the length's low byte first.
	LittleEndian bool
	// Adjustment is added to the length to give the size of the body. For a
	// length that counts the header too, it is -(Offset + Width).
	Adjustment int
	// KeepHeader makes messages of whole frames rather than of their bodies.
	KeepHeader bool
}

func (f LengthField) validate() error {
	switch {
	case f.Width < 1 || f.Width > 8:
		return fmt.Errorf("the Width must be 1 to 8 bytes, not %d", f.Width)
	case f.Offset < 0 || f.Offset > maxHeader:
		return fmt.Errorf("the Offset must be 0 to %d, not %d", maxHeader, f.Offset)
	case f.Adjustment < -maxHeader || f.Adjustment > maxHeader:
		return fmt.Errorf("the Adjustment must be %d to %d, not %d", -maxHeader, maxHeader, f.Adjustment)
	}
	return nil
}

// shift returns the place, in bits, of the length's i-th byte.
func (f LengthField) shift(i int) int {
	if f.LittleEndian {
		return 8 * i
	}
	return 8 * (f.Width - 1 - i)
}

// LengthFieldDecoder returns a decoder of frames with a length field. maxFrame
// limits the message that it emits, so the header counts only if it is kept.
//
// A frame that is too long gives one error. If a handler takes that, decoding
// goes on behind the frame. A length that gives the body a negative size ends
// the input with [ErrMalformed].
func LengthFieldDecoder(maxFrame int, field LengthField) core.Handler {
	if maxFrame < 1 {
		return errNotPositive("LengthFieldDecoder", "maximum frame size", maxFrame)
	}
	if err := field.validate(); err != nil {
		return fmt.Errorf("codec: LengthFieldDecoder: %w", err)
	}
	header := field.Offset + field.Width
	strip := header
	if field.KeepHeader {
		strip = 0
		if maxFrame < header {
			return fmt.Errorf("codec: LengthFieldDecoder: a maximum of %d bytes leaves no room for a header of %d", maxFrame, header)
		}
	}
	d := newDecoder(maxFrame, strip, func(c *core.Context, in *Input) error {
		if !in.Need(header) {
			return nil
		}
		length := readLength(in.Bytes()[field.Offset:header], field.LittleEndian)
		body := int64(length) + int64(field.Adjustment)
		if length > maxLength || body < 0 {
			return errImpossibleLength(length)
		}
		takeFrame(c, in, strip, int64(header-strip)+body, maxFrame)
		return nil
	})
	d.cutWhole = func(p []byte) (start, end, next int) {
		if len(p) < header {
			return 0, 0, 0
		}
		length := readLength(p[field.Offset:header], field.LittleEndian)
		// p holds no more than the largest frame, so one that lies in it is not too long.
		if body := int64(length) + int64(field.Adjustment); length <= maxLength && 0 <= body && body <= int64(len(p)-header) {
			end = header + int(body)
		}
		return strip, end, end
	}
	return d
}

func readLength(field []byte, littleEndian bool) (length uint64) {
	for i, b := range field {
		if littleEndian {
			length |= uint64(b) << (8 * i)
		} else {
			length = length<<8 | uint64(b)
		}
	}
	return length
}

// LengthFieldEncoder returns the encoder to match [LengthFieldDecoder]. It puts
// the length before each message. With KeepHeader, which an Offset calls for,
// each message starts with its header and the encoder fills in the length.
//
// A message whose length the field cannot hold is refused with [ErrFrameTooLong],
// and one that is too short for the field with [ErrMalformed].
func LengthFieldEncoder(field LengthField) core.Handler {
	if err := field.validate(); err != nil {
		return fmt.Errorf("codec: LengthFieldEncoder: %w", err)
	}
	if field.Offset > 0 && !field.KeepHeader {
		return errors.New("codec: LengthFieldEncoder: an Offset needs KeepHeader, since messages must bring the bytes before the length")
	}
	return &lengthEncoder{field}
}

func (f LengthField) frame(room, msg []byte) (before, field, after []byte, _ error) {
	header := 0
	if f.KeepHeader {
		header = f.Offset + f.Width
	}
	length := int64(len(msg)-header) - int64(f.Adjustment)
	switch {
	case len(msg) < header || length < 0:
		return nil, nil, nil, fmt.Errorf("%w: a message of %d bytes is too short for its length field", ErrMalformed, len(msg))
	case length>>(8*f.Width) != 0:
		return nil, nil, nil, fmt.Errorf("%w: a %d-byte field cannot hold the length %d", ErrFrameTooLong, f.Width, length)
	}
	for i := range f.Width {
		room = append(room, byte(length>>f.shift(i)))
	}
	return msg[:f.Offset], room, msg[header:], nil
}

// VarintDecoder returns a decoder of frames that start with their length as an
// unsigned base-128 varint, as streams of Protocol Buffers do. The length is
// stripped, and does not count towards maxFrame.
//
// A frame that is too long gives one error. If a handler takes that, decoding
// goes on behind the frame. A length that overflows ends the input with
// [ErrMalformed].
func VarintDecoder(maxFrame int) core.Handler {
	if maxFrame < 1 {
		return errNotPositive("VarintDecoder", "maximum frame size", maxFrame)
	}
	d := newDecoder(maxFrame, binary.MaxVarintLen64, func(c *core.Context, in *Input) error {
		switch length, width := binary.Uvarint(in.Bytes()); {
		case width < 0 || width == 0 && len(in.Bytes()) >= binary.MaxVarintLen64:
			return fmt.Errorf("%w: the length overflows 64 bits", ErrMalformed)
		case length > maxLength:
			return errImpossibleLength(length)
		case width > 0:
			takeFrame(c, in, width, int64(length), maxFrame)
		}
		return nil
	})
	d.cutWhole = func(p []byte) (start, end, next int) {
		length, width := binary.Uvarint(p)
		if width > 0 && length <= uint64(min(maxFrame, len(p)-width)) {
			end = width + int(length)
		}
		return width, end, end
	}
	return d
}

// VarintEncoder returns the encoder to match [VarintDecoder].
func VarintEncoder() core.Handler { return &lengthEncoder{varint{}} }

type varint struct{}

func (varint) frame(room, msg []byte) (before, length, after []byte, _ error) {
	return nil, binary.AppendUvarint(room, uint64(len(msg))), msg, nil
}

// takeFrame drops strip bytes and emits the size bytes behind them, once all have
// arrived. It skips a frame that is too long.
func takeFrame(c *core.Context, in *Input, strip int, size int64, maxFrame int) {
	if size > int64(maxFrame) {
		in.Skip(int64(strip) + size)
		c.FireError(fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrFrameTooLong, size, maxFrame))
	} else if total := strip + int(size); in.Need(total) {
		c.FireBytes(in.Next(total)[strip:])
	}
}

func errImpossibleLength(length uint64) error {
	return fmt.Errorf("%w: no frame can have the length %d", ErrMalformed, length)
}
