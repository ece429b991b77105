// This file owns Client, and the requests and responses that a program gives and gets.

package http1

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/codec/internal/weburl"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// A Client sends requests from handlers and goroutines alike, over connections that
// each loop keeps alive for itself. It follows no redirects and keeps no cookies.
// Any goroutine may call its methods.
//
// If a connection that had been kept turns out to be dead before any of the response
// has come, an idempotent request without a Stream is sent once more.
type Client struct {
	group  *core.Group
	limits *settings.Settings
	pools  sync.Map // from poolKey to *pool

	// open ends when the client is closed, and stops its dials.
	open      context.Context
	setClosed context.CancelFunc
}

// A ClientRequest is what a [Client] sends. The client copies what it needs of it,
// all but the Stream, before it returns.
type ClientRequest struct {
	// Method is GET if it is empty.
	Method string
	// URL starts with http:// or https://. A user and password in it are sent as Basic
	// authorization.
	URL string
	// Target, unless empty, is sent as it is in place of the URL's path and query, as
	// proxies and CONNECT need.
	Target string
	// Header holds the fields. Unless Host is set here, it is the host that Target
	// names, or else the URL's.
	Header Header
	// Body is the content, if it is at hand.
	Body []byte
	// Stream is read for the content instead, at the pace of the server, and closed if
	// it is an [io.Closer]. A [*Body] is passed on by its loop, with its length and
	// trailers. Any other reader is read on a goroutine. A request for an upgrade cannot
	// have a Stream.
	Stream io.Reader
	// StreamLength is the size of Stream, if that is known. Zero sends it in chunks.
	StreamLength int64

	_ struct{} // literals must name their fields, so that more can be added
}

// A Response is a server's final answer. Its connection is free for another request
// once the whole body has arrived. Only about 64 KiB of it are buffered, so always take
// or close a body that may be larger.
type Response struct {
	ResponseHead
	// Body is the content. It is never nil.
	Body *Body

	call *call
}

// Upgrade takes the connection of a 101, or of a 2xx to CONNECT, from the client. On
// the connection's loop it calls initialize, which adds the handlers of the next
// protocol; they then read the bytes that followed the head. A connection that is not
// taken within the body timeout is closed.
func (r *Response) Upgrade(initialize core.Initializer) *core.Future[*core.Channel] {
	future, complete := core.NewPromise[*core.Channel](r.call.loop)
	later(r.call.loop, func() { complete(r.call.handOver(initialize)) })
	return future
}

// NewClient returns a client whose connections live on group.
func NewClient(group *core.Group, options ...ClientOption) (*Client, error) {
	if group == nil {
		return nil, errors.New("http1: NewClient: the group is nil")
	}
	limits, err := clientSettings(options)
	if err != nil {
		return nil, err
	}
	if limits.Secure == nil {
		secure, err := handler.NewTLS(nil, handler.WithOptionalCloseNotify())
		if err != nil {
			return nil, err
		}
		limits.Secure = secure.Client
	}
	c := &Client{group: group, limits: limits}
	c.open, c.setClosed = context.WithCancel(context.Background())
	return c, nil
}

// Do sends a request from the group's next loop, and waits for the response's head.
// ctx governs the whole exchange, the body included. On one of the group's loops it
// fails with [core.ErrOnLoop]; use DoAsync there.
func (c *Client) Do(ctx context.Context, request *ClientRequest) (*Response, error) {
	call := c.newCall(c.group.Next(), request)
	if _, err := call.future.Wait(endedContext); errors.Is(err, core.ErrOnLoop) {
		call.reject(err)
	} else {
		call.submit(ctx, request)
	}
	return call.future.Wait(context.Background())
}

// endedContext is cancelled already. A Wait with it returns at once, with ErrOnLoop if
// the caller is not allowed to wait.
var endedContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// DoAsync is Do for handlers: it returns at once. The connection, and the callbacks of
// the future and of the body, are on loop, which is usually the caller's own. A nil
// loop means the group's next one.
func (c *Client) DoAsync(ctx context.Context, loop core.EventLoop, request *ClientRequest) *core.Future[*Response] {
	if loop == nil {
		loop = c.group.Next()
	}
	call := c.newCall(loop, request)
	call.submit(ctx, request)
	return call.future
}

// Close closes the idle connections, and fails requests that have none yet with
// [net.ErrClosed]. Requests in flight go on. A program that shuts the group down need
// not call Close.
func (c *Client) Close() {
	c.setClosed()
	for _, value := range c.pools.Range {
		p := value.(*pool)
		later(p.loop, p.close)
	}
}

var errClientClosed = fmt.Errorf("http1: the client has been closed: %w", net.ErrClosed)

// An origin identifies a server. Requests to one origin can share connections.
type origin struct {
	address string
	secure  bool
}

// prepare encodes a request.
func (c *call) prepare(r *ClientRequest) error {
	if r == nil {
		return errors.New("the request is nil")
	}
	to, err := weburl.Parse(r.URL, "http")
	switch {
	case err != nil:
		return err
	case r.Stream != nil && len(r.Body) > 0:
		return invalid("the request has both a Body and a Stream")
	}
	c.origin = origin{address: to.Address, secure: to.Secure}
	host := cmp.Or(weburl.WithoutZone(r.targetHost()), to.Host)
	if span(host, &hostBytes) < len(host) {
		return invalid("the host %q has a character that a Host field cannot carry", host)
	}

	head := RequestHead{Method: cmp.Or(r.Method, "GET"), Target: cmp.Or(r.Target, to.Target), Header: r.Header, ContentLength: r.length()}
	if to.Authorization != "" && !head.Header.Has("Authorization") {
		head.Header.Add("Authorization", to.Authorization)
	}
	c.method, c.repeatable = head.Method, isIdempotent(&head) && (r.Stream == nil || head.ContentLength == 0)
	c.streamed = r.Stream != nil && head.ContentLength != 0
	c.wire, c.framer, c.asked, err = appendRequest(make([]byte, 0, 128+head.Size()+len(r.Body)), &head, host)
	c.wire = append(c.wire, r.Body...)
	if err == nil && c.streamed && c.asked.upgrade {
		return invalid("a request for an upgrade cannot have a Stream, since the switch could come before its end")
	}
	return err
}

// targetHost returns the host that the request's Target names, if any. It is the default
// of the Host field, since the URL is then a proxy's (RFC 9112, section 3.2).
func (r *ClientRequest) targetHost() string {
	if r.Target == "" || r.Target[0] == '/' {
		return ""
	}
	if r.Method == "CONNECT" {
		return r.Target
	}
	if target, err := url.ParseRequestURI(r.Target); err == nil {
		return target.Host
	}
	return ""
}

func (r *ClientRequest) length() int64 {
	switch body, inbound := r.Stream.(*Body); {
	case r.Stream == nil:
		return int64(len(r.Body))
	case inbound:
		return body.ContentLength()
	case r.StreamLength > 0:
		return r.StreamLength
	}
	return unknownLength
}

func isIdempotent(h *RequestHead) bool {
	return slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}, h.Method) || h.Header.Has("Idempotency-Key")
}
