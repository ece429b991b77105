// Package multiplex lets package http2 carry the calls of an http1.Client, which does not
// import it.
//
// Each call gets a stream, which is a child channel whose handlers speak the messages of
// http1.ClientCodec. They take a *RequestHead, bytes and an *End. They pass on each interim
// *ResponseHead alone, and then the final one, its body as *core.Buffer, and an *End. The
// client pauses, times and counts that channel as it does a connection of HTTP/1.1. It closes
// the channel once both messages have ended, and otherwise aborts it.
package multiplex

import (
	"errors"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// A Start makes ch the client's end of an HTTP/2 connection. It runs on the channel's loop,
// after the TLS handshake if secure is set, and before any input.
//
// The connection calls setStreams, on the loop, with how many streams it can carry at once:
// first inside Start, and then whenever that changes. Zero says that it opens no more. It is
// then closed after its last stream, as it also is when it has been idle for too long.
type Start func(ch *core.Channel, secure bool, setStreams func(count int)) (Open, error)

// An Open opens a stream, on the connection's loop. It adds the stream's codec and then last,
// which has heard OnActive by the time that Open returns. After an error nothing was sent,
// and last has heard nothing.
type Open func(last Call) error

// A Call is the client's handler on a stream.
type Call interface {
	// Fill copies fields that the codec has checked into header, which is an empty *http1.Header.
	// That costs less than to Add them one by one.
	Fill(header any, fields wire.Fields)
}

// ErrRefused matches the cause of a stream's end if a GOAWAY or a REFUSED_STREAM proves that
// the server has not handled its request.
var ErrRefused = errors.New("the server turned the request away unhandled")
