// This file owns which answers are compressed, and what that does to their fields.

package middleware

import (
	"io"
	"strconv"
	"strings"

	"github.com/gyre/gyre/codec/http1"
)

// minCompressed is the least length that is worth compressing. Less fits one packet anyway.
const minCompressed = 1 << 10

// Gzip returns a handler that calls next, and compresses its answers for clients that accept
// gzip. What next has written is sent whenever it stops writing, so an event stream is not
// delayed. An answer that waits holds no compressor.
//
// It compresses text, JSON, XML, JavaScript, WebAssembly and uncompressed fonts. It leaves
// alone other types, ranges, answers known to be under 1 KiB, and those that have a
// Content-Encoding, a digest or "Cache-Control: no-transform". It adds Vary, makes a
// compressed answer's ETag weak, and removes its Accept-Ranges.
//
// The compressed size of a page can reveal a secret in it to someone who controls other
// text on that page (BREACH). Give such pages "no-transform".
func Gzip(next http1.Handler) http1.Handler {
	if next == nil {
		panic("middleware: Gzip was given a nil handler")
	}
	return func(w http1.ResponseWriter, r *http1.Request) {
		// These are read now, since next may change the request's fields.
		accepted, cached := acceptsGzip(r.Header().Values("Accept-Encoding")), r.Header().Get("If-None-Match")
		w.Transform(func(head *http1.ResponseHead, out io.Writer) io.WriteCloser {
			h := &head.Header
			if head.Status == 304 {
				// A cache updates what it holds from these fields, so they must be those of its copy.
				if tag := h.Get("ETag"); tag != "" && strings.Contains(cached, "W/"+tag) {
					weakenETag(h)
				}
				vary(h)
				return nil
			}
			if !compressible(head) {
				return nil
			}
			vary(h)
			if !accepted {
				return nil
			}
			h.Set("Content-Encoding", "gzip")
			h.Del("Accept-Ranges")
			weakenETag(h)
			return &gzipWriter{out: out}
		})
		next(w, r)
	}
}

func vary(h *http1.Header) {
	if !h.HasToken("Vary", "Accept-Encoding") && !h.HasToken("Vary", "*") {
		h.Add("Vary", "Accept-Encoding")
	}
}

// weakenETag keeps a client from joining a range of the plain bytes to compressed ones.
func weakenETag(h *http1.Header) {
	if tag := h.Get("ETag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		h.Set("ETag", "W/"+tag)
	}
}

func compressible(head *http1.ResponseHead) bool {
	h := &head.Header
	switch {
	case head.Status == 204 || head.Status == 205 || head.Status == 206 || h.Has("Content-Range"):
	case head.ContentLength >= 0 && head.ContentLength < minCompressed:
	case h.Has("Content-Encoding") || h.HasToken("Cache-Control", "no-transform"):
	case h.Has("Content-Digest") || h.Has("Repr-Digest") || h.Has("Digest") || h.Has("Content-MD5"):
	default:
		return compressibleType(h.Get("Content-Type"))
	}
	return false
}

func compressibleType(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	kind, subtype, _ := strings.Cut(strings.ToLower(strings.TrimSpace(mediaType)), "/")
	if strings.HasPrefix(subtype, "grpc") || strings.HasPrefix(subtype, "connect+") {
		return false // these compress each message, and their clients take no Content-Encoding
	}
	switch subtype {
	case "json", "x-ndjson", "jsonl", "xml", "javascript", "x-javascript", "yaml", "wasm", "ttf", "otf":
		return true
	}
	return kind == "text" || strings.HasSuffix(subtype, "+json") || strings.HasSuffix(subtype, "+xml")
}

// acceptsGzip reads Accept-Encoding by RFC 9110, section 12.5.3. A client that sends none
// may be given any coding, but in practice it decodes none.
func acceptsGzip(lists []string) (accepted bool) {
	for _, list := range lists {
		for element := range strings.SplitSeq(strings.ToLower(list), ",") {
			coding, parameter, _ := strings.Cut(element, ";")
			switch strings.TrimSpace(coding) {
			case "gzip", "x-gzip":
				return wanted(parameter)
			case "*":
				accepted = wanted(parameter)
			}
		}
	}
	return accepted
}

// wanted reports whether a coding's parameter, such as "q=0.5", gives it any weight.
func wanted(parameter string) bool {
	_, text, weighted := strings.Cut(parameter, "=")
	if !weighted {
		return true
	}
	weight, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return err == nil && weight > 0
}
