package handler_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
)

func TestTLSServesClientsOfCryptoTLS(t *testing.T) {
	ca := testcert.New(t)
	secure := newTLS(t, ca.Server(), handler.WithMaxHandshakes(2))
	addr := listen(t, newGroup(t), func(ch *core.Channel) error { return ch.Pipeline().Add(secure.Server(), echo) })
	want := noise(2 << 20)
	var clients sync.WaitGroup
	for i := range 6 {
		config := ca.Client()
		config.MaxVersion = tls.VersionTLS12 + uint16(i%2)
		conn := tls.Client(dial(t, addr), config)
		clients.Go(func() {
			_, err := conn.Write(want)
			assert.NoError(t, errors.Join(err, conn.CloseWrite()))
		})
		clients.Go(func() {
			got, err := io.ReadAll(conn)
			assert.NoError(t, err)
			assert.True(t, string(want) == string(got))
		})
	}
	clients.Wait()
}

func TestTLSDialsAServerOfCryptoTLS(t *testing.T) {
	ca := testcert.New(t)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", ca.Server())
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	addr := listener.Addr().String()
	ch, err := newGroup(t).Dial(bounded(t), "tcp", addr, nil)
	require.NoError(t, err)
	require.NoError(t, ch.Pipeline().Add(newTLS(t, &tls.Config{RootCAs: ca.Pool}).Client(addr)))
	handshake, content := handler.TLSHandshake(ch), noise(1<<20)
	sent := ch.Send(core.FileRegion{File: tempFile(t, content), Length: 1 << 20})
	ch.Close()

	conn, err := listener.Accept()
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	requireSame(t, content, got)
	_, err = handshake.Wait(bounded(t))
	assert.NoError(t, err)
	_, err = sent.Wait(bounded(t))
	assert.NoError(t, err)
}

func TestTLSHoldsBackAPeerThatNeverReads(t *testing.T) {
	ca, accepted := testcert.New(t), make(chan *core.Channel, 1)
	secure := newTLS(t, ca.Server())
	addr := listen(t, newGroup(t), func(ch *core.Channel) error {
		accepted <- ch
		return ch.Pipeline().Add(secure.Server(), echo)
	})
	conn := tls.Client(dial(t, addr), ca.Client())
	require.NoError(t, conn.Handshake())
	ch, piece := receive(t, accepted), noise(64<<10)
	blocked := make(chan error)
	go func() {
		var err error
		for sent := 0; err == nil && sent < 128<<20; sent += len(piece) {
			_, err = conn.Write(piece)
		}
		blocked <- err
	}()
	require.Eventually(t, ch.Paused, patience, time.Millisecond)
	require.NoError(t, conn.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	assert.ErrorIs(t, receive(t, blocked), os.ErrDeadlineExceeded)
	assert.Less(t, ch.Backlog(), int64(2<<20))
	ch.Abort(nil)
}

// startTLS serves lines, and secures the channel when asked to.
func startTLS(secure *handler.TLS) core.Initializer {
	return func(ch *core.Channel) error {
		plain := codec.LineDecoder(100)
		return ch.Pipeline().Add(plain, codec.LineEncoder("\n"), core.OnMessage(func(c *core.Context, line *core.Buffer) {
			if line.String() != "STARTTLS" {
				c.Write("got " + line.String())
				return
			}
			c.Write("go ahead")
			c.FireError(c.Pipeline().Context(plain).Replace(secure.Server(), codec.LineDecoder(100)))
			c.Write("secured")
		}))
	}
}

// eager sends a prefix with its first write, and expects a greeting before what
// it reads.
type eager struct {
	net.Conn
	prefix   []byte
	greeting []byte
}

func (e *eager) Write(p []byte) (int, error) {
	_, err := e.Conn.Write(append(e.prefix, p...))
	e.prefix = nil
	return len(p), err
}

func (e *eager) Read(p []byte) (int, error) {
	if _, err := io.ReadFull(e.Conn, e.greeting); err != nil {
		return 0, err
	}
	e.greeting = nil
	return e.Conn.Read(p)
}

func TestSTARTTLSTakesAHelloLeftInTheDecoder(t *testing.T) {
	ca := testcert.New(t)
	addr := listen(t, newGroup(t), startTLS(newTLS(t, ca.Server())))
	greeting := make([]byte, len("got plain\ngo ahead\n"))
	conn := tls.Client(&eager{dial(t, addr), []byte("plain\nSTARTTLS\n"), greeting}, ca.Client())
	_, err := io.WriteString(conn, "secret\n")
	require.NoError(t, errors.Join(err, conn.CloseWrite()))
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "got plain\ngo ahead\n", string(greeting))
	assert.Equal(t, "secured\ngot secret\n", string(got))
}

func TestSTARTTLSObeysNoPlaintextThatFollowsIt(t *testing.T) {
	conn := dial(t, listen(t, newGroup(t), startTLS(newTLS(t, testcert.New(t).Server()))))
	_, err := io.WriteString(conn, "STARTTLS\npipelined\n")
	require.NoError(t, err)
	got, err := io.ReadAll(conn)
	require.Error(t, err, "the greeting that was to follow the handshake is lost, so the stream is reset")
	assert.Equal(t, "go ahead\n", string(got))
}
