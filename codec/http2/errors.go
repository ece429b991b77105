// This file owns the protocol's error codes, and the error that carries one.

package http2

import (
	"fmt"
	"syscall"

	"github.com/gyre/gyre/codec"
)

// A Code says why a stream or a connection has ended (RFC 9113, section 7).
type Code uint32

// These are the codes that RFC 9113 defines.
const (
	CodeNoError Code = iota
	CodeProtocolError
	CodeInternalError
	CodeFlowControlError
	CodeSettingsTimeout
	CodeStreamClosed
	CodeFrameSizeError
	CodeRefusedStream
	CodeCancel
	CodeCompressionError
	CodeConnectError
	CodeEnhanceYourCalm
	CodeInadequateSecurity
	CodeHTTP11Required
)

var codeNames = [...]string{
	"NO_ERROR", "PROTOCOL_ERROR", "INTERNAL_ERROR", "FLOW_CONTROL_ERROR", "SETTINGS_TIMEOUT", "STREAM_CLOSED",
	"FRAME_SIZE_ERROR", "REFUSED_STREAM", "CANCEL", "COMPRESSION_ERROR", "CONNECT_ERROR", "ENHANCE_YOUR_CALM",
	"INADEQUATE_SECURITY", "HTTP_1_1_REQUIRED",
}

// String returns the code's name in the RFC.
func (c Code) String() string {
	if c < Code(len(codeNames)) {
		return codeNames[c]
	}
	return fmt.Sprintf("code %#x", uint32(c))
}

// An Error is the end of a stream by RST_STREAM, or of a connection by GOAWAY. To reset a
// stream with a code of your choice, abort its channel with an Error that has only a Code.
//
// An Error that the peer has sent also matches [syscall.ECONNRESET]. One for a fault of the
// peer's matches [codec.ErrMalformed], [codec.ErrFrameTooLong] or [os.ErrDeadlineExceeded].
type Error struct {
	// Code is the code that was sent or received.
	Code Code
	// Stream is the stream that has ended, or zero if the whole connection has.
	Stream uint32
	// Remote says that the peer has sent the code.
	Remote bool
	// Reason names the rule or limit. Any text of the peer's in it is quoted.
	Reason string

	kind error
}

// Error describes what has ended, and why.
func (e *Error) Error() string {
	text := "http2: "
	switch {
	case e.Remote && e.Stream != 0:
		text += "the peer reset the stream with "
	case e.Remote:
		text += "the peer ended the connection with "
	}
	text += e.Code.String()
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

// Unwrap returns the error's kind.
func (e *Error) Unwrap() error {
	if e.kind == nil && e.Remote {
		return syscall.ECONNRESET
	}
	return e.kind
}

// connectionFault is a breach of the protocol that ends the connection.
func connectionFault(code Code, reason string) *Error { return streamFault(0, code, reason) }

// streamFault is a breach of the protocol that ends one stream.
func streamFault(stream uint32, code Code, reason string) *Error {
	return &Error{Code: code, Stream: stream, Reason: reason, kind: codec.ErrMalformed}
}

func overLimit(stream uint32, code Code, what string, limit int) *Error {
	reason := fmt.Sprintf("%s is over the limit of %d bytes", what, limit)
	return &Error{Code: code, Stream: stream, Reason: reason, kind: codec.ErrFrameTooLong}
}
