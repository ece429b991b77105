package http2_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	xhttp2 "golang.org/x/net/http2"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func headers(end bool, fields ...string) *http2.Headers {
	h := &http2.Headers{End: end}
	for ; len(fields) > 0; fields = fields[2:] {
		h.Fields = append(h.Fields, http2.Field{Name: fields[0], Value: fields[1]})
	}
	return h
}

// A diary notes what reaches the end of a stream's pipeline.
type diary struct {
	ch     *core.Channel
	events []string
	bytes  int
	last   *http2.Headers
}

func (d *diary) OnAdded(c *core.Context) { d.ch = c.Channel() }

func (d *diary) OnRead(_ *core.Context, msg any) {
	switch m := msg.(type) {
	case *http2.Headers:
		d.last = m
		if len(m.Fields) > 0 { // Trailers may be empty.
			d.events = append(d.events, m.Fields[0].Name+"="+m.Fields[0].Value)
		}
	case *core.Buffer:
		if d.bytes == 0 {
			d.events = append(d.events, "data")
		}
		d.bytes += m.Len()
	}
}

func (d *diary) OnEOF(c *core.Context) {
	d.events = append(d.events, "EOF")
	c.FireEOF()
}

func (d *diary) OnError(c *core.Context, err error) { c.Fail(err) }

// mirror answers a stream with its own body and trailers.
type mirror struct{}

func (mirror) OnRead(c *core.Context, msg any) {
	if h, ok := msg.(*http2.Headers); ok && h.Get(":method") != "" {
		msg = headers(false, ":status", "200")
	}
	c.Write(msg)
}

func (mirror) OnEOF(c *core.Context) { c.Close() }

func tryOpen(connection *looptest.Channel) (d *diary, err error) {
	d = new(diary)
	http2.OpenStream(connection.Channel, adding(d)).OnComplete(func(_ *core.Channel, failure error) { err = failure })
	connection.Loop().Run()
	return d, err
}

func open(t testing.TB, connection *looptest.Channel, first *http2.Headers) *diary {
	d, err := tryOpen(connection)
	require.NoError(t, err)
	require.NoError(t, d.ch.Write(first))
	connection.Loop().Run()
	return d
}

func TestStreamsAreChannelsAtBothEnds(t *testing.T) {
	loop := looptest.NewLoop(t)
	client, server := loop.NewPair(adding(http2.ClientMultiplexer()), adding(http2.ServerMultiplexer(adding(mirror{}), http2.WithMaxStreams(2))))
	paused, running := open(t, client, headers(false, request("POST", "/")...)), open(t, client, headers(false, request("POST", "/")...))
	_, err := tryOpen(client)
	assert.ErrorIs(t, err, core.ErrTooManyChannels)

	resume := paused.ch.Pause()
	for _, d := range []*diary{paused, running} {
		for range 4 {
			require.NoError(t, d.ch.Write(big))
		}
		require.NoError(t, d.ch.Write(headers(true, "Sum", "4")))
	}
	loop.Run()
	want := []string{":status=200", "data", "sum=4", "EOF"}
	assert.Equal(t, want, running.events)
	assert.Zero(t, paused.bytes)
	assert.False(t, paused.ch.Writable(), "the pause has come all the way round")
	resume()
	loop.Run()
	assert.Equal(t, want, paused.events)
	assert.Equal(t, []int{4 << 20, 4 << 20}, []int{paused.bytes, running.bytes})
	assert.False(t, paused.ch.Active())
	assert.NoError(t, paused.ch.Err())

	loop.Advance(2 * time.Minute)
	assert.False(t, client.Active() || server.Active())
	assert.Equal(t, core.MemoryStats{}, loop.Group().MemoryStats())
}

func TestAPauseHoldsHeadsToo(t *testing.T) {
	d, resume := new(diary), func() {}
	p := dialOn(t, looptest.NewLoop(t), adding(http2.ServerMultiplexer(func(ch *core.Channel) error {
		resume = ch.Pause()
		return ch.Pipeline().Add(d)
	})))
	p.post(1, "/")
	p.fill(1, firstWindow)
	p.headers(1, true, "a", "b")
	assert.Zero(t, p.stream(1).credit)
	assert.Empty(t, d.events)
	resume()
	p.sync()
	assert.Equal(t, []string{":method=POST", "data", "a=b", "EOF"}, d.events)
	d.ch.Abort(&http2.Error{Code: http2.CodeConnectError})
	assert.Equal(t, "CONNECT_ERROR", p.stream(1).reset)
}

func TestInvalidMessagesAreNotSent(t *testing.T) {
	for name, msg := range map[string]any{
		"bytes first":     "bytes",
		"no path":         headers(true, ":method", "GET"),
		"a line break":    headers(true, request("GET", "/", "a", "b\r\nc: d")...),
		"a hop's field":   headers(true, request("GET", "/", "Connection", "close")...),
		"over their size": headers(true, request("GET", "/", "a", strings.Repeat("x", 500))...),
	} {
		p := accept(t)
		p.set(xhttp2.SettingMaxHeaderListSize, 500)
		p.sync()
		d, err := tryOpen(p.ch)
		require.NoError(t, err)
		_ = d.ch.Write(msg)
		p.sync()
		assert.ErrorIs(t, d.ch.Err(), http1.ErrInvalidMessage, name)
		open(t, p.ch, headers(true, request("GET", "/next")...))
		assert.Equal(t, "/next", p.stream(1).heads[0][":path"], name)
	}
}

// accept plays a server to a client's multiplexer.
func accept(t testing.TB) *peer {
	p := newPeer(t, looptest.NewLoop(t, nothingLogged(t)).NewChannel(adding(http2.ClientMultiplexer())))
	_ = p.WriteSettings()
	p.sync()
	return p
}

func TestABadResponseCostsItsStream(t *testing.T) {
	for name, send := range map[string]func(*peer){
		"no status":        func(p *peer) { p.headers(1, true, "a", "b") },
		"a switch":         func(p *peer) { p.headers(1, false, ":status", "101") },
		"an ending 1xx":    func(p *peer) { p.headers(1, true, ":status", "103") },
		"endless 1xx":      func(p *peer) { repeat(100, func(uint32) { p.headers(1, false, ":status", "103") }) },
		"data first":       func(p *peer) { p.data(1, true, "x") },
		"a body in a 204":  func(p *peer) { p.headers(1, false, ":status", "204"); p.data(1, true, "x") },
		"a short body":     func(p *peer) { p.headers(1, false, ":status", "200", "content-length", "2"); p.data(1, true, "x") },
		"a very long head": func(p *peer) { p.headers(1, true, ":status", "200", "a", strings.Repeat("x", 100<<10)) },
	} {
		p := accept(t)
		bad, good := open(t, p.ch, headers(true, request("GET", "/")...)), open(t, p.ch, headers(true, request("GET", "/")...))
		send(p)
		p.headers(3, true, ":status", "200", "sloppy", " value ")
		assert.NotEmpty(t, p.stream(1).reset, name)
		var cause *http2.Error
		assert.ErrorAs(t, bad.ch.Err(), &cause, name)
		assert.NotContains(t, bad.events, "EOF", name)
		assert.Equal(t, []string{":status=200", "EOF"}, good.events, name)
		assert.Equal(t, "value", good.last.Get("Sloppy"))
	}
}

func TestAWholeResponseOutlivesItsStreamAndItsConnection(t *testing.T) {
	p := accept(t)
	whole, cut, unhandled := open(t, p.ch, headers(false, request("POST", "/")...)), open(t, p.ch, headers(true, request("GET", "/")...)), open(t, p.ch, headers(true, request("GET", "/")...))
	resume := whole.ch.Pause()
	require.NoError(t, whole.ch.Write(big))
	p.headers(1, false, ":status", "401")
	p.data(1, true, "who are you?")
	p.reset(1, http2.CodeNoError)
	p.headers(3, false, ":status", "200")
	_ = p.WriteGoAway(3, 0, []byte("bye\n"))
	p.sync()
	assert.EqualError(t, unhandled.ch.Err(), `http2: the peer ended the connection with NO_ERROR: "bye\n"`)
	_, err := tryOpen(p.ch)
	assert.ErrorContains(t, err, "no more streams")
	p.ch.FeedEOF()
	assert.ErrorIs(t, cut.ch.Err(), io.ErrUnexpectedEOF)
	resume()
	p.requireNothingHeld()
	assert.Equal(t, []string{":status=401", "data", "EOF"}, whole.events)
	assert.ErrorIs(t, whole.ch.Err(), syscall.ECONNRESET, "its upload was not sent")
	assert.False(t, p.ch.Active())
}

func TestATimeoutOnASilentConnectionProbesIt(t *testing.T) {
	for _, alive := range []bool{true, false} {
		p := accept(t)
		open(t, p.ch, headers(true, request("GET", "/")...)).ch.Abort(fmt.Errorf("no answer: %w", os.ErrDeadlineExceeded))
		assert.Equal(t, "CANCEL", p.stream(1).reset)
		assert.Equal(t, 2, p.settings)
		if alive {
			_ = p.WriteSettingsAck()
		}
		p.sync()
		p.ch.Loop().Advance(16 * time.Second)
		assert.Equal(t, alive, p.ch.Err() == nil)
	}
}

// FuzzClient is FuzzServer for the other role.
func FuzzClient(f *testing.F) {
	s := newScript()
	s.headers(1, false, ":status", "103", "link", "</a>")
	s.headers(1, false, ":status", "200", "content-length", "2")
	s.data(1, false, "ok")
	s.headers(1, true, "sum", "2")
	s.widen(0, 100)
	s.set(xhttp2.SettingInitialWindowSize, 70_000)
	s.headers(3, true, ":status", "413")
	s.reset(3, 0)
	_ = s.WriteGoAway(3, 0, nil)
	f.Add(s.unsent.Bytes(), uint8(20))
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		p := accept(t)
		streams := []*diary{
			open(t, p.ch, headers(true, request("GET", "/")...)),
			open(t, p.ch, headers(false, request("POST", "/")...)),
			open(t, p.ch, headers(true, request("HEAD", "/")...)),
			open(t, p.ch, headers(false, ":method", "CONNECT", ":authority", "a:1")),
		}
		require.NoError(t, streams[1].ch.Write(big[:80_000]))
		p.feed(input, int(piece)+1)
		for _, d := range streams {
			require.False(t, d.ch.Active())
		}
	})
}

// counting checks that a stream's bytes count up, whatever pieces they come in.
type counting struct {
	t        *testing.T
	received int
}

func (h *counting) OnRead(c *core.Context, msg any) {
	if b, ok := msg.(*core.Buffer); ok {
		require.True(h.t, bytes.Equal(big[h.received%16:][:b.Len()], b.Bytes()), "at byte %d", h.received)
		h.received += b.Len()
	}
}

func (*counting) OnError(c *core.Context, err error) { c.Fail(err) }

func TestRandomUseOfStreamsLosesNothing(t *testing.T) {
	type use struct {
		ch      *core.Channel
		in      *counting
		sent    int
		aborted bool
	}
	for seed := range uint64(8) {
		r, loop := rand.New(rand.NewPCG(seed, 0)), looptest.NewLoop(t, nothingLogged(t))
		var channels []*core.Channel
		note := func(last ...core.Handler) core.Initializer {
			return func(ch *core.Channel) error {
				channels = append(channels, ch)
				return ch.Pipeline().Add(last...)
			}
		}

		client, server := loop.NewPair(adding(http2.ClientMultiplexer()), adding(http2.ServerMultiplexer(note(mirror{}))))
		channels = append(channels, client.Channel, server.Channel)
		var uses []*use
		var resumes []func()
		for range 150 {
			if len(uses) == 0 || r.IntN(10) == 0 {
				u := &use{in: &counting{t: t}}
				http2.OpenStream(client.Channel, note(u.in)).OnComplete(func(ch *core.Channel, _ error) { u.ch = ch })
				loop.Run()
				require.NoError(t, u.ch.Write(headers(false, request("POST", "/")...)))
				uses = append(uses, u)
			}
			switch u, choice := uses[r.IntN(len(uses))], r.IntN(20); {
			case choice < 10:
				size := r.IntN(1 << r.IntN(20))
				if u.ch.Write(big[u.sent%16:][:size]) == nil {
					u.sent += size
				}
			case choice < 13:
				resumes = append(resumes, channels[r.IntN(len(channels))].Pause())
			case choice < 17 && len(resumes) > 0:
				resumes[r.IntN(len(resumes))]()
			case choice == 17:
				u.aborted = true
				u.ch.Abort(nil)
			case choice == 18:
				u.ch.CloseWrite()
			}
			if r.IntN(2) == 0 {
				loop.Run()
			}
		}
		for _, resume := range resumes {
			resume()
		}
		for _, u := range uses {
			u.ch.CloseWrite()
		}
		loop.Run()
		for i, u := range uses {
			if !u.aborted {
				require.NoError(t, u.ch.Err(), "seed %d, stream %d", seed, i)
				require.Equal(t, u.sent, u.in.received, "seed %d, stream %d", seed, i)
			}
		}
		for _, ch := range channels[2:] {
			require.False(t, ch.Active(), "seed %d", seed)
		}
		require.True(t, client.Active())
		require.Equal(t, core.MemoryStats{}, loop.Group().MemoryStats())
	}
}

func TestMistakesAreNamed(t *testing.T) {
	loop := looptest.NewLoop(t, quiet)
	ch := loop.NewChannel(nil)
	assert.ErrorContains(t, ch.Pipeline().Add(http2.ServerMultiplexer(nil)), "initializer is nil")
	assert.ErrorContains(t, ch.Pipeline().Add(http2.ClientMultiplexer(http2.WithMaxStreams(0))), "between 1 and")
	_, err := tryOpen(ch)
	assert.ErrorContains(t, err, "no active ClientMultiplexer")

	shared := http2.ClientMultiplexer()
	first, second := loop.NewChannel(adding(shared)), loop.NewChannel(nil)
	_ = second.Pipeline().Add(shared)
	loop.Run()
	assert.ErrorContains(t, second.Err(), "added twice")
	first.FeedString("HTTP/1.1 400 Bad Request\r\n\r\n")
	assert.ErrorContains(t, first.Err(), "may not speak HTTP/2")

	server := loop.NewChannel(adding(http2.ServerMultiplexer(adding(mirror{}))))
	server.FeedString("GET / HTTP/1.1\r\n")
	assert.ErrorContains(t, server.Err(), "has not sent the preface")
}
