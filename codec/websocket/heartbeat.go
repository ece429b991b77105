package websocket

// This file owns the watch on a peer that is too quiet, or too noisy.

import (
	"fmt"
	"time"

	"github.com/gyre/gyre/core"
)

// heartbeatPayload tells the pongs for heartbeats from those for a [Ping].
const heartbeatPayload = "\x00hb"

// A pulse is a wait for the peer to answer a ping, or in the end a Close frame.
type pulse struct {
	timeout   *core.Timeout
	askedAt   int64 // the position of the question in the output
	delivered int64 // at the last look
	heard     bool  // input has arrived since the last look
	asked     bool
}

func (p *pulse) stop() {
	if p.timeout != nil {
		p.timeout.Stop()
	}
}

// ask notes that what is written next awaits an answer.
func (p *pulse) ask(c *core.Context) {
	p.askedAt, _ = c.Progress()
	p.asked, p.delivered = true, c.Delivered()
}

// peerIsReading reports whether the peer has taken output since the last look,
// in a way that its kernel would not do alone for long: it had yet to reach the
// question, or it makes room for a backlog.
func (p *pulse) peerIsReading(c *core.Context) bool {
	before := p.delivered
	p.delivered = c.Delivered()
	written, sent := c.Progress()
	return p.delivered > before && (before < p.askedAt || sent < written)
}

func (h *frameCodec) startHeartbeat() {
	if h.config.heartbeat > 0 && !h.closing.timed {
		h.pulse.timeout = h.context.NewTimeout(h.beat)
		h.pulse.timeout.Reset(h.config.heartbeat)
	}
}

// beat runs once in each period, so that a read only has to set a flag.
func (h *frameCodec) beat() {
	p := &h.pulse
	switch {
	case p.heard:
		p.heard, p.asked = false, false
	case !p.asked:
		p.ask(h.context)
		h.writeControl(opPing, []byte(heartbeatPayload))
	case !p.peerIsReading(h.context):
		h.fail(fmt.Errorf("%w: no answer to a ping in %v", ErrTimeout, h.config.heartbeat))
		return
	}
	if !h.closing.timed {
		p.timeout.Reset(h.config.heartbeat)
	}
}

const (
	// meagreFragment is the size under which a fragment costs more than it brings.
	meagreFragment = 16
	// meagrePerSecond limits pings, pongs and meagre fragments together.
	meagrePerSecond = 5000
	// meagreSavings is how much of that allowance a peer can save up, since
	// frames that were sent at a fair rate arrive together after a pause.
	meagreSavings = 10 * time.Second
)

// An allowance counts the frames that carry next to nothing. It reads the clock
// once for each second's worth of them.
type allowance struct {
	spentUntil int64 // in nanoseconds of Unix time, or zero before the first frame
	left       int16
}

func (a *allowance) spend(c *core.Context) error {
	if a.left--; a.left >= 0 {
		return nil
	}
	now := c.Loop().Now().UnixNano()
	switch {
	case a.spentUntil == 0 || a.spentUntil > now+int64(time.Second): // or the clock was set back
		a.spentUntil = now
	case a.spentUntil > now:
		return fmt.Errorf("%w: more than %d pings, pongs and fragments under %d bytes in a second", ErrFlood, meagrePerSecond, meagreFragment)
	}
	a.spentUntil = max(a.spentUntil, now-int64(meagreSavings)) + int64(time.Second)
	a.left = meagrePerSecond - 1
	return nil
}
