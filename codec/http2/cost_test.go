package http2_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
	"github.com/gyre/gyre/transport"
)

var hello = []byte("Hello, World!")

func sayHello(w http1.ResponseWriter, _ *http1.Request) {
	w.Header().Set("Content-Type", "text/plain")
	_ = w.Respond(200, hello)
}

// discard keeps the server's output from the test's own buffer, whose growth would be counted.
var discard = core.OnWrite(func(*core.Context, *core.Buffer) error { return nil })

// requests returns a function that sends a batch of requests whose fields are all indexed.
func requests(t testing.TB, batch int) (send func()) {
	p := dialOn(t, looptest.NewLoop(t, core.WithScribbling(false)), serving(t, sayHello))
	p.openWindows()
	fields := request("GET", "/", "user-agent", "a client of some kind", "accept", "*/*")
	p.headers(1, true, fields...)
	require.Equal(t, hello, p.stream(1).body)
	require.NoError(t, p.ch.Pipeline().AddFirst(discard))
	block, id := p.block(fields...), uint32(1)
	return func() {
		for range batch {
			id += 2
			_ = p.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: id, BlockFragment: block, EndStream: true, EndHeaders: true})
		}
		p.widen(0, uint32(batch*len(hello)))
		p.ch.Feed(p.unsent.Next(p.unsent.Len()))
	}
}

func TestARequestThatIsAnsweredAtOnceCostsOneAllocation(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector empties pools")
	}
	assert.InDelta(t, 1, testing.AllocsPerRun(20, requests(t, 100))/100, 0.1, "the exchange, which is the handler's to keep")
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnIdleConnectionHoldsLittle(t *testing.T) {
	const count = 500
	s := newScript()
	s.unsent.WriteString(http2.Preface)
	_ = s.WriteSettings()
	s.get(1, "/", "user-agent", "a client of some kind")
	loop, serve := looptest.NewLoop(t), serving(t, sayHello)
	before := heapInUse()
	for range count {
		ch := loop.NewChannel(serve)
		ch.Feed(s.unsent.Bytes())
		require.Contains(t, string(ch.Output()), string(hello))
	}
	assert.Less(t, (heapInUse()-before)/count, 2200, "bytes, with the channel and the test's own end of it")
}

func BenchmarkRequest(b *testing.B) {
	send := requests(b, 16)
	b.ReportAllocs()
	for range b.N/16 + 1 {
		send()
	}
}

// BenchmarkSizes shows that time and memory grow no faster than the input does.
func BenchmarkSizes(b *testing.B) {
	for name, c := range map[string]struct {
		usual int
		send  func(p *peer, size int)
	}{
		"open streams": {250, func(p *peer, size int) {
			repeat(size, func(i uint32) { p.post(1+2*i, "/gather") })
			repeat(size, func(i uint32) { p.data(1+2*i, true, "x") })
		}},
		"starved streams": {250, func(p *peer, size int) {
			p.get(1, "/big")
			repeat(size, func(i uint32) { p.get(3+2*i, "/") })
			repeat(size, func(uint32) { p.widen(0, 5); p.sync() })
		}},
		"head bytes": {30 << 10, func(p *peer, size int) { p.get(1, "/", "a", strings.Repeat("x", size)) }},
		"cookies": {100, func(p *peer, size int) {
			var fields []string
			repeat(size, func(i uint32) { fields = append(fields, "cookie", fmt.Sprint("c", i, "=value")) })
			p.get(1, "/", fields...)
		}},
		"body bytes": {1 << 20, func(p *peer, size int) { p.post(1, "/gather"); p.fill(1, size); p.data(1, true, "") }},
	} {
		for _, size := range []int{c.usual, 10 * c.usual} {
			b.Run(fmt.Sprint(name, "=", size), func(b *testing.B) {
				serve := serving(b, site, http2.WithMaxStreams(5000), http1.WithMaxHead(1<<20), http1.WithMaxBody(0))
				loop := looptest.NewLoop(b)
				b.ReportAllocs()
				for b.Loop() {
					p := dialOn(b, loop, serve)
					c.send(p, size)
					require.Equal(b, "200", p.stream(1).status())
					p.ch.Abort(nil)
				}
			})
		}
	}
}

// BenchmarkCall makes requests on a loop, 64 at a time. Its figures include the server's.
func BenchmarkCall(b *testing.B) {
	group := newGroup(b, transport.Default())
	client, loop := newClient(b, group, nil), group.Next()
	request := &http1.ClientRequest{URL: "h2c://" + start(b, group, nil, serving(b, sayHello)).addr + "/"}
	var calls sync.WaitGroup
	var next func()
	unsent := b.N
	gathered := func(_ []byte, err error) {
		if err != nil {
			b.Error(err)
		}
		calls.Done()
		next()
	}
	answered := func(response *http1.Response, err error) {
		if err != nil {
			gathered(nil, err)
		} else {
			response.Body.Gather(len(hello), gathered)
		}
	}
	next = func() {
		if unsent > 0 {
			unsent--
			client.DoAsync(context.Background(), loop, request).OnComplete(answered)
		}
	}
	calls.Add(b.N)
	b.ReportAllocs()
	b.ResetTimer()
	for range 64 {
		core.Post(loop, next)
	}
	calls.Wait()
}
