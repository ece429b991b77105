package web_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/web"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var patience = testenv.Scaled(30 * time.Second)

// start serves h, and returns a function that ends the context and waits for the result.
func start(t *testing.T, h http1.Handler, options ...web.Option) (addr string, stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	bound, done := make(chan net.Addr, 1), make(chan error, 1)
	go func() {
		done <- web.ListenAndServe(ctx, "127.0.0.1:0", h, append(options, web.WithListening(func(addr net.Addr) { bound <- addr }))...)
	}()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	select {
	case listening := <-bound:
		t.Cleanup(func() { _ = stop() })
		return listening.String(), stop
	case err := <-done:
		t.Fatal(err)
		return "", nil
	}
}

func newClient(t *testing.T, major int, config *tls.Config) *http.Client {
	wire := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: config}
	wire.Protocols.SetHTTP1(major == 1)
	wire.Protocols.SetHTTP2(major == 2)
	wire.Protocols.SetUnencryptedHTTP2(major == 2)
	t.Cleanup(wire.CloseIdleConnections)
	return &http.Client{Transport: wire, Timeout: patience}
}

// stream answers until the drain begins.
func stream(w http1.ResponseWriter, r *http1.Request) {
	_, _ = io.WriteString(w, r.Version())
	w.OnShutdown(func() {
		_, _ = io.WriteString(w, " bye")
		_ = w.End()
	})
}

func standardStream(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.Proto)
	w.(http.Flusher).Flush()
	<-nethttp.Draining(r).Done()
	_, _ = io.WriteString(w, " bye")
}

func TestItServesBothVersionsAndDrains(t *testing.T) {
	authority := testcert.New(t)
	config := authority.Server()
	config.NextProtos = []string{"acme-tls/1"}
	for name, options := range map[string][]web.Option{"plain": nil, "config": {web.WithTLS(config)}, "files": {web.WithCertificate(authority.Files(t))}} {
		for kind, h := range map[string]http1.Handler{"loop": stream, "std": nethttp.Handler(http.HandlerFunc(standardStream))} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				addr, stop := start(t, h, options...)
				url := "https://" + addr
				if options == nil {
					url = "http://" + addr
				}
				var readers sync.WaitGroup
				defer readers.Wait()
				for major, want := range map[int]string{1: "HTTP/1.1 bye", 2: "HTTP/2.0 bye"} {
					response, err := newClient(t, major, authority.Client()).Get(url)
					require.NoError(t, err)
					readers.Go(func() {
						body, err := io.ReadAll(response.Body)
						assert.NoError(t, err)
						assert.Equal(t, want, string(body))
					})
				}
				assert.NoError(t, stop())
			})
		}
	}
	assert.Equal(t, []string{"acme-tls/1"}, config.NextProtos, "the caller's configuration is left alone")
}

func TestADrainThatRunsOutOfTimeSaysSo(t *testing.T) {
	for _, major := range []int{1, 2} {
		addr, stop := start(t, func(w http1.ResponseWriter, _ *http1.Request) { _, _ = io.WriteString(w, "endless") }, web.WithDrainTimeout(20*time.Millisecond))
		response, err := newClient(t, major, nil).Get("http://" + addr)
		require.NoError(t, err)
		assert.ErrorIs(t, stop(), context.DeadlineExceeded)
		_, err = io.ReadAll(response.Body)
		assert.Error(t, err)
	}
}

func TestLimitsAndAGivenGroup(t *testing.T) {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
	require.NoError(t, err)
	echo := func(w http1.ResponseWriter, r *http1.Request) {
		assert.True(t, group.InEventLoop())
		_ = w.Relay(200, r.Body())
	}
	addr, stop := start(t, echo, web.WithGroup(group), web.WithLimits(http1.WithMaxBody(3)))
	response, err := newClient(t, 2, nil).Post("http://"+addr, "", strings.NewReader("four"))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	require.NoError(t, stop())
	assert.Equal(t, core.StateTerminated, group.Next().State())
}

func TestItReturnsWhenItsGroupIsShutDown(t *testing.T) {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
	require.NoError(t, err)
	shutDown := func(net.Addr) { assert.NoError(t, group.Shutdown(t.Context())) }
	assert.NoError(t, web.ListenAndServe(t.Context(), "127.0.0.1:0", stream, web.WithGroup(group), web.WithListening(shutDown)))
}

func TestMistakesAreNamed(t *testing.T) {
	taken, _ := start(t, stream)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.NoError(t, web.ListenAndServe(ended, "127.0.0.1:0", stream))
	assert.ErrorContains(t, web.ListenAndServe(ended, taken, stream), taken)
	assert.ErrorContains(t, web.ListenAndServe(ended, "8080", stream), "8080")
	assert.ErrorContains(t, web.ListenAndServe(ended, "127.0.0.1:0", nil), "handler is nil")
	for want, option := range map[string]web.Option{
		"missing.pem": web.WithCertificate("missing.pem", "key.pem"), "no certificate": web.WithTLS(&tls.Config{}), "configuration is nil": web.WithTLS(nil),
		"group is nil": web.WithGroup(nil), "option is nil": nil, "WithMaxHead": web.WithLimits(http1.WithMaxHead(0)),
	} {
		assert.ErrorContains(t, web.ListenAndServe(ended, "127.0.0.1:0", stream, option), want)
	}
}
