// Package wire is the seam between an HTTP exchange, which knows what messages mean, and
// a wire format, which knows how they travel. Package http1 holds the exchange and the
// format of HTTP/1.1, and package http2 holds the other format.
//
// In each direction a message is a head, data, and an end or an abort. Every call is made
// on the connection's loop and none waits. Bytes, heads and fields are lent until the call
// returns.
package wire

import (
	"time"

	"github.com/gyre/gyre/core"
)

// Fields are the fields of a head or of trailers. Names are tokens, in any case, and values
// have no control characters. A nil Fields is empty.
//
// Outbound fields are as the program set them. A format leaves out those that it forbids,
// and Content-Length and Transfer-Encoding, since it frames the body itself.
type Fields interface {
	Len() int
	Field(i int) (name, value []byte)
}

// A Stream is a format's end of one exchange, in either role.
type Stream interface {
	// SendData sends a piece of the body, which is never empty. The stream takes all of it,
	// and counts what it has to keep against the output budget. The exchange has checked the
	// declared length, and sends no body where the method or the status allows none.
	SendData(p []byte)
	// SendEnd ends the outbound message.
	SendEnd(trailer Fields)
	// Writable reports whether the peer keeps up. After false the stream owes a
	// [Receiver.Drained] or a [Receiver.Abort].
	Writable() bool
	// SetStallTimeout replaces, for this exchange, the time for which the peer may take none
	// of the waiting output. Zero is no limit. The stream enforces it, by [Receiver.Abort].
	SetStallTimeout(timeout time.Duration)

	// Taken says that the program has taken or dropped n more of the bytes given to
	// [Receiver.Data], so that the peer may send as many more. It is first called, perhaps
	// with zero, when the body is first wanted.
	Taken(n int)
	// HoldsBack reports whether the peer cannot send more of the body because of us, as when
	// a window is shut. The body's timeout does not expire meanwhile.
	HoldsBack() bool

	// HandOver ends the exchange in place of Close, and gives the stream to another protocol.
	// It runs initialize, which does not panic, on the channel that carries the stream from
	// now on. That channel then reads unread, and whatever follows it. done is called once,
	// at once or later.
	HandOver(initialize core.Initializer, unread []byte, done func(*core.Channel, error))
	// Close is the exchange's last call, and follows [Receiver.Abort] too. Bytes that were not
	// reported as Taken are no longer held. What has been sent of a whole message must still
	// arrive. If the outbound message has not ended, the peer must see that it was cut. If
	// the inbound one has not, the peer should stop sending it. cause is nil if all went well.
	Close(cause error)
}

// A Receiver is the exchange as its format sees it, in either role. Any of these calls may
// run the program's code, which may call the [Stream], Close included. They never panic, and
// do nothing after Close. The format must not make them inside a call of the Stream, except
// for Abort.
type Receiver interface {
	// Data delivers a piece of the inbound body. The format checks it against a declared
	// length. The exchange enforces the body's limit and timeout, and counts what it keeps.
	Data(p []byte)
	// End says that the inbound message is whole.
	End(trailer Fields)
	// Drained says that the stream is writable again.
	Drained()
	// Abort says that the stream carries nothing more in either direction: it has been reset
	// or has stalled, or its connection has closed.
	Abort(cause error)
}
