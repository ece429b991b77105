// This file owns Request, a server's view of what a client has asked.

package http1

import (
	"bytes"
	"context"
	"io"
	"net/url"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// A Request is what a client has asked of a [Server]. The program may keep it, with its
// Header and Body, for as long as it likes, and use it on any goroutine.
type Request struct {
	head
	x *exchange
}

// Method returns the method, such as "GET".
func (r *Request) Method() string { return r.methodName() }

// Target returns the target as the client sent it, such as "/a%20b?c=d".
func (r *Request) Target() string { return string(r.bytes(r.target)) }

// Path returns the target's path with its escapes decoded, such as "/a b". It is not
// cleaned, and so may hold "..". It is empty for a CONNECT to a host and port.
func (r *Request) Path() string { return string(r.decodedPath()) }

var rootPath = []byte("/")

func (r *Request) decodedPath() []byte {
	path := r.bytes(r.path)
	if len(path) == 0 && !r.connect {
		return rootPath
	}
	if bytes.IndexByte(path, '%') < 0 {
		return path
	}
	decoded, _ := url.PathUnescape(string(path)) // the parser has checked the escapes
	return []byte(decoded)
}

// RawQuery returns what follows the target's "?", for [url.ParseQuery].
func (r *Request) RawQuery() string { return string(r.bytes(r.query)) }

// Host returns the host that the target names, or else the Host field.
func (r *Request) Host() string { return string(r.bytes(r.host)) }

// Version returns "HTTP/1.1", "HTTP/1.0" or "HTTP/2.0".
func (r *Request) Version() string { return r.version() }

// Header returns the request's fields.
func (r *Request) Header() *Header { return &r.header }

// Upgrading reports whether the request asks to leave HTTP, by CONNECT or by
// Upgrade, so that [ResponseWriter.Upgrade] can accept it.
func (r *Request) Upgrading() bool { return r.upgrade || r.connect }

// Channel returns the connection, for its addresses, attributes and loop.
func (r *Request) Channel() *core.Channel { return r.x.c.Channel() }

// Body returns the request's content, which is empty if it has none. Taking it
// tells a client that waits with "Expect: 100-continue" to send it.
//
// The content stays readable after the answer, unless it is long and had not been taken by then.
func (r *Request) Body() *Body {
	// This is inlined, so an empty body whose length is all that the caller wants is not allocated.
	body := r.x.body
	if body == nil {
		body = new(Body)
		r.initEmpty(body)
	}
	return body
}

func (r *Request) initEmpty(b *Body) {
	b.init(r.x.c.Loop(), r.x.c.Channel(), r.x, 0)
	b.err, b.uncounted = io.EOF, true
}

// Context returns a context that ends when the client has gone, or the answer has
// ended. As in net/http, a client that has only closed its sending side counts as
// gone, although it still gets the answer. [context.Cause] tells the cases apart.
func (r *Request) Context() context.Context { return r.x.context() }

// Configure changes the limits of this request alone. It takes [WithMaxBody],
// [WithBodyTimeout] and [WithStallTimeout]. A body's size is judged only from when the body
// is taken, so call it before that. After an error nothing has changed.
func (r *Request) Configure(options ...Option) error {
	const unchanged = -1
	changed, err := settings.Derive(&settings.Settings{MaxBody: unchanged, BodyTimeout: unchanged, StallTimeout: unchanged}, settings.Request, options)
	if err != nil {
		return err
	}
	x, body, stall := r.x, changed.BodyTimeout, changed.StallTimeout
	if x.body != nil && changed.MaxBody != unchanged {
		x.body.setLimit(changed.MaxBody)
	}
	if body != unchanged || stall != unchanged {
		onLoop(x.c.Loop(), func() { x.setTimeouts(body, stall) })
	}
	return nil
}
