// This file owns Block, a list of fields before encoding or after decoding.

package hpack

import "bytes"

// A Block is a list of fields in one piece of memory, which can be used again.
type Block struct {
	text   []byte
	fields []span
	size   int64
	spare  int64 // how many more bytes a decoder may copy for fields that it leaves out
}

// A span locates a field in its block's text.
type span struct {
	name, value, end uint32
	known            Name
	sensitive        bool
}

// Len returns the number of fields.
func (b *Block) Len() int { return len(b.fields) }

// At returns a field's name and value, which last until the block changes.
func (b *Block) At(i int) (name, value []byte) {
	f := &b.fields[i]
	return b.text[f.name:f.value:f.value], b.text[f.value:f.end:f.end]
}

// Text returns all the names and values, one after the other.
func (b *Block) Text() []byte { return b.text }

// Name returns which of the static table's names a field has, or zero.
func (b *Block) Name(i int) Name { return b.fields[i].known }

// Sensitive reports whether a field must never enter a table.
func (b *Block) Sensitive(i int) bool { return b.fields[i].sensitive }

// Size returns the size of the list as SETTINGS_MAX_HEADER_LIST_SIZE counts it. That
// includes the fields that a decoder has left out.
func (b *Block) Size() int64 { return b.size }

// Cap returns about how much memory the block holds.
func (b *Block) Cap() int { return cap(b.text) + 16*cap(b.fields) }

// Reset empties the block, and keeps its memory.
func (b *Block) Reset() { b.text, b.fields, b.size = b.text[:0], b.fields[:0], 0 }

// Add appends a field to b, with its name in lower case.
func Add[Text, Value string | []byte](b *Block, name Text, value Value, sensitive bool) {
	start := len(b.text)
	b.text = append(append(b.text, name...), value...)
	lowered := b.text[start : start+len(name)]
	for i, c := range lowered {
		if c-'A' <= 'Z'-'A' {
			lowered[i] = c + ('a' - 'A')
		}
	}
	b.size += int64(len(name) + len(value) + FieldOverhead)
	b.mark(nameOf(lowered), start, start+len(name), sensitive)
}

// AddKnown is Add for a name of the static table.
func AddKnown[Value string | []byte](b *Block, known Name, value Value) {
	start, name := len(b.text), static[known].name
	b.text = append(append(b.text, name...), value...)
	b.size += int64(len(name) + len(value) + FieldOverhead)
	b.mark(known, start, start+len(name), false)
}

// Extend appends to the value of the last field.
func (b *Block) Extend(p []byte) {
	b.text = append(b.text, p...)
	b.fields[len(b.fields)-1].end = uint32(len(b.text))
	b.size += int64(len(p))
}

// TrimValue removes the blanks around a field's value, and returns what is left.
func (b *Block) TrimValue(i int) []byte {
	_, value := b.At(i)
	length := copy(value, bytes.Trim(value, " \t"))
	b.fields[i].end = b.fields[i].value + uint32(length)
	return value[:length]
}

// DropLast removes the last field.
func (b *Block) DropLast() {
	f := b.fields[len(b.fields)-1]
	b.text, b.fields = b.text[:f.name], b.fields[:len(b.fields)-1]
	b.size -= int64(f.end-f.name) + FieldOverhead
}

// mark makes a field of the end of the text.
func (b *Block) mark(known Name, name, value int, sensitive bool) {
	b.fields = append(b.fields, span{})
	f := &b.fields[len(b.fields)-1]
	f.name, f.value, f.end, f.known, f.sensitive = uint32(name), uint32(value), uint32(len(b.text)), known, sensitive
}

// blockText lets the Huffman decoder append to a block's text.
type blockText Block

func (b *blockText) Write(p []byte) (int, error) {
	b.text = append(b.text, p...)
	return len(p), nil
}
