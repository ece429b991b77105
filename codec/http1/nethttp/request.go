// This file owns the http.Request that a handler is given: its fields, body and context.

package nethttp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/handler"
)

func (w *response) newRequest() (*http.Request, error) {
	in, ch := w.in, w.in.Channel()
	header, framed := headerOf(in.Header())
	r := http.Request{Method: in.Method(), RequestURI: in.Target(), Proto: in.Version(), ProtoMajor: 1, Header: header, Body: http.NoBody}
	if r.Proto == "HTTP/1.1" {
		r.ProtoMinor = 1
	}
	w.method = r.Method
	var err error
	if r.Method != http.MethodConnect {
		r.URL, err = url.ParseRequestURI(r.RequestURI)
	} else if r.URL, err = url.ParseRequestURI("http://" + r.RequestURI); err == nil {
		r.URL.Scheme = ""
	}
	if err != nil {
		return nil, err
	}
	r.Host = in.Host()
	r.Close = in.Header().HasToken("Connection", "close") || r.ProtoMinor == 0 && !in.Header().HasToken("Connection", "keep-alive")
	if pragma := header["Pragma"]; len(pragma) > 0 && pragma[0] == "no-cache" && r.Header["Cache-Control"] == nil {
		r.Header["Cache-Control"] = []string{"no-cache"}
	}
	if addr := ch.RemoteAddr(); addr != nil {
		r.RemoteAddr = addr.String()
	}
	r.TLS, _ = handler.TLSState(ch)

	w.ctx.response = w
	request := r.WithContext(&w.ctx)
	if framed && in.Body().ContentLength() != 0 {
		w.body = &requestBody{in: in.Body(), request: request}
		request.Body, request.ContentLength = w.body, in.Body().ContentLength()
	}
	if request.ContentLength < 0 {
		request.TransferEncoding = []string{"chunked"}
		err = declareTrailers(request)
	}
	return request, err
}

// headerOf converts the fields, less Host and Transfer-Encoding, which an http.Request
// keeps elsewhere. framed says whether any field declares a body.
func headerOf(fields *http1.Header) (header http.Header, framed bool) {
	header = make(http.Header, fields.Len())
	values := make([]string, 0, fields.Len()) // one allocation serves most fields
	for name, value := range fields.All() {
		name = textproto.CanonicalMIMEHeaderKey(name)
		switch framed = framed || name == "Content-Length" || name == "Transfer-Encoding"; {
		case name == "Host" || name == "Transfer-Encoding":
		case header[name] == nil:
			values = append(values, value)
			header[name] = values[len(values)-1 : len(values) : len(values)]
		case name != "Content-Length": // the parser has checked that repeated lengths agree
			header[name] = append(header[name], value)
		}
	}
	return header, framed
}

// listedNames returns the field names that a Trailer field lists.
func listedNames(lists []string) (names []string) {
	for _, list := range lists {
		for name := range strings.SplitSeq(list, ",") {
			if name = textproto.TrimString(name); name != "" {
				names = append(names, textproto.CanonicalMIMEHeaderKey(name))
			}
		}
	}
	return names
}

func declareTrailers(r *http.Request) error {
	for _, name := range listedNames(r.Header["Trailer"]) {
		if name == "Transfer-Encoding" || name == "Trailer" || name == "Content-Length" {
			return errors.New("nethttp: the request declares a trailer that cannot be one")
		}
		if r.Trailer == nil {
			r.Trailer = http.Header{}
		}
		r.Trailer[name] = nil
	}
	delete(r.Header, "Trailer")
	return nil
}

type requestBody struct {
	in       *http1.Body
	request  *http.Request
	ended    sync.Once
	deadline *time.Timer
	late     atomic.Bool // the read deadline has passed
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.in.Read(p)
	switch {
	case err == io.EOF:
		b.ended.Do(b.copyTrailers)
	case err == http1.ErrBodyClosed && b.late.Load():
		err = os.ErrDeadlineExceeded
	case err == http1.ErrBodyClosed:
		err = http.ErrBodyReadAfterClose
	}
	return n, err
}

func (b *requestBody) copyTrailers() {
	for name, value := range b.in.Trailer().All() {
		if b.request.Trailer == nil {
			b.request.Trailer = http.Header{}
		}
		b.request.Trailer.Add(name, value)
	}
}

func (b *requestBody) Close() error { return b.in.Close() }

func (b *requestBody) setDeadline(deadline time.Time) {
	if b.deadline != nil {
		b.deadline.Stop()
	}
	if !deadline.IsZero() {
		b.deadline = time.AfterFunc(time.Until(deadline), func() {
			b.late.Store(true)
			_ = b.in.Close()
		})
	}
}

// responseKey is the context key under which Delegate finds a request's response. It cannot
// use the writer for that, since middleware may have wrapped it.
type responseKey struct{}

// requestContext ends when the client has gone or the handler has returned. Most
// handlers never wait on it, so the cancellable context inside is made only on demand.
type requestContext struct {
	response *response

	mu       sync.Mutex
	inner    context.Context
	cancel   context.CancelFunc
	unwatch  func() bool
	returned bool
}

func (c *requestContext) cancellable() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		return c.inner
	}
	c.inner, c.cancel = context.WithCancel(context.Background())
	client := c.response.in.Context()
	cancelIfGone := func() {
		// A hijack ends the answer too, but the handler goes on.
		if client.Err() != nil && context.Cause(client) != http1.ErrAnswered {
			c.cancel()
		}
	}
	if cancelIfGone(); c.returned {
		c.cancel()
	} else {
		c.unwatch = context.AfterFunc(client, cancelIfGone)
	}
	return c.inner
}

func (c *requestContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.returned = true; c.inner != nil {
		c.unwatch()
		c.cancel()
	}
}

func (c *requestContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *requestContext) Done() <-chan struct{}       { return c.cancellable().Done() }
func (c *requestContext) Err() error                  { return c.cancellable().Err() }

func (c *requestContext) Value(key any) any {
	switch key {
	case responseKey{}:
		return c.response
	case http.ServerContextKey:
		return c.response.server
	case http.LocalAddrContextKey:
		return c.response.in.Channel().LocalAddr()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil {
		return nil
	}
	return c.inner.Value(key) // this lets derived contexts follow it without a goroutine
}
