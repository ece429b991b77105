package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testenv"
)

func TestMain(m *testing.M) {
	*deflate = true // clients choose whether to offer it
	servertest.Main(m)
}

func dial(t *testing.T, url string, compress bool) *gorilla.Conn {
	t.Helper()
	dialer := gorilla.Dialer{EnableCompression: compress, HandshakeTimeout: servertest.Patience}
	conn, response, err := dialer.Dial(url, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.Equal(t, compress, response.Header.Get("Sec-WebSocket-Extensions") != "")
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(servertest.Patience)))
	return conn
}

func expect(t *testing.T, conn *gorilla.Conn, kind int, want []byte) {
	t.Helper()
	gotKind, got, err := conn.ReadMessage()
	require.NoError(t, err)
	require.Equal(t, kind, gotKind)
	require.True(t, bytes.Equal(want, got), "got %.50q, want %.50q", got, want)
}

// samples returns text that needs each form of length, and that spans several slices when compressed.
func samples() (texts [][]byte) {
	for _, size := range []int{0, 1, 125, 126, 65535, 65536, 300_000} {
		var text []byte
		for i := 0; len(text) < size; i++ {
			text = strconv.AppendInt(text, int64(i%700), 36)
		}
		texts = append(texts, text[:size])
	}
	return append(texts, []byte(strings.Repeat("κόσμε🌀", 1000)))
}

func TestEchoForGorilla(t *testing.T) {
	addr, _ := servertest.Start(t, listen)
	for _, compress := range []bool{false, true} {
		conn := dial(t, "ws://"+addr+"/ws", compress)
		var pong string
		conn.SetPongHandler(func(data string) error { pong = data; return nil })
		require.NoError(t, conn.WriteMessage(gorilla.PingMessage, []byte("there?")))
		for _, text := range samples() {
			for _, kind := range []int{gorilla.TextMessage, gorilla.BinaryMessage} {
				require.NoError(t, conn.WriteMessage(kind, text))
				expect(t, conn, kind, text)
			}
		}
		assert.Equal(t, "there?", pong)
		require.NoError(t, conn.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(4000, "bye")))
		_, _, err := conn.ReadMessage()
		assert.True(t, gorilla.IsCloseError(err, 4000), "%v", err)
	}
}

var coderModes = []coder.CompressionMode{coder.CompressionDisabled, coder.CompressionNoContextTakeover, coder.CompressionContextTakeover}

func TestEchoForCoder(t *testing.T) {
	addr, _ := servertest.Start(t, listen)
	ctx := servertest.Context(t)
	for _, mode := range coderModes {
		conn, _, err := coder.Dial(ctx, "ws://"+addr+"/ws", &coder.DialOptions{CompressionMode: mode})
		require.NoError(t, err)
		conn.SetReadLimit(maxEcho)
		for _, text := range samples() {
			require.NoError(t, conn.Write(ctx, coder.MessageText, text))
			kind, got, err := conn.Read(ctx)
			require.NoError(t, err)
			require.True(t, kind == coder.MessageText && bytes.Equal(text, got), "%d bytes in mode %v", len(text), mode)
		}
		assert.NoError(t, conn.Close(coder.StatusNormalClosure, ""))
	}
}

func TestTheLimitOfAnEcho(t *testing.T) {
	addr, _ := servertest.Start(t, listen)
	conn := dial(t, "ws://"+addr+"/ws", false)
	_, err := conn.NetConn().Write([]byte("\x82\xff\x00\x00\x00\x00\x02\x00\x00\x01mask"))
	require.NoError(t, err)
	_, _, err = conn.ReadMessage()
	assert.True(t, gorilla.IsCloseError(err, gorilla.CloseMessageTooBig), "%v", err)

	if !testenv.Long() {
		return
	}
	largest := make([]byte, maxEcho)
	_, _ = rand.NewChaCha8([32]byte{}).Read(largest)
	for _, compress := range []bool{false, true} {
		conn = dial(t, "ws://"+addr+"/ws", compress)
		require.NoError(t, conn.WriteMessage(gorilla.BinaryMessage, largest))
		expect(t, conn, gorilla.BinaryMessage, largest)
	}
}

// join returns once the member has heard itself, and so is in the room.
func join(t *testing.T, addr string, compress bool, earlier ...*gorilla.Conn) *gorilla.Conn {
	conn := dial(t, "ws://"+addr+"/room", compress)
	require.NoError(t, conn.WriteMessage(gorilla.TextMessage, []byte("hello")))
	for _, member := range append(earlier, conn) {
		expect(t, member, gorilla.TextMessage, []byte("hello"))
	}
	return conn
}

func TestTheRoomReachesEveryMember(t *testing.T) {
	addr, _ := servertest.Start(t, listen)
	var members []*gorilla.Conn
	for i := range 4 {
		members = append(members, join(t, addr, i >= 2, members...))
	}
	for i, text := range samples() {
		require.NoError(t, members[i%len(members)].WriteMessage(gorilla.BinaryMessage, text))
		for _, member := range members {
			expect(t, member, gorilla.BinaryMessage, text)
		}
	}
}

func TestAMemberThatDoesNotReadIsDropped(t *testing.T) {
	addr, _ := servertest.Start(t, listen)
	stuck := join(t, addr, false)
	speaker := join(t, addr, false, stuck)
	const count = 3000 // These pass the 64 MiB that a member may fall behind.
	message := make([]byte, 32<<10)
	for range count {
		require.NoError(t, speaker.WriteMessage(gorilla.BinaryMessage, message))
		expect(t, speaker, gorilla.BinaryMessage, message)
	}
	for received := 0; ; received++ {
		require.Less(t, received, count)
		if _, _, err := stuck.ReadMessage(); err != nil {
			assert.False(t, os.IsTimeout(err))
			return
		}
	}
}

func TestPagesAndOrigins(t *testing.T) {
	addr, _ := servertest.Start(t, listen)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for path, status := range map[string]int{"/": 200, "/ws": 426, "/other": 404} {
		response, err := client.Get("http://" + addr + path)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, status, response.StatusCode)
		assert.Equal(t, path == "/", bytes.Equal(chatPage, body))
	}
	_, response, err := new(gorilla.Dialer).Dial("ws://"+addr+"/room", http.Header{"Origin": {"https://elsewhere.test"}})
	require.Error(t, err)
	assert.Equal(t, 403, response.StatusCode)
}

func TestTheProgramSaysGoodbye(t *testing.T) {
	if runtime.GOOS == "windows" || !testenv.Long() {
		t.Skip("it needs signals, and builds the program: set " + testenv.LongVariable)
	}
	process := servertest.Run(t, servertest.Build(t), "-loops", "1", "-deflate")
	conn := join(t, process.Addr, true)
	require.NoError(t, process.Signal(syscall.SIGTERM))
	_, _, err := conn.ReadMessage()
	assert.True(t, gorilla.IsCloseError(err, gorilla.CloseGoingAway), "%v", err)
	stderr, err := process.Wait()
	assert.NoError(t, err)
	assert.Empty(t, stderr)
}
