// This file owns the encoder, and its choice of the fields that enter its table.

package hpack

import (
	"slices"
	"unsafe"

	huffman "golang.org/x/net/http2/hpack"
)

// An Encoder encodes the header blocks of one connection, which must be sent in the
// same order. Its zero value is ready.
type Encoder struct {
	table table
	// The peer has yet to hear that the table was resized, and how small it was meanwhile.
	resized  bool
	smallest uint16
}

// SetLimit takes the peer's SETTINGS_HEADER_TABLE_SIZE.
func (e *Encoder) SetLimit(limit uint32) {
	size := uint16(min(limit, TableSize))
	if int(size) == e.table.limit() {
		return
	}
	if !e.resized || size < e.smallest {
		e.resized, e.smallest = true, size
	}
	e.table.resize(int(size))
}

// Append appends the encoding of b to out.
func (e *Encoder) Append(out []byte, b *Block) []byte {
	if e.resized {
		e.resized = false
		if int(e.smallest) < e.table.limit() {
			out = appendInteger(out, 0x20, 5, int(e.smallest))
		}
		out = appendInteger(out, 0x20, 5, e.table.limit())
	}
	for i := range b.fields {
		f := &b.fields[i]
		if index := e.find(f.known, b.text[f.name:f.value], b.text[f.value:f.end]); index != 0 && !f.sensitive {
			out = appendInteger(out, 0x80, 7, index)
		} else {
			out = e.appendLiteral(out, b, i)
		}
	}
	return out
}

// find returns the index of a field, or zero.
func (e *Encoder) find(known Name, name, value []byte) (index int) {
	for index := int(known); index < len(static) && nameAt[index] == known && static[index].value != ""; index++ {
		if static[index].value == string(value) {
			return index
		}
	}
	if habits[known] == varying {
		return 0
	}
	text, entries := e.table.text, e.table.entries
	for i := len(entries) - 1; i >= 0; i-- {
		f := &entries[i]
		if f.known == known && string(text[f.value:f.end]) == string(value) && (known != 0 || string(text[f.name:f.value]) == string(name)) {
			return firstDynamic + len(entries) - 1 - i
		}
	}
	return 0
}

// findName returns an index of a name that is not in the static table, or zero.
func (e *Encoder) findName(name []byte) (index int) {
	for i, f := range slices.Backward(e.table.entries) {
		if string(e.table.text[f.name:f.value]) == string(name) {
			return firstDynamic + len(e.table.entries) - 1 - i
		}
	}
	return 0
}

func (e *Encoder) appendLiteral(out []byte, b *Block, i int) []byte {
	name, value := b.At(i)
	known := b.Name(i)
	index := int(known)
	if index == 0 {
		index = e.findName(name)
	}
	// A short cookie could be guessed by whoever shares the connection and sees its sizes.
	switch habit := habits[known]; {
	case b.Sensitive(i) || habit == secret || habit == secretIfShort && len(value) < 20:
		out = appendInteger(out, 0x10, 4, index)
	case habit == varying || len(name)+len(value)+FieldOverhead > e.table.limit()/2:
		out = appendInteger(out, 0, 4, index)
	default:
		out = appendInteger(out, 0x40, 6, index)
		e.table.add(known, name, value)
	}
	if index == 0 {
		out = appendString(out, name)
	}
	return appendString(out, value)
}

// A habit says why the values of a name are kept out of the table.
type habit uint8

const (
	varying habit = iota + 1 // they seldom repeat, and would push out those that do
	secret
	secretIfShort
)

var habits = func() (byIndex [len(static)]habit) {
	for index, f := range static {
		switch f.name {
		case ":path", "age", "content-length", "content-range", "etag", "if-modified-since", "if-none-match", "last-modified", "location", "range":
			byIndex[index] = varying
		case "authorization", "proxy-authorization":
			byIndex[index] = secret
		case "cookie", "set-cookie":
			byIndex[index] = secretIfShort
		}
	}
	return byIndex
}()

func appendString(out, p []byte) []byte {
	s := unsafe.String(unsafe.SliceData(p), len(p)) // The Huffman functions keep nothing.
	if coded := huffman.HuffmanEncodeLength(s); coded < uint64(len(s)) {
		return huffman.AppendHuffmanString(appendInteger(out, 0x80, 7, int(coded)), s)
	}
	return append(appendInteger(out, 0, 7, len(s)), s...)
}

// appendInteger appends n, starting in the low bits of a byte whose high bits are prefix.
func appendInteger(out []byte, prefix byte, bits uint, n int) []byte {
	full := 1<<bits - 1
	if n < full {
		return append(out, prefix|byte(n))
	}
	out = append(out, prefix|byte(full))
	for n -= full; n >= 0x80; n >>= 7 {
		out = append(out, byte(n)|0x80)
	}
	return append(out, byte(n))
}
