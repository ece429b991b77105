package grpc_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/gyre/gyre/codec/http1/middleware"
	"github.com/gyre/gyre/codec/http1/reverseproxy"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/web"
)

// backend starts grpc-go's own server, and returns its URL.
func backend(t *testing.T, s service) (*grpc.Server, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server, "h2c://" + listener.Addr().String()
}

// gateway returns a client that reaches the backends through TLS, gzip and the reverse proxy.
func gateway(t *testing.T, urls ...string) (client pb.TestServiceClient, drain func() error) {
	backends, err := reverseproxy.NewBackends(urls...)
	require.NoError(t, err)
	group, err := core.NewGroup(transport.Default())
	require.NoError(t, err)
	onward, err := http2.NewClient(group)
	require.NoError(t, err)
	proxy := reverseproxy.New(onward, func(f *reverseproxy.Forward) { f.To = backends })
	authority, bound, done := testcert.New(t), make(chan net.Addr, 1), make(chan error, 1)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		done <- web.ListenAndServe(ctx, "127.0.0.1:0", middleware.Gzip(proxy),
			web.WithGroup(group), web.WithTLS(authority.Server()), web.WithListening(func(addr net.Addr) { bound <- addr }))
		close(bound)
	}()
	drain = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() { assert.NoError(t, drain()) })
	addr := <-bound
	require.NotNil(t, addr)
	conn, err := grpc.NewClient("passthrough:///"+addr.String(), grpc.WithTransportCredentials(credentials.NewTLS(authority.Client())), grpc.WithNoProxy())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn), drain
}

func TestGRPCPassesAGateway(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Scaled(30*time.Second))
	defer cancel()
	s := service{ended: make(chan error, 1)}
	_, url := backend(t, s)
	client, drain := gateway(t, url)
	checkUnary(ctx, t, client)
	checkServerStream(ctx, t, client)
	checkCancellation(ctx, t, client, s)
	checkLongStreamAndDrain(ctx, t, client, drain)
}

func TestABackendThatStopsGracefullyLosesNoCall(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Scaled(30*time.Second))
	defer cancel()
	leaving, first := backend(t, service{})
	_, second := backend(t, service{})
	client, _ := gateway(t, first, second)
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for call := range 200 {
				if caller == 0 && call == 50 {
					leaving.GracefulStop()
				}
				_, err := client.UnaryCall(ctx, &pb.SimpleRequest{Payload: payload(100)})
				assert.NoError(t, err)
			}
		})
	}
	callers.Wait()
}
