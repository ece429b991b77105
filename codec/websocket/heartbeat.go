package websocket

// This file owns the watch on a peer that is too quiet, or too noisy.

import (
	"fmt"

	"github.com/gyre/gyre/core"
)

// heartbeatPayload tells the pongs for heartbeats from those for a [Ping].
const heartbeatPayload = "\x00hb"

// A pulse times the peer's answers: to heartbeats while the channel is open, and then
// to the Close frame.
type pulse struct {
	timeout  *core.Timeout
	question *question // nil unless an answer is awaited
}

// A question is a ping or a Close frame that the peer has yet to answer.
type question struct {
	position  int64 // where the frame starts in the output
	delivered int64 // how much output the peer had acknowledged at the last check
	pingOwed  bool  // the ping has been put off, because the peer is behind with its reading
}

func (p *pulse) stop() {
	if p.timeout != nil {
		p.timeout.Stop()
	}
}

// ask notes that what is written next awaits an answer.
func (p *pulse) ask(c *core.Context) {
	written, _ := c.Progress()
	p.question = &question{position: written, delivered: c.Delivered()}
}

// peerIsReading reports whether the peer has read output since the last check. The kernel
// of a hung peer still acknowledges bytes while its buffer has room. So progress counts
// only if the question had not yet reached the peer, or if more output is waiting.
func (p *pulse) peerIsReading(c *core.Context) bool {
	q := p.question
	before := q.delivered
	q.delivered = c.Delivered()
	written, sent := c.Progress()
	return q.delivered > before && (before < q.position || sent < written)
}

func (h *frameCodec) startHeartbeat() {
	if h.config.heartbeat > 0 && !h.closing.timed {
		h.pulse.timeout = h.context.NewInputTimeout(h.beat)
		h.pulse.timeout.Reset(h.config.heartbeat)
	}
}

// beat checks the peer once in each period. That spares each read the cost of resetting
// a timer: it only sets heard.
func (h *frameCodec) beat() {
	p, c := &h.pulse, h.context
	// A ping would wait behind a backlog, and could be the write that overflows it.
	// Whether the peer reads that backlog tells as much as a pong would.
	written, sent := c.Progress()
	behind := sent < written && !c.Channel().Writable()
	switch {
	case h.heard:
		h.heard, p.question = false, nil
	case p.question == nil || p.question.pingOwed && !behind:
		p.ask(c)
		if p.question.pingOwed = behind; !behind {
			h.writeControl(opPing, []byte(heartbeatPayload))
		}
	case !p.peerIsReading(c):
		h.fail(fmt.Errorf("%w: %s in %v", ErrTimeout, h.missingSign(), h.config.heartbeat))
		return
	}
	if !h.closing.timed {
		p.timeout.Reset(h.config.heartbeat)
	}
}

// missingSign names the sign of life that the heartbeat has waited for in vain.
func (h *frameCodec) missingSign() string {
	switch {
	case h.pulse.question.pingOwed:
		return "the peer has neither sent nor read anything"
	case h.closing.sentClose:
		return "no answer to a Close frame"
	}
	return "no answer to a ping"
}

const (
	// meagreFragment is the size under which a fragment counts as carrying next to nothing.
	meagreFragment = 16
	// meagrePerSecond limits pings, pongs and meagre fragments together.
	meagrePerSecond = 5000
	// meagreSavings is how many seconds of that allowance a peer can save up, since
	// frames that were sent at a fair rate arrive together after a pause.
	meagreSavings = 10
)

// An allowance limits the rate of frames that carry next to nothing. It hands them out a
// second's worth at a time, and reads the clock only when it hands out more.
type allowance struct {
	spentUntil uint32 // when the next second's worth is due, in Unix milliseconds, which may wrap around
	left       int16  // frames left of the current second's worth
	begun      bool
}

// spend counts one frame, and fails if the peer has used up its allowance.
func (a *allowance) spend(c *core.Context) error {
	if a.left--; a.left >= 0 {
		return nil
	}
	const second = 1000
	now := uint32(c.Loop().Now().UnixMilli())
	saved := int32(now - a.spentUntil)
	switch {
	case !a.begun:
		saved = 0
	case saved < -second: // the clock has wrapped around, or was set back
		saved = meagreSavings * second
	case saved < 0:
		return fmt.Errorf("%w: more than %d pings, pongs and fragments under %d bytes in a second", ErrFlood, meagrePerSecond, meagreFragment)
	}
	*a = allowance{spentUntil: now - uint32(min(saved, meagreSavings*second)) + second, left: meagrePerSecond - 1, begun: true}
	return nil
}
