package http1_test

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

const usualRequest = "GET /index HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64)\r\n" +
	"Accept: text/plain,text/html;q=0.9,*/*;q=0.8\r\nAccept-Language: en-US,en;q=0.5\r\nConnection: keep-alive\r\n\r\n"

var greeting = []byte("Hello, World!")

func greet(w http1.ResponseWriter, r *http1.Request) {
	if r.Method() != "GET" || r.Path() != "/index" || r.Header().Get("Host") != "localhost" {
		_ = w.RespondText(404, "none")
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_ = w.Respond(200, greeting)
}

// wire stands in for the socket, so that only the server's own work is measured.
type wire struct {
	c       *core.Context
	written int
}

func (w *wire) OnAdded(c *core.Context) { w.c = c }

func (w *wire) OnWrite(_ *core.Context, msg any) error {
	w.written += msg.(*core.Buffer).Len()
	return nil
}

func newWire(t testing.TB, handler http1.Handler, options ...http1.Option) *wire {
	server, err := http1.NewServer(handler, options...)
	require.NoError(t, err)
	w := &wire{}
	looptest.NewLoop(t, core.WithScribbling(false)).NewChannel(func(ch *core.Channel) error {
		require.NoError(t, ch.Pipeline().Add(w))
		return server.Serve(ch)
	})
	return w
}

func TestARequestCostsOneAllocation(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector empties pools at random")
	}
	for _, request := range []string{usualRequest, get} {
		w, input := newWire(t, greet), []byte(request+request)
		assert.Equal(t, 2.0, testing.AllocsPerRun(100, func() { w.c.FireBytes(input) }))
		assert.Greater(t, w.written, 200*100)
	}
}

func BenchmarkPipelined(b *testing.B) {
	const batch = 16
	w, input := newWire(b, greet), []byte(strings.Repeat(usualRequest, batch))
	b.ReportAllocs()
	for i := 0; i < b.N; i += batch {
		w.c.FireBytes(input)
	}
}

// BenchmarkSizes shows that time grows as the input does, also when it is trickled.
func BenchmarkSizes(b *testing.B) {
	kinds := []struct {
		name    string
		usual   int
		request func(size int) string
	}{
		{"target", 2 << 10, func(size int) string { return getOf("/" + strings.Repeat("a", size)) }},
		{"value", 2 << 10, func(size int) string { return post("A: " + strings.Repeat("a", size)) }},
		{"fields", 12, func(count int) string { return post(strings.Split(strings.Repeat(",Name: value", count)[1:], ",")...) }},
		{"chunks", 1000, func(count int) string { return post(chunked) + strings.Repeat("1\r\na\r\n", count) + "0\r\n\r\n" }},
		{"body", 100 << 10, func(size int) string { return post(sized(size)) + strings.Repeat("a", size) }},
		{"pipeline", 16, func(count int) string { return strings.Repeat(get, count) }},
	}
	for _, kind := range kinds {
		for _, step := range []int{1, 64 << 10} {
			for _, size := range []int{kind.usual, 10 * kind.usual} {
				b.Run(fmt.Sprintf("%s/reads=%d/size=%d", kind.name, step, size), func(b *testing.B) {
					w, input := newWire(b, gatherAndEcho), []byte(kind.request(size))
					b.ReportAllocs()
					b.SetBytes(int64(len(input)))
					for b.Loop() {
						for at := 0; at < len(input); at += step {
							w.c.FireBytes(input[at:min(at+step, len(input))])
						}
					}
					require.NoError(b, w.c.Channel().Err())
				})
			}
		}
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a pool takes two collections to empty
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTenThousandClientsTrickleTheirHeads(t *testing.T) {
	clients := 500
	if testenv.Long() {
		clients = 10_000
	}
	server, err := http1.NewServer(greet)
	require.NoError(t, err)
	loop := looptest.NewLoop(t)
	channels := make([]*looptest.Channel, clients)
	for i := range channels {
		channels[i] = loop.NewChannel(server.Serve)
	}
	before, last := liveHeap(), len(usualRequest)-1
	for at := range last {
		for _, ch := range channels {
			ch.FeedString(usualRequest[at : at+1])
		}
		loop.Advance(50 * time.Millisecond)
	}
	each := (liveHeap() - before) / clients
	t.Logf("a head of %d bytes holds %d", last, each)
	assert.Less(t, each, 2*last)

	for _, ch := range channels[:clients/2] {
		ch.FeedString("\n")
		require.Regexp(t, "^HTTP/1.1 200 ", string(ch.Output()))
	}
	loop.Advance(time.Second)
	for _, ch := range channels[clients/2:] {
		require.Regexp(t, "^HTTP/1.1 408 ", string(ch.Output()))
	}
}

func TestAllHeldInputCountsAgainstTheBudget(t *testing.T) {
	some := strings.Repeat("a", 10_000)
	for name, c := range map[string]struct {
		input   string
		handler http1.Handler
	}{
		"a partial head":     {"GET /" + some, tellPath},
		"a whole head":       {post("A: "+some, sized(1)), gatherAndEcho},
		"pipelined requests": {get + getOf("/"+some), new(postponed).serve},
		"an untaken body":    {post(sized(10_000)) + some, new(postponed).serve},
		"a gathered body":    {post(sized(20_000)) + some, gatherAndEcho},
	} {
		s := newSession(t, c.handler)
		s.FeedString(c.input)
		assert.GreaterOrEqual(t, s.Loop().Group().MemoryStats().InputHeld, int64(len(some)), name)
	}
	for _, handler := range []http1.Handler{tellPath, echo, gatherAndEcho} {
		s := newSession(t, handler)
		s.FeedString("PO", post(sized(20_000))[2:]+some, some)
		assert.Len(t, s.answers(), 1)
		assert.Zero(t, s.Loop().Group().MemoryStats().InputHeld)
	}
}

func TestThePackageDoesNotLinkNetHTTP(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Skip("the go command cannot list this package here:", err)
	}
	assert.Contains(t, strings.Fields(string(imports)), "net/url")
	assert.NotContains(t, strings.Fields(string(imports)), "net/http")
}

func TestTheBudgetClosesSilentUploadsFirst(t *testing.T) {
	server, err := http1.NewServer(gatherAndEcho)
	require.NoError(t, err)
	loop := looptest.NewLoop(t, core.WithInputBudget(256<<10))
	upload := func(size int) *looptest.Channel {
		ch := loop.NewChannel(server.Serve)
		ch.FeedString(post(sized(100_000)), strings.Repeat("x", size))
		loop.Advance(time.Second)
		return ch
	}
	steady, silent := upload(40_000), upload(70_000)
	upload(70_000)
	steady.FeedString(strings.Repeat("x", 2000))
	loop.Advance(time.Second)
	upload(70_000)
	assert.ErrorIs(t, silent.Err(), core.ErrOverInputBudget)
	assert.NoError(t, steady.Err())
}
