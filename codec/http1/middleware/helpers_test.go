package middleware_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var patience = testenv.Scaled(30 * time.Second)

// A site is a server, and a client that speaks one version to it and decompresses nothing.
type site struct {
	t      *testing.T
	url    string
	client *http.Client
	group  *core.Group
}

// onVersions runs a test over each version of HTTP.
func onVersions(t *testing.T, test func(t *testing.T, serve func(http1.Handler, ...http1.Option) *site)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			test(t, func(h http1.Handler, options ...http1.Option) *site { return newSite(t, major, h, options) })
		})
	}
}

func newSite(t *testing.T, major int, h http1.Handler, options []http1.Option) *site {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1), core.WithScribbling(true), core.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	wire := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true}
	wire.Protocols.SetHTTP1(major == 1)
	wire.Protocols.SetUnencryptedHTTP2(major == 2)
	t.Cleanup(func() {
		wire.CloseIdleConnections()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	server, err := http2.NewServer(h, options...)
	require.NoError(t, err)
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", server.Serve)
	require.NoError(t, err)
	return &site{t, "http://" + listener.Addr().String(), &http.Client{Transport: wire, Timeout: patience}, group}
}

// do sends a request with the given names and values as its fields.
func (s *site) do(method, target, body string, fields ...string) *http.Response {
	r, err := http.NewRequest(method, s.url+target, strings.NewReader(body))
	require.NoError(s.t, err)
	for pair := range slices.Chunk(fields, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	response, err := s.client.Do(r)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came in time")
	}
	return value
}
