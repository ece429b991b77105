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

// errStarved tells the tls.Conn that no more input has arrived. It is a temporary
// error, since after any other kind a tls.Conn refuses to read again.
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
	position int // how much of the current record has been read
	// undigested is how much has been read since the last plaintext.
	undigested int
}

// Read stops at the end of a record. So no whole record waits unseen inside the
// tls.Conn, and the buffer that it keeps for life never has to hold more than one.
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
	// While the header is incomplete this size is wrong. That does no harm, since it
	// is at least a header's size, and the input ends before that.
	size := recordSize(w.header[:])
	n := copy(p, w.in[:min(len(w.in), size-w.position)])
	w.in, w.undigested = w.in[n:], min(w.undigested+n, maxMessage)
	w.position += n
	if w.position == size {
		w.position = 0
	}
	return n, nil
}

// kept estimates how much unfinished input the tls.Conn holds. A tls.Conn makes room
// for a whole record as soon as it has the header. A long run of records without
// plaintext is taken for a handshake message that the tls.Conn is collecting.
func (w *wire) kept() (size int) {
	size = w.position
	if size >= recordHeaderSize {
		size = recordSize(w.header[:])
	}
	if earlier := w.undigested - w.position; earlier >= maxPlaintext {
		size += earlier
	}
	return size
}

// Write only collects the output. The tls.Conn holds its locks during this call, and
// writing to the pipeline could call into it again and deadlock.
func (w *wire) Write(p []byte) (int, error) {
	w.out.Reserve(len(p))
	w.out.Append(p)
	return len(p), nil
}

func (w *wire) LocalAddr() net.Addr  { return w.ch.LocalAddr() }
func (w *wire) RemoteAddr() net.Addr { return w.ch.RemoteAddr() }

// The channel has its own closing and timeouts, so these calls do nothing.

func (*wire) Close() error                     { return nil }
func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }

func recordSize(header []byte) int {
	return recordHeaderSize + int(binary.BigEndian.Uint16(header[3:]))
}

// decidesHello reports whether a client's first bytes are worth a goroutine: they are
// a whole record, or they cannot start a handshake and so are refused at once.
func decidesHello(p []byte) bool {
	if len(p) < recordHeaderSize {
		return false
	}
	size := recordSize(p)
	return len(p) >= size || p[0] != handshakeRecord || size > recordHeaderSize+maxCiphertext
}
