package websocket

// This file owns the codes of a Close frame, and the errors that lead to them.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// A Code says why a connection is closed. Those from 4000 to 4999 are free for
// applications to give a meaning.
type Code uint16

// The codes that IANA has registered. [CodeNoStatus] and [CodeAbnormalClosure] are never
// sent: they stand for a Close frame without a code, and for no Close frame.
const (
	CodeNormalClosure      Code = 1000
	CodeGoingAway          Code = 1001
	CodeProtocolError      Code = 1002
	CodeUnsupportedData    Code = 1003
	CodeNoStatus           Code = 1005
	CodeAbnormalClosure    Code = 1006
	CodeInvalidData        Code = 1007
	CodePolicyViolation    Code = 1008
	CodeMessageTooBig      Code = 1009
	CodeMandatoryExtension Code = 1010
	CodeInternalError      Code = 1011
	CodeServiceRestart     Code = 1012
	CodeTryAgainLater      Code = 1013
	CodeBadGateway         Code = 1014
)

func (code Code) sendable() bool {
	return code >= CodeNormalClosure && code <= CodeUnsupportedData || code >= CodeInvalidData && code <= CodeBadGateway || code >= 3000 && code <= 4999
}

// These errors say why a peer was closed. [core.Channel.Err] and OnError report them;
// match them with [errors.Is]. As with other codecs, bad input also matches
// [codec.ErrMalformed], too much of it [codec.ErrFrameTooLong], and a timeout
// [os.ErrDeadlineExceeded].
var (
	// ErrProtocol is a frame that breaks RFC 6455. The peer gets [CodeProtocolError].
	ErrProtocol error = &kindError{"websocket: protocol error", codec.ErrMalformed}
	// ErrInvalidData is text that is not UTF-8, or compressed data that is
	// corrupt. The peer gets [CodeInvalidData]. Writing such text fails with it too.
	ErrInvalidData error = &kindError{"websocket: invalid data", codec.ErrMalformed}
	// ErrTooBig is a message past its limit. The peer gets [CodeMessageTooBig].
	ErrTooBig error = &kindError{"websocket: message too big", codec.ErrFrameTooLong}
	// ErrFlood is a mass of frames that carry next to nothing. The peer gets
	// [CodePolicyViolation].
	ErrFlood = errors.New("websocket: flood")
	// ErrTimeout is a handshake, a ping or a Close frame that was not answered in
	// time. It is a [net.Error]. The peer gets [CodePolicyViolation].
	ErrTimeout error = timeoutError{}
)

// A kindError also matches the error that other codecs give for such a fault.
type kindError struct {
	text string
	kind error
}

func (e *kindError) Error() string { return e.text }
func (e *kindError) Unwrap() error { return e.kind }

type timeoutError struct{}

func (timeoutError) Error() string   { return "websocket: timed out" }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return false }
func (timeoutError) Unwrap() error   { return os.ErrDeadlineExceeded }

// A Status is what a Close frame says.
type Status struct {
	Code Code
	// Reason is for people. From a peer it is valid UTF-8, but may hold any character.
	Reason string
}

const maxReason = maxControl - 2

// String returns the code, and the reason in quotes.
func (s Status) String() string {
	if s.Reason == "" {
		return fmt.Sprint(uint16(s.Code))
	}
	return fmt.Sprintf("%d %q", s.Code, s.Reason)
}

func parseStatus(payload []byte) (Status, error) {
	switch len(payload) {
	case 0:
		return Status{Code: CodeNoStatus}, nil
	case 1:
		return Status{}, fmt.Errorf("%w: a Close frame of one byte", ErrProtocol)
	}
	status := Status{Code(binary.BigEndian.Uint16(payload)), string(payload[2:])}
	if !status.Code.sendable() {
		return Status{}, fmt.Errorf("%w: %d is no code for a Close frame", ErrProtocol, status.Code)
	}
	if !utf8.ValidString(status.Reason) {
		return Status{}, fmt.Errorf("%w: the reason in a Close frame is not UTF-8", ErrInvalidData)
	}
	return status, nil
}

// payload returns the payload of a Close frame. It cuts a long reason between characters.
func (s Status) payload() []byte {
	if s.Code == CodeNoStatus {
		return nil
	}
	reason := strings.ToValidUTF8(s.Reason[:min(len(s.Reason), maxReason)], "")
	return append(binary.BigEndian.AppendUint16(nil, uint16(s.Code)), reason...)
}

// statusForFault returns what to tell a peer of a fault that its own codec has found.
func statusForFault(cause error) (_ Status, ok bool) {
	for _, own := range []struct {
		err  error
		code Code
	}{
		{ErrProtocol, CodeProtocolError}, {ErrInvalidData, CodeInvalidData}, {ErrTooBig, CodeMessageTooBig},
		{ErrFlood, CodePolicyViolation}, {ErrTimeout, CodePolicyViolation},
	} {
		if errors.Is(cause, own.err) {
			return Status{own.code, strings.TrimPrefix(cause.Error(), "websocket: ")}, true
		}
	}
	return Status{}, false
}

// statusForFailure returns what to tell a peer whose channel has failed for any other
// cause. The text of an application's error may be private, so it is not sent.
func statusForFailure(cause error) Status {
	if errors.Is(cause, core.ErrOverInputBudget) {
		return Status{CodeTryAgainLater, "out of memory for input"}
	}
	if err, ok := errors.AsType[net.Error](cause); ok && err.Timeout() {
		return Status{CodePolicyViolation, "timed out"}
	}
	return Status{Code: CodeInternalError}
}

// Close is [core.Channel.Close] with a code and a reason for the peer. A reason
// is cut to the 123 bytes that fit. Any goroutine may call it. It does not wait;
// [core.Channel.Closed] tells when the closing handshake has ended.
//
// Close fails only for a code that may not be sent, and calling it again does nothing.
// In OnError it chooses the code that a failure sends, unless the error is one of this
// package's. The channel's own Close sends [CodeNormalClosure], and a shutdown
// [CodeGoingAway].
func Close(ch *core.Channel, code Code, reason string) error {
	if !code.sendable() {
		return fmt.Errorf("websocket: Close: the code %d may not be sent: use a constant of this package, or 4000 to 4999", code)
	}
	// The status does not travel as a message, which an encoder could take for one of its own.
	if _, chosen := ownStatusKey.Get(ch); !chosen {
		ownStatusKey.Set(ch, Status{code, reason})
	}
	ch.Close()
	return nil
}

// The statuses are attributes of the channel, so that any goroutine can reach them and an
// open connection pays nothing for them.
var (
	ownStatusKey  = core.NewKey[Status]("websocket.Close")
	peerStatusKey = core.NewKey[Status]("websocket.PeerStatus")
)

// PeerStatus returns what the peer's Close frame said. Its code is
// [CodeAbnormalClosure] if none has come, so ask in OnEOF, in OnInactive or later.
// Any goroutine may call it.
func PeerStatus(ch *core.Channel) Status {
	if status, ok := peerStatusKey.Get(ch); ok {
		return status
	}
	return Status{Code: CodeAbnormalClosure}
}
