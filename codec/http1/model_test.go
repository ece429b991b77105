package http1_test

// This test sets random handlers against random clients, and checks what each side hears
// against a model of a connection.

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

// A plan is one request, and what its handler does.
type plan struct {
	way, method         string
	body                string
	chunks, expects     bool
	closes, late, loud  bool // loud answers go through a transform
	head, content       string
	w                   http1.ResponseWriter
	r                   *http1.Request
	outcomes            []http1.Outcome
	takes, takesThatEnd int
}

var ways = []string{"whole", "whole", "pieces", "gather", "gather", "relay", "pause", "panic", "abort", "never"}

func drawPlan(t *rapid.T) *plan {
	sometimes := func(label string, oneIn int) bool { return rapid.IntRange(1, oneIn).Draw(t, label) == oneIn }
	p := &plan{way: rapid.SampledFrom(ways).Draw(t, "way"), method: rapid.SampledFrom([]string{"GET", "POST", "POST", "HEAD"}).Draw(t, "method")}
	p.closes, p.late, p.loud = sometimes("closes", 12), sometimes("late", 2), sometimes("loud", 4)
	p.head = p.method + " / HTTP/1.1\r\nHost: h\r\n"
	if p.method == "POST" {
		p.body = strings.Repeat("body", rapid.SampledFrom([]int{1, 2, 500, 20_000, 100_000}).Draw(t, "size"))
		p.chunks, p.expects = sometimes("chunks", 2), sometimes("expects", 5)
		framing := sized(len(p.body))
		p.content = p.body
		if p.chunks {
			framing, p.content = chunked, fmt.Sprintf("1\r\nb\r\n%x\r\n%s\r\n0\r\n\r\n", len(p.body)-1, p.body[1:])
		}
		p.head += framing + "\r\n"
	}
	if p.expects {
		p.head += "Expect: 100-continue\r\n"
	}
	if p.closes {
		p.head += "Connection: close\r\n"
	}
	p.head += "\r\n"
	return p
}

func (p *plan) needsBody() bool { return p.way == "gather" || p.way == "relay" || p.way == "pause" }

var manyPieces = strings.Repeat("piece", 40_000)

// answer is the model of a handler whose request has come whole.
func (p *plan) answer() (status int, body string, whole bool) {
	body = p.body
	switch p.way {
	case "whole":
		body = "whole"
	case "pieces":
		body = manyPieces
	case "panic":
		return 500, "", true
	case "never":
		return 503, "", true
	case "abort":
		return 200, "", p.method == "HEAD"
	}
	if p.loud {
		body = strings.ToUpper(body)
	}
	if p.method == "HEAD" {
		body = ""
	}
	return 200, body, true
}

func (p *plan) serve(w http1.ResponseWriter, r *http1.Request) {
	p.w, p.r = w, r
	w.OnEnd(func(o http1.Outcome) { p.outcomes = append(p.outcomes, o) })
	if p.loud {
		w.Transform(shouting)
	}
	if p.late && p.way != "panic" {
		_, _ = r.Channel().Loop().Schedule(time.Millisecond, p.act)
	} else {
		p.act()
	}
}

func (p *plan) act() {
	w, body := p.w, p.r.Body()
	respond := func(content []byte, err error) {
		p.takesThatEnd++
		if err == nil {
			_ = w.Respond(200, content)
		}
	}
	switch p.way {
	case "whole":
		_ = w.RespondText(200, "whole")
	case "pieces":
		p.produce(manyPieces)
	case "gather":
		p.takes++
		body.Gather(1<<20, respond)
	case "relay":
		_ = w.Relay(200, body)
	case "pause":
		var content []byte
		p.takes++
		body.Stream(func(piece []byte) {
			content = append(content, piece...)
			_, _ = p.r.Channel().Loop().Schedule(time.Millisecond, body.Pause())
		}, func(err error) { respond(content, err) })
	case "panic":
		panic("boom")
	case "abort":
		_, _ = io.WriteString(w, "part")
		w.Abort(nil)
	}
}

func (p *plan) produce(rest string) {
	for ; rest != "" && p.w.Writable(); rest = rest[20_000:] {
		_, _ = io.WriteString(p.w, rest[:20_000])
	}
	if rest == "" {
		_ = p.w.End()
		return
	}
	p.w.WhenWritable().OnComplete(func(_ struct{}, err error) {
		if err == nil {
			p.produce(rest)
		}
	})
}

func TestRandomHandlersAgainstRandomClients(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		plans := rapid.SliceOfN(rapid.Custom(drawPlan), 1, 5).Draw(rt, "plans")
		var input string
		for _, p := range plans {
			input += p.head + p.content
		}
		if rapid.Bool().Draw(rt, "cut") {
			input = input[:len(input)-rapid.IntRange(0, len(input)).Draw(rt, "left out")]
		}
		ending := rapid.SampledFrom([]string{"FIN", "silence", "reset", "stops reading"}).Draw(rt, "ending")

		served := 0
		scope := &cleanups{TB: t}
		defer scope.run()
		s := newSession(scope, func(w http1.ResponseWriter, r *http1.Request) {
			served++
			plans[served-1].serve(w, r)
		})
		if ending == "stops reading" || rapid.Bool().Draw(rt, "reads late") {
			s.LimitOutput(rapid.IntRange(0, 100_000).Draw(rt, "room"))
		}
		for rest := input; rest != ""; {
			n := min(len(rest), rapid.SampledFrom([]int{1, 30, 5000, 64 << 10, 64 << 10}).Draw(rt, "read"))
			s.FeedString(rest[:n])
			rest = rest[n:]
			s.Loop().Advance(time.Duration(n%3) * time.Millisecond)
		}
		switch ending {
		case "FIN":
			s.FeedEOF()
		case "reset":
			s.FeedError(syscall.ECONNRESET)
		}
		if ending != "stops reading" {
			s.LimitOutput(-1)
		}
		s.Loop().Advance(10 * time.Minute)
		if ending == "silence" || ending == "stops reading" {
			s.FeedEOF()
			s.Loop().Advance(10 * time.Minute)
		}

		output := s.Output()
		if ending == "FIN" || ending == "silence" {
			checkAnswers(rt, plans, input, ending, output)
		}
		// A handler that holds its input back for ever keeps the end of the input from us too,
		// where there is no kernel to ask.
		if served > 0 && plans[served-1].way == "never" && !s.Reading() {
			s.Close()
			s.Loop().Advance(10 * time.Minute)
		}
		require.False(rt, s.Active())
		require.Equal(rt, core.MemoryStats{}, s.Loop().Group().MemoryStats())
		for _, p := range plans[:served] {
			require.Len(rt, p.outcomes, 1)
			require.Equal(rt, p.takes, p.takesThatEnd)
			require.Error(rt, p.r.Context().Err())
			_, err := p.w.Write(nil)
			require.Error(rt, err)
			if status, body, _ := p.answer(); p.outcomes[0].Err == nil {
				require.Equal(rt, []any{status, int64(len(body))}, []any{p.outcomes[0].Status, p.outcomes[0].Sent})
			}
		}
		require.Equal(rt, served > 0 && plans[served-1].way == "panic", s.log.String() != "", s.log)
	})
}

// checkAnswers is the model of a connection whose client reads everything.
func checkAnswers(t *rapid.T, plans []*plan, input, ending string, output []byte) {
	wire := bufio.NewReader(bytes.NewReader(output))
	cutStatus := map[string]int{"FIN": 400, "silence": 408}[ending]
	for _, p := range plans {
		if input == "" {
			break
		}
		headCut, cut := len(input) < len(p.head), len(input) < len(p.head+p.content)
		request := &http.Request{Method: p.method}
		if len(input) <= len(p.method) {
			request = nil // the server cannot know of a HEAD
		}
		input = input[min(len(input), len(p.head+p.content)):]
		if _, err := wire.Peek(1); err != nil && p.way == "never" && !headCut && len(p.content+input) >= 16<<10 {
			break // its input is held back
		}
		response, err := http.ReadResponse(wire, request)
		if err == nil && response.StatusCode == 100 && p.expects {
			response, err = http.ReadResponse(wire, nil)
		}
		require.NoError(t, err, "a request went unanswered on a connection that had not said that it closes")
		got, err := io.ReadAll(response.Body)
		status, body, whole := p.answer()
		switch {
		case headCut || cut && p.needsBody() && response.StatusCode != 200:
			require.Equal(t, cutStatus, response.StatusCode)
		case cut && p.way == "relay", cut && p.way == "pieces" && err != nil:
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.True(t, strings.HasPrefix(body, string(got)))
		case cut && response.StatusCode == cutStatus && (p.late || p.loud || p.way == "never"): // the fault came before the answer
		default:
			require.Equal(t, []any{status, whole}, []any{response.StatusCode, err == nil})
			require.True(t, status != 200 || !whole || body == string(got), "%.100q", got)
		}
		if len(p.outcomes) > 0 {
			require.Equal(t, response.StatusCode, p.outcomes[0].Status)
		}
		if response.StatusCode != 200 || p.closes {
			require.True(t, response.Close)
		} else if response.Close {
			require.True(t, p.body != "" && !p.needsBody(), "only a body that nobody takes may cost the connection")
		}
		if response.Close || cut || p.way == "abort" {
			break
		}
	}
	rest, _ := io.ReadAll(wire)
	require.Empty(t, string(rest))
}

// The loop and several goroutines use each exchange at once, while its client goes at any byte.
func TestGoroutinesAgainstClientsThatGo(t *testing.T) {
	var begun, ended atomic.Int64
	group := newGroup(t)
	addr := serveOn(t, group, func(w http1.ResponseWriter, r *http1.Request) {
		way := begun.Add(1)
		var work sync.WaitGroup
		if way%2 == 0 {
			w.Transform(shouting)
		}
		work.Go(func() {
			if _, err := io.Copy(w, r.Body()); err != nil {
				w.Abort(err)
			}
			_ = w.End()
		})
		work.Go(func() {
			_ = r.Configure(http1.WithMaxBody(way%4*100_000), http1.WithStallTimeout(patience))
			if way%7 == 0 {
				w.Abort(nil)
			}
			<-r.Context().Done()
		})
		go func() {
			work.Wait()
			w.OnEnd(func(http1.Outcome) { ended.Add(1) })
		}()
	})
	random, content := rand.New(rand.NewPCG(1, 2)), strings.Repeat("x", 150_000)
	input := get + post(sized(len(content))) + content + post(chunked) + fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(content), content)
	for range 60 {
		conn, drained := dial(t, addr), make(chan struct{})
		go func() { _, _ = io.Copy(io.Discard, conn); close(drained) }()
		_, _ = io.WriteString(conn, input[:min(random.IntN(len(input)*3/2), len(input))]) // the server may have closed
		if random.IntN(2) == 0 {
			_ = conn.CloseWrite()
			<-drained
		}
		_ = conn.SetLinger(0)
		require.NoError(t, conn.Close())
	}
	eventually(t, func() bool {
		return group.Stats().Channels == 0 && ended.Load() == begun.Load() && group.MemoryStats() == core.MemoryStats{}
	})
	require.Greater(t, begun.Load(), int64(30))
}

// cleanups ends the loop of one case before the next begins.
type cleanups struct {
	testing.TB
	pending []func()
}

func (c *cleanups) Cleanup(f func()) { c.pending = append(c.pending, f) }

func (c *cleanups) run() {
	for i := range c.pending {
		c.pending[len(c.pending)-1-i]()
	}
}
