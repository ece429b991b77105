package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/middleware"
	"github.com/gyre/gyre/codec/http1/nethttp"
)

// logLines is the output of a logger.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func answerByPath(w http1.ResponseWriter, r *http1.Request) {
	switch r.Path() {
	case "/now":
		_ = w.RespondText(201, "made")
	case "/later":
		go func() { _ = w.RespondText(404, "no") }()
	case "/echo":
		_ = w.Relay(200, r.Body())
	case "/panic":
		panic("boom")
	case "/cut":
		_, _ = w.Write([]byte("half"))
		time.AfterFunc(20*time.Millisecond, func() { w.Abort(errors.New("gave\nup")) })
	case "/endless":
		_, _ = w.Write([]byte("x"))
		context.AfterFunc(r.Context(), func() { w.Abort(context.Cause(r.Context())) })
	default:
		nethttp.Handler(http.NotFoundHandler())(w, r)
	}
}

func TestTheLogHasOneLineHoweverAnExchangeEnds(t *testing.T) {
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		lines := make(logLines, 16)
		s := serve(middleware.AccessLog(slog.New(slog.NewTextHandler(lines, nil)), answerByPath), http1.WithMaxBody(10))
		for _, c := range [][4]string{
			{"GET", "/now?a=b", "", `status=201 received=0 sent=4 duration=\S+`},
			{"HEAD", "/now", "", `status=201 received=0 sent=0 duration=\S+`},
			{"GET", "/later", "", `status=404 received=0 sent=2 duration=\S+`},
			{"GET", "/std", "", `status=404 received=0 sent=19 duration=\S+`},
			{"POST", "/echo", "hello", `status=200 received=5 sent=5 duration=\S+`},
			{"POST", "/echo", "over the limit", `status=413 .* error=".*over the limit.*"`},
			{"GET", "/panic", "", `status=500 .* error=".*boom.*"`},
			{"GET", "/cut", "", `status=200 received=0 sent=4 duration=\S+ error="gave\\nup"`},
			{"GET", "/endless", "", `status=200 received=0 sent=1 duration=\S+ error=.+`},
		} {
			response := s.do(c[0], c[1], c[2])
			if c[1] != "/endless" {
				_, _ = io.Copy(io.Discard, response.Body)
			}
			_ = response.Body.Close()
			want := fmt.Sprintf(`^time=\S+ level=INFO msg=request remote=127.0.0.1:\d+ method=%s host=127.0.0.1:\d+ target="?%s"? version=%s %s\n$`,
				c[0], regexp.QuoteMeta(c[1]), response.Proto, c[3])
			assert.Regexp(t, want, receive(t, lines))
		}
		s.client.CloseIdleConnections()
		require.NoError(t, s.group.Shutdown(t.Context()))
		assert.Empty(t, lines)
	})
}

func TestTheLogCountsCompressedBytes(t *testing.T) {
	onVersions(t, func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site) {
		lines := make(logLines, 1)
		s := serve(middleware.AccessLog(slog.New(slog.NewTextHandler(lines, nil)), middleware.Gzip(func(w http1.ResponseWriter, _ *http1.Request) {
			_ = w.RespondText(200, text(5000))
		})))
		n, err := io.Copy(io.Discard, s.do("GET", "/", "", "Accept-Encoding", "gzip").Body)
		require.NoError(t, err)
		assert.Less(t, n, int64(4000))
		assert.Contains(t, receive(t, lines), fmt.Sprintf(" sent=%d ", n))
	})
}
