package http1_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

func TestARequestsOwnLimits(t *testing.T) {
	configured := func(options ...http1.Option) http1.Handler {
		return func(w http1.ResponseWriter, r *http1.Request) {
			if r.Header().Has("Own") {
				assert.NoError(t, r.Configure(options...))
			}
			gatherAndEcho(w, r)
		}
	}
	t.Run("a larger body", func(t *testing.T) {
		s := newSession(t, configured(http1.WithMaxBody(0)), http1.WithMaxBody(2))
		s.FeedString(post("Own: 1", sized(3)) + "abc")
		assert.Equal(t, []string{"200 abc"}, s.answers())
		s.FeedString(post(sized(3)))
		s.refused(413)
	})
	t.Run("a smaller one", func(t *testing.T) {
		s := newSession(t, configured(http1.WithMaxBody(2)))
		s.FeedString(post("Own: 1", chunked) + "3\r\nabc\r\n")
		s.refused(413)
	})
	t.Run("on a goroutine, after the body has come", func(t *testing.T) {
		for limit, want := range map[int64]error{3: nil, 2: codec.ErrFrameTooLong} {
			var p postponed
			s := newSession(t, p.serve, http1.WithMaxBody(1))
			s.FeedString(post(sized(3)) + "abc")
			read := make(chan error)
			go func() {
				assert.NoError(t, p.r[0].Configure(http1.WithMaxBody(limit)))
				_, err := io.ReadAll(p.r[0].Body())
				read <- errors.Join(err, p.w[0].Respond(200, nil))
			}()
			assert.ErrorIs(t, <-read, want)
			assert.Equal(t, want != nil, strings.HasPrefix(s.sent(), "HTTP/1.1 413"))
		}
	})
	t.Run("the body timeout", func(t *testing.T) {
		s := newSession(t, configured(http1.WithBodyTimeout(0)))
		s.FeedString(post("Own: 1", sized(1)))
		s.Loop().Advance(time.Hour)
		s.FeedString("a" + post(sized(1)))
		assert.Equal(t, []string{"200 a"}, s.answers())
		s.Loop().Advance(30 * time.Second)
		s.refused(408)
	})
	t.Run("the stall timeout", func(t *testing.T) {
		s := newSession(t, configured(http1.WithStallTimeout(time.Hour)))
		content := string(patternOf(100_000))
		s.LimitOutput(0)
		s.FeedString(post("Own: 1", sized(len(content))) + content)
		s.Loop().Advance(50 * time.Minute)
		require.True(t, s.Active())
		s.FeedString(get)
		s.Loop().Advance(2 * time.Minute)
		assert.ErrorIs(t, s.Err(), core.ErrStalled)
	})
	t.Run("no other option", func(t *testing.T) {
		var p postponed
		newSession(t, p.serve).FeedString(get)
		assert.ErrorContains(t, p.r[0].Configure(http1.WithMaxHead(1)), "WithMaxHead does not apply")
	})
}

func TestOnEndTellsTheOutcome(t *testing.T) {
	gone := errors.New("gone")
	for name, c := range map[string]struct {
		input   string
		handler http1.Handler
		want    http1.Outcome
	}{
		"whole":   {post(sized(2)) + "ab", gatherAndEcho, http1.Outcome{Status: 200, Received: 2, Sent: 2}},
		"HEAD":    {"HEAD /a HTTP/1.1\r\nHost: h\r\n\r\n", tellPath, http1.Outcome{Status: 200}},
		"upgrade": {upgradeRequest, upgradeToUpper, http1.Outcome{Status: 101}},
		"hijack":  {get, func(w http1.ResponseWriter, _ *http1.Request) { w.Hijack(upper) }, http1.Outcome{}},
		"refused": {post(sized(9 << 20)), gatherAndEcho, http1.Outcome{Status: 413, Sent: 74, Err: codec.ErrFrameTooLong}},
		"cut":     {post(sized(2)) + "a", echo, http1.Outcome{Status: 200, Received: 1, Sent: 1, Err: gone}},
		"lost":    {get, new(postponed).serve, http1.Outcome{Err: gone}},
		"closed":  {get, func(_ http1.ResponseWriter, r *http1.Request) { r.Channel().Close() }, http1.Outcome{Err: net.ErrClosed}},
	} {
		t.Run(name, func(t *testing.T) {
			var order []int
			hook := func(i int) func(http1.Outcome) {
				return func(o http1.Outcome) {
					order = append(order, i)
					assert.ErrorIs(t, o.Err, c.want.Err)
					o.Err = c.want.Err
					assert.Equal(t, c.want, o)
				}
			}
			var kept http1.ResponseWriter
			s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
				kept = w
				w.OnEnd(hook(2))
				w.OnEnd(hook(1))
				c.handler(w, r)
			})
			s.FeedString(c.input)
			s.FeedError(gone)
			kept.OnEnd(hook(3))
			s.Loop().Run()
			assert.Equal(t, []int{1, 2, 3}, order)
		})
	}
}

func TestAnEndlessAnswerHearsOfTheShutdown(t *testing.T) {
	var p postponed
	s := newSession(t, p.serve)
	s.FeedString(get + get)
	sayGoodbye := func(w http1.ResponseWriter) {
		_, _ = io.WriteString(w, "hello ")
		w.OnShutdown(func() {
			_, _ = io.WriteString(w, "bye")
			_ = w.End()
		})
	}
	sayGoodbye(p.w[0])
	s.Loop().Shutdown()
	// The first answer has not said that the connection closes, so the second request is served.
	s.Loop().Await(func() bool { return len(p.w) == 2 })
	sayGoodbye(p.w[1])
	s.Loop().Await(s.OutputEnded)
	assert.Equal(t, []string{"200 hello bye", "200 hello bye"}, s.answers())
}

// shouter is a transform that puts a body in capitals.
type shouter struct {
	out     io.Writer
	onClose func() error
}

func (s shouter) Write(p []byte) (int, error) { return s.out.Write(bytes.ToUpper(p)) }

func (s shouter) Close() error { return s.onClose() }

func shouting(_ *http1.ResponseHead, out io.Writer) io.WriteCloser {
	return shouter{out, func() error { return nil }}
}

func zipping(head *http1.ResponseHead, out io.Writer) io.WriteCloser {
	head.Header.Set("Content-Encoding", "gzip")
	return gzip.NewWriter(out)
}

func TestTransform(t *testing.T) {
	t.Run("the latest goes first, and a small answer keeps a length", func(t *testing.T) {
		s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
			w.Transform(shouting)
			w.Transform(func(head *http1.ResponseHead, _ io.Writer) io.WriteCloser {
				head.Header.Set("Declined", "yes")
				return nil
			})
			w.Transform(func(_ *http1.ResponseHead, out io.Writer) io.WriteCloser {
				_, _ = io.WriteString(out, "before ")
				return shouter{out, func() error { _, err := io.WriteString(out, " after"); return err }}
			})
			tellPath(w, r)
		})
		s.FeedString(getOf("/a") + "HEAD /a HTTP/1.1\r\nHost: h\r\n\r\n")
		const head = "HTTP/1.1 200 OK\r\nDeclined: yes\r\n"
		assert.Equal(t, head+"Content-Length: 15\r\n\r\nBEFORE /A AFTER"+head+"\r\n", s.sent())
	})
	t.Run("is flushed when the handler pauses", func(t *testing.T) {
		s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) {
			w.Transform(zipping)
			_, _ = io.WriteString(w, "event")
		})
		s.FeedString("GET / HTTP/1.0\r\n\r\n")
		_, zipped, _ := strings.Cut(s.sent(), "\r\n\r\n")
		reader, err := gzip.NewReader(strings.NewReader(zipped))
		require.NoError(t, err)
		event, _ := io.ReadAll(reader)
		assert.Equal(t, "event", string(event))
		s.Abort(nil)
	})
	t.Run("reads a file at the client's pace", func(t *testing.T) {
		content, name := strings.Repeat("file", 1<<18), filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
		file, err := os.Open(name)
		require.NoError(t, err)
		defer func() { _ = file.Close() }()
		for _, aborts := range []bool{false, true} {
			var p postponed
			s := newSession(t, p.serve)
			s.LimitOutput(0)
			s.FeedString(get)
			w := p.w[0]
			w.Transform(shouting)
			sent := w.WriteFile(core.FileRegion{File: file, Length: int64(len(content))})
			s.Loop().Run()
			assert.Less(t, s.Backlog(), int64(200<<10))
			assert.False(t, w.Writable())
			if aborts {
				w.Abort(nil)
				s.Loop().Run()
				_, err = sent.Wait(t.Context())
				assert.ErrorIs(t, err, core.ErrAborted)
				s.LimitOutput(-1)
				continue
			}
			_, _ = io.WriteString(w, "tail")
			require.NoError(t, w.End())
			s.LimitOutput(-1)
			assert.True(t, s.answers()[0] == "200 "+strings.ToUpper(content)+"TAIL")
			_, err = sent.Wait(t.Context())
			assert.NoError(t, err)
		}
	})
	t.Run("is closed once however the answer ends", func(t *testing.T) {
		for name, c := range map[string]struct {
			then  func(*session, http1.ResponseWriter)
			close func() error
			whole bool
		}{
			"whole":   {func(_ *session, w http1.ResponseWriter) { _ = w.End() }, func() error { return nil }, true},
			"lost":    {func(s *session, _ http1.ResponseWriter) { s.Abort(nil) }, func() error { return nil }, false},
			"failing": {func(_ *session, w http1.ResponseWriter) { _ = w.End() }, func() error { return io.ErrShortWrite }, false},
			"a panic": {func(_ *session, w http1.ResponseWriter) { _ = w.End() }, func() error { panic("boom") }, false},
		} {
			var p postponed
			s, closes := newSession(t, p.serve), 0
			s.FeedString(get)
			p.w[0].Transform(func(_ *http1.ResponseHead, out io.Writer) io.WriteCloser {
				return shouter{out, func() error { closes++; return c.close() }}
			})
			_, _ = io.WriteString(p.w[0], "a")
			s.Loop().Run()
			c.then(s, p.w[0])
			assert.Equal(t, c.whole, strings.HasSuffix(s.sent(), "A\r\n0\r\n\r\n"), name)
			assert.Equal(t, []any{1, c.whole}, []any{closes, s.Err() == nil}, name)
			assert.Equal(t, name == "a panic", strings.Count(s.log.String(), "level=") == 1, name)
		}
	})
	t.Run("cannot make a head invalid", func(t *testing.T) {
		s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
			w.Transform(func(head *http1.ResponseHead, _ io.Writer) io.WriteCloser {
				head.Header.Set("A", "\r\nB: c")
				return nil
			})
			tellPath(w, r)
		})
		s.FeedString(get)
		s.refused(500)
	})
}
