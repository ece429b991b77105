package http1_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

var patience = testenv.Scaled(30 * time.Second)

const get = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"

func getOf(target string) string { return "GET " + target + " HTTP/1.1\r\nHost: h\r\n\r\n" }

// post returns a head with more fields, each given without its line ending.
func post(fields ...string) string {
	return "POST / HTTP/1.1\r\nHost: h\r\n" + strings.Join(append(fields, "\r\n"), "\r\n")
}

func sized(length int) string { return fmt.Sprint("Content-Length: ", length) }

const chunked = "Transfer-Encoding: chunked"

// logbook collects what a group logs.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) option() core.Option { return core.WithLogger(slog.New(slog.NewTextHandler(l, nil))) }

// A session is one connection to a server, in memory and in virtual time.
type session struct {
	*looptest.Channel
	t   testing.TB
	log *logbook
}

func newSession(t testing.TB, handler http1.Handler, options ...http1.Option) *session {
	t.Helper()
	server, err := http1.NewServer(handler, options...)
	require.NoError(t, err)
	log := &logbook{}
	return &session{looptest.NewLoop(t, log.option()).NewChannel(server.Serve), t, log}
}

var dateField = regexp.MustCompile(`Date: \w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT\r\n`)

func undated(wire []byte) string { return dateField.ReplaceAllString(string(wire), "") }

// sent takes the output, less its Date fields.
func (s *session) sent() string {
	s.Loop().Run()
	return undated(s.Output())
}

// answers takes the output, and returns the status and body of each response in it.
func (s *session) answers() (answers []string) {
	s.t.Helper()
	wire := bufio.NewReader(strings.NewReader(s.sent()))
	for {
		if _, err := wire.Peek(1); err != nil {
			return answers
		}
		response, err := http.ReadResponse(wire, nil)
		require.NoError(s.t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(s.t, err)
		answers = append(answers, fmt.Sprintf("%d %s", response.StatusCode, body))
	}
}

// refused checks that the output is one response with that status, and the last.
func (s *session) refused(status int) {
	s.t.Helper()
	sent := s.sent()
	assert.Regexp(s.t, fmt.Sprintf(`(?s)^HTTP/1\.1 %d .*Connection: close\r\n`, status), sent)
	assert.Equal(s.t, 1, strings.Count(sent, "HTTP/1.1 "+fmt.Sprint(status)))
	assert.True(s.t, s.OutputEnded())
}

func tellPath(w http1.ResponseWriter, r *http1.Request) { _ = w.Respond(200, []byte(r.Path())) }

func echo(w http1.ResponseWriter, r *http1.Request) { _ = w.Relay(200, r.Body()) }

func gatherAndEcho(w http1.ResponseWriter, r *http1.Request) {
	r.Body().Gather(1<<20, func(body []byte, _ error) { _ = w.Respond(200, body) })
}

// postponed keeps the requests that its handler is given, for the test to answer.
type postponed struct {
	w []http1.ResponseWriter
	r []*http1.Request
}

func (p *postponed) serve(w http1.ResponseWriter, r *http1.Request) {
	p.w, p.r = append(p.w, w), append(p.r, r)
}

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newGroup(t testing.TB, options ...core.Option) *core.Group {
	t.Helper()
	group, err := core.NewGroup(transport.Default(), append([]core.Option{core.WithLoops(1), core.WithScribbling(true)}, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	return group
}

func listen(t testing.TB, group *core.Group, initialize core.Initializer) (addr string) {
	t.Helper()
	listener, err := group.Listen(testContext(t), "tcp", "127.0.0.1:0", initialize)
	require.NoError(t, err)
	return listener.Addr().String()
}

func serveOn(t testing.TB, group *core.Group, handler http1.Handler, options ...http1.Option) (addr string) {
	t.Helper()
	server, err := http1.NewServer(handler, options...)
	require.NoError(t, err)
	return listen(t, group, server.Serve)
}

func dial(t testing.TB, addr string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, patience)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(*net.TCPConn)
}

func send(t testing.TB, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, time.Millisecond)
}

// pattern is an endless stream in which a lost or repeated piece shows.
type pattern struct{ at int64 }

func (p *pattern) Read(b []byte) (int, error) {
	for i := range b {
		b[i] = byte((p.at + int64(i)) % 251)
	}
	p.at += int64(len(b))
	return len(b), nil
}

func patternOf(size int) []byte {
	p := make([]byte, size)
	_, _ = (&pattern{}).Read(p)
	return p
}

// capitals is a protocol to switch to: it sends its input back with a to z in capitals.
var capitals = core.OnMessage(func(c *core.Context, in *core.Buffer) { c.WriteBytes(bytes.ToUpper(in.Bytes())) })

func upper(ch *core.Channel) error { return ch.Pipeline().Add(capitals) }

const upgradeRequest = "GET / HTTP/1.1\r\nHost: h\r\nConnection: keep-alive, Upgrade\r\nUpgrade: upper\r\n\r\n"

func upgradeToUpper(w http1.ResponseWriter, _ *http1.Request) {
	w.Header().Set("Upgrade", "upper")
	w.Upgrade(upper)
}
