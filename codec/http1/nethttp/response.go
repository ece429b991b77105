// This file owns the http.ResponseWriter that a handler is given. It joins small writes as
// net/http does, and leaves the rest to the exchange.

package nethttp

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

const (
	// bufferSize is the size of the buffer that joins small writes. An answer that fits it has
	// its Content-Length worked out.
	bufferSize = 4 << 10
	// maxMeasured is that limit over HTTP/1.1. net/http has the same two, so both frame every
	// answer alike.
	maxMeasured = 2 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// These are the values of response.owner, which says who gives the answer.
const (
	unowned int32 = iota
	ownedHere
	ownedElsewhere // the connection is hijacked, or the request delegated
)

type response struct {
	// These are set before the handler runs.
	out    http1.ResponseWriter
	in     *http1.Request
	server *http.Server
	method string
	body   *requestBody // nil if the request has none
	next   *response    // in the workers' queue
	style  style

	// Any goroutine may use these.
	owner    atomic.Int32
	ctx      requestContext
	deadline deadline // of writes
	tunnel   atomic.Pointer[tunnel]
	draining atomic.Pointer[drainWatch]
	stopFile atomic.Pointer[context.CancelFunc] // ends the wait for a file to be sent

	// These belong to the one goroutine at a time that writes.
	header     http.Header
	status     int   // zero until WriteHeader
	declared   int64 // the handler's Content-Length, or -1
	written    int64
	trailers   []string // the names that it has declared
	buffered   []byte   // nil, or the start of one of buffers
	err        error    // why nothing more can be written
	sniff      bool     // Content-Type is to be worked out from the body
	unmeasured bool     // the handler wants no Content-Length worked out
	started    bool     // the head has been sent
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
	if w.style == upgradeOverHTTP2 {
		status = statusForStream(status)
	}
	// The fields are copied now, so the handler's later changes affect only trailers.
	w.status, w.declared = status, -1
	w.sniff = w.bodyAllowed() && !w.switches()
	copyFields(w.out.Header(), w.header, w.noteField)
}

func (w *response) bodyAllowed() bool {
	return w.status >= 200 && w.status != http.StatusNoContent && w.status != http.StatusNotModified
}

// admit checks that size more bytes of body may be written, and counts them.
func (w *response) admit(size int64) error {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.owner.Load() == ownedElsewhere:
		return http.ErrHijacked
	case w.err != nil:
		return w.err
	case size > 0 && !w.bodyAllowed():
		return http.ErrBodyNotAllowed
	case w.declared >= 0 && size > w.declared-w.written:
		return http.ErrContentLength
	}
	w.written += size
	return nil
}

// buffers reports whether size more bytes fit the buffer, which it takes if need be.
func (w *response) buffers(size int) bool {
	total := len(w.buffered) + size
	if total > bufferSize || total > maxMeasured && !w.started && w.style == overHTTP1 {
		return false
	}
	if w.buffered == nil {
		w.buffered = buffers.Get().(*[bufferSize]byte)[:0]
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
		if len(p) >= maxMeasured || !w.buffers(len(p)) {
			return w.send(p)
		}
	}
	w.buffered = append(w.buffered, p...)
	return len(p), nil
}

func (w *response) WriteString(s string) (int, error) {
	if w.err != nil || !w.buffers(len(s)) {
		return w.Write([]byte(s))
	}
	if err := w.admit(int64(len(s))); err != nil {
		return 0, err
	}
	w.buffered = append(w.buffered, s...)
	return len(s), nil
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	if err := w.admit(0); err != nil {
		return err
	}
	return w.drain(nil)
}

func (w *response) EnableFullDuplex() error { return nil }

// drain sends the head and what is buffered. next is the part of the body that will
// follow, and is used only to detect the content type.
func (w *response) drain(next []byte) error {
	if !w.started {
		w.started = true
		w.completeHead(next)
		if err := w.attempt(w.start); err != nil {
			return err
		}
	}
	buffered := w.buffered
	w.buffered = buffered[:0]
	_, err := w.send(buffered)
	return err
}

func (w *response) start() error {
	if w.switches() {
		return w.switchProtocols()
	}
	return w.out.Start(w.status, w.declared)
}

func (w *response) send(p []byte) (n int, err error) {
	err = w.attempt(func() (err error) {
		if w.switches() {
			n, err = w.tunnel.Load().Write(p)
		} else {
			n, err = w.out.Write(p)
		}
		return err
	})
	return n, err
}

// attempt runs a write under the deadline. After a failure every later write fails, the
// buffered ones too, and the handler finds its context ended.
func (w *response) attempt(write func() error) error {
	if w.err != nil {
		return w.err
	}
	w.deadline.enter()
	err := write()
	w.deadline.leave()
	if err != nil {
		w.err = err
		if w.deadline.missed() {
			w.err = os.ErrDeadlineExceeded
		}
		w.ctx.end()
	}
	return w.err
}

// abort gives up the answer, so that the client cannot take a part for the whole.
func (w *response) abort(cause error) {
	w.out.Abort(cause)
	if stop := w.stopFile.Load(); stop != nil {
		(*stop)()
	}
	if t := w.tunnel.Load(); t != nil && t.isSettled() && t.conn != nil && w.owner.Load() == ownedHere {
		t.conn.Channel().Abort(cause)
	}
}

// ReadFrom recognises the part of a file that http.ServeContent copies, and sends it as a
// FileRegion, which can use sendfile. It copies any other reader.
func (w *response) ReadFrom(from io.Reader) (int64, error) {
	limited, _ := from.(*io.LimitedReader)
	region, ok := regionOf(limited)
	if ok {
		w.WriteHeader(http.StatusOK)
	}
	if !ok || w.sniff && !w.started || w.switches() {
		return io.Copy(struct{ io.Writer }{w}, from) // the wrapper hides ReadFrom, which io.Copy would call again
	}
	if err := w.admit(region.Length); err != nil {
		return 0, err
	}
	if err := w.drain(nil); err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	w.stopFile.Store(&stop)
	if err := w.attempt(func() error {
		_, err := w.out.WriteFile(region).Wait(ctx)
		return err
	}); err != nil {
		return 0, err
	}
	limited.N -= region.Length
	_, err := region.File.Seek(region.Length, io.SeekCurrent)
	return region.Length, err
}

// regionOf returns the rest of r as a region, if r reads a file and the rest is larger than
// the write buffer.
func regionOf(r *io.LimitedReader) (region core.FileRegion, ok bool) {
	if r == nil || r.N <= bufferSize {
		return region, false
	}
	file, ok := r.R.(*os.File)
	if !ok {
		return region, false
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	region = core.FileRegion{File: file, Offset: offset, Length: r.N}
	return region, err == nil && region.Validate() == nil
}

// finish ends the answer when the handler has returned. It ignores errors, since the
// exchange reports them.
func (w *response) finish() {
	w.WriteHeader(http.StatusOK)
	if w.owner.Load() == ownedElsewhere {
		return
	}
	if w.switches() {
		_ = w.drain(nil)
		_ = w.lazyTunnel().Close()
		return
	}
	size := int64(len(w.buffered))
	if w.measurable() {
		w.declared = size
	}
	whole := !w.started && w.declared == size
	var trailer http.Header
	if !whole || w.style != overHTTP1 { // HTTP/1.1 has no trailers behind a declared length
		trailer = w.trailer()
	}
	if whole && trailer == nil {
		w.completeHead(nil)
		_ = w.attempt(func() error { return w.out.Respond(w.status, w.buffered) })
	} else if w.drain(nil) == nil {
		copyFields(w.out.Trailer(), trailer, nil)
		_ = w.out.End()
	}
}

// measurable reports whether the buffer holds the whole body of a handler that has returned,
// and its size can serve as the Content-Length. A handler may skip the body for HEAD.
func (w *response) measurable() bool {
	wantsChunks := w.unmeasured || w.trailers != nil && w.style == overHTTP1
	return !w.started && w.declared < 0 && !wantsChunks && (len(w.buffered) > 0 || w.method != http.MethodHead)
}

// release frees what the handler had use of.
func (w *response) release() {
	w.err = http1.ErrAnswered
	w.ctx.end()
	if w.body != nil && w.owner.Load() != ownedElsewhere {
		_ = w.body.Close()
	}
	if t := w.tunnel.Load(); t != nil && w.owner.Load() != ownedElsewhere {
		_ = t.Close() // a refused CONNECT may have a reader that waits for its tunnel
	}
	if w.buffered != nil {
		buffers.Put((*[bufferSize]byte)(w.buffered[:bufferSize]))
		w.buffered = nil
	}
}
