// This file owns a stream as the protocol sees it: its state, its inbound message and its windows.

package http2

import (
	"errors"
	"os"
)

// A consumer takes what arrives on a stream. It is a server's exchange, or a child channel.
// All its arguments are lent, and any of its methods may end the stream.
type consumer interface {
	// head is called for each interim response, and for the request or the final response.
	head(m *message)
	// data must be answered by [stream.taken], sooner or later.
	data(p []byte)
	// end follows the last data. trailer is nil if there is none.
	end(trailer *message)
	// abort says that the stream has been reset, or has lost its connection.
	abort(cause error)
	// shutdown says that the group is shutting down.
	shutdown()
}

// nobody consumes a stream that its user has released.
type nobody struct{}

func (nobody) head(*message) {}
func (nobody) data([]byte)   {}
func (nobody) end(*message)  {}
func (nobody) abort(error)   {}
func (nobody) shutdown()     {}

type stream struct {
	conn     *conn
	consumer consumer
	child    *child // nil until the stream needs a channel
	expected int64  // how much of the inbound body is still to come, or -1 if that is not known
	id       uint32

	sendWindow    int32
	receiveWindow int32 // how much the peer may still send
	window        int32 // what receiveWindow is when the program has taken everything
	untaken       int32 // bytes that the consumer holds
	overtaken     int32 // bytes sent ahead of the streams that were waiting

	headSent, headReceived  bool // the request or the final response
	inputEnded, outputEnded bool
	endDelivered            bool // the consumer has been told that the input has ended
	gone                    bool // the stream has closed, as far as the protocol goes
	askedHead, askedConnect bool // the method of a client's request
	interim                 uint8
}

func (s *stream) fault(code Code, reason string) *Error { return streamFault(s.id, code, reason) }

// receiveBlock takes a response's head, or trailers.
func (s *stream) receiveBlock(w *workspace, ends bool) *Error {
	if s.inputEnded {
		return s.fault(CodeStreamClosed, "HEADERS came after the end of the stream")
	}
	m, kind := &w.message, responseHead
	if s.headReceived {
		kind = trailers
	}
	switch problem := m.parse(w, kind, ends, s.conn.limits); {
	case problem == tooLarge:
		return overLimit(s.id, CodeEnhanceYourCalm, "a list of fields, or their number,", s.conn.limits.MaxHead)
	case problem != "":
		return s.fault(CodeProtocolError, problem)
	case kind == trailers && s.expected > 0:
		return s.fault(CodeProtocolError, wrongLength)
	case kind == trailers:
		s.inputEnded = true
		s.finishInput(m)
	case m.status >= 200:
		return s.receiveHead(m)
	case s.interim == maxInterim:
		return s.fault(CodeEnhanceYourCalm, "there are too many interim responses")
	default:
		s.interim++
		s.consumer.head(m)
	}
	return nil
}

func (s *stream) receiveHead(m *message) *Error {
	switch {
	case m.isConnect() || s.askedConnect && m.status < 300:
		s.expected, m.length = -1, -1
	case s.askedHead || m.status == 204 || m.status == 304:
		s.expected = 0
	default:
		s.expected = m.length
	}
	if m.ends && s.expected > 0 {
		return s.fault(CodeProtocolError, wrongLength)
	}
	s.headReceived, s.inputEnded = true, m.ends
	s.consumer.head(m)
	if m.ends {
		s.finishInput(nil)
	}
	return nil
}

// receiveData takes the content of a frame whose payload has that size.
func (s *stream) receiveData(p []byte, size int32, ends bool) *Error {
	switch length := int64(len(p)); {
	case s.inputEnded:
		return s.fault(CodeStreamClosed, "DATA came after the end of the stream")
	case !s.headReceived:
		return s.fault(CodeProtocolError, "DATA came before the response's head")
	case size > s.receiveWindow:
		return s.fault(CodeFlowControlError, "DATA is over the stream's window")
	case s.expected >= 0 && (length > s.expected || ends && length < s.expected):
		return s.fault(CodeProtocolError, wrongLength)
	case s.expected >= 0:
		s.expected -= length
	}
	s.receiveWindow -= size
	s.untaken += int32(len(p))
	s.inputEnded = ends
	if len(p) > 0 {
		s.consumer.data(p)
	}
	if ends {
		s.finishInput(nil)
	} else if int(size) > len(p) {
		s.taken(0) // Nobody else takes the padding.
	}
	return nil
}

func (s *stream) finishInput(trailer *message) {
	if s.outputEnded {
		s.retire()
	}
	s.endDelivered = true
	s.consumer.end(trailer)
}

// taken reopens the window for bytes that the program has taken, a quarter of it at a time.
//
// A program that has little left to take is waiting for the peer, so the window is what holds
// the transfer back, and it doubles. One that lags has no use for a large window, which then
// shrinks by what is not reopened.
func (s *stream) taken(count int) {
	s.untaken -= int32(count)
	n, free := s.conn, s.window-s.receiveWindow-s.untaken
	if free < s.window/4 || s.inputEnded || s.gone {
		return
	}
	var change int32
	if s.untaken < s.window/4 {
		change = min(s.window, largestWindow-s.window, growthLimit-n.grown)
	} else if s.untaken > s.window/2 {
		change = -min(free/2, s.window-firstWindow)
	}
	s.window += change
	n.grown += change
	s.receiveWindow += free + change
	n.sendNumber(FrameWindowUpdate, s.id, uint32(free+change))
}

// widen shifts the window for sending, and reports whether the result is valid.
func (s *stream) widen(by int32) bool {
	if int64(s.sendWindow)+int64(by) > max31 {
		return false
	}
	s.sendWindow += by
	if s.child != nil && s.sendWindow > 0 {
		s.child.resume()
	}
	return true
}

// retire takes the stream out of its connection. Its consumer may still hold input.
func (s *stream) retire() {
	if !s.gone {
		s.gone = true
		s.conn.remove(s)
	}
}

// abort ends a stream for which nothing more can be sent or received.
func (s *stream) abort(cause error) {
	if !s.gone {
		s.retire()
		s.consumer.abort(cause)
	}
}

// reset ends the stream from this end.
func (s *stream) reset(code Code) {
	if !s.gone {
		s.conn.sendReset(s.id, code)
		s.retire()
	}
}

// release is the last call of the stream's user, whose cause is nil if all went well. An
// outbound message that has ended stands. One that has not is reset, so that the peer cannot
// take a part for the whole.
func (s *stream) release(cause error) {
	s.consumer = nobody{}
	n := s.conn
	switch {
	case s.gone:
	case s.outputEnded && s.inputEnded:
		s.retire()
	case s.outputEnded && cause == nil:
		if _, err := n.c.Channel().Schedule(resetDelay, func() { s.reset(CodeNoError) }); err != nil {
			s.reset(CodeNoError)
		}
	default:
		if errors.Is(cause, os.ErrDeadlineExceeded) {
			n.probe()
		}
		s.reset(n.codeFor(cause))
	}
}

// codeFor chooses the code with which a stream is given up.
func (n *conn) codeFor(cause error) Code {
	if chosen, ok := errors.AsType[*Error](cause); ok && *chosen == (Error{Code: chosen.Code}) {
		return chosen.Code
	}
	if n.isClient() {
		return CodeCancel
	}
	return CodeInternalError
}
