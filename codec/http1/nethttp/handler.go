// Package nethttp runs any [http.Handler] on the server of package http1. A
// connection lives on its loop, and has a goroutine only while a request is in flight.
//
// Handlers behave as under net/http, with these differences:
//
//   - The limits and timeouts are those of http1, which has defaults for all of them.
//     When a request's body breaks one, the server answers with its status.
//     Over HTTP/2, reading too large a body fails with an [*http.MaxBytesError], and
//     the handler answers.
//   - A panic is answered 500 if nothing has been sent.
//   - A body can always be read while the answer is written, as after
//     [http.ResponseController.EnableFullDuplex].
//   - A deadline set through [http.ResponseController] adds to the server's timeouts,
//     and does not replace them.
//   - A CONNECT that is refused ends its connection.
//   - Date is always sent, and "Transfer-Encoding: identity" is ignored.
//   - Shutting the group down waits for a hijacked connection to be closed.
package nethttp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

// Handler returns a handler for an [http1.Server] that gives each request to h, on a
// goroutine. A handler on the loop can call it for the requests that it does not
// answer itself. Nil is [http.DefaultServeMux]. For HTTP/2 as well, use [NewServer].
func Handler(h http.Handler) http1.Handler {
	if h == nil {
		h = http.DefaultServeMux
	}
	// Some of the standard library's handlers act differently without a server in the context.
	server := &http.Server{Handler: h}
	goroutines := &workers{}
	return func(w http1.ResponseWriter, r *http1.Request) {
		goroutines.start(&response{out: w, in: r, server: server})
	}
}

var errGoexit = errors.New("nethttp: the handler ended its goroutine with runtime.Goexit")

func (w *response) serve() {
	returned := false
	defer func() {
		if !returned {
			w.abandon(recover())
		}
		w.release()
	}()
	switch r, err := w.newRequest(); {
	case err != nil:
		w.Header().Set("Connection", "close")
		http.Error(w, "400 Bad Request: the target or the Trailer field is invalid", http.StatusBadRequest)
	case r.RequestURI == "*":
		w.WriteHeader(http.StatusOK)
	default:
		w.server.Handler.ServeHTTP(w, r)
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll() // the handler has returned, so there is nobody to report to
		}
	}
	w.finish()
	returned = true
}

// abandon ends the connection of a handler that has panicked or called runtime.Goexit.
func (w *response) abandon(panicked any) {
	var cause error
	switch panicked {
	case nil:
		cause = errGoexit
	case http.ErrAbortHandler:
		cause = http.ErrAbortHandler
	default:
		cause = &core.PanicError{Value: panicked, Stack: debug.Stack()}
	}
	w.out.Abort(cause)
	// The channel logs the panic, unless the answer was over before it.
	if p, ok := cause.(*core.PanicError); ok && !errors.Is(context.Cause(w.in.Context()), cause) {
		slog.Error("nethttp: a handler panicked", "error", p, "stack", string(p.Stack))
	}
}

// Delegate lets a handler on the loop answer the request that an [http.Handler] is
// serving, as an upgrade to WebSocket needs. It runs h on the connection's loop, with
// the request as the client sent it and the fields that have been set on w, and
// returns once h has. The answer is then h's, and w must not be used any more.
//
// It fails with [errors.ErrUnsupported] unless r came over HTTP/1 through this package.
func Delegate(w http.ResponseWriter, r *http.Request, h http1.Handler) error {
	ours, ok := r.Context().Value(responseKey{}).(*response)
	if !ok {
		return fmt.Errorf("nethttp: the request did not come over HTTP/1 through this package: %w", errors.ErrUnsupported)
	}
	if !ours.owner.CompareAndSwap(unowned, ownedElsewhere) {
		return fmt.Errorf("nethttp: %w", http1.ErrAnswered)
	}
	copyFields(ours.out.Header(), w.Header(), nil)
	ran := make(chan error, 1)
	err := ours.in.Channel().Loop().Execute(func() {
		var err error
		defer func() {
			if value := recover(); value != nil {
				err = &core.PanicError{Value: value, Stack: debug.Stack()}
			}
			ran <- err
		}()
		h(ours.out, ours.in)
	})
	if err == nil {
		err = <-ran
	}
	if err != nil {
		ours.out.Abort(err)
	}
	return err
}
