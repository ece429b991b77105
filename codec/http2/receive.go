// This file owns what a connection does with each frame that arrives.

package http2

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/internal/multiplex"
	"github.com/gyre/gyre/core"
)

// decode is the connection's [codec.DecodeFunc].
func (n *conn) decode(c *core.Context, in *codec.Input) error {
	if n.stage == closed {
		in.Next(len(in.Bytes()))
		return nil
	}
	n.receiving = true
	whole, fault := n.readFrame(in)
	n.receiving = false
	if fault != nil {
		in.Next(len(in.Bytes()))
		n.fail(fault)
	} else if !whole || len(in.Bytes()) == 0 || c.Channel().Paused() {
		n.settle()
	}
	return nil
}

// readFrame handles one frame if it has all arrived. It returns only faults of the connection.
func (n *conn) readFrame(in *codec.Input) (whole bool, fault *Error) {
	if !n.greeted {
		if !matchPreface(in.Bytes()) {
			return false, connectionFault(CodeProtocolError, "the client has not sent the preface of HTTP/2")
		}
		if len(in.Bytes()) >= len(Preface) {
			in.Next(len(Preface))
			n.greeted = true
		}
		return n.greeted, nil
	}
	if p := in.Bytes(); !n.peer.known && len(p) >= 5 && (FrameType(p[3]) != FrameSettings || p[4]&FlagAck != 0) {
		return false, connectionFault(CodeProtocolError, "the peer has not begun with SETTINGS, so it may not speak HTTP/2")
	}
	var f Frame
	whole, fault = f.read(in, maxPayload)
	n.inHeaders = !whole && f.Type == FrameHeaders
	if !whole || fault != nil {
		return whole, fault
	}
	n.heard, n.probing = true, false
	fault = n.receive(&f)
	if fault != nil && fault.Stream != 0 {
		return true, n.punish(fault)
	}
	return true, fault
}

func (n *conn) receive(f *Frame) *Error {
	if (n.block != nil) != (f.Type == FrameContinuation) || n.block != nil && f.Stream != n.block.stream {
		return connectionFault(CodeProtocolError, "a header block and its CONTINUATION frames must follow one another")
	}
	switch f.Type {
	case FrameHeaders:
		return n.receiveHeaders(f)
	case FrameContinuation:
		return n.continueBlock(f)
	case FrameData:
		return n.receiveData(f)
	case FramePushPromise:
		return connectionFault(CodeProtocolError, "push is not enabled")
	}
	if fault := n.countNoise(); fault != nil {
		return fault
	}
	switch f.Type {
	case FrameWindowUpdate:
		return n.receiveWindowUpdate(f)
	case FrameRSTStream:
		return n.receiveReset(f)
	case FrameSettings:
		return n.receiveSettings(f)
	case FramePing:
		n.receivePing(f)
	case FrameGoAway:
		n.receiveGoAway(f)
	case FramePriority:
		if read31(f.Payload) == f.Stream {
			return selfDependent(f.Stream)
		}
	}
	return nil
}

func selfDependent(id uint32) *Error {
	return streamFault(id, CodeProtocolError, "a stream cannot depend on itself")
}

func (n *conn) countNoise() *Error {
	if !n.noise.spend(n.c.Loop().Now(), noiseRate) {
		return connectionFault(CodeEnhanceYourCalm, "the peer sends too many frames that carry no message")
	}
	return nil
}

// countReset stops taking requests from a client that abandons too many. The other streams
// go on, so an honest client only moves to a new connection.
func (n *conn) countReset(s *stream) {
	if !n.isClient() && !s.headSent && !n.resets.spend(n.c.Loop().Now(), resetRate) {
		n.goAway(CodeEnhanceYourCalm, "too many requests were reset before their answers")
	}
}

// isIdle reports whether a stream has never been opened. Without push, no even one is.
func (n *conn) isIdle(id uint32) bool { return id > n.lastID || id%2 == 0 }

func notOpened(f *Frame) *Error {
	return connectionFault(CodeProtocolError, fmt.Sprintf("%v came for a stream that was never opened", f.Type))
}

// punish resets a stream for its fault. It returns a fault if that must end the connection.
func (n *conn) punish(fault *Error) *Error {
	if n.isIdle(fault.Stream) { // RST_STREAM cannot be sent on such a stream.
		fault.Stream = 0
		return fault
	}
	if s := n.find(fault.Stream); s != nil {
		n.sendReset(s.id, fault.Code)
		n.countReset(s)
		s.abort(fault)
	} else {
		n.sendReset(fault.Stream, fault.Code)
	}
	return n.countNoise()
}

func (n *conn) receiveData(f *Frame) *Error {
	if n.isIdle(f.Stream) {
		return notOpened(f)
	}
	size, content := int32(len(f.Payload)), f.Content()
	n.unclaimed += size
	if n.unclaimed >= connectionWindow/4 {
		n.sendNumber(FrameWindowUpdate, 0, uint32(n.unclaimed))
		n.unclaimed = 0
	}
	s := n.find(f.Stream)
	if len(content) > 0 && s != nil {
		n.noise.refund(noisePerUse)
	} else if len(content) == 0 && (s == nil || !f.has(FlagEndStream)) {
		if fault := n.countNoise(); fault != nil {
			return fault
		}
	}
	switch {
	case s != nil:
		return s.receiveData(content, size, f.has(FlagEndStream))
	case f.Stream > n.lastReset:
		return streamFault(f.Stream, CodeStreamClosed, "DATA came for a stream that has closed")
	}
	return nil
}

func (n *conn) receiveWindowUpdate(f *Frame) *Error {
	increment, s := int32(read31(f.Payload)), n.find(f.Stream)
	switch {
	case f.Stream != 0 && n.isIdle(f.Stream):
		return notOpened(f)
	case f.Stream != 0 && s == nil:
	case increment == 0:
		return streamFault(f.Stream, CodeProtocolError, "a WINDOW_UPDATE has no increment")
	case s == nil && n.sendWindow <= max31-increment:
		n.sendWindow += increment
	case s == nil || !s.widen(increment):
		return streamFault(f.Stream, CodeFlowControlError, "a WINDOW_UPDATE takes a window past 2^31-1")
	}
	return nil
}

func (n *conn) receiveReset(f *Frame) *Error {
	if n.isIdle(f.Stream) {
		return notOpened(f)
	}
	if s := n.find(f.Stream); s != nil {
		cause := &Error{Code: Code(binary.BigEndian.Uint32(f.Payload)), Stream: s.id, Remote: true}
		if cause.Code == CodeRefusedStream && !s.headReceived {
			cause.kind = multiplex.ErrRefused
		}
		n.countReset(s)
		s.abort(cause)
	}
	return nil
}

func (n *conn) receivePing(f *Frame) {
	if !f.has(FlagAck) {
		n.sendFrame(FramePing, FlagAck, 0, f.Payload)
	} else if n.stage == warned && [8]byte(f.Payload) == shutdownPing {
		n.goAway(CodeNoError, "")
	}
}

// receiveGoAway has a client give up the streams that the server will not handle. A server
// opens no streams, so it only notes the cause.
func (n *conn) receiveGoAway(f *Frame) {
	said := Error{Code: Code(binary.BigEndian.Uint32(f.Payload[4:])), Remote: true}
	if text := f.Payload[8:]; len(text) > 0 {
		said.Reason = strconv.Quote(string(text[:min(len(text), 256)]))
	}
	if said.Code != CodeNoError {
		n.cause = &said
	}
	if n.isClient() {
		refusal := said
		refusal.kind = multiplex.ErrRefused
		n.stopOpening()
		n.abortStreams(read31(f.Payload), &refusal)
	}
}
