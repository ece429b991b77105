package websocket

// This file owns compressing and inflating. A compressor takes about a megabyte, so a
// connection borrows one from a pool for each frame. No more are in use than there are
// loops in the middle of a frame. Loops do not keep their own, because OIO has a loop
// for each connection.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

const (
	// flushTail ends the output of every flush, and is left off a message.
	flushTail = "\x00\x00\xff\xff"
	// finalBlock is an empty last block, at which an inflater stops cleanly.
	finalBlock = "\x01" + flushTail
	// inflateTail is appended to a message before it is inflated.
	inflateTail = flushTail + finalBlock

	// inflaterSize is about what an inflater holds.
	inflaterSize = 128 << 10
	// maxStepInput bounds the input of one step of inflating, which cannot be
	// interrupted. A step ends when it has 32 KiB of output, and real data needs far
	// less input than this for that.
	maxStepInput = 160 << 10
)

// A history is the latest content of the messages that were compressed in one direction.
// Under context takeover the next message may refer to it. A nil history keeps nothing.
type history struct {
	bytes []byte
	limit int
}

func newHistory(terms directionTerms) *history {
	if terms.noTakeover {
		return nil
	}
	return &history{limit: 1 << terms.window()}
}

func (h *history) window() []byte {
	if h == nil {
		return nil
	}
	return h.bytes
}

func (h *history) remember(p []byte) {
	if h == nil {
		return
	}
	p = p[max(len(p)-h.limit, 0):]
	kept := h.bytes[max(len(h.bytes)+len(p)-h.limit, 0):]
	if size := len(kept) + len(p); size > cap(h.bytes) {
		h.bytes = make([]byte, 0, min(2*size, h.limit))
	}
	h.bytes = append(append(h.bytes[:0], kept...), p...)
}

// A deflater compresses one frame at a time.
type deflater struct {
	writer     *flate.Writer
	out        bytes.Buffer
	windowBits uint8
}

var deflaters [maxWindowBits + 1]sync.Pool

func borrowDeflater(windowBits uint8) *deflater {
	if d, ok := deflaters[windowBits].Get().(*deflater); ok {
		return d
	}
	// The constructors fail only for a level or a window that is out of range.
	d := &deflater{windowBits: windowBits}
	if windowBits == maxWindowBits {
		d.writer, _ = flate.NewWriter(nil, flate.BestSpeed)
	} else {
		d.writer, _ = flate.NewWriterWindow(nil, 1<<windowBits)
	}
	return d
}

func (d *deflater) release() { deflaters[d.windowBits].Put(d) }

// frame returns an unmasked frame of p compressed, which is valid until the
// deflater is used again. window is the history that it may refer to. The data ends
// with a flush, so the message's next frame can come from any deflater.
func (d *deflater) frame(first byte, p, window []byte) []byte {
	var room [maxHeader]byte
	d.out.Reset()
	d.out.Write(room[:])
	d.writer.ResetDict(&d.out, window)
	_, _ = d.writer.Write(p) // writing to a bytes.Buffer cannot fail
	_ = d.writer.Flush()
	if first&finalBit != 0 {
		d.out.Truncate(d.out.Len() - len(flushTail))
	}
	return frameInPlace(d.out.Bytes(), maxHeader, first)
}

// An inflater inflates one message, a step at a time.
type inflater struct {
	reader  resettableReader
	source  bytes.Buffer
	offset  int      // how much of the message it has consumed
	history *history // the connection's, or without context takeover the field own
	own     history  // for a message that goes on after a final block
	out     [32 << 10]byte
}

type resettableReader interface {
	io.Reader
	flate.Resetter
}

var inflaters = sync.Pool{New: func() any {
	f := &inflater{own: history{limit: 1 << maxWindowBits}}
	f.reader = flate.NewReader(&f.source).(resettableReader)
	return f
}}

func borrowInflater(earlier *history) *inflater {
	f := inflaters.Get().(*inflater)
	f.offset, f.history, f.own.bytes = 0, earlier, f.own.bytes[:0]
	if earlier == nil {
		f.history = &f.own
	}
	f.restart()
	return f
}

func (f *inflater) release() {
	f.source, f.history = bytes.Buffer{}, nil
	inflaters.Put(f)
}

func (f *inflater) restart() { _ = f.reader.Reset(&f.source, f.history.window()) } // it has no way to fail

// step inflates some more of message, which ends with inflateTail. The output
// is valid until the next step.
func (f *inflater) step(message []byte) (out []byte, done bool, err error) {
	if len(message) == len(inflateTail) {
		return nil, true, nil // some peers compress nothing to nothing
	}
	input := message[f.offset:min(f.offset+maxStepInput, len(message))]
	f.source = *bytes.NewBuffer(input)
	n, err := f.reader.Read(f.out[:])
	f.offset += len(input) - f.source.Len()
	f.history.remember(f.out[:n])

	switch left := len(message) - f.offset; {
	case err == nil:
	case err == io.EOF && left > len(inflateTail):
		f.restart() // blocks may follow a final one
	// The final block was the appended one, the peer's last flush, or the peer's last block.
	case err == io.EOF && (left == 0 || left == len(finalBlock) || left == len(inflateTail)):
		done = true
	case errors.Is(err, io.ErrUnexpectedEOF) && left > 0:
		return nil, false, fmt.Errorf("%w: %d compressed bytes that hold next to nothing", ErrFlood, len(input))
	default:
		return nil, false, fmt.Errorf("%w: a compressed message is corrupt", ErrInvalidData)
	}
	return f.out[:n], done, nil
}
