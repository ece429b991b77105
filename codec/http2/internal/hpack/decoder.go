// This file owns the decoder.

package hpack

import (
	"errors"

	huffman "golang.org/x/net/http2/hpack"
)

var (
	errCut        = errors.New("a header block ends inside a field")
	errInteger    = errors.New("an integer in a header block is too large")
	errIndex      = errors.New("a header block refers to an entry that is not in the table")
	errHuffman    = errors.New("a string in a header block is not valid Huffman code")
	errLateResize = errors.New("a table size update does not open its header block")
	errInflates   = errors.New("a header block repeats long names far past the limit on its size")
	errTableSize  = errors.New("a table size update is over the limit")
)

// A Decoder decodes the header blocks of one connection, in order. Its zero value is ready.
type Decoder struct{ table table }

// Decode replaces the content of b with the fields of a whole header block. Once b's Size has
// passed limit, further fields are counted but left out, so the table stays in step while
// the memory stays bounded. After an error the decoder is of no more use.
func (d *Decoder) Decode(b *Block, p []byte, limit int) (err error) {
	b.Reset()
	for resizes := 0; len(p) > 0 && p[0]&0xe0 == 0x20 && resizes < 2; resizes++ {
		var size int
		size, p, err = readInteger(p, 5)
		if err != nil {
			return err
		}
		if size > TableSize {
			return errTableSize
		}
		d.table.resize(size)
	}
	// A literal is copied even past the limit, and two bytes of it can stand for a long name.
	b.spare = 2*int64(len(p)) + 16*TableSize
	for len(p) > 0 && err == nil {
		switch first := p[0]; {
		case first&0x80 != 0:
			p, err = d.indexed(b, p, limit)
		case first&0x40 != 0:
			p, err = d.literal(b, p, 6, limit)
		case first&0x20 != 0:
			err = errLateResize
		default:
			p, err = d.literal(b, p, 4, limit)
		}
	}
	return err
}

func (d *Decoder) indexed(b *Block, p []byte, limit int) (rest []byte, err error) {
	index, rest := int(p[0]&0x7f), p[1:]
	if index == 0x7f { // Most fields of most blocks are this one byte, which then costs no call.
		index, rest, err = readInteger(p, 7)
		if err != nil {
			return nil, err
		}
	}
	start := len(b.text)
	if e, found := d.dynamic(index); found {
		b.size += int64(e.end-e.name) + FieldOverhead
		if b.size <= int64(limit) {
			b.text = append(b.text, d.table.text[e.name:e.end]...)
			b.mark(e.known, start, start+int(e.value-e.name), false)
		}
		return rest, nil
	}
	if index == 0 || index >= firstDynamic {
		return nil, errIndex
	}
	f := &static[index]
	b.size += int64(len(f.name) + len(f.value) + FieldOverhead)
	if b.size <= int64(limit) {
		b.text = append(append(b.text, f.name...), f.value...)
		b.mark(nameAt[index], start, start+len(f.name), false)
	}
	return rest, nil
}

// literal decodes a field whose first byte has that many bits for the index of its name.
func (d *Decoder) literal(b *Block, p []byte, bits uint, limit int) (rest []byte, err error) {
	index, rest, err := readInteger(p, bits)
	if err != nil {
		return nil, err
	}
	name, known := len(b.text), Name(0)
	switch e, found := d.dynamic(index); {
	case found:
		b.text, known = append(b.text, d.table.text[e.name:e.value]...), e.known
	case index >= firstDynamic:
		return nil, errIndex
	case index > 0:
		b.text, known = append(b.text, static[index].name...), nameAt[index]
	default:
		rest, err = readString(b, rest)
		if err != nil {
			return nil, err
		}
		known = nameOf(b.text[name:])
	}
	value := len(b.text)
	rest, err = readString(b, rest)
	if err != nil {
		return nil, err
	}
	if bits == 6 {
		d.table.add(known, b.text[name:value], b.text[value:])
	}
	b.size += int64(len(b.text) - name + FieldOverhead)
	if b.size <= int64(limit) {
		b.mark(known, name, value, p[0]&0xf0 == 0x10)
		return rest, nil
	}
	b.spare -= int64(len(b.text) - name)
	b.text = b.text[:name]
	if b.spare < 0 {
		return nil, errInflates
	}
	return rest, nil
}

func (d *Decoder) dynamic(index int) (e entry, found bool) {
	age := index - firstDynamic
	if age < 0 || age >= len(d.table.entries) {
		return entry{}, false
	}
	return d.table.entries[len(d.table.entries)-1-age], true
}

// readString appends a string to the text of b.
func readString(b *Block, p []byte) (rest []byte, err error) {
	if len(p) == 0 {
		return nil, errCut
	}
	length, rest, err := readInteger(p, 7)
	switch {
	case err != nil:
		return nil, err
	case length > len(rest):
		return nil, errCut
	case p[0]&0x80 == 0:
		b.text = append(b.text, rest[:length]...)
	default:
		if _, err := huffman.HuffmanDecode((*blockText)(b), rest[:length]); err != nil {
			return nil, errHuffman
		}
	}
	return rest[length:], nil
}

// readInteger reads an integer that starts in the low bits of p[0]. Four further bytes
// are the most that any length or index needs, and cannot overflow an int.
func readInteger(p []byte, bits uint) (n int, rest []byte, err error) {
	full := 1<<bits - 1
	n = int(p[0]) & full
	if n < full {
		return n, p[1:], nil
	}
	for i, c := range p[1:] {
		if i == 4 {
			return 0, nil, errInteger
		}
		n += int(c&0x7f) << (7 * i)
		if c&0x80 == 0 {
			return n, p[i+2:], nil
		}
	}
	return 0, nil, errCut
}
