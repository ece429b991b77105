package handler

import (
	"fmt"
	"os"
	"time"

	"github.com/gyre/gyre/core"
)

// These causes close a channel that ran out of time. Each also matches
// [os.ErrDeadlineExceeded].
var (
	// ErrReadTimeout is the cause that [ReadTimeout] gives.
	ErrReadTimeout error = timeoutError("gyre: read timed out")
	// ErrWriteTimeout is the cause that [WriteTimeout] gives.
	ErrWriteTimeout error = timeoutError("gyre: write timed out")
	// ErrHandshakeTimeout is the cause past [WithHandshakeTimeout].
	ErrHandshakeTimeout error = timeoutError("gyre: TLS handshake timed out")
)

type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return false }
func (timeoutError) Unwrap() error   { return os.ErrDeadlineExceeded }

// ReadTimeout returns a handler, for one channel, that closes it with
// [ErrReadTimeout] when no message has reached the handler for that long. What
// was written is still sent. Zero or less is no limit.
//
// Put it behind the decoder, so that a peer cannot stay by trickling bytes. The
// time starts again after a pause, and stops at the peer's FIN. It runs on while
// the peer waits for an answer, so allow for the slowest.
func ReadTimeout(timeout time.Duration) core.Handler {
	return &readTimeout{idle{kind: ReadIdle, period: timeout, fatal: true}}
}

type readTimeout struct{ idle }

func (h *readTimeout) OnResume(c *core.Context) { h.restart(c) }

func (h *readTimeout) OnEOF(c *core.Context) {
	cancel(&h.timer)
	c.FireEOF()
}

// WriteTimeout returns a handler, for one channel, that aborts it with
// [ErrWriteTimeout] when something written is still not in the kernel after
// that long; it notices within an eighth more. Zero or less is no limit. It may
// stand anywhere in the pipeline.
//
// A peer that reads too slowly is cut off. To cut off only one that has stopped,
// use [core.WithStallTimeout].
func WriteTimeout(timeout time.Duration) core.Handler { return &writeTimeout{timeout: timeout} }

// writeChecks is how often the output is looked at in one timeout.
const writeChecks = 8

// writeTimeout notes at each check how much has been written, which must have
// been sent writeChecks checks later. With no backlog it has no timer.
type writeTimeout struct {
	owner
	timeout time.Duration
	timer   *core.Timer
	due     [writeChecks]int64
	oldest  int
}

func (h *writeTimeout) OnAdded(c *core.Context) { h.claim(c, "WriteTimeout") }

// OnActive covers what was written before the handler was added.
func (h *writeTimeout) OnActive(c *core.Context) {
	if c.Channel().Backlog() > 0 {
		h.OnFlush(c)
	}
}

func (h *writeTimeout) OnFlush(c *core.Context) {
	if h.timer == nil && h.timeout > 0 {
		h.check(c)
	}
}

func (h *writeTimeout) OnRemoved(c *core.Context) {
	if h.owns(c) {
		cancel(&h.timer)
	}
}

func (h *writeTimeout) check(c *core.Context) {
	ch := c.Channel()
	written, sent := c.Progress()
	if sent < h.due[h.oldest] {
		err := fmt.Errorf("%w: %d bytes are unsent after %v", ErrWriteTimeout, h.due[h.oldest]-sent, h.timeout)
		ch.Abort(err)
		c.FireError(err)
		return
	}
	h.due[h.oldest], h.oldest = written, (h.oldest+1)%writeChecks
	h.timer, _ = ch.Schedule(max((h.timeout-1)/writeChecks+1, minPeriod/writeChecks), func() {
		if h.timer = nil; ch.Backlog() > 0 {
			h.check(c)
		}
	})
}
