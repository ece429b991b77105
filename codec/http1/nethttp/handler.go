// This file owns the ways between the two kinds of handler, and the run of an http.Handler.

package nethttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

// Handler returns a handler that gives each request to h, on a goroutine. A handler on the
// loop can call it for the requests that it does not answer itself. Nil is
// [http.DefaultServeMux].
func Handler(h http.Handler) http1.Handler {
	if h == nil {
		h = http.DefaultServeMux
	}
	// Some of the standard library's handlers act differently without a server in the context.
	server := &http.Server{Handler: h}
	goroutines := &workers{queues: map[*core.Group]*queue{}}
	return func(w http1.ResponseWriter, r *http1.Request) {
		goroutines.start(&response{out: w, in: r, server: server})
	}
}

var errGoexit = errors.New("nethttp: the handler ended its goroutine with runtime.Goexit")

func (w *response) serve(from *peer) {
	r, err := w.newRequest(from)
	returned := false
	defer func() {
		if !returned {
			w.abandon(recover())
		}
		w.release()
		if r != nil && r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll() // the handler has returned, so there is nobody to report to
		}
	}()
	switch {
	case err != nil:
		w.Header().Set("Connection", "close")
		http.Error(w, "400 Bad Request: the target or the Trailer field is invalid", http.StatusBadRequest)
	case r.RequestURI == "*":
		w.WriteHeader(http.StatusOK)
	case w.style == overHTTP2 || w.style == tunnelOverHTTP2:
		w.server.Handler.ServeHTTP(w, r)
	default:
		w.server.Handler.ServeHTTP(hijackable{w}, r)
	}
	w.finish()
	returned = true
}

// abandon gives up the answer of a handler that has panicked or called runtime.Goexit.
func (w *response) abandon(panicked any) {
	switch panicked {
	case nil:
		w.abort(errGoexit)
	case http.ErrAbortHandler:
		w.abort(http.ErrAbortHandler)
	default:
		w.abort(&core.PanicError{Value: panicked, Stack: debug.Stack()})
	}
}

// responseOf finds a request's response by its context, since middleware may have wrapped
// the writer.
func responseOf(r *http.Request) (*response, error) {
	if w, ok := r.Context().Value(responseKey{}).(*response); ok {
		return w, nil
	}
	return nil, fmt.Errorf("nethttp: the request did not come through this package: %w", errors.ErrUnsupported)
}

// Configure changes the limits of one request, as [http1.Request.Configure] does. Call it
// before reading the body. A gRPC stream, for one, needs neither a limit on its size nor on
// its pauses:
//
//	nethttp.Configure(r, http1.WithMaxBody(0), http1.WithBodyTimeout(0))
//
// It fails with [errors.ErrUnsupported] unless r came through this package.
func Configure(r *http.Request, options ...http1.Option) error {
	w, err := responseOf(r)
	if err != nil {
		return err
	}
	return w.in.Configure(options...)
}

// Draining returns a context that ends when the group starts to shut down while r is being
// answered, or while its hijacked connection is open. The shutdown waits for both, so an
// event stream or a WebSocket should end then. The request's own context goes on, so that
// other handlers can finish their work. If r did not come through this package, the context
// never ends.
func Draining(r *http.Request) context.Context {
	w, err := responseOf(r)
	if err != nil {
		return context.Background()
	}
	return w.drainWatch().ctx
}

// Delegate lets a handler on the loop answer the request that an [http.Handler] is
// serving, as an upgrade to WebSocket needs. It runs h on the connection's loop, with
// the request as the client sent it and the fields that have been set on w, and
// returns once h has. The answer is then h's, and w must not be used any more.
//
// It fails with [errors.ErrUnsupported] unless r came through this package.
func Delegate(w http.ResponseWriter, r *http.Request, h http1.Handler) error {
	ours, err := responseOf(r)
	if err != nil {
		return err
	}
	if !ours.owner.CompareAndSwap(unowned, ownedElsewhere) {
		return fmt.Errorf("nethttp: %w", http1.ErrAnswered)
	}
	copyFields(ours.out.Header(), w.Header(), nil)
	ran := make(chan error, 1)
	core.Post(ours.in.Channel().Loop(), func() {
		var err error
		defer func() {
			if value := recover(); value != nil {
				err = &core.PanicError{Value: value, Stack: debug.Stack()}
				ours.out.Abort(err)
			}
			ran <- err
		}()
		h(ours.out, ours.in)
	})
	return <-ran
}
