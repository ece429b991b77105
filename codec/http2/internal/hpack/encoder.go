// This file owns the encoder, and its choice of the fields that enter its table.

package hpack

import (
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
		name, value := b.At(i)
		out = e.appendField(out, name, value, b.fields[i].sensitive)
	}
	return out
}

func (e *Encoder) appendField(out, name, value []byte, sensitive bool) []byte {
	index, whole := findStatic(name, value)
	habit := habits[index]
	// A short cookie could be guessed by whoever shares the connection and sees its sizes.
	sensitive = sensitive || habit == secret || habit == secretIfShort && len(value) < 20
	indexable := !sensitive && habit != varying && len(name)+len(value)+FieldOverhead <= e.table.limit()/2
	if indexable && !whole {
		index, whole = e.findDynamic(name, value, index)
	}
	switch {
	case sensitive:
		out = appendInteger(out, 0x10, 4, index)
	case whole:
		return appendInteger(out, 0x80, 7, index)
	case indexable:
		out = appendInteger(out, 0x40, 6, index)
		e.table.add(name, value)
	default:
		out = appendInteger(out, 0, 4, index)
	}
	if index == 0 {
		out = appendString(out, name)
	}
	return appendString(out, value)
}

// findDynamic returns the index of a field, or else one of its name, which is named if
// that is not zero.
func (e *Encoder) findDynamic(name, value []byte, named int) (index int, whole bool) {
	text, entries := e.table.text, e.table.entries
	for age := range entries {
		f := entries[len(entries)-1-age]
		if named != 0 && int(f.end-f.value) != len(value) || string(text[f.name:f.value]) != string(name) {
			continue
		}
		if string(text[f.value:f.end]) == string(value) {
			return firstDynamic + age, true
		}
		if named == 0 {
			named = firstDynamic + age
		}
	}
	return named, false
}

// staticByLength lists the static table's indexes by the length of their names.
var staticByLength = func() (lists [28][]uint8) {
	for index := 1; index < len(static); index++ {
		length := len(static[index].name)
		lists[length] = append(lists[length], uint8(index))
	}
	return lists
}()

// findStatic returns the index of a field, or else the first of its name, or zero.
func findStatic(name, value []byte) (index int, whole bool) {
	if len(name) >= len(staticByLength) {
		return 0, false
	}
	for _, i := range staticByLength[len(name)] {
		f := &static[i]
		if f.name[len(f.name)-1] != name[len(name)-1] || f.name != string(name) {
			continue
		}
		if f.value == string(value) {
			return int(i), true
		}
		if index == 0 {
			index = int(i)
		}
	}
	return index, false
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
