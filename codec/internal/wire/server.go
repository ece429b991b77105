// This file owns the server's side of the seam.

package wire

import "github.com/gyre/gyre/core"

// A Server makes the exchanges of an http1.Server.
type Server interface {
	// Begin makes the exchange for a request, and copies the request. It calls neither the
	// handler nor the stream. c is the connection's handler, whose channel the program sees as
	// Request.Channel and whose input budget the exchange counts against.
	Begin(c *core.Context, stream ServerStream, request *Request) Exchange
}

// A Request is the head of a request. The exchange checks the method, the target, the host
// and Expect, and refuses a bad one with a status. It adds a Host field if there is none.
//
// An extended CONNECT (RFC 8441) has its path as Target, and its protocol as a field named
// Upgrade. A plain CONNECT has its host and port as Target.
type Request struct {
	Method, Target, Host []byte
	Fields               Fields
	// Length is the size of the body, or -1 if it is not declared. Zero means that the request
	// is whole, so that neither Data nor End follows.
	Length int64
}

// An Exchange is one request to a server, and its answer.
type Exchange interface {
	Receiver
	// Serve calls the handler. It is the first call, and is made once.
	Serve()
	// Refuse ends the exchange for a fault in the rest of the request. If no answer has begun,
	// an *http1.ProtocolError is answered with its status, and any other error with 500.
	Refuse(cause error)
	// Left says that the client has closed its sending side of the connection. The request's
	// context ends, and the answer may still be sent.
	Left()
	// Shutdown says that the group is shutting down. The format holds the channel until the
	// exchange has closed. An exchange that begins later is told after Serve.
	Shutdown()
}

// A Response is the head of an answer.
type Response struct {
	// Status is below 200 for an interim response, which is a head alone. So is a 101, or a 2xx
	// to CONNECT, which HandOver follows.
	Status int
	Fields Fields
	// Date is the value of a Date field to add. It is nil if none is needed.
	Date []byte
	// Length is the Content-Length to declare, or -1 for none.
	Length int64
	// Trailed says that trailers are expected behind the body.
	Trailed bool
	// Unwanted says that the program is not expected to take the rest of the request's body.
	Unwanted bool
	// Last says that the exchange has failed, or that the rest of its request may never come.
	// A format that cannot end one exchange alone must announce that it closes.
	Last bool
}

// A ServerStream is a format's end of one exchange of a server.
type ServerStream interface {
	Stream
	// SendHead sends a head, and with it the first piece of the body unless that is empty. end
	// says that this is the whole answer, so that SendEnd does not follow.
	SendHead(head Response, body []byte, end bool)
	// SendFile is SendData for a valid region of a file. The future completes when the file is
	// no longer needed. A format that would only copy the file returns nil, and the exchange then
	// reads it and calls SendData at the pace of the peer.
	SendFile(region core.FileRegion) *core.Future[struct{}]
	// Discards reports whether the rest of a body that nobody wants should be read all the same,
	// after the answer. Otherwise the exchange calls Close without waiting for it.
	Discards() bool
}
