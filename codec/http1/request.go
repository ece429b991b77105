// This file owns Request, a server's view of what a client has asked.

package http1

import (
	"bytes"
	"context"
	"net/url"

	"github.com/gyre/gyre/core"
)

// A Request is what a client has asked of a [Server].
//
// If the handler has ended its answer by the time that it returns, the Request and
// its Header are reused for another request, so it must not keep them. In package
// looptest, and under [core.WithScribbling], such a Request panics when it is used.
// If the answer comes later, the program may keep both, and use them on any
// goroutine. The strings that a Request returns may always be kept.
type Request struct {
	head
	x       *exchange
	expired bool
}

// live returns the head, and panics if the request's life is over. It is kept small so that
// its callers can be inlined: a short string that the program only compares then needs no
// allocation.
func (r *Request) live() *head {
	if r.expired {
		panic("http1: a Request was used after its handler had answered it and returned: copy what you need first")
	}
	return &r.head
}

// Method returns the method, such as "GET".
func (r *Request) Method() string { return r.live().methodName() }

// Target returns the target as the client sent it, such as "/a%20b?c=d".
func (r *Request) Target() string { return string(r.live().bytes(r.target)) }

// Path returns the target's path with its escapes decoded, such as "/a b". It is not
// cleaned, and so may hold "..". It is empty for CONNECT.
func (r *Request) Path() string { return string(r.decodedPath()) }

var rootPath = []byte("/")

func (r *Request) decodedPath() []byte {
	path := r.live().bytes(r.path)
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
func (r *Request) RawQuery() string { return string(r.live().bytes(r.query)) }

// Host returns the host that the target names, or else the Host field.
func (r *Request) Host() string { return string(r.live().bytes(r.host)) }

// Version returns "HTTP/1.1" or "HTTP/1.0".
func (r *Request) Version() string { return r.live().version() }

// Header returns the request's fields.
func (r *Request) Header() *Header { return &r.live().header }

// Upgrading reports whether the request asks to leave HTTP, by CONNECT or by
// Upgrade, so that [ResponseWriter.Upgrade] can accept it.
func (r *Request) Upgrading() bool { return r.live().upgrade || r.connect }

// Channel returns the connection, for its addresses, attributes and loop.
func (r *Request) Channel() *core.Channel {
	r.live()
	return r.x.c.Channel()
}

// Body returns the request's content, which is empty if it has none. Taking it
// tells a client that waits with "Expect: 100-continue" to send it.
func (r *Request) Body() *Body {
	if r.live(); r.x.body == nil {
		return emptyBody(r.Channel().Loop(), r.Channel(), 0)
	}
	return r.x.body
}

// Context returns a context that ends when the client has gone, or the answer has
// ended. As in net/http, a client that has only closed its sending side counts as
// gone, although it still gets the answer. [context.Cause] tells the cases apart.
func (r *Request) Context() context.Context {
	r.live()
	return r.x.context()
}
