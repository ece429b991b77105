package websocket_test

// This file owns the tests on real sockets.

import (
	"bufio"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Scaled(20*time.Second))
	t.Cleanup(cancel)
	return ctx
}

func newGroup(t testing.TB, options ...core.Option) *core.Group {
	group, err := core.NewGroup(transport.Default(), append([]core.Option{core.WithLoops(2), core.WithScribbling(true), quietly}, options...)...)
	require.NoError(t, err)
	ctx := patient(t)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(ctx)) })
	return group
}

func listen(t testing.TB, group *core.Group, initialize core.Initializer) string {
	listener, err := group.Listen(patient(t), "tcp", "127.0.0.1:0", initialize)
	require.NoError(t, err)
	return listener.Addr().String()
}

// inbox returns an initializer that puts the content of each message in a Go channel.
func inbox(size int) (core.Initializer, chan string) {
	messages := make(chan string, size)
	return adding(core.OnMessage(func(_ *core.Context, m *websocket.Message) { messages <- m.String() })), messages
}

func next(t testing.TB, messages chan string) string {
	t.Helper()
	select {
	case message := <-messages:
		return message
	case <-time.After(testenv.Scaled(20 * time.Second)):
		require.FailNow(t, "no message came")
		return ""
	}
}

func TestDialOverTLSWithEverything(t *testing.T) {
	group := newGroup(t)
	authority := testcert.New(t)
	secure, err := handler.NewTLS(authority.Server())
	require.NoError(t, err)
	sockets := newServer(t, websocket.WithContextTakeover(), websocket.WithSubprotocols("v1"))
	web := serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		w.Header().Set("Set-Cookie", "id=1")
		greeting := websocket.Text(strings.Join([]string{r.Target(), r.Header().Get("Authorization"), r.Header().Get("X-Trace")}, " "))
		sockets.Upgrade(w, r, func(ch *core.Channel) error {
			assert.NoError(t, ch.Write(greeting))
			return ch.Pipeline().Add(echo)
		})
	})
	addr := listen(t, group, func(ch *core.Channel) error {
		assert.NoError(t, ch.Pipeline().Add(secure.Server()))
		return web(ch)
	})
	_, err = websocket.Dial(patient(t), group, "wss://"+addr, nil)
	assert.ErrorContains(t, err, "certificate")

	trusting, err := handler.NewTLS(authority.Client())
	require.NoError(t, err)
	collect, messages := inbox(4)
	log := new(eventLog)
	ch, err := websocket.Dial(patient(t), group, "WSS://me:pw@"+addr+"/a b?c=d e#f", func(ch *core.Channel) error {
		assert.NoError(t, ch.Pipeline().Add(log))
		return collect(ch)
	}, websocket.WithTLS(trusting), websocket.WithContextTakeover(), websocket.WithSubprotocols("v2", "v1"), websocket.WithHeader("X-Trace", "7"))
	require.NoError(t, err)
	assert.Equal(t, "v1", websocket.Subprotocol(ch))
	assert.Equal(t, "/a%20b?c=d%20e Basic bWU6cHc= 7", next(t, messages))
	for _, content := range []string{prose(500), prose(500), noise(400_000)} {
		require.NoError(t, ch.Write(content))
		assert.True(t, content == next(t, messages))
	}
	require.NoError(t, websocket.Close(ch, 4000, "done"))
	_, err = ch.Closed().Wait(patient(t))
	require.NoError(t, err)
	assert.EqualValues(t, 4000, websocket.PeerStatus(ch).Code)
	require.Len(t, log.events, 1)
	assert.Equal(t, "id=1", log.events[0].(*http1.ResponseHead).Header.Get("Set-Cookie"))
}

func TestGoroutinesSendWithBackpressureToAnOffloadedEcho(t *testing.T) {
	const senders, each = 4, 100
	group := newGroup(t)
	executors, err := core.NewExecutorGroup(core.WithLoops(1))
	require.NoError(t, err)
	defer func() { assert.NoError(t, executors.Shutdown(patient(t))) }()
	offloader, err := handler.NewOffloader(executors)
	require.NoError(t, err)
	sockets := newServer(t)
	addr := listen(t, group, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		sockets.Upgrade(w, r, adding(handler.Offload(offloader, func(ch *core.Channel, m *websocket.Message) error { return ch.Write(m) })))
	}))
	collect, messages := inbox(senders * each)
	ch, err := websocket.Dial(patient(t), group, "ws://"+addr, collect)
	require.NoError(t, err)

	ctx, filler := patient(t), prose(10_000)
	var running sync.WaitGroup
	for sender := range senders {
		running.Go(func() {
			for i := range each {
				if !assert.NoError(t, ch.WriteContext(ctx, websocket.Text(fmt.Sprint(sender, i, " ", filler)))) {
					return
				}
				assert.Less(t, ch.Backlog(), int64(200<<10))
			}
		})
	}
	running.Wait()
	ch.CloseWrite()
	_, err = ch.Closed().Wait(ctx)
	require.NoError(t, err)
	require.Len(t, messages, senders*each, "every answer must precede the server's Close frame")
	var counts [senders]int
	for range senders * each {
		message := <-messages
		sender := message[0] - '0'
		require.True(t, message == fmt.Sprint(sender, counts[sender], " ", filler))
		counts[sender]++
	}
}

// answering is a server that gives one answer, in which ACCEPT stands for the right
// proof. It hangs up afterwards if the answer ends with EOF.
func answering(t *testing.T, answer string) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(testenv.Scaled(20 * time.Second)))
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		proof := sha1.Sum([]byte(r.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
		answer, hangUp := strings.CutSuffix(answer, "EOF")
		_, _ = io.WriteString(conn, strings.Replace(answer, "ACCEPT", base64.StdEncoding.EncodeToString(proof[:]), 1))
		if !hangUp {
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	return "ws://" + listener.Addr().String()
}

const switching = "HTTP/1.1 101 OK\r\nUpgrade: WebSocket\r\nConnection: upgrade\r\nSec-WebSocket-Accept: ACCEPT\r\n"

func TestFramesMayFollowTheAnswerAtOnce(t *testing.T) {
	collect, messages := inbox(1)
	ch, err := websocket.Dial(patient(t), newGroup(t), answering(t, "HTTP/1.1 103 Hints\r\n\r\n"+switching+"\r\n\x81\x02hi\x88\x02\x0f\xa0EOF"), collect)
	require.NoError(t, err)
	assert.Equal(t, "hi", next(t, messages))
	<-ch.Closed().Done()
	assert.EqualValues(t, 4000, websocket.PeerStatus(ch).Code)
}

func TestALargeMessageMayFollowTheAnswerAtOnce(t *testing.T) {
	collect, messages := inbox(1)
	content := noise(300_000)
	_, err := websocket.Dial(patient(t), newGroup(t), answering(t, switching+"\r\n"+string(client.wire(frame{fin | data, content}))+"EOF"), collect)
	require.NoError(t, err)
	assert.True(t, content == next(t, messages))
}

func TestDialSendsAFreshKeyAndTheCallersFields(t *testing.T) {
	group, seen := newGroup(t), make(chan string, 6)
	url := "ws://me:pw@" + listen(t, group, serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		seen <- r.Host() + " " + r.Header().Get("Authorization")
		seen <- r.Header().Get("Sec-WebSocket-Key")
		echoing(newServer(t))(w, r)
	}))
	keys := map[string]bool{}
	for range 3 {
		_, err := websocket.Dial(patient(t), group, url, nil, websocket.WithHeader("Host", "a.test"), websocket.WithHeader("Authorization", "Bearer x"))
		require.NoError(t, err)
		assert.Equal(t, "a.test Bearer x", next(t, seen))
		keys[next(t, seen)] = true
	}
	assert.Len(t, keys, 3)
}

// A server need not repeat client_no_context_takeover, and may still rely on it.
func TestAClientKeepsItsPromiseToUseNoHistory(t *testing.T) {
	sizes := &writeSizes{sizes: make(chan int, 2)}
	url := answering(t, switching+"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n")
	ch, err := websocket.Dial(patient(t), newGroup(t), url, func(ch *core.Channel) error { return ch.Pipeline().AddFirst(sizes) }, websocket.WithDeflate())
	require.NoError(t, err)
	defer ch.Abort(nil)
	for range 2 {
		_, err = ch.Send(prose(1000)).Wait(patient(t))
		require.NoError(t, err)
	}
	assert.Equal(t, <-sizes.sizes, <-sizes.sizes)
}

type writeSizes struct{ sizes chan int }

func (w *writeSizes) OnWrite(c *core.Context, msg any) error {
	select {
	case w.sizes <- msg.(*core.Buffer).Len():
	default:
	}
	c.Write(msg)
	return nil
}

func TestTheLimitsOfADialDoNotOutliveIt(t *testing.T) {
	group := newGroup(t)
	url := "ws://" + listen(t, group, serving(t, echoing(newServer(t))))
	collect, messages := inbox(1)
	// On a busy machine so short a timeout may end the handshake itself.
	for timeout := 20 * time.Millisecond; ; timeout *= 2 {
		ctx, cancel := context.WithCancel(patient(t))
		ch, err := websocket.DialAsync(ctx, group, url, collect, websocket.WithHandshakeTimeout(timeout)).Wait(ctx)
		cancel()
		if errors.Is(err, websocket.ErrTimeout) {
			continue
		}
		require.NoError(t, err)
		_, err = ch.Schedule(2*timeout, func() { _ = ch.Write("still open") })
		require.NoError(t, err)
		assert.Equal(t, "still open", next(t, messages))
		return
	}
}

func TestDialRefusesABadAnswer(t *testing.T) {
	group := newGroup(t)
	for answer, want := range map[string]string{
		strings.Replace(switching, "ACCEPT", exampleAccept, 1): "does not match the key",
		strings.Replace(switching, "WebSocket", "h2c", 1):      `switched to "h2c"`,
		"SSH-2.0-server\r\n": "status line",
		strings.Replace(switching, "Connection: upgrade\r\n", "", 1):                           "left out Connection",
		switching + "Sec-WebSocket-Protocol: other\r\n":                                        `"other" was not offered`,
		switching + "Sec-WebSocket-Extensions: permessage-deflate\r\n":                         "permessage-deflate was not offered",
		switching + "Sec-WebSocket-Extensions: mux\r\n":                                        `"mux" is not`,
		switching + "Sec-WebSocket-Extensions: permessage-deflate, permessage-deflate\r\n":     "more than one",
		switching + "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n": "has no value",
	} {
		_, err := websocket.Dial(patient(t), group, answering(t, answer+"\r\n"), func(*core.Channel) error { panic("must not run") })
		assert.ErrorIs(t, err, websocket.ErrHandshake)
		assert.ErrorContains(t, err, want)
	}
}

func TestDialReportsARefusal(t *testing.T) {
	group := newGroup(t)
	for answer, body := range map[string]string{
		"Content-Length: 4\r\n\r\nslow":                               "slow",
		"Content-Length: 9\r\n\r\ncutEOF":                             "cut",
		"Content-Length: 900000\r\n\r\n" + strings.Repeat("x", 10000): strings.Repeat("x", 4096),
	} {
		_, err := websocket.Dial(patient(t), group, answering(t, "HTTP/1.1 429 No\r\nRetry-After: 3\r\n"+answer), nil)
		var refused *websocket.RefusedError
		require.ErrorAs(t, err, &refused)
		assert.Equal(t, 429, refused.Response.Status)
		assert.Equal(t, "3", refused.Response.Header.Get("Retry-After"))
		assert.Equal(t, body, string(refused.Body))
	}
}

func TestDialGivesUp(t *testing.T) {
	group := newGroup(t)
	_, err := websocket.Dial(patient(t), group, answering(t, ""), nil, websocket.WithHandshakeTimeout(10*time.Millisecond))
	assert.ErrorIs(t, err, websocket.ErrTimeout)

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = websocket.Dial(ctx, group, answering(t, "HTTP/1.1 1"), nil)
	assert.ErrorIs(t, err, context.DeadlineExceeded)

	_, err = websocket.Dial(patient(t), group, answering(t, "EOF"), nil)
	assert.ErrorIs(t, err, websocket.ErrHandshake)

	_, err = websocket.Dial(patient(t), group, answering(t, switching+"\r\n"), func(*core.Channel) error { return io.ErrNoProgress })
	assert.ErrorIs(t, err, io.ErrNoProgress)

	_, err = websocket.Dial(patient(t), group, answering(t, switching+"\r\n"), func(*core.Channel) error { panic("oops") })
	assert.ErrorContains(t, err, "oops")

	url := answering(t, "")
	_, err = core.Submit(group, func() (*core.Channel, error) { return websocket.Dial(t.Context(), group, url, nil) }).Wait(patient(t))
	assert.ErrorIs(t, err, core.ErrOnLoop)
}

func TestDialRefusesBadArguments(t *testing.T) {
	group := newGroup(t)
	for _, url := range []string{"", "localhost:80/ws", "127.0.0.1:80", "ftp://127.0.0.1", "ws:///path", "ws://me:secret@127.0.0.1:port", "ws://me:secret/1@127.0.0.1"} {
		_, err := websocket.Dial(patient(t), group, url, nil)
		if assert.ErrorContains(t, err, "ws://", url) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
	_, err := websocket.Dial(patient(t), group, answering(t, ""), nil, websocket.WithHeader("sec-websocket-protocol", "v1"))
	assert.ErrorContains(t, err, "WithSubprotocols")
	_, err = websocket.Dial(patient(t), group, answering(t, ""), nil, websocket.WithHeader("X", "a\r\nInjected: 1"))
	assert.Error(t, err)
	assert.NotErrorIs(t, err, websocket.ErrTimeout)
}
