package websocket

// This file owns the codes of a Close frame, and the errors that lead to them.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/gyre/gyre/core"
)

// A Code says why a connection is closed. Those from 4000 to 4999 are free for
// applications to give a meaning.
type Code uint16

// The codes that IANA has registered. [NoStatus] and [AbnormalClosure] are never
// sent: they stand for a Close frame without a code, and for no Close frame.
const (
	NormalClosure      Code = 1000
	GoingAway          Code = 1001
	ProtocolError      Code = 1002
	UnsupportedData    Code = 1003
	NoStatus           Code = 1005
	AbnormalClosure    Code = 1006
	InvalidData        Code = 1007
	PolicyViolation    Code = 1008
	MessageTooBig      Code = 1009
	MandatoryExtension Code = 1010
	InternalError      Code = 1011
	ServiceRestart     Code = 1012
	TryAgainLater      Code = 1013
	BadGateway         Code = 1014
)

func (code Code) sendable() bool {
	return code >= NormalClosure && code <= UnsupportedData || code >= InvalidData && code <= BadGateway || code >= 3000 && code <= 4999
}

// These errors are what a peer can be closed for. [core.Channel.Err] and OnError
// report them; match them with [errors.Is].
var (
	// ErrProtocol is a frame that breaks RFC 6455. The peer gets [ProtocolError].
	ErrProtocol = errors.New("websocket: protocol error")
	// ErrInvalidData is text that is not UTF-8, or compressed data that is
	// corrupt. The peer gets [InvalidData]. Writing such text fails with it too.
	ErrInvalidData = errors.New("websocket: invalid data")
	// ErrTooBig is a message past its limit. The peer gets [MessageTooBig].
	ErrTooBig = errors.New("websocket: message too big")
	// ErrFlood is a mass of frames that carry next to nothing. The peer gets
	// [PolicyViolation].
	ErrFlood = errors.New("websocket: flood")
	// ErrTimeout is a handshake, a ping or a Close frame that was not answered in
	// time. It is a [net.Error]. The peer gets [PolicyViolation].
	ErrTimeout error = timeoutError{}
)

type timeoutError struct{}

func (timeoutError) Error() string   { return "websocket: timed out" }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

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
		return Status{Code: NoStatus}, nil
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

// payload cuts a reason that does not fit at the end of a character.
func (s Status) payload() []byte {
	if s.Code == NoStatus {
		return nil
	}
	reason := strings.ToValidUTF8(s.Reason[:min(len(s.Reason), maxReason)], "")
	return append(binary.BigEndian.AppendUint16(nil, uint16(s.Code)), reason...)
}

// statusFor returns what to tell a peer whose channel has failed. The text of an
// application's error may be private, so it is not sent.
func statusFor(cause error) Status {
	for _, own := range []struct {
		err  error
		code Code
	}{
		{ErrProtocol, ProtocolError}, {ErrInvalidData, InvalidData}, {ErrTooBig, MessageTooBig},
		{ErrFlood, PolicyViolation}, {ErrTimeout, PolicyViolation},
	} {
		if blamed, ok := errors.AsType[peerError](cause); ok && errors.Is(cause, own.err) {
			return Status{own.code, strings.TrimPrefix(blamed.Error(), "websocket: ")}
		}
	}
	if errors.Is(cause, core.ErrOverInputBudget) {
		return Status{TryAgainLater, "out of memory for input"}
	}
	if err, ok := errors.AsType[net.Error](cause); ok && err.Timeout() {
		return Status{PolicyViolation, "timed out"}
	}
	return Status{Code: InternalError}
}

// A peerError is a fault of the peer, as opposed to the same fault in a write.
type peerError struct{ error }

func (e peerError) Unwrap() error { return e.error }

// closeWith is the message through which [Close] tells the codec what to send.
type closeWith Status

// Close is [core.Channel.Close] with a code and a reason for the peer. A reason
// is cut to the 123 bytes that fit. Any goroutine may call it. It does not wait;
// [core.Channel.Closed] tells when the closing handshake has ended.
//
// Close fails for a code that may not be sent, and on a channel that is closing.
// The channel's own Close sends [NormalClosure], and a shutdown [GoingAway].
func Close(ch *core.Channel, code Code, reason string) error {
	if !code.sendable() {
		return fmt.Errorf("websocket: Close: the code %d may not be sent: use a constant of this package, or 4000 to 4999", code)
	}
	err := ch.Write(closeWith{code, reason})
	ch.Close()
	return err
}

// An open connection needs neither status, so they are attributes.
var (
	ownStatusKey  = core.NewKey[Status]("websocket.Close")
	peerStatusKey = core.NewKey[Status]("websocket.PeerStatus")
)

// PeerStatus returns what the peer's Close frame said. Its code is
// [AbnormalClosure] if none has come, so ask in OnEOF, in OnInactive or later.
// Any goroutine may call it.
func PeerStatus(ch *core.Channel) Status {
	if status, ok := peerStatusKey.Get(ch); ok {
		return status
	}
	return Status{Code: AbnormalClosure}
}
