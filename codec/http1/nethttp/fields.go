// This file owns the fields of an answer: its head, its type and its trailers.

package nethttp

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/gyre/gyre/codec/http1"
)

// noteField looks at a field of the final head, and reports whether to send it.
func (w *response) noteField(name string, values []string) bool {
	first := ""
	if len(values) > 0 {
		first = values[0]
	}
	switch name {
	case "Content-Type":
		w.sniff = false
		return w.status != http.StatusNotModified || w.style != overHTTP1
	case "Content-Encoding":
		w.sniff = w.sniff && first == ""
	case "Content-Length":
		if length, err := strconv.ParseInt(first, 10, 64); err == nil && length >= 0 {
			w.declared = length
		} else {
			w.unmeasured = true
		}
	case "Transfer-Encoding":
		w.noteCoding(first)
	case "Trailer":
		w.trailers = listedNames(values)
	default:
		w.unmeasured = w.unmeasured || w.style == overHTTP1 && strings.HasPrefix(name, http.TrailerPrefix)
	}
	return true
}

// noteCoding follows Content-Length, since fields are noted in the order of their names.
func (w *response) noteCoding(coding string) {
	switch strings.ToLower(coding) {
	case "":
	case "chunked":
		if w.style == overHTTP1 {
			w.declared, w.unmeasured, w.sniff = -1, true, false
		}
	case "identity":
		w.unmeasured, w.sniff = true, false
	default: // without its label, the client would take the coded bytes for the content
		w.err = fmt.Errorf("%w: the transfer coding %q is not supported: use Content-Encoding", http1.ErrInvalidMessage, coding)
		w.abort(w.err)
	}
}

// copyFields adds fields in the order of their names. Like net/http, it drops a name
// that is not a token, and puts spaces for the control characters of a value.
func copyFields(to *http1.Header, from http.Header, wanted func(name string, values []string) bool) {
	names := make([]string, 0, 16)
	for name := range from {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		values := from[name]
		if wanted != nil && !wanted(name, values) || !httpguts.ValidHeaderFieldName(name) {
			continue
		}
		for _, value := range values {
			to.Add(name, withoutControls(value))
		}
	}
}

func withoutControls(value string) string {
	if httpguts.ValidHeaderFieldValue(value) {
		return value
	}
	clean := []byte(value)
	for i, b := range clean {
		if b < ' ' && b != '\t' || b == 0x7f {
			clean[i] = ' '
		}
	}
	return string(clean)
}

// completeHead adds the fields that depend on what has happened since WriteHeader. next is
// the part of the body that follows what is buffered.
func (w *response) completeHead(next []byte) {
	const sniffed = 512
	if start := w.buffered; w.sniff && len(start)+len(next) > 0 {
		if len(start) < sniffed && len(next) > 0 {
			start = slices.Concat(start, next[:min(len(next), sniffed)])
		}
		w.out.Header().Add("Content-Type", http.DetectContentType(start))
	}
	if w.style == overHTTP1 && w.body != nil && w.body.deadline.missed() {
		w.out.Header().Set("Connection", "close") // the rest of the request may never come
	}
}

// trailer returns the trailers that the handler has set, or nil.
func (w *response) trailer() (trailer http.Header) {
	add := func(name string, values []string) {
		if trailer == nil {
			trailer = http.Header{}
		}
		trailer[name] = append(trailer[name], values...)
	}
	for name, values := range w.header {
		if name, prefixed := strings.CutPrefix(name, http.TrailerPrefix); prefixed {
			add(name, values)
		}
	}
	for _, name := range w.trailers {
		if httpguts.ValidTrailerHeader(name) {
			add(name, w.header[name])
		}
	}
	return trailer
}
