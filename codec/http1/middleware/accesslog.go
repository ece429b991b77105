// Package middleware wraps an [http1.Handler] in an access log or in compression, over both
// versions of HTTP. To wrap an http.Handler, wrap what nethttp.Handler makes of it:
//
//	middleware.AccessLog(nil, middleware.Gzip(nethttp.Handler(mux)))
//
// Both use only [http1.ResponseWriter.OnEnd] and [http1.ResponseWriter.Transform], as
// middleware of your own can.
package middleware

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/gyre/gyre/codec/http1"
)

// AccessLog returns a handler that calls next, and logs one line at the info level when the
// exchange has ended, however it did. A nil logger is [slog.Default].
//
// The line has the client's address, the method, host, target and version, the status (0 if
// none was sent), the bytes of body received and sent, the duration, and the error if the
// answer was not whole. An upgrade is logged when it is accepted. A request whose head is
// refused reaches no handler, and is not logged here.
//
// The line is written on the connection's loop, so the logger's output must keep up.
func AccessLog(logger *slog.Logger, next http1.Handler) http1.Handler {
	if next == nil {
		panic("middleware: AccessLog was given a nil handler")
	}
	return func(w http1.ResponseWriter, r *http1.Request) {
		if logger := cmp.Or(logger, slog.Default()); logger.Enabled(context.Background(), slog.LevelInfo) {
			logEnd(logger, w, r)
		}
		next(w, r)
	}
}

func logEnd(logger *slog.Logger, w http1.ResponseWriter, r *http1.Request) {
	ch := r.Channel()
	start := ch.Loop().Now()
	w.OnEnd(func(outcome http1.Outcome) {
		var remote, failure slog.Attr // slog leaves out an empty Attr
		if addr := ch.RemoteAddr(); addr != nil {
			remote = slog.String("remote", addr.String())
		}
		if outcome.Err != nil {
			failure = slog.String("error", outcome.Err.Error())
		}
		logger.LogAttrs(context.Background(), slog.LevelInfo, "request", remote,
			slog.String("method", r.Method()), slog.String("host", r.Host()),
			slog.String("target", r.Target()), slog.String("version", r.Version()),
			slog.Int("status", outcome.Status), slog.Int64("received", outcome.Received), slog.Int64("sent", outcome.Sent),
			slog.Duration("duration", ch.Loop().Now().Sub(start)), failure)
	})
}
