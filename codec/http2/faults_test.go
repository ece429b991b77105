package http2_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/looptest"
)

func repeat(count int, do func(i uint32)) {
	for i := range uint32(count) {
		do(i)
	}
}

func TestABadConnectionGetsGoAway(t *testing.T) {
	const protocol, size, flow, calm = http2.CodeProtocolError, http2.CodeFrameSizeError, http2.CodeFlowControlError, http2.CodeEnhanceYourCalm
	flood := func(kind http2.FrameType, stream uint32, payload string) func(*peer) {
		return func(p *peer) { repeat(10_100, func(uint32) { p.raw(kind, 0, stream, payload) }) }
	}
	for name, c := range map[string]struct {
		code http2.Code
		send func(p *peer) // Stream 1 is open.
	}{
		"DATA on stream 0":            {protocol, func(p *peer) { p.data(0, false, "x") }},
		"DATA on an idle stream":      {protocol, func(p *peer) { p.data(3, false, "x") }},
		"a reset of an idle stream":   {protocol, func(p *peer) { p.reset(3, 0) }},
		"a window for an idle stream": {protocol, func(p *peer) { p.widen(3, 1) }},
		"an even stream":              {protocol, func(p *peer) { p.get(2, "/") }},
		"a skipped stream":            {http2.CodeStreamClosed, func(p *peer) { p.get(5, "/"); p.get(3, "/") }},
		"push":                        {protocol, func(p *peer) { p.raw(http2.FramePushPromise, 4, 1, "\x00\x00\x00\x02") }},
		"too much padding":            {protocol, func(p *peer) { p.raw(http2.FrameData, http2.FlagPadded, 1, "\x05abc") }},
		"a large frame":               {size, func(p *peer) { p.data(1, false, strings.Repeat("x", 16385)) }},
		"a cut setting":               {size, func(p *peer) { p.raw(http2.FrameSettings, 0, 0, "abc") }},
		"a bad setting":               {protocol, func(p *peer) { p.set(xhttp2.SettingMaxFrameSize, 5) }},
		"many settings":               {calm, func(p *peer) { p.raw(http2.FrameSettings, 0, 0, strings.Repeat("zzzzzz", 65)) }},
		"no increment":                {protocol, func(p *peer) { p.widen(0, 0) }},
		"a window's overflow":         {flow, func(p *peer) { p.widen(0, 1<<31-1) }},
		"an overflow by settings":     {flow, func(p *peer) { p.widen(1, 1<<30); p.set(xhttp2.SettingInitialWindowSize, 1<<30) }},
		"a bad block":                 {http2.CodeCompressionError, func(p *peer) { p.raw(http2.FrameHeaders, 5, 3, "\x80") }},
		"a stray CONTINUATION":        {protocol, func(p *peer) { p.raw(http2.FrameContinuation, 4, 1, "") }},
		"an interrupted block":        {protocol, func(p *peer) { p.raw(http2.FrameHeaders, 0, 3, ""); p.data(1, false, "x") }},
		"endless CONTINUATION":        {calm, func(p *peer) { p.raw(http2.FrameHeaders, 0, 3, ""); flood(http2.FrameContinuation, 3, "")(p) }},
		"a flood of pings":            {calm, flood(http2.FramePing, 0, "12345678")},
		"a flood of settings":         {calm, flood(http2.FrameSettings, 0, "")},
		"a flood of empty data":       {calm, flood(http2.FrameData, 1, "")},
		"a flood of priorities":       {calm, flood(http2.FramePriority, 1, "\x00\x00\x00\x00\x00")},
		"a flood of unknown frames":   {calm, flood(0x77, 0, "")},
		"a flood of bad requests":     {calm, func(p *peer) { repeat(10_100, func(i uint32) { p.get(3+2*i, "") }) }},
	} {
		t.Run(name, func(t *testing.T) {
			var first *http1.Request
			p := dialOn(t, looptest.NewLoop(t, nothingLogged(t)), serving(t, func(w http1.ResponseWriter, r *http1.Request) {
				if first == nil {
					first = r
				}
				site(w, r)
			}))
			p.post(1, "/never")
			c.send(p)
			p.sync()
			require.Len(t, p.goAways, 1)
			assert.Equal(t, c.code, p.goAways[0].code)
			assert.True(t, p.ch.OutputEnded())
			assert.Error(t, first.Context().Err())
			var cause *http2.Error
			require.ErrorAs(t, p.ch.Err(), &cause)
			assert.Equal(t, c.code, cause.Code)
		})
	}
}

func TestABadStreamCostsThatStream(t *testing.T) {
	head := func(fields ...string) func(*peer) { return func(p *peer) { p.headers(1, true, fields...) } }
	get := func(fields ...string) func(*peer) { return head(request("GET", "/", fields...)...) }
	for want, cases := range map[string]map[string]func(*peer){
		"PROTOCOL_ERROR": {
			"upper case":           get("Name", "x"),
			"a blank in a name":    get("a b", "x"),
			"a line break":         get("name", "x\r\ny: z"),
			"an edge blank":        get("name", "x "),
			"Connection":           get("connection", "close"),
			"Transfer-Encoding":    get("transfer-encoding", "chunked"),
			"TE":                   get("te", "gzip"),
			"another Host":         get("host", "other.test"),
			"a signed length":      get("content-length", "+0"),
			"a missing body":       get("content-length", "1"),
			"a late pseudo-field":  head(":method", "GET", ":scheme", "http", "a", "b", ":path", "/"),
			"two paths":            get(":path", "/"),
			"a status":             get(":status", "200"),
			"a protocol with GET":  get(":protocol", "websocket"),
			"no method":            head(":scheme", "http", ":path", "/"),
			"a URL as the path":    head(request("GET", "http://other.test/")...),
			"CONNECT with a path":  head(request("CONNECT", "/")...),
			"a long body":          func(p *peer) { p.post(1, "/gather", "content-length", "1"); p.data(1, false, "xy") },
			"a short body":         func(p *peer) { p.post(1, "/gather", "content-length", "3"); p.data(1, true, "xy") },
			"trailers that go on":  func(p *peer) { p.post(1, "/gather"); p.headers(1, false, "a", "b") },
			"a path among trailer": func(p *peer) { p.post(1, "/gather"); p.headers(1, true, ":path", "/") },
			"no increment":         func(p *peer) { p.post(1, "/never"); p.widen(1, 0) },
		},
		"STREAM_CLOSED": {
			"DATA after the end":    func(p *peer) { p.get(1, "/never"); p.data(1, false, "x") },
			"HEADERS after the end": func(p *peer) { p.get(1, "/never"); p.headers(1, true, "a", "b") },
		},
		"FLOW_CONTROL_ERROR": {
			"past the window":     func(p *peer) { p.post(1, "/never"); p.fill(1, 1<<20) },
			"a window's overflow": func(p *peer) { p.post(1, "/never"); p.widen(1, 1<<31-1) },
		},
	} {
		for name, send := range cases {
			t.Run(name, func(t *testing.T) {
				p := dial(t, site)
				send(p)
				assert.Equal(t, want, p.stream(1).reset)
				assert.Empty(t, p.stream(1).heads)
				p.data(1, false, "crossed the reset")
				p.headers(1, true, "indexed", "all the same")
				p.get(3, "/", "indexed", "all the same")
				assert.Equal(t, "200", p.stream(3).status())
				p.requireUsable(5)
				p.requireNothingHeld()
			})
		}
	}
}

func TestTheLimitsOfHTTP1HoldForEachStream(t *testing.T) {
	var manyFields []string
	repeat(129, func(uint32) { manyFields = append(manyFields, "a", "b") })
	wait := func(p *peer, d time.Duration) { p.sync(); p.ch.Loop().Advance(d) }
	for name, c := range map[string]struct {
		status string
		send   func(*peer)
	}{
		"a large head":           {"431", func(p *peer) { p.get(1, "/", "a", strings.Repeat("x", 33<<10)) }},
		"a very large head":      {"431", func(p *peer) { p.get(1, "/", "a", strings.Repeat("#", 200<<10)) }},
		"a head that inflates":   {"431", func(p *peer) { p.get(1, "/", slices.Repeat([]string{"a", strings.Repeat("x", 3000)}, 5000)...) }},
		"many fields":            {"431", func(p *peer) { p.get(1, "/", manyFields...) }},
		"a large declared body":  {"413", func(p *peer) { p.post(1, "/gather", "content-length", "1001") }},
		"a large body":           {"413", func(p *peer) { p.post(1, "/gather"); p.fill(1, 1001) }},
		"a body that never came": {"408", func(p *peer) { p.post(1, "/gather"); wait(p, 31*time.Second) }},
		"an expectation":         {"417", func(p *peer) { p.post(1, "/gather", "expect", "a miracle") }},
		"a bad escape":           {"400", func(p *peer) { p.get(1, "/%zz") }},
		"a panic":                {"500", func(p *peer) { p.get(1, "/panic") }},
	} {
		t.Run(name, func(t *testing.T) {
			p := dial(t, site, http1.WithMaxBody(1000))
			c.send(p)
			assert.Equal(t, c.status, p.stream(1).status())
			assert.True(t, p.stream(1).ended)
			wait(p, time.Second)
			assert.Contains(t, []string{"", "NO_ERROR"}, p.stream(1).reset)
			p.requireUsable(3)
			p.requireNothingHeld()
		})
	}
}

func TestStreamsPastTheLimitAreRefused(t *testing.T) {
	p := dial(t, site, http2.WithMaxStreams(2))
	repeat(3, func(i uint32) { p.get(1+2*i, "/never") })
	assert.Empty(t, p.stream(3).reset)
	assert.Equal(t, "REFUSED_STREAM", p.stream(5).reset)
	p.reset(1, http2.CodeCancel)
	p.requireUsable(7)
}

func TestAbandonedRequestsAreBoundedAndCostNoOther(t *testing.T) {
	for name, abandon := range map[string]func(p *peer, id uint32){
		"by the client":     func(p *peer, id uint32) { p.reset(id, http2.CodeCancel) },
		"by provoking ours": func(p *peer, id uint32) { p.widen(id, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			calls := 0
			p := dial(t, func(w http1.ResponseWriter, r *http1.Request) { calls++; site(w, r) })
			p.post(1, "/gather")
			repeat(3000, func(i uint32) { p.get(3+2*i, "/never"); abandon(p, 3+2*i) })
			p.data(1, true, "honest")
			assert.Equal(t, "honest", string(p.stream(1).body))
			assert.Equal(t, 1002, calls)
			assert.Equal(t, []goAway{{2003, http2.CodeEnhanceYourCalm}}, p.goAways)
			assert.True(t, p.ch.OutputEnded())
		})
	}
}

func TestBusyHonestClientsMeetNoLimit(t *testing.T) {
	p := dial(t, func(w http1.ResponseWriter, r *http1.Request) {
		if r.Path() == "/events" {
			_, _ = w.Write([]byte("x"))
		}
		site(w, r)
	})
	// In no time at all: gRPC pings after each answer and cancels streams that have begun, and
	// browsers send priorities.
	repeat(4000, func(i uint32) {
		id := 1 + 2*i
		p.get(id, "/events")
		p.raw(http2.FramePriority, 0, id, "\x00\x00\x00\x00\x00")
		p.raw(http2.FramePing, 0, 0, "12345678")
		p.widen(0, 1)
		p.reset(id, http2.CodeCancel)
	})
	// A hundred requests a second are given up before their answers.
	repeat(30, func(second uint32) {
		repeat(100, func(i uint32) {
			id := 10_001 + 200*second + 2*i
			p.get(id, "/never")
			p.reset(id, http2.CodeCancel)
		})
		p.sync()
		p.ch.Loop().Advance(time.Second)
	})
	p.requireUsable(20_001)
}

func TestAConnectionsTimeouts(t *testing.T) {
	for name, c := range map[string]struct {
		after time.Duration
		code  http2.Code
		send  func(*peer)
	}{
		"idle":              {2 * time.Minute, http2.CodeNoError, func(p *peer) { p.get(1, "/") }},
		"an unended block":  {10 * time.Second, http2.CodeEnhanceYourCalm, func(p *peer) { p.raw(http2.FrameHeaders, 0, 1, "\x82") }},
		"a part of HEADERS": {10 * time.Second, http2.CodeEnhanceYourCalm, func(p *peer) { p.get(1, "/"); p.unsent.Truncate(12) }},
	} {
		t.Run(name, func(t *testing.T) {
			p := dial(t, site)
			p.ch.Loop().Advance(time.Minute)
			c.send(p)
			p.sync()
			p.ch.Loop().Advance(c.after - time.Second)
			if name == "idle" {
				p.raw(http2.FramePing, 0, 0, "stay up!")
			}
			p.sync()
			require.Empty(t, p.goAways)
			p.ch.Loop().Advance(2 * time.Second)
			p.sync()
			require.Len(t, p.goAways, 1)
			assert.Equal(t, c.code, p.goAways[0].code)
			assert.True(t, p.ch.OutputEnded())
		})
	}
}
