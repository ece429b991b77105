package http1_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

func TestContinue(t *testing.T) {
	const interim = "HTTP/1.1 100 Continue\r\n\r\n"
	waiting := post("Expect: 100-Continue", sized(2))
	t.Run("is sent when the body is taken", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(waiting)
		s.Loop().Advance(time.Hour) // the client is not to blame
		assert.Empty(t, s.sent())
		gatherAndEcho(p.w[0], p.r[0])
		assert.Equal(t, interim, s.sent())
		s.FeedString("hi")
		assert.Equal(t, []string{"200 hi"}, s.answers())
		assert.False(t, s.OutputEnded())
	})
	t.Run("precedes a streamed answer", func(t *testing.T) {
		s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Start(200, 2) })
		s.FeedString(waiting)
		assert.Equal(t, interim+"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", s.sent())
		s.Loop().Advance(30 * time.Second)
		assert.True(t, s.OutputEnded())
	})
	t.Run("is not sent with a refusal", func(t *testing.T) {
		s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) { _ = w.Respond(403, nil) })
		s.FeedString(waiting)
		s.refused(403)
	})
	t.Run("is not sent for more than Gather takes", func(t *testing.T) {
		s := newSession(t, gatherAndEcho)
		s.FeedString(post("Expect: 100-continue", sized(1<<20+1)))
		s.refused(413)
	})
}

func TestAnUnreadBody(t *testing.T) {
	t.Run("is skipped if it is small", func(t *testing.T) {
		s := newSession(t, tellPath)
		s.FeedString(post(sized(200_000)), getOf("/smuggled"), strings.Repeat("x", 200_000-len(getOf("/smuggled"))), getOf("/next"))
		assert.Equal(t, []string{"200 /", "200 /next"}, s.answers())
	})
	t.Run("ends the connection if it is declared large", func(t *testing.T) {
		s := newSession(t, tellPath)
		s.FeedString(post(sized(300_000)))
		s.refused(200)
	})
	t.Run("or turns out to be", func(t *testing.T) {
		s := newSession(t, tellPath)
		s.FeedString(post(chunked), "50000\r\n", strings.Repeat("x", 0x50000), "\r\n0\r\n\r\n"+get)
		assert.Equal(t, []string{"200 /"}, s.answers())
		assert.True(t, s.OutputEnded())
	})
}

func TestAStreamOutlivesAnEarlyAnswer(t *testing.T) {
	var got []byte
	ends := 0
	s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
		r.Body().Stream(func(p []byte) { got = append(got, p...) }, func(err error) {
			assert.NoError(t, err)
			ends++
		})
		_ = w.Respond(202, nil)
	})
	s.FeedString(post(sized(500_000)), string(patternOf(500_000)), get)
	assert.Equal(t, patternOf(500_000), got)
	assert.Equal(t, []string{"202 ", "202 "}, s.answers())
	assert.Equal(t, 2, ends)
}

func TestPauseHoldsPiecesAndTheEndBack(t *testing.T) {
	var events []string
	var resume func()
	s := newSession(t, func(_ http1.ResponseWriter, r *http1.Request) {
		r.Body().Stream(func(p []byte) {
			events, resume = append(events, string(p)), r.Body().Pause()
		}, func(error) { events = append(events, r.Body().Trailer().Get("t")) })
	})
	s.FeedString(post(chunked) + "1\r\na\r\n1\r\nb\r\n0\r\nT: end\r\n\r\n")
	for _, want := range [][]string{{"a"}, {"a", "b"}, {"a", "b", "end"}} {
		assert.Equal(t, want, events)
		resume()
		s.Loop().Run()
	}
}

func TestABodyThatFailsTellsItsReader(t *testing.T) {
	for name, c := range map[string]struct {
		rest   string
		status int
		kind   error
	}{
		"cut short": {"", 400, io.ErrUnexpectedEOF},
		"malformed": {"zz\r\n", 400, codec.ErrMalformed},
		"too large": {"9\r\n123456789\r\n", 413, codec.ErrFrameTooLong},
	} {
		t.Run(name, func(t *testing.T) {
			var heard []error
			s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
				r.Body().Gather(10, func(body []byte, err error) {
					heard = append(heard, err)
					assert.Nil(t, body)
					assert.Error(t, w.Respond(200, nil))
				})
			})
			s.FeedString(post(chunked) + "2\r\nab\r\n" + c.rest)
			s.FeedEOF()
			s.refused(c.status)
			require.Len(t, heard, 1)
			assert.ErrorIs(t, heard[0], c.kind)
		})
	}
}

func TestABodyIsTakenOnlyOnce(t *testing.T) {
	var p postponed
	s := newSession(t, p.serve)
	s.FeedString(post(sized(2)))
	body := p.r[0].Body()
	_, err := body.Read(make([]byte, 1))
	assert.ErrorIs(t, err, core.ErrOnLoop)
	body.Gather(2, func(_ []byte, failure error) { err = failure })
	assert.ErrorContains(t, err, "another way")
	require.NoError(t, body.Close())
	_, err = body.Read(make([]byte, 1))
	assert.ErrorIs(t, err, http1.ErrBodyClosed)
}

func TestRelayStopsReadingForASlowClient(t *testing.T) {
	const size = 4 << 20
	s := newSession(t, echo)
	s.LimitOutput(0)
	s.FeedString(post(sized(size)))
	content, fed := patternOf(size), 0
	for ; s.Reading(); fed += 16 << 10 {
		s.Feed(content[fed:][:16<<10])
	}
	assert.LessOrEqual(t, fed, 128<<10)
	s.LimitOutput(-1)
	s.Feed(content[fed:])
	assert.True(t, s.answers()[0] == "200 "+string(content))
}

func TestUpgrade(t *testing.T) {
	const switching = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: upper\r\nConnection: Upgrade\r\n\r\n"
	t.Run("at once", func(t *testing.T) {
		s := newSession(t, upgradeToUpper)
		s.FeedString(upgradeRequest+"get / ", "more")
		s.Loop().Advance(time.Hour) // no timeout of HTTP is left
		s.FeedString("!")
		assert.Equal(t, switching+"GET / MORE!", s.sent())
	})
	t.Run("later, with much input and its end waiting", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(upgradeRequest, strings.Repeat("a", 20_000), "b")
		s.FeedEOF()
		assert.True(t, p.r[0].Upgrading())
		go upgradeToUpper(p.w[0], p.r[0])
		s.Loop().Await(s.OutputEnded)
		assert.True(t, s.sent() == switching+strings.Repeat("A", 20_000)+"B")
	})
	t.Run("behind a body", func(t *testing.T) {
		s := newSession(t, upgradeToUpper)
		s.FeedString(post("Connection: upgrade", "Upgrade: upper", sized(4))+"bo", "dynext")
		assert.Equal(t, switching+"NEXT", s.sent())
	})
	t.Run("refused", func(t *testing.T) {
		s := newSession(t, tellPath)
		s.FeedString(upgradeRequest + getOf("/next"))
		assert.Equal(t, []string{"200 /", "200 /next"}, s.answers())
	})
	t.Run("to a client that forgot its Connection field", func(t *testing.T) {
		s := newSession(t, upgradeToUpper)
		s.FeedString(post("Upgrade: upper") + "a")
		assert.Equal(t, switching+"A", s.sent())
	})
	t.Run("not in HTTP/1.0", func(t *testing.T) {
		var p postponed
		newSession(t, p.serve).FeedString(strings.Replace(upgradeRequest, "1.1", "1.0", 1))
		assert.False(t, p.r[0].Upgrading())
	})
	t.Run("CONNECT", func(t *testing.T) {
		s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) { w.Upgrade(upper) })
		s.FeedString("CONNECT h:1 HTTP/1.1\r\nHost: h:1\r\n\r\nabc")
		assert.Equal(t, "HTTP/1.1 200 OK\r\n\r\nABC", s.sent())
	})
	t.Run("Hijack hands on a body that was not read", func(t *testing.T) {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(post(sized(9)) + "abc")
		p.w[0].Hijack(upper)
		s.FeedString("def")
		assert.Equal(t, "ABCDEF", s.sent())
	})
	t.Run("fails if the client has gone, or the initializer does", func(t *testing.T) {
		var p postponed
		failure := errors.New("failure")
		for _, gone := range []bool{true, false} {
			s := newSession(t, p.serve)
			s.FeedString(upgradeRequest)
			if gone {
				s.FeedError(failure)
			}
			taken := p.w[len(p.w)-1].Hijack(func(*core.Channel) error {
				assert.False(t, gone)
				return failure
			})
			assert.Empty(t, s.sent())
			_, err := taken.Wait(t.Context())
			assert.ErrorIs(t, err, failure)
			assert.True(t, s.OutputEnded())
		}
	})
}

func TestHeader(t *testing.T) {
	var h http1.Header
	assert.False(t, h.Has("a"))
	h.Add("Connection", "X-Hop ,close")
	h.Add("x-hop", "1")
	h.Add("Empty", "")
	h.Add("A", "1")
	h.Add("a", "2")
	h.Add("Keep-Alive", "3")
	assert.True(t, h.Has("EMPTY"))
	assert.Equal(t, []string{"1", "2"}, h.Values("A"))
	assert.True(t, h.HasToken("connection", "CLOSE"))
	assert.False(t, h.HasToken("connection", "x"))
	assert.False(t, h.Has("\u212Aeep-Alive"), "a Kelvin sign is no K")

	forwarded := h.EndToEnd()
	h.Set("a", "3")
	assert.Equal(t, []string{"3"}, h.Values("A"))
	assert.Equal(t, 5, h.Len())
	assert.Equal(t, "Empty=|A=1|a=2|", listed(&forwarded))
}

func listed(h *http1.Header) (text string) {
	for name, value := range h.All() {
		text += name + "=" + value + "|"
	}
	return text
}

func TestAnUnreadUploadLeavesTheConnectionUsableOrSaysThatItCloses(t *testing.T) {
	content := strings.Repeat("x", 400_000)
	uploads := [][]string{
		{post(sized(len(content))), content},
		{post(chunked), fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(content), content)},
	}
	for _, upload := range uploads {
		for _, status := range []int{200, 401} {
			for _, streamed := range []bool{false, true} {
				s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) {
					if streamed {
						_ = errors.Join(w.Start(status, -1), w.End())
					} else {
						_ = w.Respond(status, nil)
					}
				})
				s.FeedString(upload[0], upload[1], get)
				sent := s.sent()
				closes := strings.Contains(sent, "Connection: close")
				assert.Equal(t, closes, s.OutputEnded(), sent)
				assert.Equal(t, !closes, strings.Count(sent, "HTTP/1.1") == 2, sent)
			}
		}
	}
	s := newSession(t, tellPath)
	s.FeedString(post(chunked) + "1\r\na\r\n0\r\n\r\n" + get)
	assert.Len(t, s.answers(), 2, "chunks that have all come cost no connection")
}

func TestAReaderOutlivesAnEarlyAnswer(t *testing.T) {
	content := patternOf(3 << 20)
	for _, readsOn := range []bool{true, false} {
		var p postponed
		s := newSession(t, p.serve)
		s.FeedString(post(sized(len(content))))
		body := p.r[0].Body()
		_, _ = body.Read(nil)
		require.NoError(t, p.w[0].Respond(202, nil))
		for piece := range slices.Chunk(content, 64<<10) {
			s.Feed(piece)
		}
		if !readsOn {
			s.Loop().Advance(30 * time.Second)
			_, err := body.Read(make([]byte, 1))
			assert.ErrorIs(t, err, http1.ErrBodyClosed)
			s.refused(202)
			continue
		}
		s.Loop().Advance(29 * time.Second)
		read := make(chan []byte, 1)
		go func() {
			got, err := io.ReadAll(body)
			assert.NoError(t, err)
			read <- got
		}()
		s.Loop().Await(func() bool { return len(read) > 0 })
		assert.True(t, bytes.Equal(content, <-read))
	}
}

func TestReadAfterAPause(t *testing.T) {
	for _, resumes := range []bool{true, false} {
		read := make(chan string, 1)
		var body *http1.Body
		var resume func()
		s := newSession(t, func(_ http1.ResponseWriter, r *http1.Request) { body, resume = r.Body(), r.Body().Pause() })
		s.FeedString(post(sized(3)), "a", "b", "c")
		if resumes {
			resume()
		}
		go func() {
			got, _ := io.ReadAll(body)
			read <- string(got)
		}()
		s.Loop().Await(func() bool { return len(read) > 0 })
		assert.Equal(t, "abc", <-read)
		s.Abort(nil)
	}
}

func TestHijackLeavesChunksAsTheyCame(t *testing.T) {
	var p postponed
	s := newSession(t, p.serve)
	s.FeedString(post(chunked)+"1;x\r\na\r\n", "2\r\nb")
	p.w[0].Hijack(upper)
	s.FeedString("c\r\n")
	assert.Equal(t, "1;X\r\nA\r\n2\r\nBC\r\n", s.sent())
}

func TestRelayKeepsTrailersOfOneHopBack(t *testing.T) {
	s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
		w.Trailer().Set("Own", "3")
		echo(w, r)
	})
	s.FeedString(post(chunked, "Connection: hop") + "0\r\nHop: 1\r\nKept: 2\r\n\r\n")
	assert.True(t, strings.HasSuffix(s.sent(), "0\r\nKept: 2\r\nOwn: 3\r\n\r\n"))
}

func TestTrailersThatAreKnownInTimeAreSentWhateverTheLength(t *testing.T) {
	for name, answer := range map[string]func(w http1.ResponseWriter){
		"set before Respond": func(w http1.ResponseWriter) {
			w.Trailer().Set("Sum", "7")
			_ = w.Respond(200, []byte("body"))
		},
		"set before RespondText": func(w http1.ResponseWriter) {
			w.Trailer().Set("Sum", "7")
			_ = w.RespondText(200, "body")
		},
		"announced before Start": func(w http1.ResponseWriter) {
			w.Header().Set("Trailer", "Sum")
			_ = w.Start(200, 4)
			_, _ = w.Write([]byte("body"))
			w.Trailer().Set("Sum", "7")
			_ = w.End()
		},
	} {
		s := newSession(t, func(w http1.ResponseWriter, _ *http1.Request) { answer(w) })
		s.FeedString(get)
		assert.Regexp(t, "chunked\r\n\r\n4\r\nbody\r\n0\r\nSum: 7\r\n\r\n$", s.sent(), name)
		s.FeedString("HEAD" + get[3:])
		assert.Regexp(t, "Content-Length: 4\r\n\r\n$", s.sent(), name)
		s.FeedString("GET / HTTP/1.0\r\n\r\n")
		assert.Regexp(t, "(?s)Content-Length: 4\r\n.*\r\nbody$", s.sent(), name)
	}
}
