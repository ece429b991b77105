package websocket

// This file owns the layout of a frame (RFC 6455, section 5.2) and its masking.

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// The first byte of a frame is some of these bits and an opcode.
const (
	finalBit      byte = 0x80
	compressedBit byte = 0x40
	reservedBits  byte = 0x30
	controlBit    byte = 0x08
	opcodeBits    byte = 0x0f

	opContinuation byte = 0x0
	opText         byte = 0x1
	opBinary       byte = 0x2
	opClose        byte = 0x8
	opPing         byte = 0x9
	opPong         byte = 0xa
)

const (
	maskedBit      = 0x80
	lengthIn16Bits = 126
	lengthIn64Bits = 127
	keySize        = 4
	maxHeader      = 10 // bytes, without a key
	maxControl     = 125
)

// A header is the start of a frame. With only four fields it can stay in registers.
type header struct {
	length uint64 // of the payload
	key    uint32 // the masking key, with its first byte lowest
	first  byte   // the flags and the opcode
	size   uint8  // of the header itself, or zero if it has not all arrived
}

func (h header) opcode() byte { return h.first & opcodeBits }
func (h header) masked() bool {
	return h.size == 2+keySize || h.size == 4+keySize || h.size == maxHeader+keySize
}
func (h header) final() bool { return h.first&finalBit != 0 }

// lengthIsValid reports whether the length is in its shortest form, with its top bit clear.
func (h header) lengthIsValid() bool {
	shortest := headerSize(h.length)
	if h.masked() {
		shortest += keySize
	}
	return int(h.size) == shortest && h.length <= math.MaxInt64
}

// parseHeader reads the header at the start of p. It does not check that it is valid.
func parseHeader(p []byte) header {
	if len(p) < 2 {
		return header{}
	}
	length, size := uint64(p[1]&^maskedBit), 2
	switch length {
	case lengthIn16Bits:
		size = 4
		if len(p) < size {
			return header{}
		}
		length = uint64(binary.BigEndian.Uint16(p[2:]))
	case lengthIn64Bits:
		size = maxHeader
		if len(p) < size {
			return header{}
		}
		length = binary.BigEndian.Uint64(p[2:])
	}
	if p[1]&maskedBit == 0 {
		return header{length: length, first: p[0], size: uint8(size)}
	}
	if len(p) < size+keySize {
		return header{}
	}
	return header{length: length, key: binary.LittleEndian.Uint32(p[size:]), first: p[0], size: uint8(size + keySize)}
}

// headerSize returns the size of the shortest unmasked header for a payload,
// which is the only one that is allowed.
func headerSize(length uint64) int {
	switch {
	case length < lengthIn16Bits:
		return 2
	case length <= math.MaxUint16:
		return 4
	}
	return maxHeader
}

// appendHeader appends an unmasked header.
func appendHeader(p []byte, first byte, length int) []byte {
	switch {
	case length < lengthIn16Bits:
		return append(p, first, byte(length))
	case length <= math.MaxUint16:
		return append(p, first, lengthIn16Bits, byte(length>>8), byte(length))
	}
	return binary.BigEndian.AppendUint64(append(p, first, lengthIn64Bits), uint64(length))
}

// frameInPlace makes an unmasked frame of the payload p[start:], by writing its
// header over the bytes before it.
func frameInPlace(p []byte, start int, first byte) []byte {
	frame := p[start-headerSize(uint64(len(p)-start)):]
	appendHeader(frame[:0], first, len(p)-start)
	return frame
}

// mask masks or unmasks p in place, and returns the key for the bytes that follow.
// It works on 64-bit words, which is twice as fast as using subtle.XORBytes.
func mask(p []byte, key uint32) uint32 {
	wide := uint64(key)<<32 | uint64(key)
	le := binary.LittleEndian
	for ; len(p) >= 32; p = p[32:] {
		le.PutUint64(p, le.Uint64(p)^wide)
		le.PutUint64(p[8:], le.Uint64(p[8:])^wide)
		le.PutUint64(p[16:], le.Uint64(p[16:])^wide)
		le.PutUint64(p[24:], le.Uint64(p[24:])^wide)
	}
	for ; len(p) >= 8; p = p[8:] {
		le.PutUint64(p, le.Uint64(p)^wide)
	}
	for i := range p {
		p[i] ^= byte(key)
		key = bits.RotateLeft32(key, -8)
	}
	return key
}
