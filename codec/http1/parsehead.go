// This file owns the syntax of heads and trailers (RFC 9112, sections 2 to 5).

package http1

import (
	"bytes"

	"github.com/gyre/gyre/codec/internal/settings"
)

// maxEmptyLines is how many empty lines may come before a head. Old clients send
// one after a body.
const maxEmptyLines = 4

// section is a kind of block of lines that ends with an empty one.
type section uint8

const (
	requestSection section = iota
	responseSection
	trailerSection
)

// A parser reads the messages of one connection. It keeps no bytes. Its caller
// offers the unconsumed bytes again, followed by whatever has arrived since.
//
// A line is judged only once it is whole, so the outcome does not depend on how
// the input was split. A head that comes whole is read once. One that comes in
// pieces has each line checked as it arrives, and is read again at its end.
type parser struct {
	checked    uint32 // how much of an unfinished section is whole, good lines
	searched   uint32 // how far the search for the next line's end has come
	fields     uint32 // how many fields those lines hold
	emptyLines uint8
	body       bodyStage

	overhead  int16 // the excess of chunk framing, which maxChunkOverhead limits
	lenient   bool  // the body is a response's, so only its framing must be sound
	remaining int64 // bytes left of the body or the chunk
	allowance int64 // bytes that the body may still have
}

// readHead consumes n bytes of p, and reports whether they end a head. If so h
// points into p.
func (ps *parser) readHead(p []byte, kind section, h *head, limits *settings.Settings) (n int, done bool, err *ProtocolError) {
	for n < len(p) && !tokenBytes[p[n]] {
		width := lineEnd(p, n)
		switch {
		case width == 0 && p[n] == '\r' && n+1 == len(p):
			return n, false, nil
		case width == 0 || ps.emptyLines == maxEmptyLines:
			// This does not wait for a line, which a peer that speaks TLS may never send.
			return n, false, malformed("the peer does not speak HTTP/1.1")
		}
		n += width
		ps.emptyLines++
	}
	size, err := ps.readSection(p[n:], kind, h, limits)
	if size > 0 {
		ps.emptyLines = 0
	}
	return n + size, size > 0, err
}

// readSection returns the size of the section at the start of p, or zero if it is
// not all there.
func (ps *parser) readSection(p []byte, kind section, h *head, limits *settings.Settings) (size int, err *ProtocolError) {
	p = p[:min(len(p), limits.MaxHead)]
	if ps.searched == 0 || bytes.IndexByte(p[ps.searched:], '\n') >= 0 {
		resumed := ps.checked > 0
		size, err = ps.readLines(p, kind, h, limits)
		if size > 0 && resumed {
			size, err = ps.readLines(p, kind, h, limits)
		}
	}
	switch {
	case size > 0 || err != nil:
	case len(p) < limits.MaxHead:
		ps.searched = uint32(len(p))
	case ps.checked == 0 && kind == requestSection:
		err = overLimit(414, "the request line", int64(limits.MaxHead), "bytes")
	default:
		err = overLimit(431, "the size of the fields", int64(limits.MaxHead), "bytes")
	}
	return size, err
}

// readLines parses the lines that follow those already checked, and records them in h. It
// returns the size of the section, or zero if its end has not arrived.
func (ps *parser) readLines(p []byte, kind section, h *head, limits *settings.Settings) (size int, err *ProtocolError) {
	h.headFacts, h.header.fields, h.header.owner = headFacts{}, h.header.fields[:0], nil
	at, count := int(ps.checked), int(ps.fields)
	next := at
	var fault *ProtocolError
	switch {
	case at > 0:
	case kind == requestSection:
		next, fault = h.readRequestLine(p)
	case kind == responseSection:
		next, fault = h.readStatusLine(p)
	}
	for fault == nil {
		before := len(h.header.fields)
		at = h.header.readUsualFields(p, next, limits.MaxFields-count)
		count += len(h.header.fields) - before
		if width := lineEnd(p, at); width > 0 {
			if width == 1 && kind == trailerSection {
				return 0, errBareLineFeed
			}
			ps.checked, ps.searched, ps.fields = 0, 0, 0
			size = at + width
			h.header.text = p[:size:size]
			return size, nil
		}
		if kind == responseSection && count > 0 && at < len(p) && isBlank(p[at]) {
			next, fault = h.header.readFold(p, at)
			continue
		}
		next, fault = h.header.readField(p, at, kind == responseSection)
		if fault != nil {
			break
		}
		if kind == trailerSection && p[next-2] != '\r' {
			return 0, errBareLineFeed
		}
		count++
		if count > limits.MaxFields {
			return 0, overLimit(431, "the number of fields", int64(limits.MaxFields), "fields")
		}
	}
	if bytes.IndexByte(p[at:], '\n') >= 0 {
		own := *fault
		return 0, &own
	}
	ps.checked, ps.fields = uint32(at), uint32(count)
	return 0, nil
}

// The readers of a line return these for an incomplete line too, and readLines tells the
// two cases apart. They are made once, so that waiting for input allocates nothing.
var (
	errRequestLine  = malformed("the request line is not a method, a target and a version")
	errStatusLine   = malformed("the status line is not a version, a status and a reason")
	errVersion      = refusal(505, "the only versions that are supported are HTTP/1.0 and HTTP/1.1")
	errFieldName    = malformed("a field does not start with a name and a colon")
	errFieldValue   = malformed("a field's value has a control character")
	errBareLineFeed = malformed("a line of a chunked body does not end with CRLF")
)

// lineEnd returns the width of the line ending at p[at], or zero. Like net/http
// it takes a bare line feed for one, as RFC 9112 allows in a head.
func lineEnd(p []byte, at int) int {
	switch {
	case at+1 < len(p) && p[at] == '\r' && p[at+1] == '\n':
		return 2
	case at < len(p) && p[at] == '\n':
		return 1
	}
	return 0
}

const versionLength = len("HTTP/1.1")

// readVersion reads the version at the start of p. It returns garbled if those
// bytes are not a version at all.
func (h *head) readVersion(p []byte, garbled *ProtocolError) *ProtocolError {
	switch {
	case len(p) < versionLength || string(p[:5]) != "HTTP/" || p[5]-'0' > 9 || p[6] != '.' || p[7]-'0' > 9:
		return garbled
	case p[5] != '1':
		return errVersion
	}
	h.http10 = p[7] == '0'
	return nil
}

func (h *head) readRequestLine(p []byte) (next int, fault *ProtocolError) {
	method := span(p, &tokenBytes)
	if method == len(p) || p[method] != ' ' {
		return 0, errRequestLine
	}
	target := method + 1
	end := target + targetLength(p[target:])
	if end == target || end == len(p) || p[end] != ' ' {
		return 0, errRequestLine
	}
	h.method, h.target = partOf(0, method), partOf(target, end)
	const usualEnd = " HTTP/1.1\r\n"
	if next := end + len(usualEnd); next <= len(p) && string(p[end:next]) == usualEnd {
		return next, nil
	}
	next = end + 1 + versionLength
	width := lineEnd(p, next)
	if width == 0 {
		return 0, errRequestLine
	}
	return next + width, h.readVersion(p[end+1:], errRequestLine)
}

func (h *head) readStatusLine(p []byte) (next int, fault *ProtocolError) {
	statusStart := versionLength + 1
	for statusStart < len(p) && p[statusStart] == ' ' {
		statusStart++
	}
	statusEnd, end := statusStart+3, indexControl(p, 0)
	width := lineEnd(p, end)
	if width == 0 || end < statusEnd || p[versionLength] != ' ' || end > statusEnd && p[statusEnd] != ' ' {
		return 0, errStatusLine
	}
	status, ok := parseLength(p[statusStart:statusEnd])
	if !ok || status < 100 {
		return 0, errStatusLine
	}
	h.status, h.reason = int(status), partOf(min(statusEnd+1, end), end)
	return end + width, h.readVersion(p, errStatusLine)
}

// readUsualFields is the fast path beside readField. It adds up to room fields whose lines
// have the usual form: a name of letters and hyphens, a colon, one space, printable ASCII,
// and CRLF. It returns the start of the first line that it has not read.
func (h *Header) readUsualFields(p []byte, at, room int) int {
	fields := h.fields[len(h.fields):min(cap(h.fields), len(h.fields)+room)]
	count := 0
	for ; count < len(fields); count++ {
		colon := at
		for colon+8 <= len(p) {
			if marks := markUnusual(wordAt(p, colon)); marks != 0 {
				colon += firstMarked(marks)
				break
			}
			colon += 8
		}
		if colon == at || colon+2 >= len(p) || string(p[colon:colon+2]) != ": " || p[colon+2] == ' ' {
			break
		}
		// The scan for the line's end starts at the name, not at the colon. It so does not
		// depend on the scan above, and the processor can run both at once.
		end := at
		for end+8 <= len(p) {
			if marks := markUnprintable(wordAt(p, end)); marks != 0 {
				end += firstMarked(marks)
				break
			}
			end += 8
		}
		for end < len(p) && p[end]-' ' < 0x7f-' ' { // the last few bytes of the input
			end++
		}
		if end+2 > len(p) || string(p[end:end+2]) != "\r\n" || p[end-1] == ' ' {
			break
		}
		kind := guessKind(p[at:colon])
		if kind != fieldOther {
			kind = kind.confirm(p[at:colon])
		}
		fields[count].set(at, colon, colon+2, end, kind)
		at = end + 2
	}
	h.fields = h.fields[:len(h.fields)+count]
	return at
}

// readField adds the field whose line starts at p[at]. If sloppy is set, as it is for the
// responses of real devices, spaces may follow the name, unless the field frames the body.
// A name with a space inside it is then marked for Header.tidy to drop.
func (h *Header) readField(p []byte, at int, sloppy bool) (next int, fault *ProtocolError) {
	nameEnd := at + span(p[at:], &tokenBytes)
	if nameEnd == at {
		return 0, errFieldName
	}
	kind := kindOf(p[at:nameEnd])
	colon := nameEnd
	for sloppy && kind != fieldContentLength && kind != fieldTransferEncoding && colon < len(p) && (p[colon] == ' ' || tokenBytes[p[colon]]) {
		if p[colon] != ' ' {
			kind = fieldInvalid
		}
		colon++
	}
	if colon == len(p) || p[colon] != ':' {
		return 0, errFieldName
	}
	start := colon + 1
	for start < len(p) && isBlank(p[start]) {
		start++
	}
	end := indexControl(p, start)
	width := lineEnd(p, end)
	if width == 0 {
		return 0, errFieldValue
	}
	next = end + width
	for end > start && isBlank(p[end-1]) {
		end--
	}
	h.grow().set(at, nameEnd, start, end, kind)
	return next, nil
}

// readFold extends the last field over a continuation line, which only a response
// may have. Header.tidy takes the line break out later.
func (h *Header) readFold(p []byte, at int) (next int, fault *ProtocolError) {
	end := indexControl(p, at)
	width := lineEnd(p, end)
	if width == 0 {
		return 0, errFieldValue
	}
	if len(h.fields) > 0 { // there is none while a head that came in pieces is only being checked
		h.fields[len(h.fields)-1].valueEnd = uint32(end)
	}
	return end + width, nil
}

// readResponse is readHead for a response to a request with the given terms. Once it is all
// there, h owns its memory.
func (ps *parser) readResponse(p []byte, h *head, asked terms, limits *settings.Settings) (n int, done bool, err *ProtocolError) {
	n, done, err = ps.readHead(p, responseSection, h, limits)
	if !done {
		return n, false, err
	}
	h.header.text = append(make([]byte, 0, len(h.header.text)+16), h.header.text...) // with room for a proxy's Via
	h.header.tidy()
	ps.lenient = true
	err = h.interpretResponse(asked)
	if err == nil && !asked.headOnly {
		err = ps.beginBody(h, limits)
	}
	return n, err == nil, err
}

// readRequest is readHead for a request, which it also checks.
func (ps *parser) readRequest(p []byte, h *head, limits *settings.Settings) (n int, done bool, err *ProtocolError) {
	n, done, err = ps.readHead(p, requestSection, h, limits)
	if done {
		err = h.interpretRequest()
	}
	if done && err == nil {
		err = ps.beginBody(h, limits)
	}
	return n, done && err == nil, err
}
