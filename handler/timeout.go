// This file owns the handlers that close a channel whose peer takes too long.

package handler

import (
	"fmt"
	"os"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/oncore/handlerkit"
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
// [ErrReadTimeout] when no message has reached the handler for that long. Zero or
// less is no limit. What was written is still sent, and OnError may add to it. But
// if the channel is over its read limit, and the peer then takes nothing for as
// long again, it is aborted.
//
// Put it behind the decoder, so that a peer cannot stay by trickling bytes. The
// time starts again after a pause, and stops at the peer's FIN. It runs on while
// the peer waits for an answer, so allow for the slowest. A live peer is not
// blamed for a blocked loop or for the read limit; see [core.Timeout].
func ReadTimeout(timeout time.Duration) core.Handler { return &readTimeout{timeout: timeout} }

type readTimeout struct {
	owner   handlerkit.Owner
	timer   *core.Timeout // nil if there is no limit, or no more input
	timeout time.Duration
	heard   bool // a message has come in this batch
}

func (h *readTimeout) OnAdded(c *core.Context) { h.owner.Claim(c, "a ReadTimeout handler") }

func (h *readTimeout) OnActive(c *core.Context) {
	if h.timeout > 0 && !c.Channel().InputEnded() {
		h.timer, h.timeout = c.NewInputTimeout(h.expired), max(h.timeout, minPeriod)
		h.OnResume(c)
	}
}

func (h *readTimeout) OnRead(c *core.Context, msg any) {
	h.heard = true
	c.FireRead(msg)
}

func (h *readTimeout) OnReadComplete(c *core.Context) {
	if h.heard {
		h.OnResume(c)
	}
}

func (h *readTimeout) OnResume(*core.Context) {
	if h.heard = false; h.timer != nil {
		h.timer.Reset(h.timeout)
	}
}

func (h *readTimeout) OnEOF(c *core.Context) {
	discard(&h.timer)
	c.FireEOF()
}

func (h *readTimeout) OnRemoved(c *core.Context) {
	if h.owner.Owns(c) {
		discard(&h.timer)
	}
}

func (h *readTimeout) expired() {
	c := h.owner.Context()
	cause := fmt.Errorf("%w: nothing arrived for %v", ErrReadTimeout, h.timeout)
	if c.Channel().OverReadLimit() {
		abortIfStalled(c, h.timeout, cause)
	}
	c.Fail(cause)
}

// abortIfStalled aborts the channel after the first period in which the peer takes nothing.
func abortIfStalled(c *core.Context, period time.Duration, cause error) {
	var timer *core.Timeout
	delivered := c.Delivered()
	timer = c.NewOutputTimeout(func() {
		if now := c.Delivered(); now > delivered {
			delivered = now
			timer.Reset(period)
		} else {
			c.Channel().Abort(cause)
		}
	})
	timer.Reset(period)
}

// WriteTimeout returns a handler, for one channel, that aborts it with
// [ErrWriteTimeout] when something written is still not in the kernel after
// that long, or has waited there that long while the peer acknowledged nothing.
// The abort can come an eighth of the timeout late. Zero or less is no limit. The
// handler may stand anywhere in the pipeline.
//
// A peer that reads too slowly is cut off. To cut off only one that has stopped,
// use [core.WithStallTimeout].
func WriteTimeout(timeout time.Duration) core.Handler { return &writeTimeout{timeout: timeout} }

// writeTimeout looks at the output eight times in each timeout. At each look it notes
// how much has been written, and that much must have been sent eight looks later. It
// counts looks and not time, so that a blocked loop costs the peer only one look. It
// stops looking while the peer has all the output.
type writeTimeout struct {
	owner     handlerkit.Owner
	timeout   time.Duration
	poll      outputPoll
	due       [slicesInPeriod]int64 // a ring of what had been written at the last eight looks
	delivered int64                 // what the peer had acknowledged at the last look
	oldest    uint8                 // the index of the oldest entry in due
	stalls    uint8                 // looks in a row that found nothing more delivered
}

func (h *writeTimeout) OnAdded(c *core.Context) { h.owner.Claim(c, "a WriteTimeout handler") }

func (h *writeTimeout) OnActive(c *core.Context) {
	if h.timeout <= 0 {
		return
	}
	h.poll.setUp(c, h.timeout, h.look)
	if written, _ := c.Progress(); written > 0 || c.Channel().Backlog() > 0 {
		h.OnFlush(c) // for what was written before the handler was added
	}
}

func (h *writeTimeout) OnFlush(c *core.Context) {
	if h.poll.soon() {
		h.noteDue(c)
	}
}

func (h *writeTimeout) OnRemoved(c *core.Context) {
	if h.owner.Owns(c) {
		h.poll.end()
	}
}

func (h *writeTimeout) noteDue(c *core.Context) {
	written, _ := c.Progress()
	h.due[h.oldest], h.oldest = written+unsealed(c.Channel()), (h.oldest+1)%slicesInPeriod
}

func (h *writeTimeout) look() {
	c := h.owner.Context()
	written, sent := c.Progress()
	delivered := c.Delivered()
	if h.stalls++; delivered > h.delivered || delivered == written {
		h.delivered, h.stalls = delivered, 0
	}
	switch due := h.due[h.oldest]; {
	case sent < due:
		h.abort(c, due-sent, "unsent")
	case h.stalls >= slicesInPeriod && delivered < due:
		h.abort(c, due-delivered, "unacknowledged")
	case delivered < written || c.Channel().Backlog() > 0:
		h.OnFlush(c)
	}
}

func (h *writeTimeout) abort(c *core.Context, bytes int64, state string) {
	err := fmt.Errorf("%w: %d bytes are %s after %v", ErrWriteTimeout, bytes, state, h.timeout)
	c.Channel().Abort(err)
	c.FireError(err)
}
