//go:build unix

package proxyprotocol_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/proxyprotocol"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/netconn"
	"github.com/gyre/gyre/transport"
)

var patience = testenv.Scaled(20 * time.Second)

// behindHAProxy returns a client's connection to backend through an HAProxy of
// its own, whose server line ends with options.
func behindHAProxy(t *testing.T, backend net.Addr, options string) net.Conn {
	program, err := exec.LookPath("haproxy")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/haproxy")
		if err != nil {
			t.Skip("haproxy is not installed")
		}
	}
	// It inherits a listening socket, so there is no port to guess or to wait for.
	front, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	socket, err := front.(*net.TCPListener).File()
	require.NoError(t, err)
	defer func() { _, _ = front.Close(), socket.Close() }()

	config := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global
  maxconn 16
  nbthread 1
listen front
  mode tcp
  timeout connect 5m
  timeout client 5m
  timeout server 5m
  unique-id-format request-one
  bind fd@3
  server gyre %v %s
`, backend, options), 0o600))
	var output bytes.Buffer
	command := exec.Command(program, "-db", "-f", config)
	command.ExtraFiles, command.Stdout, command.Stderr = []*os.File{socket}, &output, &output
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_, _ = command.Process.Kill(), command.Wait()
		if t.Failed() {
			t.Log(output.String())
		}
	})

	conn, err := net.Dial("tcp", front.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func setUp(t *testing.T) (*core.Group, *proxyprotocol.Receiver) {
	group, err := core.NewGroup(transport.Default(), core.WithScribbling(true))
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	receiver, err := proxyprotocol.NewReceiver([]string{"127.0.0.1", "unix"}, proxyprotocol.WithHeaderTimeout(patience))
	require.NoError(t, err)
	return group, receiver
}

func TestAServerThatSpeaksFirstKnowsHAProxysClient(t *testing.T) {
	directory, err := os.MkdirTemp("", "gyre") // short enough for a socket's path
	require.NoError(t, err)
	defer func() { assert.NoError(t, os.RemoveAll(directory)) }()
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(directory, "s")} {
		group, receiver := setUp(t)
		listener, err := group.Listen(t.Context(), network, address, func(ch *core.Channel) error {
			return ch.Pipeline().Add(receiver.Handler(), greeter{})
		})
		require.NoError(t, err)
		for _, options := range []string{"send-proxy", "send-proxy-v2"} {
			t.Run(network+"/"+options, func(t *testing.T) {
				conn := behindHAProxy(t, listener.Addr(), options)
				greeting, err := io.ReadAll(conn)
				require.NoError(t, err)
				assert.Equal(t, fmt.Sprintln("hello,", conn.LocalAddr()), string(greeting))
			})
		}
	}
}

func TestTLSCallbacksAndNetHTTPKnowHAProxysClient(t *testing.T) {
	group, receiver := setUp(t)
	ca, greeted := testcert.New(t), make(chan string, 1)
	config := ca.Server()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		greeted <- hello.Conn.RemoteAddr().String()
		return nil, nil
	}
	secure, err := handler.NewTLS(config)
	require.NoError(t, err)
	channels := make(chan *core.Channel, 1)
	listener, err := netconn.Listen(t.Context(), group, "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		channels <- ch
		return ch.Pipeline().Add(receiver.Handler(), secure.Server())
	})
	require.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.RemoteAddr, " ", r.Context().Value(http.LocalAddrContextKey))
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() { assert.NoError(t, server.Close()) }()

	conn := tls.Client(behindHAProxy(t, listener.Addr(), "send-proxy-v2 proxy-v2-options crc32c,unique-id"), ca.Client())
	_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Contains(t, string(answer), fmt.Sprint(conn.LocalAddr(), " ", conn.RemoteAddr()))
	assert.Equal(t, conn.LocalAddr().String(), <-greeted)

	fields, err := proxyprotocol.Header(<-channels).TLVs()
	require.NoError(t, err)
	require.Len(t, fields, 2)
	assert.Equal(t, proxyproto.PP2_TYPE_CRC32C, fields[0].Type)
	assert.Equal(t, "request-one", string(fields[1].Value))
}
