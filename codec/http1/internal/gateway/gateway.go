// Package gateway lets the reverse proxy drive a client's calls directly: with no URL, context
// or future for each, and with a say in where an unhandled request goes next. Its types have
// parameters because package http1, whose types fill them in, imports it.
package gateway

import (
	"errors"

	"github.com/gyre/gyre/codec/internal/weburl"
)

// Hooks is a [Calls], which package http1 sets when it is initialized.
var Hooks any

// ErrClientLeft marks a timeout that was short because the client had closed its sending side.
var ErrClientLeft = errors.New("the gateway's client has probably gone")

// Calls is what package http1 offers.
type Calls[Client, Request, RequestHead, ResponseHead, Response, Header, Option any] struct {
	// Begin makes the call that forwards a request. Its head has the request's method, target
	// and end-to-end fields, less those that drop picks.
	Begin func(client *Client, from *Request, drop func(name []byte) bool) Call[RequestHead, ResponseHead, Response, Option]
	// MoveEndToEnd appends the end-to-end fields of a response, and may empty from.
	MoveEndToEnd func(to, from *Header)
}

// A Call is a request that is being forwarded.
type Call[RequestHead, ResponseHead, Response, Option any] interface {
	// Head may be changed before Send, and in [Party.Reroute].
	Head() *RequestHead
	// Send is called on the request's loop. After an error the party hears nothing. The call
	// ends with the request's answer, at the latest. Send lifts the default limit on the request's
	// body, and if quiet is set, its timeout.
	Send(to weburl.Server, options []Option, quiet bool, party Party[ResponseHead, Response]) error
}

// A Party hears how a call goes.
type Party[ResponseHead, Response any] interface {
	// Inform takes an interim response, on the request's loop.
	Inform(head *ResponseHead)
	// Respond is lent the whole of a small response, on the request's loop.
	Respond(head *ResponseHead, body []byte)
	// Answer takes any other response, or the failure, on the request's loop.
	Answer(response *Response, err error)
	// Reroute returns another server for a request that has provably not been handled. It runs
	// on the call's loop, which may be another.
	Reroute(cause error) (next weburl.Server, ok bool)
}
