package main

import (
	"bufio"
	"crypto/tls"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// closeTimeout is how long a pair may be silent during a shutdown, by default.
const closeTimeout = 30 * time.Second

// stream is either end's connection.
type stream interface {
	net.Conn
	CloseWrite() error
}

func listenBackend(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	require.NoError(t, listener.SetDeadline(time.Now().Add(servertest.Patience)))
	return listener
}

func acceptBackend(t *testing.T, listener *net.TCPListener) *net.TCPConn {
	conn, err := listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(servertest.Patience)))
	return conn
}

// eachMode runs a test on one connection through a proxy, plain and with TLS.
func eachMode(t *testing.T, test func(t *testing.T, client stream, backend *net.TCPConn, group *core.Group)) {
	for _, mode := range []string{"plain", "TLS"} {
		t.Run(mode, func(t *testing.T) {
			ca, listener := testcert.New(t), listenBackend(t)
			p := &proxy{to: listener.Addr().String()}
			if mode == "TLS" {
				p.certFile, p.keyFile = ca.Files(t)
			}
			addr, group := servertest.Start(t, p.listen)
			var client stream = servertest.Dial(t, addr)
			if mode == "TLS" {
				secured := tls.Client(client, ca.Client())
				require.NoError(t, secured.Handshake())
				client = secured
			}
			test(t, client, acceptBackend(t, listener), group)
		})
	}
}

func expectAll(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func eachDirection(t *testing.T, test func(t *testing.T, from, to stream, group *core.Group)) {
	t.Run("up", func(t *testing.T) {
		eachMode(t, func(t *testing.T, client stream, backend *net.TCPConn, group *core.Group) {
			test(t, client, backend, group)
		})
	})
	t.Run("down", func(t *testing.T) {
		eachMode(t, func(t *testing.T, client stream, backend *net.TCPConn, group *core.Group) {
			test(t, backend, client, group)
		})
	})
}

func TestHalfClosePassesThrough(t *testing.T) {
	eachDirection(t, func(t *testing.T, from, to stream, group *core.Group) {
		servertest.Send(t, from, "question")
		require.NoError(t, from.CloseWrite())
		expectAll(t, to, "question")
		servertest.Send(t, to, "answer")
		require.NoError(t, to.CloseWrite())
		expectAll(t, from, "answer")
		assert.Eventually(t, func() bool { return group.Stats().Channels == 0 }, servertest.Patience, time.Millisecond)
	})
}

func TestAReaderThatStopsHoldsTheWriterBack(t *testing.T) {
	const size = 32 << 20
	eachDirection(t, func(t *testing.T, from, to stream, group *core.Group) {
		want, got, sent := crc32.NewIEEE(), crc32.NewIEEE(), make(chan error, 1)
		go func() {
			_, err := io.CopyN(io.MultiWriter(from, want), rand.NewChaCha8([32]byte{}), size)
			sent <- errors.Join(err, from.CloseWrite())
		}()
		var last core.Stats
		require.Eventually(t, func() bool {
			before := last.BytesRead
			last = group.Stats()
			return last.BytesRead > 64<<10 && last.BytesRead == before
		}, servertest.Patience, 50*time.Millisecond, "reading never stopped")
		assert.Less(t, last.BytesRead-last.BytesWritten, int64(1<<20))

		n, err := io.Copy(got, to)
		require.NoError(t, errors.Join(err, <-sent))
		assert.EqualValues(t, size, n)
		assert.Equal(t, want.Sum32(), got.Sum32())
	})
}

func TestAResetIsNoCleanEnd(t *testing.T) {
	eachMode(t, func(t *testing.T, client stream, backend *net.TCPConn, _ *core.Group) {
		servertest.Send(t, backend, "half")
		servertest.Expect(t, client, "half")
		require.NoError(t, errors.Join(backend.SetLinger(0), backend.Close()))
		_, err := io.ReadAll(client)
		require.Error(t, err)
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestShutdownLetsATransferFinish(t *testing.T) {
	eachMode(t, func(t *testing.T, client stream, backend *net.TCPConn, group *core.Group) {
		servertest.Send(t, client, "question")
		servertest.Expect(t, backend, "question")
		stopped := make(chan error, 1)
		go func() { stopped <- group.Shutdown(servertest.Context(t)) }()
		for range 20 {
			time.Sleep(time.Millisecond) // the backend is slow
			servertest.Send(t, backend, "part")
			servertest.Expect(t, client, "part")
		}
		require.NoError(t, errors.Join(client.CloseWrite(), backend.CloseWrite()))
		expectAll(t, client, "")
		assert.NoError(t, <-stopped)
	})
}

func TestShutdownWaitsForASlowReaderButNotForSilence(t *testing.T) {
	loop := looptest.NewLoop(t)
	told := 0
	client := loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(shutdownCounter{&told}) })
	backend := loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(shutdownCounter{&told}) })
	require.NoError(t, core.Join(client.Channel, backend.Channel))
	client.LimitOutput(0)
	backend.FeedString("start")
	loop.Shutdown()
	loop.Await(func() bool { return told == 2 })
	loop.Advance(closeTimeout / 2)
	assert.False(t, backend.OutputEnded())
	backend.FeedString(" and end")
	client.LimitOutput(-1)
	assert.Equal(t, "start and end", string(client.Output()))
	loop.Advance(3 * closeTimeout)
	assert.ErrorIs(t, client.Err(), core.ErrStalled)
	assert.ErrorIs(t, backend.Err(), core.ErrStalled)
}

// A pause in an answer looks just like an idle connection.
func TestShutdownDoesNotTakeAPauseForTheEnd(t *testing.T) {
	loop := looptest.NewLoop(t)
	told := 0
	backend := loop.NewChannel(nil)
	client := loop.NewChannel(func(ch *core.Channel) error {
		return errors.Join(core.Join(ch, backend.Channel), ch.Pipeline().Add(shutdownCounter{&told}))
	})
	loop.Shutdown()
	loop.Await(func() bool { return told > 0 })
	loop.Advance(closeTimeout / 2)
	assert.False(t, client.OutputEnded())
	assert.False(t, backend.OutputEnded())
	backend.FeedString("the rest")
	assert.Equal(t, "the rest", string(client.Output()))
}

type shutdownCounter struct{ count *int }

func (s shutdownCounter) OnShutdown(*core.Context) { *s.count++ }

func TestARefusedDialDropsTheClient(t *testing.T) {
	// The local port of a connection is taken, and nothing listens on it.
	refusing := servertest.Dial(t, listenBackend(t).Addr().String()).LocalAddr().String()
	addr, _ := servertest.Start(t, (&proxy{to: refusing}).listen)
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		defer func() { _ = conn.Close() }()
		require.NoError(t, conn.SetDeadline(time.Now().Add(servertest.Patience)))
		_, err = io.ReadAll(conn)
	}
	require.Error(t, err)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestBadFlagsAreNamed(t *testing.T) {
	for p, want := range map[proxy]string{
		{}:                                      "-to needs",
		{to: "8080"}:                            `not "8080"`,
		{to: ":99999"}:                          "-to needs",
		{to: ":0"}:                              "-to needs",
		{to: "localhost:"}:                      "-to needs",
		{to: ":1", certFile: "c"}:               "go together",
		{to: ":1", certFile: "c", keyFile: "k"}: "open c",
	} {
		assert.ErrorContains(t, p.configure(), want)
	}
}

func startTerminating(t *testing.T, to string) (addr, certFile string) {
	p := &proxy{to: to}
	p.certFile, p.keyFile = testcert.New(t).Files(t)
	addr, _ = servertest.Start(t, p.listen)
	return addr, p.certFile
}

func TestCurl(t *testing.T) {
	curl := servertest.Tool(t, "curl")
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer backend.Close()
	addr, certFile := startTerminating(t, backend.Listener.Addr().String())
	body := strings.Repeat("0123456789", 100_000)
	for _, version := range []string{"1.2", "1.3"} {
		got := curl(body, "-q", "-sS", "--noproxy", "*", "--tls-max", version, "--cacert", certFile, "--data-binary", "@-", "https://"+addr)
		assert.True(t, got == body, "TLS %s: got %d bytes", version, len(got))
	}
}

func TestOpenSSLWithAKeyUpdate(t *testing.T) {
	if version := servertest.Tool(t, "openssl")("", "version"); !strings.HasPrefix(version, "OpenSSL") {
		t.Skipf("%s cannot ask for a key update", version)
	}
	listener := listenBackend(t)
	addr, certFile := startTerminating(t, listener.Addr().String())
	cmd := exec.CommandContext(servertest.Context(t), "openssl", "s_client", "-brief", "-verify_return_error", "-CAfile", certFile, "-connect", addr)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	notes, notesErr := cmd.StderrPipe()
	require.NoError(t, errors.Join(inputErr, outputErr, notesErr, cmd.Start()))
	backend := acceptBackend(t, listener)
	exchange := func(line string) {
		servertest.Send(t, input, line)
		servertest.Expect(t, backend, line)
		servertest.Send(t, backend, line)
		servertest.Expect(t, output, line)
	}
	exchange("before\n")
	servertest.Send(t, input, "K\n")
	for lines := bufio.NewScanner(notes); lines.Text() != "KEYUPDATE"; {
		require.True(t, lines.Scan(), "openssl did not update its keys")
	}
	exchange("after\n")
	require.NoError(t, input.Close())
	expectAll(t, backend, "")
	require.NoError(t, backend.Close())
	assert.NoError(t, cmd.Wait())
}
