// This file owns the handlers that close a channel whose peer takes too long.

package handler

import (
	"fmt"
	"os"
	"time"

	"github.com/gyre/gyre/codec"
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
	owner   codec.Owner
	timer   *core.Timeout // nil if there is no limit, or no more input
	timeout time.Duration
	heard   bool // a message has come in this batch
}

func (h *readTimeout) OnAdded(c *core.Context) { h.owner.Claim(c, "a ReadTimeout handler") }

func (h *readTimeout) OnActive(c *core.Context) {
	if h.timeout > 0 && !c.Channel().InputEnded() {
		h.timer, h.timeout = c.NewInputTimeout(h.expired), max(h.timeout, minPeriod)
		h.timer.Reset(h.timeout)
	}
}

func (h *readTimeout) OnRead(c *core.Context, msg any) {
	h.heard = true
	c.FireRead(msg)
}

func (h *readTimeout) OnReadComplete(*core.Context) {
	if h.heard && h.timer != nil {
		h.timer.Reset(h.timeout)
	}
	h.heard = false
}

func (h *readTimeout) OnEOF(c *core.Context) {
	discard(&h.timer)
	c.FireEOF()
}

func (h *readTimeout) OnRemoved(c *core.Context) {
	if h.owner.Context() == c {
		discard(&h.timer)
	}
}

func (h *readTimeout) expired() {
	c := h.owner.Context()
	if ch := c.Channel(); ch.OverReadLimit() {
		_ = ch.Configure(core.WithStallTimeout(h.timeout)) // It fails only once the channel has closed.
	}
	c.Fail(fmt.Errorf("%w: nothing arrived for %v", ErrReadTimeout, h.timeout))
}

// WriteTimeout returns a handler, for one channel, that aborts it with
// [ErrWriteTimeout] when something written is still not in the kernel after
// that long, or has waited there that long while the peer acknowledged nothing.
// Time in which a handler holds the output back does not count, and the abort can
// come a quarter of the timeout late. Zero or less is no limit. The handler may stand
// anywhere in the pipeline.
//
// A peer that reads too slowly is cut off. To cut off only one that has stopped,
// use [core.WithStallTimeout].
func WriteTimeout(timeout time.Duration) core.Handler { return &writeTimeout{timeout: timeout} }

// writeTimeout looks at the output eight times in each timeout. At each look it notes
// how much has been written, and that much must have been sent eight looks later. It
// counts looks and not time, so that a blocked loop costs the peer only one look.
type writeTimeout struct {
	owner   codec.Owner
	timeout time.Duration
	poll    outputPoll
	due     [slicesInPeriod]int64 // a ring of what had been written at the last eight looks
	oldest  uint8                 // the index of the oldest entry in due
}

func (h *writeTimeout) OnAdded(c *core.Context) { h.owner.Claim(c, "a WriteTimeout handler") }

func (h *writeTimeout) OnActive(c *core.Context) {
	if h.timeout <= 0 {
		return
	}
	h.poll.setUp(c, h.timeout, h.look)
	if hasOutput(c) {
		h.OnFlush(c)
	}
}

func (h *writeTimeout) OnFlush(c *core.Context) {
	if h.poll.soon() {
		h.noteDue(c)
	}
}

func (h *writeTimeout) OnRemoved(c *core.Context) {
	if h.owner.Context() == c {
		h.poll.end()
	}
}

func (h *writeTimeout) noteDue(c *core.Context) {
	written, _ := c.Progress()
	h.due[h.oldest], h.oldest = written+unsealed(c.Channel()), (h.oldest+1)%slicesInPeriod
}

func (h *writeTimeout) look(who core.Party, still time.Duration) {
	c := h.owner.Context()
	_, sent := c.Progress()
	switch due := h.due[h.oldest]; {
	case who != core.Peer:
		clear(h.due[:]) // The peer has kept up so far.
	case sent < due:
		h.abort(c, fmt.Errorf("%w: %d bytes are unsent after %v", ErrWriteTimeout, due-sent, h.timeout))
	case still >= h.timeout:
		h.abort(c, fmt.Errorf("%w: the peer has acknowledged nothing for %v", ErrWriteTimeout, h.timeout))
	}
	h.noteDue(c)
}

func (h *writeTimeout) abort(c *core.Context, cause error) {
	c.Channel().Abort(cause)
	c.FireError(cause)
}
