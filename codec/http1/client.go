// This file owns Client, and the requests and responses that a program gives and gets.

package http1

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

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
	// codecLimits lack the limit on a body, since each call has its own.
	codecLimits *settings.Settings
	// onlyLoop has all the connections if the transport has a loop for each channel. Pools of
	// the callers' loops would then never be used twice.
	onlyLoop core.EventLoop
	pools    sync.Map // from core.EventLoop to loopPools
	closed   atomic.Bool
}

// A ClientRequest is what a [Client] sends. The client copies what it needs of it,
// all but the Stream, before it returns.
type ClientRequest struct {
	// Method is GET if it is empty.
	Method string
	// URL starts with http:// or https://. A user and password in it are sent as Basic
	// authorization: in Proxy-Authorization if Target names a host, since the URL is then
	// a proxy's.
	URL string
	// Target, unless empty, is sent as it is in place of the URL's path and query, as
	// proxies and CONNECT need.
	Target string
	// Header holds the fields. Unless Host is set here, it is the host that Target
	// names, or else the URL's. With "Expect: 100-continue", the content waits up to a
	// second for the server's 100.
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
	// Options change the client's limits for this call. They may be [WithMaxBody],
	// [WithHeadTimeout], [WithBodyTimeout] and [WithStallTimeout].
	Options []Option
	// Interim, unless nil, is given each 1xx before the response, on the call's loop.
	Interim func(*ResponseHead)

	_ struct{} // literals must name their fields, so that more can be added
}

// A Response is a server's final answer. Its connection is free for another request
// once the whole body has arrived. Only about 64 KiB of it are buffered, so take or close
// a body that may be larger. If neither is done within ten times the body timeout, it fails.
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
	future, complete := core.NewPromise[*core.Channel](r.call.home)
	core.Post(r.call.loop, func() { complete(r.call.handOver(initialize)) })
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
		secure, err := handler.NewTLS(nil)
		if err != nil {
			return nil, err
		}
		limits.Secure = secure.Client
	}
	c := &Client{group: group, limits: limits, codecLimits: new(*limits)}
	c.codecLimits.MaxBody = settings.NoLimit
	if group.Transport().LoopPerChannel {
		c.onlyLoop = group.Next()
	}
	return c, nil
}

// Do sends a request from the group's next loop, and waits for the response's head.
// ctx governs the whole exchange, the body included. On one of the group's loops it
// fails with [core.ErrOnLoop]; use DoAsync there.
func (c *Client) Do(ctx context.Context, request *ClientRequest) (*Response, error) {
	if c.group.InEventLoop() {
		return nil, reject(request, core.ErrOnLoop)
	}
	return c.DoAsync(ctx, nil, request).Wait(context.Background())
}

// DoAsync is Do for handlers: it returns at once. The callbacks of the future and of the
// body run on loop, which is usually the caller's own. So does the connection, unless the
// transport has a loop for each channel. A nil loop means the group's next one.
func (c *Client) DoAsync(ctx context.Context, loop core.EventLoop, request *ClientRequest) *core.Future[*Response] {
	if loop == nil {
		loop = c.group.Next()
	}
	future, complete := core.NewPromise[*Response](loop)
	call := c.newCall(loop)
	call.promise = complete
	if err := cmp.Or(contextError(ctx), call.prepare(request)); err != nil {
		complete(nil, reject(request, err))
	} else {
		call.submit(ctx)
	}
	return future
}

// reject gives up a request that cannot be sent.
func reject(request *ClientRequest, cause error) error {
	if request != nil {
		closeStream(request.Stream)
	}
	return fmt.Errorf("http1: cannot send the request: %w", cause)
}

// Close closes the idle connections, and fails requests that have none yet with
// [net.ErrClosed]. Requests in flight go on. A program that shuts the group down need
// not call Close.
func (c *Client) Close() {
	c.closed.Store(true)
	for loop, pools := range c.pools.Range {
		core.Post(loop.(core.EventLoop), pools.(loopPools).close)
	}
}

var errClientClosed = fmt.Errorf("the client has been closed: %w", net.ErrClosed)

// prepare copies and checks a request.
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
	c.server, c.interim = to.Server, r.Interim
	c.upload.source, c.upload.kept = r.Stream, bytes.Clone(r.Body)

	head := &c.head
	head.Method, head.Target, head.ContentLength = cmp.Or(r.Method, "GET"), cmp.Or(r.Target, to.Target), r.length()
	head.Header.text = append(head.Header.text, r.Header.text...)
	head.Header.fields = append(head.Header.fields, r.Header.fields...)
	beyond := r.targetHost()
	if host := cmp.Or(weburl.WithoutZone(beyond), to.Host); !consistsOf(host, &hostBytes) {
		return invalid("the host %q has a character that a Host field cannot carry", host)
	} else if !head.Header.Has("Host") {
		head.Header.Add("Host", host)
	}
	// If the Target names a host, the URL is a proxy's, and so are its user and password.
	credentials := "Authorization"
	if beyond != "" {
		credentials = "Proxy-Authorization"
	}
	if to.Authorization != "" && !head.Header.Has(credentials) {
		head.Header.Add(credentials, to.Authorization)
	}
	return c.check(r.Options)
}

// targetHost returns the host that the request's Target names, if any (RFC 9112, section 3.2).
func (r *ClientRequest) targetHost() string {
	if r.Target == "" || r.Target[0] == '/' {
		return ""
	}
	if r.Method == "CONNECT" {
		return r.Target
	}
	_, rest, _ := strings.Cut(r.Target, "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	return rest[strings.LastIndexByte(rest, '@')+1:]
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
