package http1_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// transcriber passes each message on as one string, whatever pieces its body came in.
type transcriber struct{ text strings.Builder }

func (h *transcriber) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *http1.RequestHead:
		fmt.Fprintf(&h.text, "%s %s %s %d %s", m.Method, m.Target, m.Version, m.ContentLength, listed(&m.Header))
	case *http1.ResponseHead:
		fmt.Fprintf(&h.text, "%s %d %s %d %s", m.Version, m.Status, m.Reason, m.ContentLength, listed(&m.Header))
	case *core.Buffer:
		h.text.Write(m.Bytes())
	case *http1.End:
		whole := h.text.String() + listed(&m.Trailer)
		h.text.Reset()
		c.FireRead(whole)
	}
}

// responder answers each request as it ends.
var responder = core.OnMessage(func(c *core.Context, request string) {
	c.FireRead(request)
	c.Write(&http1.ResponseHead{Status: 404})
	c.Write(&http1.End{})
})

func decodeRequests(options ...http1.Option) core.Initializer {
	return func(ch *core.Channel) error {
		return ch.Pipeline().Add(undater, http1.ServerCodec(options...), &transcriber{}, responder)
	}
}

// undater makes the output of runs at different times comparable.
var undater core.Handler = undatingHandler{}

type undatingHandler struct{}

func (undatingHandler) OnWrite(c *core.Context, msg any) error {
	c.Write(undated(msg.(*core.Buffer).Bytes()))
	return nil
}

// asker writes requests with these methods.
type asker []string

func (methods asker) OnActive(c *core.Context) {
	for _, method := range methods {
		head := &http1.RequestHead{Method: method, Target: "/"}
		head.Header.Set("Host", "h")
		c.Write(head)
		c.Write(&http1.End{})
	}
}

func decodeResponses(methods ...string) core.Initializer {
	return func(ch *core.Channel) error {
		return ch.Pipeline().Add(http1.ClientCodec(), &transcriber{}, asker(methods))
	}
}

func statusOf(t testing.TB, outcome looptest.Outcome) int {
	t.Helper()
	if len(outcome.Errors) == 0 {
		return 0
	}
	require.Len(t, outcome.Errors, 1)
	refusal, ok := errors.AsType[*http1.ProtocolError](outcome.Errors[0])
	require.True(t, ok, outcome.Errors[0])
	return refusal.Status
}

var goodRequests = map[string][]any{
	get + "\r\n" + get:                {"GET / HTTP/1.1 0 Host=h|", "GET / HTTP/1.1 0 Host=h|"},
	"\r\n\nGET / HTTP/1.1\nHost:\n\n": {"GET / HTTP/1.1 0 Host=|"},
	"m-1 /\xff HTTP/1.9\r\nhOST:\t h \t\r\nA:\xe9 \t\"x\":\r\n\r\n": {"m-1 /\xff HTTP/1.1 0 hOST=h|A=\xe9 \t\"x\":|"},
	"GET / HTTP/1.0\r\n\r\n" + get:                                  {"GET / HTTP/1.0 0 "},
	post("content-length: 002", sized(2)) + "hi" + get:              {"POST / HTTP/1.1 2 Host=h|content-length=002|Content-Length=2|hi", "GET / HTTP/1.1 0 Host=h|"},
	post("transfer-encoding: CHUNKED") + "A ; a = b;c;d=\"\\\";\"\r\n0123456789\r\n01\r\n\n\r\n000\r\nT: u\r\n\r\n": {
		"POST / HTTP/1.1 -1 Host=h|transfer-encoding=CHUNKED|0123456789\nT=u|",
	},
}

var badRequests = map[string]int{
	"\x16\x03\x01":                         400,
	"\r" + get:                             400,
	strings.Repeat("\r\n", 5) + get:        400,
	" " + get:                              400,
	"GET /\r\n\r\n":                        400,
	"GET  / HTTP/1.1\r\nHost: h\r\n\r\n":   400,
	"GET\t/ HTTP/1.1\r\nHost: h\r\n\r\n":   400,
	"GET / HTTP/1.1 \r\nHost: h\r\n\r\n":   400,
	"GET / http/1.1\r\nHost: h\r\n\r\n":    400,
	"GET / HTTP/1.10\r\nHost: h\r\n\r\n":   400,
	"G@T / HTTP/1.1\r\nHost: h\r\n\r\n":    400,
	"GET / HTTP/9.9\r\nHost: h\r\n\r\n":    505,
	"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":     505,
	"GET / HTTP/1.1\r\n\r\n":               400,
	"GET / HTTP/1.1\r\n Host: h\r\n\r\n":   400,
	"GET / HTTP/1.1\r\nHost: a b\r\n\r\n":  400,
	"GET / HTTP/1.1\r\nHost: u@h\r\n\r\n":  400,
	"GET / HTTP/1.1\r\nHost: h\r\n":        400,
	"CONNECT h HTTP/1.1\r\n\r\n":           400,
	"CONNECT /% HTTP/1.1\r\n\r\n":          400,
	getOf("*"):                             400,
	getOf("a"):                             400,
	getOf("/%z"):                           400,
	getOf("/\x7f"):                         400,
	getOf("http:///a"):                     400,
	getOf("http://u@h/"):                   400,
	getOf("a:b/://c"):                      400,
	post("Host: h"):                        400,
	post("A : b"):                          400,
	post(": b"):                            400,
	post("A"):                              400,
	post("A: b", " c"):                     400,
	post("A: b\rC: d"):                     400,
	post("\rA: b"):                         400,
	post("A: 0123456789\x00"):              400,
	post("A: 01234\x7f56789"):              400,
	post("Expect: more"):                   417,
	post("Content-Length:"):                400,
	post("Content-Length: +1"):             400,
	post("Content-Length: -1"):             400,
	post("Content-Length: 1, 1"):           400,
	post("Content-Length: 0x1"):            400,
	post(sized(1), sized(2)):               400,
	post(sized(2)) + "a":                   400,
	post(sized(5), chunked):                400,
	post(chunked, chunked):                 400,
	post(chunked + ", gzip"):               400,
	post("Transfer-Encoding:"):             400,
	post("Transfer-Encoding: gzip"):        501,
	post("Transfer-Encoding: x, chunked"):  501,
	post(chunked) + "\r\n":                 400,
	post(chunked) + " 1\r\n":               400,
	post(chunked) + "1 \r\n":               400,
	post(chunked) + "-1\r\n":               400,
	post(chunked) + "1\na\r\n0\r\n\r\n":    400,
	post(chunked) + "1\r\na\n0\r\n\r\n":    400,
	post(chunked) + "1\r\nab\r\n0\r\n\r\n": 400,
	post(chunked) + "0;\r\n\r\n":           400,
	post(chunked) + "0;a=\"\r\n\r\n":       400,
	post(chunked) + "0;a\rb\r\n\r\n":       400,
	post(chunked) + "0\r\n\n":              400,
	post(chunked) + "0\r\nA: b\n\r\n":      400,
	post(chunked) + "0\r\n" + get:          400,
	post(chunked) + "0\r\n":                400,
	post(chunked) + "ffffffffffffffff\r\n": 413,

	post(chunked) + "10000000000000000\r\n\r\n":                   400,
	post("Content-Length: 9223372036854775808"):                   400,
	"POST / HTTP/1.0\r\n" + chunked + "\r\n\r\n0\r\n\r\n":         400,
	"CONNECT h:1 HTTP/1.1\r\nHost: h\r\n" + sized(1) + "\r\n\r\n": 400,
}

// cutRequests are those bad requests whose only fault is that they end too soon.
var cutRequests = []string{"GET / HTTP/1.1\r\nHost: h\r\n", post(sized(2)) + "a", post(chunked) + "0\r\n"}

func TestServerCodecReadsGoodRequests(t *testing.T) {
	for input, want := range goodRequests {
		outcome := looptest.CheckSplits(t, []byte(input), decodeRequests())
		assert.Equal(t, want, outcome.Messages, "%q", input)
		assert.Empty(t, outcome.Errors, "%q", input)
	}
}

func TestBadRequestsAreRefusedInTheirTurn(t *testing.T) {
	for input, status := range badRequests {
		outcome := looptest.CheckSplits(t, []byte(get+input), decodeRequests())
		assert.Len(t, outcome.Messages, 1, "%q", input)
		require.Equal(t, status, statusOf(t, outcome), "%q", input)
		assert.Equal(t, slices.Contains(cutRequests, input), errors.Is(outcome.Errors[0], io.ErrUnexpectedEOF), "%q", input)
		assert.Regexp(t, fmt.Sprintf(`(?s)^HTTP/1.1 404 .*HTTP/1.1 %d .*Connection: close`, status), string(outcome.Output), "%q", input)

		s := newSession(t, gatherAndEcho)
		s.FeedString(input)
		s.FeedEOF()
		s.refused(status)
	}
	s := newSession(t, echo)
	s.FeedString(post(chunked), "zz\r\n")
	s.refused(400)
}

func TestABadHEADIsRefusedWithoutABody(t *testing.T) {
	for _, input := range []string{"HEAD / HTTP/1.1\r\n\r\n", "\r\nHEAD / HT"} {
		outcome := looptest.CheckSplits(t, []byte(input), decodeRequests())
		assert.Regexp(t, `(?s)^HTTP/1.1 400 .*\r\n\r\n$`, string(outcome.Output))
		s := newSession(t, tellPath)
		s.FeedString(input)
		s.FeedEOF()
		assert.Equal(t, string(outcome.Output), s.sent())
	}
}

func TestLimitsDoNotDependOnTheSplit(t *testing.T) {
	limited := decodeRequests(http1.WithMaxHead(64), http1.WithMaxFields(3), http1.WithMaxBody(4))
	for input, status := range map[string]int{
		getOf("/" + strings.Repeat("a", 37)):      0,
		getOf("/" + strings.Repeat("a", 38)):      431,
		getOf("/" + strings.Repeat("a", 60)):      414,
		post("A:", "B:", "C:", "\x00"):            431,
		post("A:", "B:", "\x00", "C:"):            400,
		post(chunked) + "2\r\nab\r\n3\r\nabc\r\n": 413,
	} {
		assert.Equal(t, status, statusOf(t, looptest.CheckSplits(t, []byte(input), limited)), "%q", input)
	}
}

func TestTheServerAnswersAlikeHoweverItsInputIsSplit(t *testing.T) {
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		if r.Upgrading() {
			w.Header().Set("Upgrade", "upper")
			w.Upgrade(func(*core.Channel) error { return nil })
		} else { // a timer makes the answer a late one
			_, _ = r.Channel().Schedule(0, func() { gatherAndEcho(w, r) })
		}
	})
	require.NoError(t, err)
	input := get + post(sized(2)) + "ab" + post(chunked) + "1\r\nc\r\n1\r\nd\r\n0\r\n\r\n" + upgradeRequest + "rest"
	outcome := looptest.CheckSplits(t, []byte(input), func(ch *core.Channel) error {
		return errors.Join(ch.Pipeline().Add(undater), server.Serve(ch), upper(ch))
	})
	assert.Regexp(t, `(?s)^HTTP.*\nabHTTP.*\ncdHTTP/1.1 101 .*\nREST$`, string(outcome.Output))
}

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"

var responseCases = []struct {
	methods, input string
	want           []any
	fails          bool
}{
	{"GET GET", okResponse + "HTTP/1.0 404\r\n\r\nto the end", []any{"HTTP/1.1 200 OK 2 Content-Length=2|hi", "HTTP/1.0 404  -1 to the end"}, false},
	{"HEAD GET GET", "HTTP/1.1 200 \r\n" + sized(9) + "\r\n\r\nHTTP/1.1 304 x y\r\n" + chunked + "\r\n\r\nHTTP/1.1 204 \r\n\r\n",
		[]any{"HTTP/1.1 200  9 Content-Length=9|", "HTTP/1.1 304 x y 0 Transfer-Encoding=chunked|", "HTTP/1.1 204  0 "}, false},
	{"GET", "HTTP/1.1 100 C\r\n\r\nHTTP/1.1 200 OK\r\nA: b \r\n\t c\r\n d\r\n" + chunked + "\r\n\r\n1\r\nx\r\n0\r\nT: u\r\n\r\n",
		[]any{"HTTP/1.1 100 C 0 HTTP/1.1 200 OK -1 A=b c d|Transfer-Encoding=chunked|xT=u|"}, false},
	{"GET", "HTTP/1.1  200 OK\r\nX-Mode : on\r\nX Y: z\r\n z\r\n" + chunked + "\r\n\r\n1 \r\nx\r\n1;=\"\r\ny\r\n0\r\n\r\n",
		[]any{"HTTP/1.1 200 OK -1 X-Mode=on|Transfer-Encoding=chunked|xy"}, false},
	{"GET", "HTTP/1.1 204 \r\nContent-Length: none\r\n\r\n", []any{"HTTP/1.1 204  0 Content-Length=none|"}, false},
	{"GET", "HTTP/1.1 200 OK\r\nContent-Length : 2\r\n\r\nhi", nil, true},
	{"GET", "HTTP/1.1 200 OK\r\n" + chunked + "\r\n\r\n1 0\r\nx\r\n0\r\n\r\n", nil, true},
	{"GET", okResponse + okResponse, []any{"HTTP/1.1 200 OK 2 Content-Length=2|hi"}, true},
	{"GET", okResponse[:len(okResponse)-1], nil, true},
	{"GET", strings.Repeat("HTTP/1.1 100 C\r\n\r\n", 17) + okResponse, nil, true},
	{"GET", "HTTP/1.1 101 S\r\nUpgrade: x\r\n\r\n", nil, true},
	{"GET", "HTTP/1.1 20 OK\r\n\r\n", nil, true},
	{"GET", "HTTP/1.1 2000\r\n\r\n", nil, true},
	{"GET", "HTTP/1.1 200 OK\r\n A: b\r\n\r\n", nil, true},
	{"GET", "HTTP/1.1 200 OK\r\n" + sized(1) + "\r\n" + chunked + "\r\n\r\n0\r\n\r\n", nil, true},
	{"GET", "HTTP/1.1 200 OK\r\n" + sized(1) + "\r\n 2\r\n\r\n0123456789ab", nil, true},
}

func TestClientCodecReadsResponses(t *testing.T) {
	for _, c := range responseCases {
		outcome := looptest.CheckSplits(t, []byte(c.input), decodeResponses(strings.Fields(c.methods)...))
		assert.Equal(t, c.want, outcome.Messages, "%q", c.input)
		assert.Equal(t, c.fails, statusOf(t, outcome) != 0, "%q", c.input)
	}
}

func TestCodecsHandOnTheBytesBehindASwitch(t *testing.T) {
	server := looptest.CheckSplits(t, []byte(upgradeRequest+get), func(ch *core.Channel) error {
		return ch.Pipeline().Add(http1.ServerCodec(), core.OnMessage(func(c *core.Context, _ *http1.End) {
			head := &http1.ResponseHead{Status: 101}
			head.Header.Set("Upgrade", "upper")
			c.Write(head)
		}), core.OnMessage(func(*core.Context, *http1.RequestHead) {}), capitals)
	})
	assert.True(t, strings.HasSuffix(string(server.Output), "Upgrade\r\n\r\n"+strings.ToUpper(get)), "%q", server.Output)

	client := looptest.CheckSplits(t, []byte("HTTP/1.1 200 OK\r\n"+sized(1)+"\r\n\r\ntunnel"), func(ch *core.Channel) error {
		return ch.Pipeline().Add(http1.ClientCodec(), asker{"CONNECT"}, core.OnMessage(func(*core.Context, *http1.ResponseHead) {}), capitals)
	})
	assert.True(t, strings.HasSuffix(string(client.Output), "\r\n\r\nTUNNEL"), "%q", client.Output)
}

func TestServerCodecSaysThatAShutdownCloses(t *testing.T) {
	ch := looptest.NewChannel(t, http1.ServerCodec())
	ch.FeedString(get + get)
	told := make(shutdownSignal)
	require.NoError(t, ch.Pipeline().Add(told))
	ch.Loop().Shutdown()
	ch.Loop().Await(func() bool {
		select {
		case <-told:
			return true
		default:
			return false
		}
	})
	for _, last := range []bool{false, true} {
		require.NoError(t, errors.Join(ch.Write(&http1.ResponseHead{Status: 200}), ch.Write(&http1.End{})))
		ch.Loop().Run()
		assert.Equal(t, last, strings.Contains(string(ch.Output()), "Connection: close"))
	}
	assert.True(t, ch.OutputEnded())
}

func TestServerCodecWrites(t *testing.T) {
	ch := looptest.NewChannel(t, http1.ServerCodec())
	refuses := func(msg any) {
		t.Helper()
		sent := ch.Send(msg)
		ch.Loop().Run()
		_, err := sent.Wait(t.Context())
		assert.ErrorIs(t, err, http1.ErrInvalidMessage)
	}
	refuses(&http1.ResponseHead{Status: 200})
	ch.FeedString("HEAD / HTTP/1.1\r\nHost: h\r\n\r\n" + get + "bad\r\n")
	ch.FeedEOF()
	refuses("bytes")
	refuses(&http1.ResponseHead{Status: 200, Reason: "OK\r\nA: b"})
	for _, length := range []int64{2, -1} {
		assert.False(t, ch.OutputEnded())
		require.NoError(t, ch.Write(&http1.ResponseHead{Status: 200, Reason: "Fine", ContentLength: length}))
		refuses(&http1.ResponseHead{Status: 200})
		require.NoError(t, ch.Write("hi"))
		require.NoError(t, ch.Write(&http1.End{}))
		ch.Loop().Run()
	}
	assert.Regexp(t, "^HTTP/1.1 200 Fine\r\nContent-Length: 2\r\n\r\nHTTP/1.1 200 Fine\r\n"+chunked+"\r\n\r\n2\r\nhi\r\n0\r\n\r\nHTTP/1.1 400 ", undated(ch.Output()))
	assert.True(t, ch.OutputEnded())
}

func TestClientCodecRefusesToWriteWhatCouldBeTwoRequests(t *testing.T) {
	var host, injected http1.Header
	host.Set("Host", "h")
	injected.Set("Host", "h\r\n\r\nGET /")
	for _, head := range []*http1.RequestHead{
		{Method: "GET /x", Target: "/", Header: host},
		{Method: "GET", Target: "/ HTTP/1.1\r\n", Header: host},
		{Method: "GET", Header: host},
		{Method: "GET", Target: "/", Version: "HTTP/1.1\r\n", Header: host},
		{Method: "GET", Target: "/", Header: injected},
		{Method: "GET", Target: "/"},
	} {
		ch := looptest.NewChannel(t, http1.ClientCodec())
		sent := ch.Send(head)
		ch.Loop().Run()
		_, err := sent.Wait(t.Context())
		assert.ErrorIs(t, err, http1.ErrInvalidMessage)
		assert.Empty(t, ch.Output())
	}
}

func TestAHeaderAndItsAssignedCopyAreIndependent(t *testing.T) {
	var original http1.Header
	original.Add("A", "1")
	original.Add("B", "2")
	assigned := original
	original.Set("A", "changed")
	assigned.Add("C", "3")
	assert.Equal(t, map[string]string{"A": "1", "B": "2", "C": "3"}, maps.Collect(assigned.All()))
	assert.Equal(t, map[string]string{"A": "changed", "B": "2"}, maps.Collect(original.All()))
}
