// This file owns what a handler hears of the end: that its client has gone, and that the
// group is shutting down.

package nethttp

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

// responseKey is the context key of a request's response.
type responseKey struct{}

// gone reports whether the exchange has ended otherwise than by an answer or a hijack. A FIN
// before a hijack only ends the input of the next protocol.
func (w *response) gone() bool {
	if t := w.tunnel.Load(); t != nil && t.isSettled() && t.conn != nil {
		return false
	}
	cause := context.Cause(w.in.Context())
	return cause != nil && cause != http1.ErrAnswered
}

// whenGone calls f if and when gone is true.
func (w *response) whenGone(f func()) (stop func() bool) {
	return context.AfterFunc(w.in.Context(), func() {
		if w.gone() {
			f()
		}
	})
}

// CloseNotify is deprecated in net/http, but some routers require it of every writer.
func (w *response) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	w.whenGone(func() { gone <- true })
	return gone
}

// requestContext ends when the client has gone or the handler has returned. Most
// handlers never wait on it, so the cancellable context inside is made only on demand.
type requestContext struct {
	response *response

	mu      sync.Mutex
	inner   context.Context
	cancel  context.CancelFunc
	unwatch func() bool
	ended   bool
}

func (c *requestContext) cancellable() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		return c.inner
	}
	c.inner, c.cancel = context.WithCancel(context.Background())
	if c.ended || c.response.gone() {
		c.cancel()
	} else {
		c.unwatch = c.response.whenGone(c.cancel)
	}
	return c.inner
}

func (c *requestContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if c.unwatch != nil {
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

// A drainWatch hears of the shutdown from the exchange, and after a hijack from the pipeline.
type drainWatch struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func (d *drainWatch) OnShutdown(*core.Context) { d.cancel() }

// drainWatch returns the response's watch, which it makes on the first call.
func (w *response) drainWatch() *drainWatch {
	fresh := &drainWatch{}
	fresh.ctx, fresh.cancel = context.WithCancel(context.Background())
	if w.draining.CompareAndSwap(nil, fresh) {
		w.out.OnShutdown(fresh.cancel)
	}
	return w.draining.Load()
}
