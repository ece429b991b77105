// This file owns inbound header blocks: gathering one, and finding the stream that it is for.

package http2

import (
	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http2/internal/hpack"
)

// blockStart is what a HEADERS frame says besides its fields.
type blockStart struct {
	stream        uint32
	ends          bool
	selfDependent bool
}

// An openBlock is a header block whose last frame has yet to come.
type openBlock struct {
	blockStart
	fragments codec.Store
	counted   int
}

func (n *conn) receiveHeaders(f *Frame) *Error {
	start := blockStart{stream: f.Stream, ends: f.has(FlagEndStream)}
	from, to := f.contentBounds()
	if f.has(FlagPriority) {
		start.selfDependent = read31(f.Payload[from-5:]) == f.Stream
	}
	if n.isIdle(f.Stream) && (n.isClient() || f.Stream%2 == 0) {
		return notOpened(f)
	}
	if f.has(FlagEndHeaders) {
		return n.receiveBlock(start, f.Payload[from:to])
	}
	n.block = &openBlock{blockStart: start}
	return n.continueBlock(f)
}

func (n *conn) continueBlock(f *Frame) *Error {
	b, ch, fragment := n.block, n.c.Channel(), f.Content()
	b.counted += max(len(fragment), leastFragment)
	if limit := blockLimit(n.limits); b.counted > limit {
		return overLimit(0, CodeEnhanceYourCalm, "a header block with its CONTINUATION frames", limit)
	}
	b.fragments.Append(ch, fragment)
	if !f.has(FlagEndHeaders) {
		return nil
	}
	n.block = nil
	defer b.fragments.Reset(ch)
	return n.receiveBlock(b.blockStart, b.fragments.Bytes())
}

// receiveBlock decodes every block, even one for a stream that is refused or gone, since
// each may change the table.
func (n *conn) receiveBlock(start blockStart, encoded []byte) *Error {
	if n.awaiting == awaitingBlock {
		n.awaiting = awaitingNothing
	}
	w := newWorkspace()
	defer w.release()
	if err := n.decoder.Decode(&w.block, encoded, listLimit(n.limits)); err != nil {
		return connectionFault(CodeCompressionError, err.Error())
	}
	if n.isIdle(start.stream) {
		return n.receiveRequest(start, w)
	}
	switch s := n.find(start.stream); {
	case s == nil && start.stream <= n.lastReset:
		return n.countNoise()
	case s == nil:
		return connectionFault(CodeStreamClosed, "HEADERS came for a stream that has closed or was skipped")
	case start.selfDependent:
		return selfDependent(s.id)
	default:
		return s.receiveBlock(w, start.ends)
	}
}

func (n *conn) receiveRequest(start blockStart, w *workspace) *Error {
	id := start.stream
	n.lastID = id
	if n.stage >= draining {
		n.lastReset = id
		return n.countNoise()
	}
	n.lastTaken = id
	switch {
	case start.selfDependent:
		return selfDependent(id)
	case len(n.streams) >= n.limits.MaxStreams:
		return streamFault(id, CodeRefusedStream, "too many streams are open")
	}
	problem := w.message.parse(w, requestHead, start.ends, n.limits)
	if problem == tooLarge {
		n.refuseHead(start, w)
		return nil
	}
	if problem != "" {
		return streamFault(id, CodeProtocolError, problem)
	}
	return n.accept(n, id, w)
}

// refuseHead answers 431 to a request that no handler will see.
func (n *conn) refuseHead(start blockStart, w *workspace) {
	s := &stream{conn: n, consumer: nobody{}, headReceived: true, inputEnded: start.ends, expected: -1}
	n.add(s, start.stream)
	w.block.Reset()
	hpack.AddKnown(&w.block, hpack.Status, "431")
	s.appendBlock(w, true)
	n.flush(w)
	s.release(nil)
}
