// This file owns the rules for the fields of a message (RFC 9113, section 8), in both directions.

package http2

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/codec/internal/wire"
)

// A blockKind says which part of a message a header block is.
type blockKind uint8

const (
	requestHead blockKind = iota
	responseHead
	trailers
)

// A message is a decoded header block that has been checked. It is lent, with its workspace.
// As [wire.Fields] it has the fields that follow the pseudo-fields.
type message struct {
	block  *hpack.Block
	pseudo int // how many pseudo-fields open the block

	// Each of these is nil if it is absent.
	method, scheme, authority, path, protocol, statusText []byte

	status  int
	length  int64 // as declared, or -1
	cookies int
	ends    bool
}

func (m *message) Len() int                         { return m.block.Len() - m.pseudo }
func (m *message) Field(i int) (name, value []byte) { return m.block.At(m.pseudo + i) }

// tooLarge is the one problem that is no breach of the protocol.
const tooLarge = "the fields are over the limit on their size or number"

// parse checks the workspace's block, and returns what is wrong with it, or "".
func (m *message) parse(w *workspace, kind blockKind, ends bool, limits *settings.Settings) (problem string) {
	b := &w.block
	*m = message{block: b, length: -1, ends: ends}
	// The limit on a head counts a field as HTTP/1.1 does, with four bytes around it.
	if b.Size() > int64(listLimit(limits)) || b.Size()-int64(b.Len())*(hpack.FieldOverhead-4) > int64(limits.MaxHead) {
		return tooLarge
	}
	problem = m.checkFields(kind)
	if problem != "" {
		return problem
	}
	if m.Len()-max(m.cookies-1, 0) > limits.MaxFields {
		return tooLarge
	}
	return m.checkHead(kind)
}

// checkOutbound applies the same rules to a block that a program has filled.
func (m *message) checkOutbound(b *hpack.Block, kind blockKind, ends bool) error {
	*m = message{block: b, length: -1, ends: ends}
	problem := m.checkFields(kind)
	if problem == "" {
		problem = m.checkHead(kind)
	}
	if problem != "" {
		return invalid(problem)
	}
	return nil
}

func invalid(problem string) error { return fmt.Errorf("%w: %s", http1.ErrInvalidMessage, problem) }

func (m *message) checkFields(kind blockKind) (problem string) {
	b := m.block
	if hasControl(b.Text()) {
		return "a field has a control character"
	}
	for i := range b.Len() {
		name, value := b.At(i)
		if len(value) > 0 && (isBlank(value[0]) || isBlank(value[len(value)-1])) {
			if kind == requestHead {
				return "a field's value starts or ends with a blank"
			}
			value = b.TrimValue(i) // Real servers send such values.
		}
		if len(name) > 0 && name[0] == ':' {
			place := m.placeOf(b.Name(i), name, kind)
			if place == nil || *place != nil || i != m.pseudo {
				return "a pseudo-field is unknown, repeated or out of place"
			}
			*place = value
			m.pseudo++
		} else if problem = m.noteField(b.Name(i), name, value); problem != "" {
			return problem
		}
	}
	return ""
}

func (m *message) placeOf(known hpack.Name, name []byte, kind blockKind) *[]byte {
	switch {
	case kind == responseHead && known == hpack.Status:
		return &m.statusText
	case kind != requestHead:
	case known == hpack.Method:
		return &m.method
	case known == hpack.Scheme:
		return &m.scheme
	case known == hpack.Authority:
		return &m.authority
	case known == hpack.Path:
		return &m.path
	case string(name) == ":protocol":
		return &m.protocol
	}
	return nil
}

func (m *message) noteField(known hpack.Name, name, value []byte) (problem string) {
	switch known {
	case hpack.Cookie:
		m.cookies++
	case hpack.Host:
		if m.authority == nil {
			m.authority = value
		} else if !bytes.EqualFold(m.authority, value) {
			return "the Host field and :authority disagree"
		}
	case hpack.ContentLength:
		length, err := strconv.ParseUint(string(value), 10, 63)
		if err != nil || m.length >= 0 && m.length != int64(length) {
			return "Content-Length is not one number of bytes"
		}
		m.length = int64(length)
	case 0, hpack.TransferEncoding:
		if !isName(name) {
			return "a field's name is not a token in lower case"
		}
		if concernsConnection(name, value) {
			return "a field concerns the connection, which HTTP/2 forbids"
		}
	}
	return ""
}

func concernsConnection(name, value []byte) bool {
	switch string(name) {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return true
	case "te":
		return !strings.EqualFold(string(value), "trailers")
	}
	return false
}

func (m *message) isConnect() bool { return string(m.method) == "CONNECT" }

func (m *message) checkHead(kind blockKind) (problem string) {
	switch {
	case kind == trailers:
		if !m.ends {
			return "trailers do not end their stream"
		}
	case kind == responseHead:
		m.status, _ = strconv.Atoi(string(m.statusText))
		if len(m.statusText) != 3 || m.status < 100 || m.status == 101 || m.status < 200 && m.ends {
			return "a response has no valid :status"
		}
	case len(m.method) == 0:
		return "a request has no :method"
	case m.isConnect() && m.protocol == nil:
		if m.scheme != nil || m.path != nil || len(m.authority) == 0 {
			return "CONNECT must have an :authority, and neither :scheme nor :path"
		}
	case m.protocol != nil && (!m.isConnect() || len(m.protocol) == 0):
		return "only CONNECT may name a :protocol"
	case len(m.scheme) == 0 || len(m.path) == 0 || m.path[0] != '/' && string(m.path) != "*":
		return "a request has no :scheme, or no valid :path"
	case m.ends && m.length > 0:
		return wrongLength
	}
	return ""
}

const wrongLength = "the body is not as long as its Content-Length"

// forExchange rewrites the fields of a request as HTTP/1.1 would have them, if they differ:
// with one Cookie, and with the protocol of an extended CONNECT as Upgrade.
func (m *message) forExchange(spare *hpack.Block) {
	if m.cookies < 2 && m.protocol == nil {
		return
	}
	spare.Reset()
	for i := range m.Len() {
		switch name, value := m.Field(i); {
		case string(name) != "cookie":
		case spare.Len() == 0:
			hpack.Add(spare, name, value, false)
		default:
			spare.Extend([]byte("; "))
			spare.Extend(value)
		}
	}
	for i := range m.Len() {
		if name, value := m.Field(i); string(name) != "cookie" {
			hpack.Add(spare, name, value, false)
		}
	}
	if m.protocol != nil {
		hpack.Add(spare, "upgrade", m.protocol, false)
	}
	m.block, m.pseudo = spare, 0
}

// addField adds a program's field to an outbound block, unless HTTP/2 forbids it or the
// sender writes it itself.
func addField[Text string | []byte](b *hpack.Block, name, value Text) {
	hpack.Add(b, name, value, false)
	if name, value := b.At(b.Len() - 1); concernsConnection(name, value) || b.Name(b.Len()-1) == hpack.ContentLength {
		b.DropLast()
	}
}

func addFields(b *hpack.Block, fields wire.Fields) {
	if fields != nil {
		for i := range fields.Len() {
			name, value := fields.Field(i)
			addField(b, name, value)
		}
	}
}

func addNumber(b *hpack.Block, name hpack.Name, number int64) {
	var digits [20]byte
	hpack.AddKnown(b, name, strconv.AppendInt(digits[:0], number, 10))
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// nameBytes marks the bytes that a field's name may have.
var nameBytes = func() (allowed [256]bool) {
	for c := range 256 {
		allowed[c] = 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("!#$%&'*+-.^_`|~", byte(c)) >= 0
	}
	return allowed
}()

func isName(p []byte) bool {
	for _, c := range p {
		if !nameBytes[c] {
			return false
		}
	}
	return len(p) > 0
}

// hasControl reports whether p has a control character other than a tab. It skips eight bytes
// at a time while none of them is below a space or above a tilde.
func hasControl(p []byte) bool {
	const each = 0x0101010101010101
	for len(p) >= 8 {
		word := binary.LittleEndian.Uint64(p)
		if ((word-' '*each)|(word+each)|word)&(0x80*each) != 0 {
			break
		}
		p = p[8:]
	}
	for _, c := range p {
		if c < ' ' && c != '\t' || c == 0x7f {
			return true
		}
	}
	return false
}
