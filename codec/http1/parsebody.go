// This file owns the reading of bodies: by length, in chunks, or until the
// connection closes (RFC 9112, sections 6.3 and 7.1).

package http1

import (
	"bytes"

	"github.com/gyre/gyre/codec/internal/settings"
)

const (
	// maxChunkLine bounds a chunk's size and extensions.
	maxChunkLine = 4 << 10
	// maxChunkOverhead keeps a peer from sending endless framing around a small body. Each
	// chunk is allowed 16 bytes of framing and two more for each byte of its data, and this
	// limits the excess over that.
	maxChunkOverhead = 16 << 10
)

type bodyStage uint8

const (
	noBody bodyStage = iota
	inSizedBody
	inBodyUntilClose
	atChunkSize
	inChunk
	atChunkEnd
	inTrailers
)

func (ps *parser) inBody() bool { return ps.body != noBody }

func (ps *parser) beginBody(h *head, limits *settings.Settings) *ProtocolError {
	ps.allowance, ps.overhead = limits.MaxBody, 0
	switch {
	case h.length == 0:
	case h.length > limits.MaxBody:
		return bodyTooLarge(limits.MaxBody)
	case h.length > 0:
		ps.body, ps.remaining = inSizedBody, h.length
	case h.chunked:
		ps.body = atChunkSize
	default:
		ps.body = inBodyUntilClose
	}
	return nil
}

// readBody takes one step through a body. It consumes n bytes of p, or none if it needs
// more input. piece is the content among those bytes. After the last step inBody is false,
// and trailer has been filled.
func (ps *parser) readBody(p []byte, trailer *Header, limits *settings.Settings) (n int, piece []byte, err *ProtocolError) {
	switch ps.body {
	case inSizedBody, inChunk:
		n = int(min(int64(len(p)), ps.remaining))
		ps.remaining -= int64(n)
		if ps.remaining == 0 && ps.body == inChunk {
			ps.body = atChunkEnd
		} else if ps.remaining == 0 {
			ps.body = noBody
		}
		return n, p[:n:n], nil
	case inBodyUntilClose:
		n = int(min(int64(len(p)), ps.allowance))
		if n < len(p) && n == 0 {
			return 0, nil, bodyTooLarge(limits.MaxBody)
		}
		ps.allowance -= int64(n)
		return n, p[:n:n], nil
	case atChunkSize:
		n, err = ps.readChunkSize(p, limits)
	case atChunkEnd:
		if end := p[:min(len(p), 2)]; string(end) != "\r\n"[:len(end)] {
			err = malformed("a chunk is longer than its size says")
		} else if len(end) == 2 {
			n, ps.body = 2, atChunkSize
		}
	case inTrailers:
		var h head
		n, err = ps.readSection(p, trailerSection, &h, limits)
		if n > 0 {
			*trailer, ps.body = h.header.Clone(), noBody
		}
	}
	return n, nil, err
}

func (ps *parser) readChunkSize(p []byte, limits *settings.Settings) (n int, err *ProtocolError) {
	p = p[:min(len(p), maxChunkLine)]
	end := bytes.IndexByte(p[ps.searched:], '\n')
	if end < 0 {
		ps.searched = uint32(len(p))
		if len(p) == maxChunkLine {
			err = overLimit(400, "a chunk's size line", maxChunkLine, "bytes")
		}
		return 0, err
	}
	n, ps.searched = int(ps.searched)+end+1, 0
	line, found := bytes.CutSuffix(p[:n], []byte("\r\n"))
	if !found {
		return 0, errBareLineFeed
	}
	size, extensions, ok := cutChunkSize(line)
	if rest := trimBlanks(extensions); ps.lenient && (len(rest) == 0 || rest[0] == ';' && indexControl(rest, 0) == len(rest)) {
		extensions = nil
	}
	switch {
	case !ok || !areChunkExtensions(extensions):
		return 0, malformed("a chunk does not start with a size and valid extensions")
	case size > uint64(ps.allowance):
		return 0, bodyTooLarge(limits.MaxBody)
	}
	earned := 16 + 2*int(min(size, maxChunkOverhead))
	ps.overhead = int16(max(int(ps.overhead)+n-earned, 0))
	if ps.overhead > maxChunkOverhead {
		return 0, overLimit(400, "the framing of the chunks", maxChunkOverhead, "bytes")
	}
	ps.allowance -= int64(size)
	ps.body, ps.remaining = inChunk, int64(size)
	if size == 0 {
		ps.body = inTrailers
	}
	return n, nil
}

func cutChunkSize(line []byte) (size uint64, rest []byte, ok bool) {
	digits := 0
	for ; digits < len(line); digits++ {
		value, isHex := hexValue(line[digits])
		if !isHex {
			break
		}
		size = size<<4 | uint64(value)
	}
	return size, line[digits:], digits > 0 && digits <= 16
}

// areChunkExtensions checks the whole grammar although extensions are ignored. An
// open quote could make another parser see the line end elsewhere.
func areChunkExtensions(p []byte) bool {
	skipBlanks := func(p []byte) []byte { return bytes.TrimLeft(p, " \t") }
	for len(p) > 0 {
		rest, found := bytes.CutPrefix(skipBlanks(p), []byte(";"))
		rest = skipBlanks(rest)
		name := span(rest, &tokenBytes)
		if !found || name == 0 {
			return false
		}
		p = rest[name:]
		if rest, found := bytes.CutPrefix(skipBlanks(p), []byte("=")); found {
			rest = skipBlanks(rest)
			value := max(span(rest, &tokenBytes), quotedLength(rest))
			if value == 0 {
				return false
			}
			p = rest[value:]
		}
	}
	return true
}

// quotedLength returns the length of the quoted string at the start of p, or zero.
func quotedLength(p []byte) int {
	if len(p) == 0 || p[0] != '"' {
		return 0
	}
	for i, escaped := 1, false; i < len(p) && !isControl(p[i]); i++ {
		if p[i] == '"' && !escaped {
			return i + 1
		}
		escaped = p[i] == '\\' && !escaped
	}
	return 0
}
