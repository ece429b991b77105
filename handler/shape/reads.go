// This file owns the handler that paces input.

package shape

import (
	"errors"
	"io"

	"golang.org/x/time/rate"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// Reads returns a handler for one channel that passes input on no faster than
// limiter allows. It pauses the channel while it waits, and holds at most one
// read. Read timeouts do not count that time against the peer.
//
// A handshake that reads in spite of pauses, as TLS does, gets its bytes at once,
// and later input waits for that much longer.
func Reads(limiter *rate.Limiter) core.Handler {
	if limiter == nil {
		return errors.New("shape: Reads: the limiter is nil")
	}
	return &reader{allowance: allowance{limiter: limiter}}
}

type reader struct {
	owner     codec.Owner
	allowance allowance
	held      codec.Store
	end       error // io.EOF while that waits behind the held bytes
	passing   bool  // a later handler is being called with held or lent bytes
	removed   bool
}

func (r *reader) OnAdded(c *core.Context) {
	if r.owner.Claim(c, "a shape.Reads handler") {
		r.allowance.start(c, func() { c.SetPaused(false) }) // OnResume follows
	}
}

func (r *reader) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *core.Buffer:
		if ch := c.Channel(); ch.Paused() || r.held.Len() > 0 {
			// Input arrives during a pause only if a handshake wants it. Holding it
			// back would have no bound, so it passes at once.
			r.held.Append(ch, m.Bytes())
			r.passHeld(c, true)
		} else {
			r.held.Append(ch, r.pass(c, m.Bytes(), false))
		}
	case *core.Datagram:
		r.allowance.debt += len(m.Data)
		c.FireRead(msg)
	default:
		c.FireRead(msg)
	}
	r.finish(c)
}

func (r *reader) OnResume(c *core.Context) {
	if !r.passing {
		r.passHeld(c, false)
		r.finish(c)
	}
}

func (r *reader) OnEOF(c *core.Context) {
	r.end = io.EOF
	r.finish(c)
}

func (r *reader) OnRemoved(c *core.Context) {
	if r.owner.Context() == c {
		r.removed = true
		r.allowance.stop(c)
		r.OnResume(c)
	}
}

func (r *reader) passHeld(c *core.Context, urgent bool) {
	rest := r.pass(c, r.held.Bytes(), urgent)
	r.held.Discard(c.Channel(), r.held.Len()-len(rest))
}

// pass gives later handlers as much of p as the limiter allows now, or all of it if
// it is urgent, and returns the rest.
func (r *reader) pass(c *core.Context, p []byte, urgent bool) (rest []byte) {
	r.passing = true
	defer func() { r.passing = false }()
	for len(p) > 0 && !r.removed {
		n := len(p)
		switch {
		case urgent:
			r.allowance.debt += n
		case c.Channel().Paused():
			return p
		default:
			n = r.allowance.take(c, n)
			if n == 0 {
				return p
			}
		}
		c.FireBytes(p[:n])
		p = p[n:]
	}
	return p
}

// finish runs after each event. It pauses the channel if the limiter has to be waited
// for, and passes EOF on once no bytes are held.
func (r *reader) finish(c *core.Context) {
	if r.removed {
		r.held.HandOver(c, r.end)
		r.end = nil
		return
	}
	if !r.allowance.settle(c) || r.allowance.waiting() {
		c.SetPaused(true)
	}
	if r.end != nil && r.held.Len() == 0 {
		r.end = nil
		c.FireEOF()
	}
}
