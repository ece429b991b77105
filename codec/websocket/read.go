package websocket

// This file owns the input: it turns frames into messages or pieces. A message that
// arrives in one frame and one read is passed on without being copied.

import (
	"fmt"
	"sync"
	"unicode/utf8"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// inflatePerRead is how many bytes a channel inflates before the loop serves others.
const inflatePerRead = 256 << 10

// A reader is the state of the input. Between messages it goes back to a pool.
type reader struct {
	unread   codec.Store // frames that a pause held back, or the start of one
	gathered codec.Store // the message so far
	packed   codec.Store // a compressed message, until it has been inflated
	inflater *inflater
	frame    frameState
	message  messageState
	inflated int  // the work done during this read, towards inflatePerRead
	busy     bool // read is running, and must not be entered again

	// These are lent to the next handler, so that a message needs no allocation.
	whole    Message
	piece    Piece
	lastPing any
}

// frameState describes a data frame whose payload has not all arrived.
type frameState struct {
	left  uint64
	key   uint32
	final bool
}

// messageState describes a message that has begun.
type messageState struct {
	opcode     byte // zero between messages
	compressed bool
	continued  bool   // a piece has been passed on
	announced  uint64 // the sum of the lengths in its headers so far
	size       uint64 // the bytes of content so far, after inflating
	text       textChecker
}

var readers = sync.Pool{New: func() any { return new(reader) }}

func (h *frameCodec) OnRead(c *core.Context, msg any) {
	if in, ok := msg.(*core.Buffer); ok {
		h.pulse = pulseHeard
		h.read(in.Bytes())
	} else {
		c.FireRead(msg)
	}
}

func (h *frameCodec) OnResume(*core.Context) { h.read(nil) }

// read handles the input that was kept from earlier and then p, and keeps what it
// cannot handle yet. A handler that closes the channel or removes the codec may call
// it again from inside. That call returns at once, and the outer one cleans up.
func (h *frameCodec) read(p []byte) {
	if h.reader == nil {
		h.reader = readers.Get().(*reader)
	}
	r, ch := h.reader, h.channel()
	if r.busy {
		return
	}
	r.busy, r.inflated = true, 0
	if r.unread.Len() > 0 {
		h.consumeHeld(p)
	} else if rest := h.consume(p); len(rest) > 0 {
		r.unread.Append(ch, rest)
	}
	switch unfinished := r.unread.Len() > 0 || r.message.opcode != 0; {
	case h.closing.sawEOF() && h.mayRead():
		h.endOfStream(unfinished)
	case h.closing.stream == streamLeft && h.closing.input == inputOpen && unfinished:
		h.owner.Context().Fail(errRemoved)
	}
	if !h.closing.takesInput() || h.owner.Context().Closing() { // What is kept could never be handled.
		r.forgetMessage(ch)
		r.unread.Reset(ch)
		r.frame = frameState{}
	}
	r.busy = false
	if r.message.opcode == 0 && r.unread.Len() == 0 {
		h.reader = nil
		readers.Put(r)
	}
	h.advanceClosing()
}

func (h *frameCodec) consumeHeld(p []byte) {
	r, ch := h.reader, h.channel()
	r.unread.Append(ch, p)
	rest := h.consume(r.unread.Bytes())
	r.unread.Discard(ch, r.unread.Len()-len(rest))
}

// mayRead reports whether the next frame may be handled. It ignores pauses once
// messages are being dropped, since the codec must still find the peer's Close frame.
func (h *frameCodec) mayRead() bool {
	return h.closing.takesInput() && (!h.channel().Paused() || h.closing.dropping() && !h.owner.Context().Closing())
}

// consume handles as much of p as it can and may, and returns the rest.
func (h *frameCodec) consume(p []byte) []byte {
	for r := h.reader; (len(p) > 0 || r.inflater != nil) && h.mayRead(); {
		var used int
		var err error
		switch {
		case r.inflater != nil:
			err = h.inflate()
		case r.frame.left > 0:
			used = int(min(uint64(len(p)), r.frame.left))
			err = h.readPayload(p[:used])
		default:
			used, err = h.readFrame(p)
			if used == 0 && err == nil {
				return p
			}
		}
		p = p[used:]
		if err != nil {
			h.fail(err)
		}
	}
	return p
}

// readFrame handles the frame that p starts with, or just its header. It uses
// nothing of p if more must arrive first.
func (h *frameCodec) readFrame(p []byte) (used int, err error) {
	head := parseHeader(p)
	if head.size == 0 {
		return 0, nil
	}
	start := int(head.size)
	control, arrived := head.first&controlBit != 0, head.length <= uint64(len(p)-start)
	plain := head.first == finalBit|opText || head.first == finalBit|opBinary
	// A whole, uncompressed message can break only these three rules, so it skips the rest.
	if !plain || head.masked() == h.config.client || !head.lengthIsValid() || h.reader.message.opcode != 0 {
		if err := h.checkHeader(head); err != nil {
			return 0, err
		}
	}
	switch {
	case control && !arrived:
		return 0, nil
	case !control && (!plain || !arrived || head.length > h.config.maxMessage || h.config.maxStream > 0 || h.closing.dropping()):
		return start, h.beginFrame(head)
	}
	used = start + int(head.length)
	payload := p[start:used]
	if head.masked() {
		mask(payload, head.key)
	}
	switch {
	case control:
		return used, h.readControl(head.opcode(), payload)
	case head.opcode() == opText && !utf8.Valid(payload):
		return used, errNotUTF8
	}
	// An unmasked header is written before the payload, so an echo needs no new frame.
	h.passWhole(head.opcode(), payload, frameInPlace(p[:used], start, head.first))
	return used, nil
}

var errNotUTF8 = fmt.Errorf("%w: text that is not UTF-8", ErrInvalidData)

func (h *frameCodec) checkHeader(head header) error {
	opcode, control := head.opcode(), head.first&controlBit != 0
	var fault string
	switch inMessage := h.reader.message.opcode != 0; {
	case head.first&reservedBits != 0:
		fault = "a reserved bit is set"
	case opcode&^controlBit > opBinary:
		fault = "a reserved opcode"
	case head.masked() == h.config.client:
		fault = "a client must mask its frames, and a server must not"
	case !head.lengthIsValid():
		fault = "a length that is not in its shortest form, or has its top bit set"
	case head.first&compressedBit != 0 && (h.compression == nil || control || opcode == opContinuation):
		fault = "the compression bit is set where it has no meaning"
	case control && (!head.final() || head.length > maxControl):
		fault = "a control frame that is fragmented or longer than 125 bytes"
	case opcode == opContinuation && !inMessage:
		fault = "a continuation frame that continues nothing"
	case !control && opcode != opContinuation && inMessage:
		fault = "a message begins inside another"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrProtocol, fault)
}

// beginFrame takes the header of a data frame whose payload is gathered or streamed.
func (h *frameCodec) beginFrame(head header) error {
	r := h.reader
	if head.opcode() != opContinuation {
		r.message = messageState{opcode: head.opcode(), compressed: head.first&compressedBit != 0}
	}
	if !head.final() && head.length < meagreFragment {
		if err := h.allowance.spend(h.owner.Context()); err != nil {
			return err
		}
	}
	limit := h.config.maxContent()
	if r.message.compressed {
		limit = h.config.maxPacked()
	}
	r.message.announced += head.length
	if r.message.announced > limit && !h.closing.dropping() {
		return errOverLimit(min(limit, h.config.maxContent()))
	}
	r.frame = frameState{left: head.length, key: head.key, final: head.final()}
	if head.length == 0 {
		return h.readPayload(nil)
	}
	return nil
}

func errOverLimit(limit uint64) error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrTooBig, limit)
}

// readPayload takes the next bytes of the current frame.
func (h *frameCodec) readPayload(p []byte) error {
	r, ch := h.reader, h.channel()
	r.frame.left -= uint64(len(p))
	last := r.frame.final && r.frame.left == 0
	if h.closing.dropping() {
		if last {
			r.forgetMessage(ch)
		}
		return nil
	}
	if !h.config.client {
		r.frame.key = mask(p, r.frame.key)
	}
	if !r.message.compressed {
		return h.readContent(p, last)
	}
	r.packed.Append(ch, p)
	if last {
		r.packed.Append(ch, []byte(inflateTail))
		r.inflater = borrowInflater(h.compression.received)
		ch.CountInput(inflaterSize)
	}
	return nil
}

// readContent takes the next bytes of the message, as the application sees them.
func (h *frameCodec) readContent(p []byte, last bool) error {
	r, ch := h.reader, h.channel()
	m := &r.message
	m.size += uint64(len(p))
	if m.size > h.config.maxContent() {
		return errOverLimit(h.config.maxContent())
	}
	if m.opcode == opText && !m.text.check(p, last) {
		return errNotUTF8
	}
	switch {
	case h.config.maxStream > 0 && (len(p) > 0 || last):
		r.piece = Piece{Data: p[:len(p):len(p)], Text: m.opcode == opText, First: !m.continued, Last: last}
		m.continued = true
		h.owner.Context().FireRead(&r.piece)
		r.piece = Piece{}
	case last && r.gathered.Len() == 0:
		h.passWhole(m.opcode, p, nil)
	default:
		r.gathered.Append(ch, p)
		if last {
			h.passWhole(m.opcode, r.gathered.Bytes(), nil)
		}
	}
	if last {
		r.forgetMessage(ch)
	}
	return nil
}

// passWhole lends a message to the next handler. frame is the payload with an unmasked
// header before it, or nil.
func (h *frameCodec) passWhole(opcode byte, payload, frame []byte) {
	m := &h.reader.whole
	m.opcode, m.payload, m.frame = opcode, payload, frame
	h.owner.Context().FireRead(m)
	m.opcode, m.payload, m.frame = 0, nil, nil
}

// inflate takes one step through a compressed message. Once this read has done its
// share, it pauses the channel for a turn of the loop instead.
func (h *frameCodec) inflate() error {
	r, c := h.reader, h.owner.Context()
	switch {
	case h.closing.dropping():
		r.forgetMessage(c.Channel())
		return nil
	case r.inflated >= inflatePerRead:
		c.SetPaused(true)
		_, _ = c.Channel().Schedule(0, func() { c.SetPaused(false) }) // fails only once the channel has closed
		return nil
	}
	history := h.compression.received
	offset, held := r.inflater.offset, cap(history.window())
	out, done, err := r.inflater.step(r.packed.Bytes())
	if grown := cap(history.window()) - held; grown > 0 {
		c.Channel().CountInput(grown)
	}
	if err != nil {
		return err
	}
	// A step that yields nothing may still have copied a window or built tables.
	const leastCost = 512
	r.inflated += max(len(out), leastCost) + r.inflater.offset - offset
	if done {
		r.packed.Reset(c.Channel()) // Handlers may now copy the content, so free this memory first.
	}
	return h.readContent(out, done)
}

func (r *reader) forgetMessage(ch *core.Channel) {
	r.message = messageState{}
	r.gathered.Reset(ch)
	r.packed.Reset(ch)
	if r.inflater != nil {
		r.inflater.release()
		r.inflater = nil
		ch.CountInput(-inflaterSize)
	}
}
