// This file owns the net.Conn under a tls.Conn, which moves bytes and never blocks the loop.

package handler

import (
	"encoding/binary"
	"net"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytequeue"
)

const (
	recordHeaderSize = 5
	maxPlaintext     = 16 << 10
	maxCiphertext    = maxPlaintext + 2048
	handshakeRecord  = 22
	// maxMessage is the most that a tls.Conn collects of one message of the protocol.
	maxMessage = 256 << 10
)

// errStarved is temporary, which is the one kind of error that leaves a
// tls.Conn able to read on.
var errStarved error = starvedError{}

type starvedError struct{}

func (starvedError) Error() string   { return "gyre: no more TLS input yet" }
func (starvedError) Timeout() bool   { return true }
func (starvedError) Temporary() bool { return true }

// wire is the net.Conn under a tls.Conn. It belongs to the handshake's goroutine
// during a turn, and otherwise to the loop.
type wire struct {
	ch  *core.Channel
	in  []byte
	out bytequeue.Queue
	// await, during the handshake, returns when there is more input.
	await func() error

	header   [recordHeaderSize]byte
	position int // in the current record
	// undigested is how much has been read since the last plaintext.
	undigested int
}

// Read stops at the end of a record. The tls.Conn thus never has a whole one in
// store, and its buffer, which it keeps for life, grows no larger than one.
func (w *wire) Read(p []byte) (int, error) {
	for len(w.in) == 0 {
		if w.await == nil {
			return 0, errStarved
		}
		if err := w.await(); err != nil {
			return 0, err
		}
	}
	if w.position < recordHeaderSize {
		copy(w.header[w.position:], w.in)
	}
	// While the header is incomplete this size is stale, but beyond the input.
	size := recordSize(w.header[:])
	n := copy(p, w.in[:min(len(w.in), size-w.position)])
	w.in, w.undigested = w.in[n:], min(w.undigested+n, maxMessage)
	if w.position += n; w.position == size {
		w.position = 0
	}
	return n, nil
}

// kept returns about how much unfinished input the tls.Conn holds. It makes room
// for a whole record as soon as it has the header. A long run of records without
// plaintext is taken for parts of a message that it is collecting.
func (w *wire) kept() (size int) {
	if size = w.position; size >= recordHeaderSize {
		size = recordSize(w.header[:])
	}
	if earlier := w.undigested - w.position; earlier >= maxPlaintext {
		size += earlier
	}
	return size
}

// Write only collects. The tls.Conn holds its locks now, and the pipeline might
// come back to it.
func (w *wire) Write(p []byte) (int, error) {
	w.out.Reserve(len(p))
	w.out.Append(p)
	return len(p), nil
}

func (w *wire) LocalAddr() net.Addr  { return w.ch.LocalAddr() }
func (w *wire) RemoteAddr() net.Addr { return w.ch.RemoteAddr() }

// The channel has its own closing and timeouts, so a tls.Conn's come to nothing.

func (*wire) Close() error                     { return nil }
func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }

func recordSize(header []byte) int {
	return recordHeaderSize + int(binary.BigEndian.Uint16(header[3:]))
}

// decidesHello reports whether a client's first bytes are a whole record, or
// cannot become one that starts a handshake.
func decidesHello(p []byte) bool {
	if len(p) < recordHeaderSize {
		return false
	}
	size := recordSize(p)
	return len(p) >= size || p[0] != handshakeRecord || size > recordHeaderSize+maxCiphertext
}
