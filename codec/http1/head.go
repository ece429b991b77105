// This file owns the meaning of a parsed head: its target, and what its fields say
// about the body and the connection (RFC 9112, sections 3.2, 6 and 9.3).

package http1

import (
	"bytes"
	"math"
	"net/url"

	"github.com/gyre/gyre/codec/internal/wire"
)

// unknownLength is the length of a body that is chunked or ends with the connection.
const unknownLength = -1

// head is a parsed request or response head. Its parts are offsets into the
// header's text. That text is the input itself until the head's user copies it.
type head struct {
	header Header
	headFacts
}

// headFacts holds no pointer, so that it is cheap to clear and to copy.
type headFacts struct {
	// Only a request has these. The path and the query lie within the target.
	method, target, path, query, host part
	// Only a response has these.
	status int
	reason part

	length   int64
	declared bool // there is a Content-Length
	chunked  bool
	terms
	http2     bool
	continues bool // the client waits for a 100 before it sends the body
}

// A part is a range of bytes in a head's text.
type part struct{ start, end uint32 }

func partOf(start, end int) part { return part{uint32(start), uint32(end)} }

func (h *head) bytes(p part) []byte { return h.header.text[p.start:p.end] }

func (h *head) hasBody() bool { return h.length != 0 }

func (h *head) version() string {
	switch {
	case h.http2:
		return "HTTP/2.0"
	case h.http10:
		return "HTTP/1.0"
	}
	return "HTTP/1.1"
}

// methodName returns constants for the usual methods, so that they cost no allocation.
func (h *head) methodName() string {
	switch method := h.bytes(h.method); string(method) {
	case "GET":
		return "GET"
	case "POST":
		return "POST"
	case "HEAD":
		return "HEAD"
	case "PUT":
		return "PUT"
	case "DELETE":
		return "DELETE"
	case "PATCH":
		return "PATCH"
	case "OPTIONS":
		return "OPTIONS"
	default:
		return string(method)
	}
}

// adopt makes h a copy of a request that has come over HTTP/2, and checks it.
func (h *head) adopt(r *wire.Request) *ProtocolError {
	fields := &h.header
	fields.text = append(append(fields.text, r.Method...), r.Target...)
	h.http2, h.method, h.target = true, partOf(0, len(r.Method)), partOf(len(r.Method), len(fields.text))
	if r.Fields != nil {
		fields.addAll(r.Fields)
	}
	if len(r.Host) > 0 && !fields.hasKind(fieldHost) {
		fields.addChecked([]byte("Host"), r.Host)
	}
	if len(r.Method) == 0 || span(r.Method, &tokenBytes) < len(r.Method) || len(r.Target) == 0 || targetLength(r.Target) < len(r.Target) {
		return malformed("the method or the target is invalid")
	}
	if string(r.Method) != "CONNECT" { // whose stream has data, though it has no body
		h.length = r.Length
	}
	err := h.interpretRequest()
	h.length = r.Length
	return err
}

// interpretRequest checks a request whose lines are well formed.
func (h *head) interpretRequest() *ProtocolError {
	method := h.bytes(h.method)
	h.connect, h.headOnly = string(method) == "CONNECT", string(method) == "HEAD"
	hosts, err := h.interpretFields(true)
	switch host := h.bytes(h.host); {
	case err != nil:
		return err
	case hosts > 1:
		return malformed("the request has several Host fields")
	case hosts == 0 && !h.http10 && !h.connect:
		return malformed("the request has no Host field")
	case span(host, &hostBytes) < len(host):
		return malformed("the Host field is invalid")
	case h.connect && h.hasBody():
		return malformed("a CONNECT request cannot have a body")
	}
	h.continues = h.continues && h.hasBody() && !h.http10
	return h.interpretTarget()
}

// interpretResponse checks a response to a request with the given terms.
func (h *head) interpretResponse(asked terms) *ProtocolError {
	if h.switches(asked) && asked.connect {
		return nil // Content-Length and Transfer-Encoding must be ignored in a 2xx to CONNECT.
	}
	_, err := h.interpretFields(false)
	switch {
	case err == nil:
	case statusAllowsBody(h.status) && !asked.headOnly:
		return err
	default: // there is no body, whatever the fields say
		h.declared, h.chunked, h.close = false, false, true
	}
	switch {
	case h.status == 101 && !asked.upgrade:
		return malformed("the server switched protocols unasked")
	case !statusAllowsBody(h.status):
		h.length, h.chunked = 0, false
	case !h.declared && !h.chunked:
		h.length, h.close = unknownLength, h.close || !asked.headOnly
	}
	return nil
}

// switches reports whether this response is the last of HTTP on its connection.
func (h *head) switches(asked terms) bool { return asked.switchedBy(h.status) }

// interpretFields records what the fields say about the body and the connection, and
// refuses ambiguous framing. It returns the number of Host fields.
func (h *head) interpretFields(request bool) (hosts int, err *ProtocolError) {
	var keepAlive, upgradeListed, upgradeNamed, coded, otherCoding bool
	for i := range h.header.fields {
		f := &h.header.fields[i]
		if f.kind == fieldOther {
			continue
		}
		switch value := h.header.value(f); f.kind {
		case fieldHost:
			hosts, h.host = hosts+1, part{f.value, f.valueEnd}
		case fieldUpgrade:
			upgradeNamed = upgradeNamed || len(value) > 0
		case fieldExpect:
			h.continues = equalFold(value, "100-continue")
			if request && !h.continues && len(value) > 0 {
				return 0, refusal(417, "the only expectation that can be met is 100-continue")
			}
		case fieldConnection:
			if string(value) == "keep-alive" { // the usual value needs no parsing
				keepAlive, value = true, nil
			}
			for len(value) > 0 {
				var option []byte
				option, value = nextElement(value)
				keepAlive = keepAlive || equalFold(option, "keep-alive")
				h.close = h.close || equalFold(option, "close")
				upgradeListed = upgradeListed || equalFold(option, "upgrade")
			}
		case fieldContentLength:
			length, ok := parseLength(value)
			if !ok {
				return 0, malformed("Content-Length is not a number of bytes")
			}
			if h.declared && length != h.length {
				return 0, malformed("the Content-Length fields disagree")
			}
			h.length, h.declared = length, true
		case fieldTransferEncoding:
			otherCoding = otherCoding || coded || !equalFold(value, "chunked")
			coded = true
		}
	}
	h.close = h.close || h.http10 && !keepAlive
	h.upgrade = upgradeListed && upgradeNamed && !h.http10
	switch {
	case !coded:
	case h.http10:
		return 0, malformed("HTTP/1.0 has no Transfer-Encoding")
	case h.declared:
		return 0, malformed("the message has both Transfer-Encoding and Content-Length")
	case otherCoding:
		return 0, h.refuseCodings()
	default:
		h.length, h.chunked = unknownLength, true
	}
	return hosts, nil
}

// refuseCodings chooses the error for a Transfer-Encoding other than a single "chunked":
// 501 for a coding that is not supported, or 400 for a list that is malformed.
func (h *head) refuseCodings() *ProtocolError {
	unknown, chunked := false, false
	for i := range h.header.fields {
		f := &h.header.fields[i]
		for list := h.header.value(f); f.kind == fieldTransferEncoding && len(list) > 0; {
			var coding []byte
			coding, list = nextElement(list)
			if chunked {
				return malformed("chunked is not the last transfer coding")
			}
			chunked = equalFold(coding, "chunked")
			unknown = unknown || !chunked && len(coding) > 0
		}
	}
	if unknown {
		return refusal(501, "the only transfer coding that is supported is chunked")
	}
	return malformed("Transfer-Encoding has an empty element")
}

func parseLength(digits []byte) (length int64, ok bool) {
	for _, digit := range digits {
		digit -= '0'
		if digit > 9 || length > (math.MaxInt64-int64(digit))/10 {
			return 0, false
		}
		length = length*10 + int64(digit)
	}
	return length, len(digits) > 0
}

// interpretTarget finds the host, path and query in each of the four forms of a target:
// a path, a whole URL, the host and port of CONNECT, and "*".
func (h *head) interpretTarget() *ProtocolError {
	target, start := h.bytes(h.target), int(h.target.start)
	switch {
	case target[0] == '/': // also for CONNECT, as net/rpc and RFC 8441 send it
	case h.connect:
		if u, err := url.ParseRequestURI("http://" + string(target)); err != nil || u.Port() == "" || span(target, &hostBytes) < len(target) {
			return malformed("the target of CONNECT must be a host and a port")
		}
		h.host = h.target
		return nil
	case string(target) == "*":
		if string(h.bytes(h.method)) != "OPTIONS" {
			return malformed("only OPTIONS may have the target *")
		}
	default:
		scheme, rest, found := bytes.Cut(target, []byte("://"))
		host := span(rest, &hostBytes)
		u, err := url.ParseRequestURI(string(target))
		if err != nil || !found || len(u.Scheme) != len(scheme) || host == 0 || host < len(rest) && rest[host] != '/' && rest[host] != '?' {
			return malformed("the target is neither a path nor a URL with a host")
		}
		start += len(target) - len(rest)
		h.host, target, start = partOf(start, start+host), rest[host:], start+host
	}
	for i, b := range target {
		if b == '?' {
			h.query, target = partOf(start+i+1, start+len(target)), target[:i]
			break
		}
		if b == '%' && !isEscape(target[i:]) {
			return malformed("the path has an invalid escape")
		}
	}
	h.path = partOf(start, start+len(target))
	return nil
}

func isEscape(p []byte) bool {
	if len(p) < 3 {
		return false
	}
	_, high := hexValue(p[1])
	_, low := hexValue(p[2])
	return high && low
}
