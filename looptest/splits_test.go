package looptest_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// splitVerdict keeps the failure that would have ended a test.
type splitVerdict struct {
	testing.TB
	failure string
}

func (v *splitVerdict) Fatalf(format string, args ...any) { v.failure = fmt.Sprintf(format, args...) }

func TestCheckSplitsReturnsTheOutcome(t *testing.T) {
	long := strings.Repeat("a", 200)
	got := looptest.CheckSplits(t, []byte(long+"\n"+long+"!\nb"), func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LineDecoder(200), core.OnMessage(func(c *core.Context, line *core.Buffer) {
			c.Write(fmt.Sprintln(line.Len()))
			c.FireRead(line)
		}))
	})
	assert.Equal(t, []any{long, "b"}, got.Messages)
	assert.ErrorIs(t, errors.Join(got.Errors...), codec.ErrFrameTooLong)
	assert.Equal(t, "200\n1\n", string(got.Output))
}

func TestCheckSplitsFindsFaults(t *testing.T) {
	byRead := func(handle func(c *core.Context, in *core.Buffer)) func() core.Handler {
		return func() core.Handler { return core.OnMessage(handle) }
	}
	for want, newHandler := range map[string]func() core.Handler{
		`cut at [1], result 1 is the message "a", but in one read it is the message "abcd"`: byRead(func(c *core.Context, in *core.Buffer) {
			c.FireRead(in)
		}),
		`cut at [1], result 1 is the error "short", but in one read it is missing`: byRead(func(c *core.Context, in *core.Buffer) {
			if in.Len() < 2 {
				c.FireError(errors.New("short"))
			}
		}),
		`cut at [1], the output is "okok", but in one read it is "ok"`: byRead(func(c *core.Context, _ *core.Buffer) {
			c.Write("ok")
		}),
		`a pause at each message, the message "b" came while the channel was paused`: byRead(func(c *core.Context, in *core.Buffer) {
			for in.Len() > 0 {
				c.FireBytes(in.Next(1))
			}
		}),
		"index out of range": byRead(func(_ *core.Context, in *core.Buffer) { _ = in.Bytes()[1] }),
		"result 1 is the message": func() core.Handler { // that keeps lent bytes
			return codec.Decoder(4, func(c *core.Context, in *codec.Input) error {
				if in.Need(4) {
					c.FireRead(bytes.TrimSpace(in.Next(4)))
				}
				return nil
			})
		},
	} {
		verdict := &splitVerdict{TB: t}
		looptest.CheckSplits(verdict, []byte("abcd"), func(ch *core.Channel) error { return ch.Pipeline().Add(newHandler()) })
		assert.Contains(t, verdict.failure, want)
	}
}
