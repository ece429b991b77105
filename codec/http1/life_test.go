package http1

// This test gives an exchange, in each stage of its life, each way of ending. A stream that only
// records stands in for the wire format.

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

type recorder struct {
	c     *core.Context
	calls []string
}

func (r *recorder) OnAdded(c *core.Context) { r.c = c }

func (r *recorder) SendHead(head wire.Response, _ []byte, end bool) {
	r.calls = append(r.calls, fmt.Sprint(head.Status))
	if end {
		r.SendEnd(nil)
	}
}

func (r *recorder) SendEnd(wire.Fields) { r.calls = append(r.calls, "end") }

func (r *recorder) Close(cause error) {
	r.calls = append(r.calls, map[bool]string{true: "close", false: "fail"}[cause == nil])
}

func (r *recorder) HandOver(_ core.Initializer, _ []byte, done func(*core.Channel, error)) {
	r.calls = append(r.calls, "handover")
	done(r.c.Channel(), nil)
}

func (*recorder) SendData([]byte)                                 {}
func (*recorder) SendFile(core.FileRegion) *core.Future[struct{}] { return nil }
func (*recorder) Writable() bool                                  { return true }
func (*recorder) SetStallTimeout(time.Duration)                   {}
func (*recorder) Taken(int)                                       {}
func (*recorder) HoldsBack() bool                                 { return false }
func (*recorder) Discards() bool                                  { return true }

func TestEveryStageMeetsEveryEnding(t *testing.T) {
	idle := func(*core.Channel) error { return nil }
	stages := []struct {
		name  string
		reach func(ResponseWriter)
	}{
		{"unanswered", func(ResponseWriter) {}},
		{"answering", func(w ResponseWriter) { _ = w.Start(200, -1) }},
		{"answered", func(w ResponseWriter) { _ = w.Respond(200, nil) }},
		{"switching", func(w ResponseWriter) { w.Upgrade(idle) }},
		{"leaving", func(w ResponseWriter) { w.Hijack(idle) }},
	}
	// Each ending lists what the stream is told, for each of the stages above. The request's body
	// is still to come. Whatever is left open times out in the end.
	for name, c := range map[string]struct {
		end  func(*exchange)
		want [5]string
	}{
		"both messages end": {func(x *exchange) { _ = (ResponseWriter{x}).End(); x.End(nil) },
			[5]string{"200 end close", "200 end close", "200 end close", "101 handover", "handover"}},
		"a hijack": {func(x *exchange) { ResponseWriter{x}.Hijack(idle) },
			[5]string{"handover", "200 handover", "200 end fail", "101 fail", "handover"}},
		"Abort": {func(x *exchange) { ResponseWriter{x}.Abort(nil); x.End(nil) },
			[5]string{"500 end fail", "200 fail", "200 end close", "101 handover", "handover"}},
		"a panic in a callback": {func(x *exchange) {
			x.body.Stream(func([]byte) { panic("boom") }, func(error) {})
			x.Data([]byte("a"))
			x.End(nil)
		}, [5]string{"500 end fail", "200 fail", "200 end close", "101 fail", "fail"}},
		"a body over its limit": {func(x *exchange) {
			x.body.Gather(1, func([]byte, error) {})
			x.Data([]byte("ab"))
			x.End(nil)
		}, [5]string{"413 end fail", "200 fail", "200 end close", "101 fail", "fail"}},
		"a bad request": {func(x *exchange) { x.Refuse(truncated()) },
			[5]string{"400 end fail", "200 fail", "200 end fail", "101 fail", "handover"}},
		"a timeout": {func(x *exchange) { x.Left(); x.Shutdown() },
			[5]string{"408 end fail", "200 fail", "200 end fail", "101 fail", "handover"}},
		"a lost stream": {func(x *exchange) { x.Abort(errors.New("reset")) },
			[5]string{"fail", "200 fail", "200 end fail", "101 fail", "fail"}},
	} {
		for i, stage := range stages {
			t.Run(stage.name+"/"+name, func(t *testing.T) {
				ends, stream := 0, &recorder{}
				server, err := NewServer(func(w ResponseWriter, _ *Request) {
					w.OnEnd(func(Outcome) { ends++ })
					w.Header().Set("Upgrade", "other")
					stage.reach(w)
				})
				require.NoError(t, err)
				loop := looptest.NewLoop(t, core.WithLogger(slog.New(slog.DiscardHandler)))
				loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(stream) })
				var fields Header
				fields.Add("upgrade", "other")
				request := &wire.Request{Method: []byte("POST"), Target: []byte("/"), Host: []byte("h"), Fields: fieldsOf(&fields), Length: -1}
				x := (*exchanges)(server).Begin(stream.c, stream, request).(*exchange)
				x.Serve()
				c.end(x)
				loop.Advance(time.Minute)

				x.Data([]byte("late"))
				x.Abort(io.ErrClosedPipe)
				_, err = ResponseWriter{x}.Write([]byte("late"))
				assert.Error(t, err)
				_, err = x.body.Read(make([]byte, 9))
				assert.Error(t, err)
				assert.NotErrorIs(t, err, core.ErrOnLoop)
				loop.Run()
				assert.Equal(t, c.want[i], strings.Join(stream.calls, " "))
				assert.Equal(t, 1, ends)
				assert.Error(t, x.request.Context().Err())
				assert.Zero(t, loop.Group().MemoryStats().InputHeld)
			})
		}
	}
}
