// This file owns the http.ResponseWriter that a handler is given.

package nethttp

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/gyre/gyre/codec/http1"
)

const (
	// maxUnstarted is how much a handler can write and still have its Content-Length
	// worked out. net/http has the same limit, so both frame every answer alike.
	maxUnstarted = 2 << 10
	// bufferSize is the size of the buffer that joins small writes once the head has been sent.
	bufferSize = 4 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// These are the values of response.owner, which says who gives the answer.
const (
	unowned int32 = iota
	ownedHere
	ownedElsewhere // the connection is hijacked, or the request delegated
)

type response struct {
	out    http1.ResponseWriter
	in     *http1.Request
	server *http.Server
	method string
	body   *requestBody
	ctx    requestContext
	owner  atomic.Int32
	next   *response // in the workers' queue

	header   http.Header
	status   int   // zero until WriteHeader
	declared int64 // the handler's Content-Length, or -1
	written  int64
	sniff    bool     // Content-Type is to be worked out from the body
	chunked  bool     // the handler has asked for chunks or trailers
	trailers []string // the names that it has declared
	started  bool     // the head has been sent
	overrun  bool     // the handler has tried to write more than it declared
	finished bool

	memory        *[bufferSize]byte
	buffered      []byte
	writeDeadline time.Time
}

func (w *response) Header() http.Header {
	if w.header == nil {
		w.header = http.Header{}
	}
	return w.header
}

func (w *response) WriteHeader(status int) {
	if w.status != 0 || w.owner.Load() == ownedElsewhere {
		return
	}
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", status))
	}
	if status < 200 && status != http.StatusSwitchingProtocols {
		var fields http1.Header
		copyFields(&fields, w.header, nil)
		_ = w.out.Inform(status, &fields) // if this fails, the next write reports it
		return
	}
	if !w.owner.CompareAndSwap(unowned, ownedHere) {
		return
	}
	// The fields are copied now, so the handler's later changes affect only trailers.
	w.status, w.declared, w.sniff = status, -1, bodyAllowed(status)
	copyFields(w.out.Header(), w.header, w.noteField)
}

// noteField looks at a field of the final head, and reports whether to send it.
func (w *response) noteField(name string, values []string) bool {
	first := ""
	if len(values) > 0 {
		first = values[0]
	}
	switch name {
	case "Content-Type":
		w.sniff = false
		return w.status != http.StatusNotModified
	case "Content-Encoding":
		w.sniff = w.sniff && first == ""
	case "Content-Length":
		if length, err := strconv.ParseInt(first, 10, 64); err == nil && length >= 0 {
			w.declared = length
		}
	case "Transfer-Encoding":
		w.chunked, w.sniff = w.chunked || first == "chunked", w.sniff && first == ""
	case "Trailer":
		w.chunked, w.trailers = true, listedNames(values)
	default:
		w.chunked = w.chunked || strings.HasPrefix(name, http.TrailerPrefix)
	}
	return true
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

func bodyAllowed(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// admit checks that size more bytes of body may be written, and counts them.
func (w *response) admit(size int64) error {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.owner.Load() == ownedElsewhere:
		return http.ErrHijacked
	case w.finished:
		return http1.ErrAnswered
	case size > 0 && (!bodyAllowed(w.status) || w.switches()):
		return http.ErrBodyNotAllowed
	case w.declared >= 0 && size > w.declared-w.written:
		w.overrun = w.method != http.MethodHead
		return http.ErrContentLength
	}
	w.written += size
	return nil
}

// buffers reports whether size more bytes fit the buffer, which it allocates if need be.
func (w *response) buffers(size int) bool {
	total := len(w.buffered) + size
	if total > bufferSize || total > maxUnstarted && !w.started {
		return false
	}
	if w.memory == nil {
		w.memory = buffers.Get().(*[bufferSize]byte)
		w.buffered = w.memory[:0]
	}
	return true
}

func (w *response) Write(p []byte) (int, error) {
	if err := w.admit(int64(len(p))); err != nil {
		return 0, err
	}
	if !w.buffers(len(p)) {
		if err := w.drain(p); err != nil {
			return 0, err
		}
		if len(p) >= maxUnstarted || !w.buffers(len(p)) {
			return w.send(p)
		}
	}
	w.buffered = append(w.buffered, p...)
	return len(p), nil
}

func (w *response) WriteString(s string) (int, error) {
	if w.finished || !w.buffers(len(s)) {
		return w.Write([]byte(s))
	}
	if err := w.admit(int64(len(s))); err != nil {
		return 0, err
	}
	w.buffered = append(w.buffered, s...)
	return len(s), nil
}

// drain sends the head and what is buffered. next is the part of the body that will
// follow, and is used only to detect the content type.
func (w *response) drain(next []byte) error {
	if !w.started {
		w.started = true
		w.detectType(next)
		if err := w.within(func() error { return w.out.Start(w.status, w.declared) }); err != nil {
			return err
		}
	}
	buffered := w.buffered
	w.buffered = buffered[:0]
	_, err := w.send(buffered)
	return err
}

func (w *response) send(p []byte) (n int, err error) {
	err = w.within(func() error {
		n, err = w.out.Write(p)
		return err
	})
	return n, err
}

// within runs a write, and ends the connection if the write deadline passes first.
func (w *response) within(write func() error) error {
	if w.writeDeadline.IsZero() {
		return write()
	}
	expire := func() { w.in.Channel().Abort(os.ErrDeadlineExceeded) }
	left := time.Until(w.writeDeadline)
	if left <= 0 {
		expire()
		return os.ErrDeadlineExceeded
	}
	defer time.AfterFunc(left, expire).Stop()
	return write()
}

func (w *response) detectType(next []byte) {
	const sniffed = 512
	if !w.sniff || len(w.buffered)+len(next) == 0 {
		return
	}
	start := w.buffered
	if len(start) < sniffed && len(next) > 0 {
		start = slices.Concat(start, next[:min(len(next), sniffed)])
	}
	w.out.Header().Add("Content-Type", http.DetectContentType(start))
}

// finish ends the answer when the handler has returned. It ignores errors, since the
// connection reports them.
func (w *response) finish() {
	w.WriteHeader(http.StatusOK)
	switch size := int64(len(w.buffered)); {
	case w.owner.Load() == ownedElsewhere:
	case w.switches():
		if conn, _, err := w.Hijack(); err == nil {
			_ = conn.Close()
		}
	case w.overrun:
		_ = w.drain(nil)
		w.out.Abort(http.ErrContentLength)
	case !w.started && (w.declared == size || w.declared < 0 && !w.chunked && (size > 0 || w.method != http.MethodHead)):
		w.detectType(nil)
		_ = w.within(func() error { return w.out.Respond(w.status, w.buffered) })
	case w.drain(nil) == nil:
		w.copyTrailers()
		_ = w.out.End()
	}
}

func (w *response) copyTrailers() {
	trailers := http.Header{}
	for name, values := range w.header {
		if name, prefixed := strings.CutPrefix(name, http.TrailerPrefix); prefixed {
			trailers[name] = values
		}
	}
	for _, name := range w.trailers {
		if httpguts.ValidTrailerHeader(name) {
			trailers[name] = slices.Concat(trailers[name], w.header[name])
		}
	}
	copyFields(w.out.Trailer(), trailers, nil)
}

func (w *response) release() {
	w.finished = true
	w.ctx.end()
	if w.body != nil {
		w.body.setDeadline(time.Time{})
	}
	if w.memory != nil {
		buffers.Put(w.memory)
		w.memory, w.buffered = nil, nil
	}
}
