// Package grpc_test serves grpc-go and connect-go as http.Handlers to grpc-go's client.
package grpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/middleware"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/web"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

type (
	ping = pb.StreamingOutputCallRequest
	pong = pb.StreamingOutputCallResponse
)

// streaming lifts the limits that would end a long or quiet stream.
func streaming(rpc http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = nethttp.Configure(r, http1.WithMaxBody(0), http1.WithBodyTimeout(0))
		rpc.ServeHTTP(w, r)
	})
}

// service is the same behaviour under both libraries.
type service struct {
	pb.UnimplementedTestServiceServer
	ended chan error // why each stream in both directions has ended
}

func (service) UnaryCall(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if r.Payload == nil {
		return nil, status.Error(codes.NotFound, "no payload, désolé")
	}
	return &pb.SimpleResponse{Payload: r.Payload}, grpc.SetTrailer(ctx, metadata.MD{"echo": metadata.ValueFromIncomingContext(ctx, "say")})
}

func (s service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	return s.echo(stream.Recv, stream.Send)
}

func (service) StreamingOutputCall(r *ping, stream pb.TestService_StreamingOutputCallServer) error {
	return repeat(r, stream.Send)
}

func (s service) echo(receive func() (*ping, error), send func(*pong) error) (err error) {
	for err == nil {
		var r *ping
		if r, err = receive(); err == nil {
			err = send(&pong{Payload: r.Payload})
		}
	}
	if s.ended <- err; errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

const repeats = 100

func repeat(r *ping, send func(*pong) error) (err error) {
	for i := 0; i < repeats && err == nil; i++ {
		err = send(&pong{Payload: r.Payload})
	}
	return err
}

func underGRPC(s service) http.Handler {
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, s)
	return server
}

func underConnect(s service) http.Handler {
	const unary, duplex, output = pb.TestService_UnaryCall_FullMethodName, pb.TestService_FullDuplexCall_FullMethodName, pb.TestService_StreamingOutputCall_FullMethodName
	mux := http.NewServeMux()
	mux.Handle(unary, connect.NewUnaryHandler(unary, func(_ context.Context, r *connect.Request[pb.SimpleRequest]) (*connect.Response[pb.SimpleResponse], error) {
		if r.Msg.Payload == nil {
			return nil, connect.NewError(connect.CodeNotFound, errors.New("no payload, désolé"))
		}
		response := connect.NewResponse(&pb.SimpleResponse{Payload: r.Msg.Payload})
		response.Trailer().Set("Echo", r.Header().Get("Say"))
		return response, nil
	}))
	mux.Handle(duplex, connect.NewBidiStreamHandler(duplex, func(_ context.Context, stream *connect.BidiStream[ping, pong]) error {
		return s.echo(stream.Receive, stream.Send)
	}))
	mux.Handle(output, connect.NewServerStreamHandler(output, func(_ context.Context, r *connect.Request[ping], stream *connect.ServerStream[pong]) error {
		return repeat(r.Msg, stream.Send)
	}))
	return mux
}

// serve returns a client of h, and a function that drains the server.
func serve(t *testing.T, h http.Handler, secure bool) (client pb.TestServiceClient, drain func() error) {
	bound, done := make(chan net.Addr, 1), make(chan error, 1)
	options := []web.Option{web.WithListening(func(addr net.Addr) { bound <- addr })}
	trust := insecure.NewCredentials()
	if secure {
		authority := testcert.New(t)
		options, trust = append(options, web.WithTLS(authority.Server())), credentials.NewTLS(authority.Client())
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		done <- web.ListenAndServe(ctx, "127.0.0.1:0", middleware.Gzip(nethttp.Handler(streaming(h))), options...)
		close(bound)
	}()
	drain = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() { assert.NoError(t, drain()) })
	addr := <-bound
	require.NotNil(t, addr)
	conn, err := grpc.NewClient("passthrough:///"+addr.String(), grpc.WithTransportCredentials(trust), grpc.WithNoProxy())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn), drain
}

func TestAGRPCClientIsServed(t *testing.T) {
	for library, handler := range map[string]func(service) http.Handler{"grpc-go": underGRPC, "connect-go": underConnect} {
		for front, secure := range map[string]bool{"cleartext": false, "TLS": true} {
			t.Run(library+"/"+front, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), testenv.Scaled(30*time.Second))
				defer cancel()
				s := service{ended: make(chan error, 1)}
				client, drain := serve(t, handler(s), secure)
				checkUnary(ctx, t, client)
				checkServerStream(ctx, t, client)
				checkCancellation(ctx, t, client, s)
				checkLongStreamAndDrain(ctx, t, client, drain)
			})
		}
	}
}

func payload(size int) *pb.Payload { return &pb.Payload{Body: bytes.Repeat([]byte{byte(size)}, size)} }

func checkUnary(ctx context.Context, t *testing.T, client pb.TestServiceClient) {
	var calls sync.WaitGroup
	for i := range 200 {
		calls.Go(func() {
			var trailer metadata.MD
			sent := payload(i * i)
			response, err := client.UnaryCall(metadata.AppendToOutgoingContext(ctx, "say", "hi"), &pb.SimpleRequest{Payload: sent}, grpc.Trailer(&trailer))
			if assert.NoError(t, err) {
				assert.True(t, bytes.Equal(sent.Body, response.Payload.Body))
				assert.Equal(t, []string{"hi"}, trailer["echo"])
			}
		})
	}
	calls.Wait()
	_, err := client.UnaryCall(ctx, &pb.SimpleRequest{})
	assert.Equal(t, status.New(codes.NotFound, "no payload, désolé").String(), status.Convert(err).String())
	_, err = client.EmptyCall(ctx, &pb.Empty{})
	assert.Equal(t, codes.Unimplemented, status.Code(err))
}

func checkServerStream(ctx context.Context, t *testing.T, client pb.TestServiceClient) {
	stream, err := client.StreamingOutputCall(ctx, &ping{Payload: payload(50_000)})
	require.NoError(t, err)
	for range repeats {
		response, err := stream.Recv()
		require.NoError(t, err)
		require.Len(t, response.Payload.Body, 50_000)
	}
	_, err = stream.Recv()
	assert.Equal(t, io.EOF, err)
}

func exchange(t *testing.T, stream pb.TestService_FullDuplexCallClient, size int) {
	sent := payload(size)
	require.NoError(t, stream.Send(&ping{Payload: sent}))
	response, err := stream.Recv()
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent.Body, response.Payload.Body))
}

func checkCancellation(ctx context.Context, t *testing.T, client pb.TestServiceClient, s service) {
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.FullDuplexCall(call)
	require.NoError(t, err)
	exchange(t, stream, 1)
	cancel()
	select {
	case err := <-s.ended:
		assert.NotErrorIs(t, err, io.EOF)
	case <-ctx.Done():
		t.Fatal("the handler did not hear that its call was cancelled")
	}
}

// checkLongStreamAndDrain sends more than the default limit of a body, half of it during a drain.
func checkLongStreamAndDrain(ctx context.Context, t *testing.T, client pb.TestServiceClient, drain func() error) {
	stream, err := client.FullDuplexCall(ctx)
	require.NoError(t, err)
	for i := range 20 {
		if exchange(t, stream, 1<<20+i); i == 10 {
			go func() { _ = drain() }()
		}
	}
	require.NoError(t, stream.CloseSend())
	_, err = stream.Recv()
	assert.Equal(t, io.EOF, err)
	assert.NoError(t, drain())
}
