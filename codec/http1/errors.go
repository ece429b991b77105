// This file owns the package's errors.

package http1

import (
	"errors"
	"fmt"
	"os"

	"github.com/gyre/gyre/codec"
)

// Match these errors with [errors.Is].
var (
	// ErrInvalidMessage means that a message was not sent because it is not well formed:
	// it has a line break in a field, say, or a body of another length than declared.
	ErrInvalidMessage = errors.New("http1: cannot send an invalid message")
	// ErrAnswered is returned for a second answer to a request, and for a write to an
	// answer that has ended.
	ErrAnswered = errors.New("http1: the request has been answered already")
	// ErrBodyClosed is what the reader of a [Body] gets after [Body.Close].
	ErrBodyClosed = errors.New("http1: the body has been closed")
)

var (
	errNilInitializer = errors.New("http1: the initializer of the next protocol is nil")
	errHeadTooSoon    = invalid("a head was written before the End of the last message")
	errUnaskedUpgrade = invalid("the request did not ask for an upgrade")
	errUnnamedUpgrade = invalid("a 101 needs an Upgrade field that names the protocol")
)

// A ProtocolError says that the peer broke a rule of HTTP or passed a limit,
// which ends the connection. Depending on the fault it also matches
// [codec.ErrMalformed], [codec.ErrFrameTooLong], [codec.ErrTruncated] or
// [os.ErrDeadlineExceeded].
type ProtocolError struct {
	// Status is what a server answers to such a request. It means nothing if the peer
	// is a server.
	Status int
	// Reason names the rule or limit. It holds none of the peer's text.
	Reason string

	kind error
}

// Error returns the reason.
func (e *ProtocolError) Error() string { return "http1: " + e.Reason }

// Unwrap returns the error's kind.
func (e *ProtocolError) Unwrap() error { return e.kind }

func refusal(status int, reason string) *ProtocolError {
	return &ProtocolError{Status: status, Reason: reason, kind: codec.ErrMalformed}
}

func malformed(reason string) *ProtocolError { return refusal(400, reason) }

func overLimit(status int, what string, limit int64, unit string) *ProtocolError {
	reason := fmt.Sprintf("%s is over the limit of %d %s", what, limit, unit)
	return &ProtocolError{Status: status, Reason: reason, kind: codec.ErrFrameTooLong}
}

func bodyTooLarge(limit int64) *ProtocolError { return overLimit(413, "the body", limit, "bytes") }

func tooManyPipelined(limit int) *ProtocolError {
	return overLimit(429, "the pipeline", int64(limit), "waiting requests")
}

func truncated() *ProtocolError {
	return &ProtocolError{Status: 400, Reason: "the connection ended inside a message", kind: codec.ErrTruncated}
}

func timedOut(status int, what string) *ProtocolError {
	return &ProtocolError{Status: status, Reason: "timed out waiting for " + what, kind: os.ErrDeadlineExceeded}
}

func errBodyTooLong(by int64) error {
	return invalid("the body is %d bytes longer than its head allows", by)
}

func errBodyTooShort(by int64) error {
	return invalid("the body is %d bytes shorter than declared", by)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidMessage, fmt.Sprintf(format, args...))
}
