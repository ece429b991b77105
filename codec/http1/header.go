// This file owns Header, the fields of a head or of trailers.

package http1

import (
	"bytes"
	"iter"
	"slices"

	"github.com/gyre/gyre/codec/internal/wire"
)

// A Header is a list of fields, in their order and spelling. Names are matched
// without regard to case, and fields of one name are never joined. The zero value
// is empty. The strings that it returns are copies, which may be kept.
//
// A name that is not a token, or a value with a control character, is not sent:
// the whole message fails with [ErrInvalidMessage]. Content-Length and
// Transfer-Encoding are left out on sending, since the sender frames the body.
//
// One goroutine at a time may change a Header. A copy made by assignment is independent of
// the original. Clone makes one that also shares no memory with it.
type Header struct {
	text   []byte
	fields []field
	owner  *Header // the Header that may write to text and fields; a copy has another address
}

// own copies the text and fields if h shares them with another Header or with the input.
func (h *Header) own() {
	if h.owner != h {
		h.text = append(make([]byte, 0, len(h.text)+128), h.text...)
		h.fields = append(make([]field, 0, len(h.fields)+4), h.fields...)
		h.owner = h
	}
}

// field locates a name and a value in a header's text.
type field struct {
	name, nameEnd   uint32
	value, valueEnd uint32
	kind            fieldKind
}

// set writes the members one by one. Assigning a literal would build it on the stack
// and read it back at once in wider loads, which stalls the processor.
func (f *field) set(name, nameEnd, value, valueEnd int, kind fieldKind) {
	f.name, f.nameEnd, f.value, f.valueEnd, f.kind = uint32(name), uint32(nameEnd), uint32(value), uint32(valueEnd), kind
}

// grow appends an empty field, and returns it.
func (h *Header) grow() *field {
	h.fields = append(h.fields, field{})
	return &h.fields[len(h.fields)-1]
}

// fieldKind marks the fields that this package acts on, so that their names are
// compared only once.
type fieldKind uint8

const (
	fieldOther fieldKind = iota
	fieldHost
	fieldDate
	fieldExpect
	fieldUpgrade
	fieldConnection
	fieldContentLength
	fieldTransferEncoding
	fieldInvalid // the program has added a name or value that cannot be sent
)

// knownFields finds a field's kind by the length and first letter of its name, which no
// two known names share. That one lookup rules out nearly every other name. knownNames
// has each kind's whole name.
var knownFields, knownNames = func() (kinds [18][32]fieldKind, names [fieldInvalid]string) {
	names = [...]string{
		fieldHost: "Host", fieldDate: "Date", fieldExpect: "Expect", fieldUpgrade: "Upgrade", fieldConnection: "Connection",
		fieldContentLength: "Content-Length", fieldTransferEncoding: "Transfer-Encoding",
	}
	for kind := fieldHost; kind < fieldInvalid; kind++ {
		kinds[len(names[kind])][names[kind][0]%32] = kind
	}
	return kinds, names
}()

func guessKind(name []byte) fieldKind {
	if len(name) >= len(knownFields) {
		return fieldOther
	}
	return knownFields[len(name)][name[0]%32]
}

func kindOf(name []byte) fieldKind {
	if kind := guessKind(name); kind != fieldOther {
		return kind.confirm(name)
	}
	return fieldOther
}

// confirm checks the whole of a name that guessKind has taken for a known one.
func (k fieldKind) confirm(name []byte) fieldKind {
	if known := knownNames[k]; string(name) == known || equalFold(name, known) {
		return k
	}
	return fieldOther
}

func (h *Header) name(f *field) []byte  { return h.text[f.name:f.nameEnd] }
func (h *Header) value(f *field) []byte { return h.text[f.value:f.valueEnd] }

// Len returns the number of fields.
func (h *Header) Len() int { return len(h.fields) }

// Get returns the value of the first field of that name, or "".
func (h *Header) Get(name string) string {
	// This is inlined, so a short value that the caller only compares is not allocated.
	return string(h.first(name))
}

// first returns the value of the first field of that name. It returns nil only if there
// is no such field.
func (h *Header) first(name string) []byte {
	for i := range h.fields {
		if f := &h.fields[i]; equalFold(h.name(f), name) {
			return h.value(f)
		}
	}
	return nil
}

// Has reports whether there is a field of that name, even an empty one.
func (h *Header) Has(name string) bool { return h.first(name) != nil }

// Values returns the values of all the fields of that name.
func (h *Header) Values(name string) (values []string) {
	for i := range h.fields {
		if f := &h.fields[i]; equalFold(h.name(f), name) {
			values = append(values, string(h.value(f)))
		}
	}
	return values
}

// HasToken reports whether a field of that name lists token, in any case, among
// its comma-separated elements, as "Connection: keep-alive, Upgrade" lists "upgrade".
func (h *Header) HasToken(name, token string) bool {
	for i := range h.fields {
		if f := &h.fields[i]; equalFold(h.name(f), name) && listHas(h.value(f), token) {
			return true
		}
	}
	return false
}

// All yields the name and value of each field. The header must not change meanwhile.
func (h *Header) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		all := string(h.text) // one copy serves every field
		for _, f := range h.fields {
			if !yield(all[f.name:f.nameEnd], all[f.value:f.valueEnd]) {
				return
			}
		}
	}
}

// Add appends a field, without the blanks around its value.
func (h *Header) Add(name, value string) {
	h.own()
	start, kind := len(h.text), fieldInvalid
	colon := start + len(name)
	h.text = append(append(append(h.text, name...), ':', ' '), trimBlanks(value)...)
	if isToken(name) && isFieldValue(value) {
		kind = kindOf(h.text[start:colon])
	}
	h.grow().set(start, colon, colon+2, len(h.text), kind)
}

// Set replaces the fields of that name with one.
func (h *Header) Set(name, value string) {
	h.Del(name)
	h.Add(name, value)
}

// Del removes the fields of that name.
func (h *Header) Del(name string) {
	if h.Has(name) { // a copy may share the fields, so they are never changed in place
		h.fields = slices.DeleteFunc(slices.Clone(h.fields), func(f field) bool { return equalFold(h.name(&f), name) })
	}
}

// Clone returns a copy that shares nothing with h.
func (h *Header) Clone() Header {
	if len(h.fields) == 0 {
		return Header{}
	}
	return Header{text: bytes.Clone(h.text), fields: slices.Clone(h.fields)}
}

var hopByHop = [...]string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
	"TE", "Transfer-Encoding", "Upgrade",
}

// EndToEnd returns a copy for a proxy to forward. It lacks the fields that concern
// only one connection: Connection, those that it names, and the others of RFC
// 9110, section 7.6.1.
func (h *Header) EndToEnd() Header { return h.forwarded(h) }

// forwarded is EndToEnd for the fields, or trailers, of the message whose head has these fields.
func (h *Header) forwarded(head *Header) Header {
	var kept Header
	kept.addEndToEnd(h, head, nil)
	return Header{text: kept.text, fields: kept.fields}
}

// connectionOptions returns the names that Connection lists, apart from the usual ones. A set
// keeps their use linear, however many a peer lists.
func (h *Header) connectionOptions() (named map[string]bool) {
	for i := range h.fields {
		f := &h.fields[i]
		for list := h.value(f); f.kind == fieldConnection && len(list) > 0; {
			var name []byte
			name, list = nextElement(list)
			if isHopByHop(name) {
				continue
			}
			if named == nil {
				named = map[string]bool{}
			}
			named[string(bytes.ToLower(name))] = true
		}
	}
	return named
}

// addEndToEnd appends the fields that from.forwarded(head) would keep, less those that drop picks.
func (h *Header) addEndToEnd(from, head *Header, drop func(name []byte) bool) {
	named := head.connectionOptions()
	h.own()
	for i := range from.fields {
		f := &from.fields[i]
		name := from.name(f)
		if isHopByHop(name) || named != nil && named[string(bytes.ToLower(name))] || drop != nil && drop(name) {
			continue
		}
		shift := len(h.text) - int(f.name)
		h.text = append(h.text, from.text[f.name:f.valueEnd]...)
		h.grow().set(int(f.name)+shift, int(f.nameEnd)+shift, int(f.value)+shift, len(h.text), f.kind)
	}
}

func isHopByHop(name []byte) bool {
	return slices.ContainsFunc(hopByHop[:], func(hop string) bool { return equalFold(name, hop) })
}

// check says why the fields cannot be sent, or returns nil.
func (h *Header) check() error {
	for i := range h.fields {
		if f := &h.fields[i]; f.kind == fieldInvalid {
			return invalid("the field %q has an invalid name, or a control character in its value", h.name(f))
		}
	}
	return nil
}

func (h *Header) hasKind(kind fieldKind) bool {
	for i := range h.fields {
		if h.fields[i].kind == kind {
			return true
		}
	}
	return false
}

// seamFields is a Header as a wire format sees it.
type seamFields Header

func (s *seamFields) Len() int { return len(s.fields) }

func (s *seamFields) Field(i int) (name, value []byte) {
	h := (*Header)(s)
	return h.name(&h.fields[i]), h.value(&h.fields[i])
}

// noFields is never changed.
var noFields Header

func fieldsOf(h *Header) wire.Fields {
	if h == nil {
		return nil
	}
	return (*seamFields)(h)
}

// asHeader returns fields as a Header, for reading. It copies only another format's.
func asHeader(fields wire.Fields) *Header {
	switch fields := fields.(type) {
	case nil:
		return &noFields
	case *seamFields:
		return (*Header)(fields)
	}
	h := &Header{}
	h.addAll(fields)
	return h
}

// addAll appends fields that a wire format has checked.
func (h *Header) addAll(fields wire.Fields) {
	for i := range fields.Len() {
		h.addChecked(fields.Field(i))
	}
}

func (h *Header) addChecked(name, value []byte) {
	start := len(h.text)
	h.text = append(append(append(h.text, name...), ':', ' '), value...)
	h.grow().set(start, start+len(name), start+len(name)+2, len(h.text), kindOf(name))
}

// tidy makes the fields of a response fit to be sent on. It drops those with an invalid name,
// moves each colon up to its name, and joins the lines of a folded value with single spaces.
// h must own its text.
func (h *Header) tidy() {
	h.fields = slices.DeleteFunc(h.fields, func(f field) bool { return f.kind == fieldInvalid })
	for i := range h.fields {
		f := &h.fields[i]
		if gap := h.text[f.nameEnd:f.value]; gap[0] != ':' {
			gap[bytes.IndexByte(gap, ':')], gap[0] = ' ', ':'
		}
		if bytes.IndexByte(h.value(f), '\n') < 0 {
			continue
		}
		var lines [][]byte
		for line := range bytes.Lines(h.value(f)) {
			if line := bytes.Trim(line, " \t\r\n"); len(line) > 0 {
				lines = append(lines, line)
			}
		}
		f.valueEnd = f.value + uint32(copy(h.value(f), bytes.Join(lines, []byte{' '})))
	}
}
