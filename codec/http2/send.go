// This file owns a connection's output: making frames, and sharing the connection fairly
// among the streams that have data to send.

package http2

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/wire"
)

// maxBatch is about how much data goes to the channel in one write.
const maxBatch = 256 << 10

// A workspace is the memory for handling one header block or making one write. It is pooled,
// so an idle connection holds none.
type workspace struct {
	block, spare hpack.Block
	message      message
	request      wire.Request
	unused       *serverStream
	out          []byte
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

func newWorkspace() *workspace { return workspaces.Get().(*workspace) }

func (w *workspace) release() {
	if w.block.Cap()+cap(w.out) <= 4*maxBatch {
		w.block.Reset()
		workspaces.Put(w)
	}
}

// flush writes the frames that have been made in w.
func (n *conn) flush(w *workspace) {
	if len(w.out) > 0 && n.stage != closed {
		n.c.WriteBytes(w.out)
	}
	w.out = w.out[:0]
}

func (n *conn) sendFrame(kind FrameType, flags uint8, stream uint32, payload []byte) {
	w := newWorkspace()
	w.out = append(appendFrameHeader(w.out, kind, flags, stream, len(payload)), payload...)
	n.flush(w)
	w.release()
}

// sendNumber sends a frame whose payload is one number.
func (n *conn) sendNumber(kind FrameType, stream, number uint32) {
	var payload [4]byte
	n.sendFrame(kind, 0, stream, binary.BigEndian.AppendUint32(payload[:0], number))
}

func (n *conn) sendReset(stream uint32, code Code) {
	n.lastReset = max(n.lastReset, stream)
	n.sendNumber(FrameRSTStream, stream, uint32(code))
}

// appendBlock makes frames of the workspace's block. They must be flushed before any other
// block is encoded, since the peer's table follows the order on the wire.
func (s *stream) appendBlock(w *workspace, ends bool) {
	start := len(w.out)
	w.out = s.conn.encoder.Append(appendFrameHeader(w.out, 0, 0, 0, 0), &w.block)
	kind, flags := FrameHeaders, uint8(0)
	if ends {
		flags, s.outputEnded = FlagEndStream, true
	}
	if size := len(w.out) - start - frameHeaderSize; size <= maxPayload {
		appendFrameHeader(w.out[:start], kind, flags|FlagEndHeaders, s.id, size)
		return
	}
	encoded := slices.Clone(w.out[start+frameHeaderSize:])
	w.out = w.out[:start]
	for len(encoded) > 0 {
		size := min(len(encoded), maxPayload)
		if size == len(encoded) {
			flags |= FlagEndHeaders
		}
		w.out = append(appendFrameHeader(w.out, kind, flags, s.id, size), encoded[:size]...)
		kind, flags, encoded = FrameContinuation, 0, encoded[size:]
	}
}

// sendEnd ends the stream's output, with trailers unless that is nil or empty.
func (s *stream) sendEnd(trailer *hpack.Block) {
	if s.gone || s.outputEnded {
		return
	}
	w := newWorkspace()
	if trailer != nil && trailer.Len() > 0 {
		w.block = *trailer
		s.appendBlock(w, true)
	} else {
		w.out, s.outputEnded = appendFrameHeader(w.out, FrameData, FlagEndStream, s.id, 0), true
	}
	s.finishWrite(w)
}

// finishWrite flushes and releases w, and retires a stream that has ended both ways.
func (s *stream) finishWrite(w *workspace) {
	s.conn.flush(w)
	w.release()
	if s.outputEnded && s.inputEnded {
		s.retire()
	}
}

// room returns how much data both windows allow.
func (s *stream) room() int { return int(max(min(s.sendWindow, s.conn.sendWindow), 0)) }

// appendData makes frames of p, which the windows allow. ends says that the stream ends with p.
func (s *stream) appendData(w *workspace, p []byte, ends bool) {
	s.sendWindow -= int32(len(p))
	s.conn.sendWindow -= int32(len(p))
	for len(p) > 0 {
		size, flags := min(len(p), maxPayload), uint8(0)
		if ends && size == len(p) {
			flags, s.outputEnded = FlagEndStream, true
		}
		w.out = append(appendFrameHeader(w.out, FrameData, flags, s.id, size), p[:size]...)
		p = p[size:]
		s.conn.noise.refund(noisePerUse)
	}
}

// sendAtOnce sends as much of p as need not wait its turn, and returns the rest. The caller
// flushes w. A body that fits one frame waits neither for other streams nor for the channel,
// so large answers do not delay small ones.
func (s *stream) sendAtOnce(w *workspace, p []byte, ends bool) (rest []byte) {
	n := s.conn
	if len(p) <= min(maxPayload-int(s.overtaken), s.room()) {
		s.overtaken += int32(len(p))
		s.appendData(w, p, ends)
		return nil
	}
	s.overtaken = maxPayload
	for len(p) > 0 && s.room() > 0 && len(n.starved) == 0 && n.c.Channel().Writable() {
		size := min(len(p), s.room(), maxBatch)
		s.appendData(w, p[:size], ends && size == len(p))
		n.flush(w)
		p = p[size:]
	}
	return p
}

// feedStarved lets the child that has waited longest for the connection's window try again. As
// it leaves the list, it calls the next. Package core has them take turns at the channel itself.
func (n *conn) feedStarved() {
	if n.sendWindow > 0 && len(n.starved) > 0 {
		n.starved[0].resume()
	}
}
