package websocket

// This file owns the watch on a peer that is too quiet, or too noisy.

import (
	"fmt"

	"github.com/gyre/gyre/core"
)

// heartbeatPayload tells the pongs for heartbeats from those for a [Ping].
const heartbeatPayload = "\x00hb"

// A pulse is a wait for the peer to answer a ping, or in the end a Close frame.
type pulse struct {
	timeout  *core.Timeout
	question *question // nil unless an answer is awaited
}

type question struct {
	position  int64 // in the output
	delivered int64 // at the last look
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

// peerIsReading reports whether the peer has taken output since the last look,
// in a way that its kernel would not do alone for long: it had yet to reach the
// question, or it makes room for a backlog.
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

// beat runs once in each period, so that a read only has to set a flag.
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
	// meagreFragment is the size under which a fragment costs more than it brings.
	meagreFragment = 16
	// meagrePerSecond limits pings, pongs and meagre fragments together.
	meagrePerSecond = 5000
	// meagreSavings is how many seconds of that allowance a peer can save up, since
	// frames that were sent at a fair rate arrive together after a pause.
	meagreSavings = 10
)

// An allowance counts the frames that carry next to nothing. It reads the clock
// once for each second's worth of them.
type allowance struct {
	spentUntil uint32 // in milliseconds of Unix time, which may wrap around
	left       int16
	begun      bool
}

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
